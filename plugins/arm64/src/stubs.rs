//! PLT entries, and the veneers that linkers put between a branch and a far target.

use crate::A64;
use xunwind_plugin_api::{Abi, Evidence, Image, Operation, Rule, Site, Stub, Value};
use xunwind_plugin_common::link;

const SECTIONS: [&str; 3] = [".plt", ".iplt", ".plt.got"];
/// `stp x16, x30, [sp, #-16]!` in a PLT's header, and `stp x2, x3, ...` in the TLS descriptors'.
const PUSHES: [u32; 2] = [0xa9bf_7bf0, 0xa9bf_0fe2];
/// No stub of any linker has more instructions.
const MAX_LENGTH: u64 = 8;
/// The registers that the ABI sets aside for linkers.
const IP0: u16 = 16;
const IP1: u16 = 17;

pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    A64.program(abi, image).plt_entries(&SECTIONS, 4, &[])
}

/// The rule for a sample in a stub. None touches the link register.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let in_plt = link::section_holding(image, &SECTIONS, site.address).is_some();
    if !site.interrupted || !in_plt && !in_veneer(abi, image, site.address) {
        return None;
    }
    let earlier = (1..=MAX_LENGTH)
        .map_while(|n| crate::decode::word(image, site.address.checked_sub(4 * n)?));
    let is_jump = |word: u32| word & 0xffff_fc1f == 0xd61f_0000;
    let pushed =
        in_plt && earlier.take_while(|&word| !is_jump(word)).any(|word| PUSHES.contains(&word));
    let rule = link::frameless(abi, Evidence::STUB);
    Some(if pushed { Rule { cfa: Value::register(abi.sp_column).plus(16), ..rule } } else { rule })
}

/// The rule in glibc's lazy resolver, whose CFI leaves out what the PLT's header has pushed.
pub fn in_resolver(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    /// `ldp x17, x30, [sp], #16`, just before its last jump.
    const POP: u32 = 0xa8c1_7bf1;
    let end = image.function_at(site.inside()).into_option()?.end;
    let mut last = (2..=4).filter_map(|n| end.checked_sub(4 * n));
    let pop = last.find(|&address| crate::decode::word(image, address) == Some(POP))?;
    if site.address > pop {
        Some(link::frameless(abi, Evidence::STUB))
    } else {
        A64.program(abi, image).analyse(site)
    }
}

/// A veneer works out its target in x16 and x17, and jumps there. Whatever code does only that is
/// on its way to a function's first instruction.
fn in_veneer(abi: &Abi, image: &Image<'_>, address: u64) -> bool {
    let is_linkers = |column| column == IP0 || column == IP1;
    let addresses = (0..MAX_LENGTH).map_while(|n| address.checked_add(4 * n));
    let instructions = addresses.map_while(|address| crate::decode::at(abi, image, address));
    let mut operations = instructions.flat_map(|instruction| instruction.operations);
    let other = operations.find(|operation| match *operation {
        Operation::Set { to, .. } | Operation::Combine { to, .. } => !is_linkers(to),
        Operation::Load { to, .. } => !to.into_option().is_some_and(is_linkers),
        _ => true,
    });
    let through_linkers = match other {
        Some(Operation::Branch { target }) => {
            target.into_option().and_then(|sum| sum.base.into_option()).is_some_and(is_linkers)
        }
        _ => false,
    };
    // A longer function may use them for a jump table.
    let function = image.function_at(address).into_option();
    through_linkers && function.is_none_or(|f| f.end.wrapping_sub(f.start) <= 4 * MAX_LENGTH)
}

//! Import stubs, which the linker puts among the functions. `.plt` has only their descriptors.

use crate::decode::{low_signed, upper_bits, word_at};
use crate::unwind_table::Entry;
use std::collections::HashMap;
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, Stub};
use xunwind_plugin_common::bits::field;
use xunwind_plugin_common::{link, plt_stub};

const DT_PLTGOT: u64 = 3;
const ADDIL: u32 = 0x0a;
/// `bv r0(r21)`, with which every stub and `$$dyncall` end.
const JUMP: u32 = 0xeaa0_c000;
/// `ldo OFFSET(r1),r22`. Before binutils 2.34, the second instruction was `ldw OFFSET(r1),r21`.
const FORM_ADDRESS: u32 = 0x3436_0000;
const LOAD_TARGET: u32 = 0x4835_0000;

pub fn named(_: &Abi, image: &Image<'_>) -> Vec<Stub> {
    let text = image.section(".text".into()).into_option();
    let (Some(text), Some(global_pointer)) = (text, image.dynamic_value(DT_PLTGOT).into_option())
    else {
        return Vec::new();
    };
    let relocations = image.relocations();
    let by_descriptor: HashMap<_, _> = relocations.iter().map(|r| (r.address, r)).collect();
    let stub = |start: u64| {
        let (offset, size) = import_stub(image, start)?;
        let relocation = by_descriptor.get(&global_pointer.wrapping_add_signed(offset))?;
        Some(plt_stub(image, start, start.checked_add(size)?, relocation))
    };
    let end = text.address.saturating_add(text.bytes.len() as u64);
    (text.address..end).step_by(4).filter_map(stub).collect()
}

/// The offset from the global pointer of the descriptor that the stub at `start` reads, and its size.
fn import_stub(image: &Image<'_>, start: u64) -> Option<(i64, u64)> {
    let word = |index: u64| word_at(image, start.wrapping_add(4 * index));
    let first = word(0).filter(|&first| field(first, 31, 26) == ADDIL)?;
    let second = word(1)?;
    let jump = match second & 0xffff_c000 {
        FORM_ADDRESS => 3,
        LOAD_TARGET => 2,
        _ => return None,
    };
    (word(jump)? == JUMP).then(|| (upper_bits(first) + low_signed(second, 13, 0), 4 * (jump + 2)))
}

/// The rule in an import stub, in `$$dyncall`, or in the code that starts lazy binding. None of
/// them has an entry in the unwind table, and none touches the stack or the return pointer.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let mut near =
        (-1..=3).map(|index| word_at(image, site.address.wrapping_add_signed(4 * index)));
    let is_in_stub = site.interrupted
        && Entry::at(image, site.address).is_none()
        && near.any(|word| word == Some(JUMP));
    let in_stub = is_in_stub.then(|| link::frameless(abi, Evidence::STUB));
    in_stub.or_else(|| link::in_stub(abi, image, site, &[".plt"]))
}

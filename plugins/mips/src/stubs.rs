//! The lazy-binding stubs of position-independent code, and the PLT of other executables.

use crate::MIPS;
use xunwind_plugin_api::{Abi, Column, Evidence, Image, RSome, Rule, Site, Stub, Value};
use xunwind_plugin_common::link;

const LAZY: &str = ".MIPS.stubs";
const PLT: &str = ".plt";
const JALR_T9: u64 = 0x0320_f809;
/// Where a stub keeps its return address while it calls the resolver.
const SAVED_LINK: Column = 15;
/// A stub has a fifth instruction if its symbol's index needs more than 16 bits.
const MAX_STUB_SIZE: u64 = 20;

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    link::section_holding(image, &[LAZY, PLT], site.inside())?;
    let rule = link::frameless(abi, Evidence::STUB);
    if site.interrupted && image.uint_at(site.address.wrapping_sub(4), 4) != Some(JALR_T9) {
        return Some(rule);
    }
    Some(Rule { return_address: RSome(Value::register(SAVED_LINK)), ..rule })
}

pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    // An undefined function's symbol has the address of its lazy stub.
    let symbols = (0..=u32::MAX).map_while(|index| image.dynamic_symbol(index).into_option());
    let mut lazy: Vec<_> = symbols
        .filter(|symbol| !symbol.defined)
        .filter(|symbol| link::section_holding(image, &[LAZY], symbol.value).is_some())
        .collect();
    lazy.sort_by_key(|symbol| symbol.value);
    let sizes = lazy.windows(2).map(|pair| pair[1].value - pair[0].value);
    let size = sizes.min().filter(|&size| size == MAX_STUB_SIZE).unwrap_or(MAX_STUB_SIZE - 4);
    let mut stubs = MIPS.program(abi, image).plt_entries(&[PLT], 4, &[]);
    stubs.extend(lazy.iter().map(|symbol| Stub {
        start: symbol.value,
        end: symbol.value.saturating_add(size),
        name: format!("{}@plt", String::from_utf8_lossy(&symbol.name)).into(),
    }));
    stubs
}

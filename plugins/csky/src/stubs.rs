//! PLT entries. Callers jump through the GOT themselves, so an entry runs only to bind a symbol.

use crate::sheet::is_v1;
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, Stub};
use xunwind_plugin_common::{link, plt_in_order};

/// The first instruction of a version 1 entry makes this much room for its registers.
const ENTRY_FRAME_V1: i64 = 32;

fn entry_size(abi: &Abi) -> u8 {
    if is_v1(abi) { 16 } else { 12 }
}

pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    plt_in_order(image, entry_size(abi))
}

/// The rule for a sample in an entry.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let plt = link::section_holding(image, &[".plt"], site.address).filter(|_| site.interrupted)?;
    let has_frame = is_v1(abi) && !(site.address - plt).is_multiple_of(entry_size(abi).into());
    let rule = link::frameless(abi, Evidence::STUB);
    Some(if has_frame { Rule { cfa: rule.cfa.plus(ENTRY_FRAME_V1), ..rule } } else { rule })
}

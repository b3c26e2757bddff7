//! The PLT. The loader rewrites its entries, so their bytes in the file say nothing.

use xunwind_plugin_api::{Abi, Image, Relocation, Rule, Site, Stub};
use xunwind_plugin_common::{link, plt_stub};

const SECTIONS: &[&str] = &[".plt", ".iplt"];

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    link::in_stub(abi, image, site, SECTIONS, 0)
}

/// A relocation's address is that of its entry.
pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    let size = if abi.elf.is_64 { 32 } else { 12 };
    let mut relocations = image.relocations();
    relocations
        .retain(|r| r.for_plt && link::section_holding(image, SECTIONS, r.address).is_some());
    let stub = |r: &Relocation<'_>| plt_stub(image, r.address, r.address.saturating_add(size), r);
    relocations.iter().map(stub).collect()
}

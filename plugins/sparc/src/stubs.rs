//! The PLT. The loader rewrites its entries, so their bytes in the file say nothing.

use crate::sheet::G1;
use xunwind_plugin_api::{Abi, Image, RSome, Relocation, Rule, Site, Stub, Value};
use xunwind_plugin_common::{link, plt_stub};

const SECTIONS: &[&str] = &[".plt", ".iplt"];

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    link::in_stub(abi, image, site, SECTIONS)
}

/// The loader may make a 64-bit entry `sethi; mov %o7, %g1; call; mov %g1, %o7`. In that delay slot
/// [`rule`] leads back into the PLT, and is refused.
pub fn after_rewritten_call(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let plt = link::section_holding(image, SECTIONS, site.address)?;
    let in_slot = abi.elf.is_64 && (site.address - plt) % 32 == 12;
    let rule = rule(abi, image, site).filter(|_| in_slot)?;
    Some(Rule { return_address: RSome(Value::register(G1)), ..rule })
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

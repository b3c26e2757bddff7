//! PLT entries. GNU ld gives them CFI; other linkers do not.

use xunwind_plugin_api::{Abi, Image, Rule, Site, Stub};
use xunwind_plugin_common::{link, plt_in_order};

const SECTIONS: [&str; 3] = [".plt", ".iplt", ".plt.got"];

pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    if abi.elf.is_64 {
        return crate::Z.program(abi, image).plt_entries(&SECTIONS, 16, &[]);
    }
    // A 31-bit entry finds its slot in one of four ways. But only GNU ld writes them, in the order
    // of their relocations.
    plt_in_order(image, 32)
}

/// The rule for a sample in a stub. The header, too, leaves the stack pointer alone.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    link::in_stub(abi, image, site, &SECTIONS)
}

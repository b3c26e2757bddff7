//! PLT entries.

use crate::RV;
use xunwind_plugin_api::{Abi, Image, Rule, Site, Stub};
use xunwind_plugin_common::link;

const SECTIONS: [&str; 3] = [".plt", ".iplt", ".plt.got"];

pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    RV.program(abi, image).plt_entries(&SECTIONS, 16, &[])
}

/// The rule for a sample in a stub. Entries link through t1, and the header keeps no frame.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    link::in_stub(abi, image, site, &SECTIONS)
}

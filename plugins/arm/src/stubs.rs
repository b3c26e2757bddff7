//! The PLT, which is A32 code.

use crate::decode::{half_at, word_at};
use crate::mode::A32;
use crate::sheet::SP;
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, Stub, Value};
use xunwind_plugin_common::link;

const SECTIONS: &[&str] = &[".plt", ".iplt", ".plt.got"];
const PUSH_LR: u32 = 0xe52d_e004;
/// The header's instructions after its push.
const PUSHED: std::ops::Range<u64> = 4..16;
const THUMB_BX_PC: u16 = 0x4778;

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let start =
        link::section_holding(image, SECTIONS, site.address).filter(|_| site.interrupted)?;
    if word_at(image, start) == Some(PUSH_LR) && PUSHED.contains(&(site.address - start)) {
        return Some(Rule::new(Evidence::STUB, Value::register(SP).plus(4), Value::at_cfa(-4)));
    }
    Some(link::frameless(abi, Evidence::STUB))
}

pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    let mut stubs = A32.program(abi, image).plt_entries(SECTIONS, 4, &[]);
    // An entry that Thumb code branches to starts with a change of instruction set.
    for stub in &mut stubs {
        let prefix = stub.start.saturating_sub(4);
        if half_at(image, prefix) == Some(THUMB_BX_PC) {
            stub.start = prefix;
        }
    }
    stubs
}

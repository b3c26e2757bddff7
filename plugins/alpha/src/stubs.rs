//! The PLT. Calls go through the GOT, so an entry runs only until its function is bound.

use crate::decode::word_at;
use xunwind_plugin_api::{Abi, Image, Rule, Site, Stub};
use xunwind_plugin_common::{link, plt_stub};

/// `br t12,.+4`, which starts the header of a PLT that is writable.
const WRITABLE_HEADER: u32 = 0xc360_0000;

/// The entries follow the header, in the order of their relocations.
pub fn named(_: &Abi, image: &Image<'_>) -> Vec<Stub> {
    let Some(plt) = image.section(".plt".into()).into_option() else { return Vec::new() };
    let is_writable = word_at(image, plt.address) == Some(WRITABLE_HEADER);
    let (header_size, size) = if is_writable { (32, 12) } else { (36, 4) };
    let end = plt.address.saturating_add(plt.bytes.len() as u64);
    let starts = (plt.address.saturating_add(header_size)..end).step_by(size as usize);
    let relocations = image.relocations().into_iter().filter(|relocation| relocation.for_plt);
    let stub = |(start, relocation): (u64, _)| {
        plt_stub(image, start, start.saturating_add(size), &relocation)
    };
    starts.zip(relocations).map(stub).collect()
}

/// Entries link through `at`, and the header keeps no frame.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    link::in_stub(abi, image, site, &[".plt"])
}

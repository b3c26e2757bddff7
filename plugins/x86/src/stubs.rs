//! PLT entries, as GNU ld, gold, lld and mold lay them out.

use crate::decode;
use crate::sheet::Mode;
use iced_x86::{FlowControl, Mnemonic, OpKind};
use xunwind_plugin_api::{Abi, Column, Evidence, Image, RSome, Rule, Site, Stub};
use xunwind_plugin_common::{link, plt_stub};

const SECTIONS: [&str; 5] = [".plt", ".plt.sec", ".plt.got", ".iplt", ".plt.bnd"];
/// Every entry and header starts on this boundary, or right after a jump.
const ALIGNMENT: u64 = 16;
const DT_PLTGOT: u64 = 3;
/// Where i386 callers keep the GOT's address.
const EBX: Column = 3;

pub fn named(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
    let mode = Mode::of(abi);
    let program = crate::program(abi, image);
    let mut stubs = if mode.is_long() {
        program.plt_entries(&SECTIONS, 8, &[])
    } else {
        // mold counts from `.got`, the others from `.got.plt`.
        let got = image.section(".got".into()).map(|got| got.address);
        let bases =
            got.into_option().into_iter().chain([image.dynamic_value(DT_PLTGOT).unwrap_or(0)]);
        let candidates = bases.map(|base| program.plt_entries(&SECTIONS, 8, &[(EBX, base)]));
        candidates.max_by_key(Vec::len).unwrap_or_default()
    };
    stubs.extend(lazy_halves(mode, image));
    stubs.sort_by_key(|stub| stub.start);
    stubs
}

/// In a binary that has a `.plt.sec`, `.plt` holds only the half of each entry that binds the symbol
/// at its first call. That half pushes the position of its relocation in the table.
fn lazy_halves(mode: &Mode, image: &Image<'_>) -> Vec<Stub> {
    let (RSome(plt), RSome(_)) = (image.section(".plt".into()), image.section(".plt.sec".into()))
    else {
        return Vec::new();
    };
    let relocations: Vec<_> = image.relocations().into_iter().filter(|r| r.for_plt).collect();
    let unit = if mode.is_long() { 1 } else { 8 };
    let entries = plt.bytes.as_chunks::<{ ALIGNMENT as usize }>().0.iter().zip(0..);
    let half = |(entry, n): (&[u8; 16], u64)| {
        let [0xf3, 0x0f, 0x1e, _, 0x68, a, b, c, d, ..] = *entry else { return None };
        let relocation = relocations.get(u32::from_le_bytes([a, b, c, d]) as usize / unit)?;
        let start = plt.address.checked_add(n * ALIGNMENT)?;
        Some(plt_stub(image, start, start.checked_add(ALIGNMENT)?, relocation))
    };
    entries.filter_map(half).collect()
}

/// The rule for a sample in a PLT, by the words that have been pushed on the way there. Only some
/// linkers give a PLT any CFI, and that is one expression which suits only their usual layout.
pub fn rule(mode: &Mode, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let section =
        link::section_holding(image, &SECTIONS, site.address).filter(|_| site.interrupted)?;
    let first = decode::raw(mode, &image.bytes_at(section), section)?;
    let mut address = site.address - (site.address - section) % ALIGNMENT;
    // Entries push their index before they jump to a header that starts by pushing the link map.
    // mold's pass the index in a register, and its header pushes both.
    let starts_by_pushing =
        first.mnemonic() == Mnemonic::Push && first.op0_kind() == OpKind::Memory;
    let mut pushes = i64::from(address == section && starts_by_pushing);
    while address < site.address {
        let raw = decode::raw(mode, &image.bytes_at(address), address)?;
        match raw.flow_control() {
            FlowControl::Next => pushes -= i64::from(raw.stack_pointer_increment()) / mode.word,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => pushes = 0,
            FlowControl::Interrupt => {}
            // A retpoline, which the analysis can follow no better.
            _ => return None,
        }
        address = address.checked_add(raw.len() as u64)?;
    }
    (address == site.address).then(|| mode.after_pushes(Evidence::STUB, pushes))
}

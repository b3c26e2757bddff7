//! The ways into private parsers that the targets in `fuzz/` take.

use bytes::Bytes;
use std::path::Path;
use std::sync::LazyLock;
use xunwind_debuginfo::cfi::{FrameSection, Placed, SectionKind};
use xunwind_debuginfo::jitdump::JitDump;
use xunwind_engine::plugins::Plugins;
use xunwind_engine::unwind::exercise_row;
use xunwind_plugin_api::Abi;

const SECTION_ADDRESS: u64 = 0x1000;

/// The ABIs of all the plugins, for their vendor opcodes.
static ABIS: LazyLock<Vec<Abi>> = LazyLock::new(|| {
    let plugins = Plugins::discover(None).expect("the built-in plugins");
    let loaded = plugins
        .entries()
        .iter()
        .filter_map(|entry| plugins.for_machine(plugins.machine_named(&entry.name)?).ok());
    loaded.flat_map(|plugin| plugin.sheet().abis.to_vec()).collect()
});

/// Three bytes of settings, then `.eh_frame_hdr`, then the section. It is the stack dump too.
pub fn cfi(data: &[u8]) {
    let [flags, abi, header_size, rest @ ..] = data else { return };
    let abi = &ABIS[usize::from(*abi) % ABIS.len()];
    let Some((header, bytes)) = rest.split_at_checked((*header_size).into()) else { return };
    let placed = |bytes| Placed { address: SECTION_ADDRESS, bytes: Bytes::copy_from_slice(bytes) };
    let kind = if flags & 1 == 0 { SectionKind::EhFrame } else { SectionKind::DebugFrame };
    let (big_endian, header) = (flags & 2 != 0, Some(placed(header)));
    let section = FrameSection::new(kind, placed(bytes), header, big_endian, abi.pointer_size());
    run_rows(&section, abi, bytes);
}

/// A whole dump, with its line and unwind tables.
pub fn jitdump(data: &[u8]) {
    let Ok(dump) = JitDump::parse(&Bytes::copy_from_slice(data), Path::new("")) else { return };
    dump.undisputed_placements();
    for function in dump.functions() {
        dump.line_at(function.start);
        dump.line_at(function.range().end - 1);
        let data =
            Placed { address: function.eh_frame_address(), bytes: dump.shared(function.eh_frame) };
        let section = FrameSection::new(SectionKind::EhFrame, data, None, dump.big_endian, 8);
        run_rows(&section, &ABIS[0], function.code);
    }
}

fn run_rows(section: &FrameSection, abi: &Abi, stack: &[u8]) {
    let mut below = u64::MAX;
    for _ in 0..4 {
        let Ok(Some(fde)) = section.fde_before(below) else { return };
        for address in [fde.range.start, fde.range.end.wrapping_sub(1)] {
            if let Ok(row) = fde.row(address, abi, &[]) {
                exercise_row(&row, abi, stack);
            }
        }
        let Some(before) = fde.range.start.checked_sub(1) else { return };
        below = before;
    }
}

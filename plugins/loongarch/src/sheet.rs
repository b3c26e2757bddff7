//! The data sheet of LoongArch.

use xunwind_plugin_api::{
    Abi, CallingConvention, Column, DataModel, ElfKind, Layout, RSome, Register, Sheet,
    ThreadLocals,
};
use xunwind_plugin_common::link;

const EM_LOONGARCH: u16 = 258;

pub const ZERO: Column = 0;
pub const RA: Column = 1;
const TP: Column = 2;
pub const SP: Column = 3;
const FP: Column = 22;

pub fn sheet() -> Sheet {
    let abis = vec![abi("loongarch64", 8), abi("loongarch32", 4)].into();
    Sheet { name: "loongarch".into(), abis, ..Sheet::default() }
}

fn abi(name: &str, word: u8) -> Abi {
    let is_64 = word == 8;
    // R_LARCH_32 or R_LARCH_64, TLS_DTPMOD, TLS_TPREL and TLS_DESC
    let [absolute, module, offset, descriptor] =
        if is_64 { [2, 7, 11, 14] } else { [1, 6, 10, 13] };
    let thread_locals = ThreadLocals {
        pointer_column: TP,
        offset_relocation: offset,
        module_relocation: module,
        descriptor_relocation: RSome(descriptor),
        ..ThreadLocals::default()
    };
    Abi {
        name: name.into(),
        elf: ElfKind::new(&[EM_LOONGARCH], is_64),
        register_size: word,
        layouts: vec![layout()].into(),
        sp_column: SP,
        return_column: RA,
        frame_pointer: RSome(link::record_below(FP, word)),
        marker_prefixes: vec![".L".into(), "L0\u{1}".into()].into(),
        calls: CallingConvention {
            preserved: (FP..=31).collect(),
            arguments: (4..=11).collect(),
            result: RSome(4),
        },
        data: DataModel {
            // Besides, R_LARCH_RELATIVE and JUMP_SLOT
            address_relocations: vec![absolute, 3, 5].into(),
            thread_locals: RSome(thread_locals),
            ..DataModel::default()
        },
        ..Abi::default()
    }
}

fn layout() -> Layout {
    let numbered = (1..32).map(|n| Register::new(n, &format!("%r{n}"), Column::from(n)));
    Layout {
        registers: Register::run(0, "PC", None).chain(numbered).collect(),
        full_mask: 0xffff_ffff,
        minimal_mask: 0xffc0_000b,
        sp_slot: 3,
        pc_slot: 0,
        ..Layout::default()
    }
}

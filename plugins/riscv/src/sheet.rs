//! The data sheet of RISC-V.

use xunwind_plugin_api::{
    Abi, CallingConvention, Column, DataModel, ElfKind, Layout, RSome, Register, Sheet,
    ThreadLocals,
};
use xunwind_plugin_common::link;

const EM_RISCV: u16 = 243;

pub const ZERO: Column = 0;
pub const RA: Column = 1;
pub const SP: Column = 2;
const TP: Column = 4;
const FP: Column = 8;

pub fn sheet() -> Sheet {
    let abis = vec![abi("riscv64", 8), abi("riscv32", 4)].into();
    Sheet { name: "riscv".into(), abis, ..Sheet::default() }
}

fn abi(name: &str, word: u8) -> Abi {
    let is_64 = word == 8;
    // Each 64-bit relocation type follows its 32-bit one.
    let sized = |narrow: u32| narrow + u32::from(is_64);
    Abi {
        name: name.into(),
        elf: ElfKind::new(&[EM_RISCV], is_64),
        register_size: word,
        layouts: vec![layout()].into(),
        sp_column: SP,
        return_column: RA,
        frame_pointer: RSome(link::record_below(FP, word)),
        recorded_chain_has_link: true,
        marker_prefixes: ["$x", "$d", ".L"].into_iter().map(Into::into).collect(),
        calls: CallingConvention {
            preserved: [8, 9].into_iter().chain(18..=27).collect(),
            arguments: (10..=17).collect(),
            result: RSome(10),
        },
        data: DataModel {
            // R_RISCV_32 or R_RISCV_64, RELATIVE, JUMP_SLOT
            address_relocations: vec![sized(1), 3, 5].into(),
            thread_locals: RSome(ThreadLocals {
                pointer_column: TP,
                module_bias: 0x800,
                offset_relocation: sized(10),
                module_relocation: sized(6),
                descriptor_relocation: RSome(12),
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..Abi::default()
    }
}

fn layout() -> Layout {
    const NAMES: &str = "ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 \
        s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6";
    Layout {
        registers: Register::run(0, "pc", None).chain(Register::run(1, NAMES, Some(RA))).collect(),
        full_mask: 0xffff_ffff,
        minimal_mask: 0x0ffc_0307,
        sp_slot: 2,
        pc_slot: 0,
        ..Layout::default()
    }
}

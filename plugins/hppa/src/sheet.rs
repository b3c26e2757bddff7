//! The data sheet of PA-RISC. perf samples no registers there, so it has no layout.

use xunwind_plugin_api::{Abi, CallingConvention, Column, ElfKind, RSome, Sheet};

const EM_PARISC: u16 = 15;

pub const ZERO: Column = 0;
/// The return pointer.
pub const RP: Column = 2;
pub const FP: Column = 3;
pub const SP: Column = 30;
/// The return pointer of millicode and of the gateway page.
pub const MRP: Column = 31;
/// The front of the instruction address offset queue, by the number that the vdso's CFI gives it.
pub const IAOQ: Column = 89;

pub fn sheet() -> Sheet {
    let abi = Abi {
        name: "hppa".into(),
        elf: ElfKind::new(&[EM_PARISC], false),
        register_size: 4,
        sp_column: SP,
        return_column: RP,
        // The low bits of a code address hold the privilege level.
        code_masks: vec![0xffff_fffc].into(),
        calls: CallingConvention {
            preserved: (FP..=18).collect(),
            arguments: (23..=26).rev().collect(),
            result: RSome(28),
        },
        ..Abi::default()
    };
    Sheet { name: "hppa".into(), abis: vec![abi].into(), ..Sheet::default() }
}

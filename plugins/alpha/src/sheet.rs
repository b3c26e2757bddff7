//! The data sheet of Alpha. perf samples no registers there, so it has no layout.

use xunwind_plugin_api::{Abi, CallingConvention, Column, ElfKind, RSome, Sheet};

/// Linux never took up the official number, 41.
const EM_ALPHA: u16 = 0x9026;

pub const V0: Column = 0;
/// The link register of the C library's division routines.
pub const T9: Column = 23;
pub const RA: Column = 26;
pub const SP: Column = 30;
pub const ZERO: Column = 31;

pub fn sheet() -> Sheet {
    let abi = Abi {
        name: "alpha".into(),
        elf: ElfKind::new(&[EM_ALPHA], true),
        register_size: 8,
        sp_column: SP,
        return_column: RA,
        calls: CallingConvention {
            preserved: (9..=15).collect(),
            arguments: (16..=21).collect(),
            result: RSome(V0),
        },
        ..Abi::default()
    };
    Sheet { name: "alpha".into(), abis: vec![abi].into(), ..Sheet::default() }
}

//! The data sheet of mips.

use xunwind_plugin_api::{
    Abi, CallingConvention, CfiOpcode, Column, DataModel, ElfKind, GlobalPointer, Layout, RSome,
    Register, Sheet, ThreadLocals,
};

const EM_MIPS: u16 = 8;
const EF_MIPS_ABI2: u32 = 0x20;
const DW_CFA_MIPS_ADVANCE_LOC8: u8 = 0x1d;

pub const ZERO: Column = 0;
pub const V0: Column = 2;
pub const A0: Column = 4;
pub const T9: Column = 25;
pub const GP: Column = 28;
pub const SP: Column = 29;
pub const FP: Column = 30;
pub const RA: Column = 31;
/// The `UserLocal` hardware register, which has no DWARF number.
pub const THREAD_POINTER: Column = 67;

/// `s0` to `s8`.
pub fn static_registers() -> impl Iterator<Item = Column> {
    (16..24).chain([FP])
}

pub fn sheet() -> Sheet {
    let elf = |is_64| ElfKind::new(&[EM_MIPS], is_64);
    let abis = [
        abi("mips-n64", elf(true), 8),
        abi("mips-n32", elf(false).with_flags(EF_MIPS_ABI2, EF_MIPS_ABI2), 8),
        abi("mips-o32", elf(false).with_flags(EF_MIPS_ABI2, 0), 4),
    ];
    Sheet { name: "mips".into(), abis: abis.into_iter().collect(), ..Sheet::default() }
}

fn abi(name: &str, elf: ElfKind, register_size: u8) -> Abi {
    let (is_64, is_o32) = (elf.is_64, register_size == 4);
    let mut preserved: Vec<_> = static_registers().collect();
    // An o32 caller reloads `gp` itself.
    if !is_o32 {
        preserved.push(GP);
    }
    let long_advance =
        CfiOpcode { opcode: DW_CFA_MIPS_ADVANCE_LOC8, advance_size: 8, ..CfiOpcode::default() };
    Abi {
        name: name.into(),
        elf,
        register_size,
        layouts: vec![layout()].into(),
        sp_column: SP,
        return_column: RA,
        // Bit 0 selects MIPS16 or microMIPS.
        code_masks: vec![if is_64 { !1 } else { 0xffff_fffe }].into(),
        symbols_have_mode_bit: true,
        cfi_opcodes: vec![long_advance].into(),
        calls: CallingConvention {
            preserved: preserved.into(),
            arguments: (A0..).take(if is_o32 { 4 } else { 8 }).collect(),
            result: RSome(V0),
        },
        data: DataModel {
            global_pointer: RSome(GlobalPointer {
                column: GP,
                section: ".got".into(),
                offset: 0x7ff0,
            }),
            entry_address_column: RSome(T9),
            thread_locals: RSome(ThreadLocals {
                pointer_column: THREAD_POINTER,
                pointer_bias: 0x7000,
                module_bias: 0x8000,
                offset_relocation: if is_64 { 48 } else { 47 },
                module_relocation: if is_64 { 40 } else { 38 },
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..Abi::default()
    }
}

fn layout() -> Layout {
    let numbered = (1..32).map(|n| Register::new(n, &format!("${n}"), Column::from(n)));
    Layout {
        registers: [Register::new(0, "PC", None)].into_iter().chain(numbered).collect(),
        full_mask: 0xffff_ffff,
        minimal_mask: 0xf0ff_0001,
        sp_slot: 29,
        pc_slot: 0,
        ..Layout::default()
    }
}

//! The data sheet of sparc.

use crate::window;
use xunwind_plugin_api::{
    Abi, CallingConvention, CfiOpcode, Column, DataModel, ElfKind, Evidence, Layout, RSome,
    Register, Sheet, ThreadLocals,
};

const EM_SPARC: u16 = 2;
const EM_SPARC32PLUS: u16 = 18;
const EM_SPARCV9: u16 = 43;
const DW_CFA_GNU_WINDOW_SAVE: u8 = 0x2d;

pub const G0: Column = 0;
pub const G1: Column = 1;
pub const G7: Column = 7;
pub const O0: Column = 8;
pub const SP: Column = 14;
pub const O7: Column = 15;
pub const L0: Column = 16;
pub const I0: Column = 24;
pub const FP: Column = 30;
pub const I7: Column = 31;
/// The address of the next instruction. No CFI names it; the number is gdb's for 32-bit sparc.
pub const NPC: Column = 69;

/// The layout whose dump starts at the stack pointer as it is, bias and all.
pub const BIASED_LAYOUT: &str = "v2";

pub fn sheet() -> Sheet {
    let abis = [
        abi("sparc64", ElfKind::new(&[EM_SPARCV9], true)),
        abi("sparc32", ElfKind::new(&[EM_SPARC, EM_SPARC32PLUS], false)),
    ];
    Sheet { name: "sparc".into(), abis: abis.into_iter().collect(), ..Sheet::default() }
}

fn abi(name: &str, elf: ElfKind) -> Abi {
    let is_64 = elf.is_64;
    let stack_bias = if is_64 { 2047 } else { 0 };
    let mut abi = Abi {
        name: name.into(),
        elf,
        register_size: if is_64 { 8 } else { 4 },
        layouts: layouts().into_iter().collect(),
        sp_column: SP,
        return_column: O7,
        sp_from_cfa: -stack_bias,
        stack_bias,
        // The register holds the address of the call, and a delay slot follows that.
        return_offset: 8,
        calls: CallingConvention {
            preserved: (L0..=I7).collect(),
            arguments: (O0..SP).collect(),
            result: RSome(O0),
        },
        data: DataModel {
            // R_SPARC_64 or R_SPARC_32, GLOB_DAT, RELATIVE
            address_relocations: vec![if is_64 { 32 } else { 3 }, 20, 22].into(),
            thread_locals: RSome(ThreadLocals {
                pointer_column: G7,
                below_pointer: true,
                offset_relocation: 78 + u32::from(is_64),
                module_relocation: 74 + u32::from(is_64),
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..Abi::default()
    };
    let chain = window::rule(&abi, Evidence::FRAME_POINTER);
    let recoveries = chain.recoveries.clone();
    abi.cfi_opcodes.push(CfiOpcode { opcode: DW_CFA_GNU_WINDOW_SAVE, advance_size: 0, recoveries });
    abi.frame_pointer = RSome(chain);
    abi
}

/// The two layouts that were proposed for the kernel. Only v2 has a slot 19, and only v3 needs
/// slot 0, so a mask with neither is v2's.
fn layouts() -> [Layout; 2] {
    let shared = || Register::run(1, "g1 g2 g3 g4 g5 g6 g7 o0 o1 o2 o3 o4 o5 o6 o7", Some(G1));
    let registers = |first, rest| {
        let all =
            Register::run(0, first, None).chain(shared()).chain(Register::run(16, rest, None));
        all.map(|register| {
            if register.name == "npc" { Register::new(register.slot, "npc", NPC) } else { register }
        })
        .collect()
    };
    [
        Layout {
            name: BIASED_LAYOUT.into(),
            registers: registers("g0", "tstate pc npc y"),
            full_mask: 0xf_ffff,
            minimal_mask: 0x2_c000,
            sp_slot: 14,
            pc_slot: 17,
            telltale_mask: 1 << 19,
        },
        Layout {
            name: "v3".into(),
            registers: registers("pc", "tstate npc y"),
            full_mask: 0x7_ffff,
            minimal_mask: 0xc001,
            sp_slot: 14,
            pc_slot: 0,
            telltale_mask: 1,
        },
    ]
}

//! The data sheet of arm.

use xunwind_plugin_api::{
    Abi, CallingConvention, Column, DataModel, ElfKind, Evidence, Layout, RSome, Register, Rule,
    Sheet, ThreadLocals, Value,
};

const EM_ARM: u16 = 40;

pub const FP: Column = 11;
pub const IP: Column = 12;
pub const SP: Column = 13;
pub const LR: Column = 14;
pub const PC: Column = 15;
/// `TPIDRURO`, whose DWARF number is too high to be a column.
pub const THREAD_POINTER: Column = 63;

pub fn sheet() -> Sheet {
    Sheet { name: "arm".into(), abis: vec![abi()].into(), ..Sheet::default() }
}

fn abi() -> Abi {
    let names = "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 fp ip sp lr pc";
    let layout = Layout {
        registers: Register::run(0, names, Some(0)).collect(),
        full_mask: 0xffff,
        minimal_mask: 0xeff0,
        sp_slot: 13,
        pc_slot: 15,
        ..Layout::default()
    };
    Abi {
        name: "arm".into(),
        elf: ElfKind::new(&[EM_ARM], false),
        register_size: 4,
        layouts: vec![layout].into(),
        sp_column: SP,
        return_column: LR,
        // Bit 0 selects Thumb.
        code_masks: vec![0xffff_fffe].into(),
        symbols_have_mode_bit: true,
        // There is no red zone: a slot below the stack pointer has been popped.
        popped_below_sp: true,
        frame_pointer: RSome(frame_record()),
        marker_prefixes: vec!["$a".into(), "$t".into(), "$d".into()].into(),
        calls: CallingConvention {
            preserved: (4..=FP).collect(),
            arguments: (0..4).collect(),
            result: RSome(0),
        },
        data: DataModel {
            // R_ARM_ABS32, GLOB_DAT, JUMP_SLOT, RELATIVE
            address_relocations: vec![2, 21, 22, 23].into(),
            thread_locals: RSome(ThreadLocals {
                pointer_column: THREAD_POINTER,
                control_block_size: 8,
                offset_relocation: 19,
                module_relocation: 17,
                descriptor_relocation: RSome(13),
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..Abi::default()
    }
}

/// The frame record of the procedure call standard, which code generators follow.
fn frame_record() -> Rule {
    Rule::new(Evidence::FRAME_POINTER, Value::register(FP).plus(8), Value::at_cfa(-4))
        .recover(FP, Value::at_cfa(-8))
        .losing_others()
}

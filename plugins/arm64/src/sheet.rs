//! The data sheet of arm64.

use xunwind_plugin_api::{
    Abi, CallingConvention, CfiOpcode, Column, Compat, DataModel, ElfKind, Evidence, Layout, RSome,
    Register, Rule, Sheet, SlotAlias, ThreadLocals, Value,
};

const EM_ARM: u16 = 40;
const EM_AARCH64: u16 = 183;

pub const FP: Column = 29;
pub const LR: Column = 30;
pub const SP: Column = 31;
/// `TPIDR_EL0`.
pub const THREAD_POINTER: Column = 36;
/// The SVE vector length in units of 8 bytes, which frames of scalable size are measured in.
pub const VG: Column = 46;

pub fn sheet() -> Sheet {
    Sheet { name: "arm64".into(), abis: vec![abi()].into(), compat: vec![arm_tasks()].into() }
}

fn abi() -> Abi {
    // `negate_ra_state` and its `_with_pc` form say whether the return address is signed. Masking
    // an unsigned one does no harm, so the state is not kept, and the key does not matter.
    let signing = [0x2c, 0x2d].map(|opcode| CfiOpcode { opcode, ..CfiOpcode::default() });
    // A signature fills the bits above the address, whose width no recording states.
    let address_widths = [48, 47, 42, 39, 36, 52];
    Abi {
        name: "arm64".into(),
        elf: ElfKind::new(&[EM_AARCH64], true),
        register_size: 8,
        layouts: vec![layout()].into(),
        sp_column: SP,
        return_column: LR,
        code_masks: address_widths.iter().map(|width| (1 << width) - 1).collect(),
        cfi_opcodes: signing.into_iter().collect(),
        frame_pointer: RSome(frame_record()),
        marker_prefixes: vec!["$x".into(), "$d".into()].into(),
        calls: CallingConvention {
            preserved: (19..=FP).collect(),
            arguments: (0..8).collect(),
            result: RSome(0),
        },
        data: DataModel {
            // R_AARCH64_ABS64, GLOB_DAT, JUMP_SLOT, RELATIVE
            address_relocations: vec![257, 1025, 1026, 1027].into(),
            thread_locals: RSome(ThreadLocals {
                pointer_column: THREAD_POINTER,
                control_block_size: 16,
                offset_relocation: 1030,
                module_relocation: 1028,
                descriptor_relocation: RSome(1031),
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..Abi::default()
    }
}

fn layout() -> Layout {
    let numbered = (0..30).map(|n| Register::new(n, &format!("x{n}"), Column::from(n)));
    let others = [
        Register::new(30, "lr", LR),
        Register::new(31, "sp", SP),
        Register::new(32, "pc", None),
        Register::new(46, "vg", VG),
    ];
    Layout {
        registers: numbered.chain(others).collect(),
        // A kernel without SVE refuses vg.
        full_mask: 0x1_ffff_ffff,
        minimal_mask: 0x1_fff8_0000,
        sp_slot: 31,
        pc_slot: 32,
        ..Layout::default()
    }
}

/// Code generators put the frame record at the top of the frame.
fn frame_record() -> Rule {
    Rule::new(Evidence::FRAME_POINTER, Value::register(FP).plus(16), Value::at_cfa(-8))
        .recover(FP, Value::at_cfa(-16))
        .losing_others()
}

/// The kernel gives an arm task's sp, lr and pc in both families' slots.
fn arm_tasks() -> Compat {
    let slots = (0..16).map(|slot| (slot, slot)).chain([(31, 13), (30, 14), (32, 15)]);
    let slots = slots.map(|(kernel_slot, task_slot)| SlotAlias { kernel_slot, task_slot });
    Compat { machine: EM_ARM, slots: slots.collect() }
}

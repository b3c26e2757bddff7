//! The data sheet of s390.

use xunwind_plugin_api::{
    Abi, CallingConvention, Column, DataModel, ElfKind, Evidence, Layout, RSome, Register, Rule,
    Sheet, Value,
};

const EM_S390: u16 = 22;

pub const LINK: Column = 14;
pub const SP: Column = 15;
/// In 31-bit mode the top bit of a code pointer tells the mode.
pub const ADDRESS_BITS_31: u64 = 0x7fff_ffff;

pub fn sheet() -> Sheet {
    let abis = vec![abi("s390x", 8), abi("s390", 4)].into();
    Sheet { name: "s390".into(), abis, ..Sheet::default() }
}

/// The room that every caller leaves at its stack pointer for its callee's registers.
pub fn save_area_size(word: i64) -> i64 {
    16 * word + 32
}

fn abi(name: &str, word: u8) -> Abi {
    let is_64 = word == 8;
    Abi {
        name: name.into(),
        elf: ElfKind::new(&[EM_S390], is_64),
        register_size: word,
        layouts: vec![layout()].into(),
        sp_column: SP,
        return_column: LINK,
        sp_from_cfa: -save_area_size(word.into()),
        code_masks: if is_64 { vec![].into() } else { vec![ADDRESS_BITS_31].into() },
        frame_pointer: RSome(back_chain(word.into())),
        calls: CallingConvention {
            preserved: (6..=13).collect(),
            arguments: (2..=6).collect(),
            result: RSome(2),
        },
        data: DataModel {
            // R_390_32 or R_390_64, GLOB_DAT, JMP_SLOT, RELATIVE
            address_relocations: vec![if is_64 { 22 } else { 4 }, 10, 11, 12].into(),
            ..DataModel::default()
        },
        ..Abi::default()
    }
}

fn layout() -> Layout {
    let general = (0..16).map(|n| Register::new(n, &format!("R{n}"), Column::from(n)));
    // Leaf functions save general registers in these, but the kernel samples a stale copy of them.
    // So they get no column, and a register that was saved there is unknown.
    let floating = (0..16).map(|n| Register::new(16 + n, &format!("FP{n}"), None));
    Layout {
        registers: general.chain(floating).chain(Register::run(32, "MASK PC", None)).collect(),
        full_mask: 0x3_ffff_ffff,
        minimal_mask: 0x2_0000_ffc0,
        sp_slot: 15,
        pc_slot: 33,
        ..Layout::default()
    }
}

/// The first word of a frame points to the caller's, where the function has saved its registers.
/// The chain is optional, so the saved stack pointer must confirm it.
fn back_chain(word: i64) -> Rule {
    let previous = Value::register(SP).load();
    let saved = |column: Column| previous.plus(word * i64::from(column)).load();
    Rule::new(Evidence::FRAME_POINTER, previous.plus(save_area_size(word)), saved(LINK))
        .only_if(saved(SP), previous, !0)
        .losing_others()
}

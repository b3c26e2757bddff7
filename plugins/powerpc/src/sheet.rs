//! The data sheet of 32-bit PowerPC, and of the 64-bit ELFv1 and ELFv2.

use xunwind_plugin_api::{
    Abi, CallingConvention, Column, ColumnAlias, DataModel, ElfKind, Evidence, GlobalPointer,
    Layout, RNone, RSome, Register, Rule, Sheet, ThreadLocals, Value,
};

const EM_PPC: u16 = 20;
const EM_PPC64: u16 = 21;

pub const SP: Column = 1;
/// The TOC pointer of the 64-bit ABIs.
pub const TOC: Column = 2;
pub const LR: Column = 65;
pub const CTR: Column = 66;

pub fn sheet() -> Sheet {
    Sheet {
        name: "powerpc".into(),
        abis: vec![elf_v2(), elf_v1(), ppc32()].into(),
        ..Sheet::default()
    }
}

/// Where a function saves its return address, from the start of its caller's frame.
pub fn link_slot(is_64: bool) -> i64 {
    if is_64 { 16 } else { 4 }
}

/// The rule of a function that has built its frame and saved the link register. Every frame starts
/// with the address of the one before it.
pub fn back_chain(is_64: bool, evidence: Evidence) -> Rule {
    Rule::new(evidence, Value::register(SP).load(), Value::at_cfa(link_slot(is_64))).losing_others()
}

fn layout() -> Layout {
    let general = (0..32).map(|n| Register::new(n, &format!("r{n}"), Column::from(n)));
    let special = [Register::new(35, "ctr", CTR), Register::new(36, "link", LR)];
    let later = "xer ccr softe trap dar dsisr sier mmcra mmcr0 mmcr1 mmcr2 mmcr3 sier2 sier3 \
                 pmc1 pmc2 pmc3 pmc4 pmc5 pmc6 sdar siar";
    let registers = general.chain(Register::run(32, "nip msr orig_r3", None)).chain(special);
    Layout {
        registers: registers.chain(Register::run(37, later, None)).collect(),
        full_mask: 0x1fff_ffff_ffff,
        // Prologues and epilogues carry the return address and the old stack in r0, r11 and r12.
        minimal_mask: 0x11_ffff_d803,
        sp_slot: 1,
        pc_slot: 32,
        ..Layout::default()
    }
}

fn abi(name: &str, elf: ElfKind) -> Abi {
    let is_64 = elf.is_64;
    // In `.eh_frame`, 108 is the last vector register.
    let aliases = [(108, LR), (109, CTR)].map(|(alias, column)| ColumnAlias { alias, column });
    Abi {
        name: name.into(),
        elf,
        register_size: if is_64 { 8 } else { 4 },
        layouts: vec![layout()].into(),
        sp_column: SP,
        return_column: LR,
        debug_frame_aliases: aliases.into_iter().collect(),
        frame_pointer: RSome(back_chain(is_64, Evidence::FRAME_POINTER)),
        recorded_chain_has_link: true,
        calls: CallingConvention {
            preserved: [2].into_iter().chain(13..32).collect(),
            arguments: (3..=10).collect(),
            result: RSome(3),
        },
        data: DataModel {
            // R_PPC_ADDR32, GLOB_DAT, JMP_SLOT, RELATIVE, R_PPC64_ADDR64
            address_relocations: vec![1, 20, 21, 22, 38].into(),
            thread_locals: RSome(ThreadLocals {
                pointer_column: if is_64 { 13 } else { 2 },
                pointer_bias: 0x7000,
                module_bias: 0x8000,
                offset_relocation: 73,
                module_relocation: 68,
                ..ThreadLocals::default()
            }),
            ..DataModel::default()
        },
        ..Abi::default()
    }
}

fn ppc32() -> Abi {
    abi("ppc32", ElfKind::new(&[EM_PPC], false))
}

/// Also the files whose flags name no ABI, which are older than ELFv2.
fn elf_v1() -> Abi {
    let mut abi = abi("ppc64-elfv1", ElfKind::new(&[EM_PPC64], true));
    abi.descriptor_section = RSome(".opd".into());
    abi.data.global_pointer =
        RSome(GlobalPointer { column: TOC, section: ".got".into(), offset: 0x8000 });
    abi
}

fn elf_v2() -> Abi {
    let mut abi = elf_v1();
    abi.name = "ppc64-elfv2".into();
    abi.elf = abi.elf.with_flags(3, 2);
    abi.descriptor_section = RNone;
    abi.data.entry_address_column = RSome(12);
    abi
}

//! The data sheet of C-SKY. Its two ABIs share little but the link register and the first slots.

use xunwind_plugin_api::{
    Abi, CallingConvention, Column, ElfKind, Evidence, Layout, RSome, Register, Rule, Sheet, Value,
};

const EM_CSKY: u16 = 252;
const ABI_MASK: u32 = 0xf000_0000;
const ABI_V1: u32 = 0x1000_0000;

pub const SP_V1: Column = 0;
pub const SP_V2: Column = 14;
pub const LINK: Column = 15;
const FP: Column = 8;

pub fn sheet() -> Sheet {
    Sheet { name: "csky".into(), abis: vec![v2(), v1()].into(), ..Sheet::default() }
}

pub fn is_v1(abi: &Abi) -> bool {
    abi.sp_column == SP_V1
}

fn v2() -> Abi {
    let registers = first_registers(SP_V2, Some(31))
        .chain(Register::run(6, ARGUMENTS_AND_REGS, Some(0)))
        .chain(Register::run(19, "regs9", Some(13)))
        .chain((0..15).map(|n| Register::new(20 + n, &format!("exregs{n}"), 16 + Column::from(n))))
        .chain(Register::run(35, "hi lo dcsr", None));
    let record = Value::register(FP);
    let frame_pointer = Rule::new(Evidence::FRAME_POINTER, record.plus(8), record.plus(4).load());
    Abi {
        elf: ElfKind::new(&[EM_CSKY], false).with_flags(ABI_V1, 0),
        frame_pointer: RSome(frame_pointer.recover(FP, record.load()).losing_others()),
        calls: CallingConvention {
            preserved: (4..=11).chain([16, 17, 28]).collect(),
            arguments: (0..=3).collect(),
            result: RSome(0),
        },
        ..common("csky-v2", SP_V2, layout(registers, 0x3f_ffff_ffff, 0x33_fc16))
    }
}

fn v1() -> Abi {
    let registers = first_registers(SP_V1, None)
        .chain(Register::run(6, ARGUMENTS_AND_REGS, Some(2)))
        .chain(Register::run(19, "regs9", Some(1)));
    Abi {
        elf: ElfKind::new(&[EM_CSKY], false).with_flags(ABI_MASK, ABI_V1),
        calls: CallingConvention {
            preserved: (8..=14).collect(),
            arguments: (2..=7).collect(),
            result: RSome(2),
        },
        ..common("csky-v1", SP_V1, layout(registers, 0xf_ffff, 0x7_f016))
    }
}

const ARGUMENTS_AND_REGS: &str =
    "a0 a1 a2 a3 regs0 regs1 regs2 regs3 regs4 regs5 regs6 regs7 regs8";

fn first_registers(sp: Column, tls: Option<Column>) -> impl Iterator<Item = Register> {
    let columns = [tls, Some(LINK), None, None, Some(sp), None];
    let names = ["tls", "lr", "pc", "sr", "sp", "orig_a0"];
    (0..).zip(names).zip(columns).map(|((slot, name), column)| Register::new(slot, name, column))
}

fn layout(registers: impl Iterator<Item = Register>, full_mask: u64, minimal_mask: u64) -> Layout {
    let registers = registers.collect();
    Layout { registers, full_mask, minimal_mask, sp_slot: 4, pc_slot: 2, ..Layout::default() }
}

fn common(name: &str, sp_column: Column, layout: Layout) -> Abi {
    Abi {
        name: name.into(),
        register_size: 4,
        layouts: vec![layout].into(),
        sp_column,
        return_column: LINK,
        recorded_chain_has_link: true,
        marker_prefixes: vec!["$t".into(), "$d".into()].into(),
        ..Abi::default()
    }
}

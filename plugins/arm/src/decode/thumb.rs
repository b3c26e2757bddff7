//! Decodes Thumb: the 16-bit instructions, and the blocks that `it` makes conditional.

use super::{
    Transfer, add, half_at, multiple, number, register, resolve_pc, signed, system_call,
    thumb_wide, units_before,
};
use crate::sheet::{IP, LR, PC, SP};
use xunwind_plugin_api::{Column, Image, Instruction, Operator, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

const PUSH: u32 = 0xe92d_0000;
const POP: u32 = 0xe8bd_0000;
const STORE_UPWARD: u32 = 0xe8a0_0000;

fn is_wide(first_half: u16) -> bool {
    first_half >= 0xe800
}

pub fn instruction(image: &Image<'_>, address: u64) -> Option<Instruction> {
    let first = half_at(image, address).filter(|_| address.is_multiple_of(2))?;
    let pc = address.wrapping_add(4);
    let code = if is_wide(first) {
        let second = half_at(image, address.checked_add(2)?)?;
        resolve_pc(thumb_wide::instruction(u32::from(first) << 16 | u32::from(second), pc), pc & !3)
    } else {
        // Only `add` and `mov` read the pc without rounding it down.
        resolve_pc(narrow(first.into(), pc), if first >> 10 == 0x11 { pc } else { pc & !3 })
    };
    let is_conditional = !code.operations.is_empty() && it_before(image, address).is_some();
    Some(code.conditional(is_conditional))
}

/// Whether an instruction starts at `address`, rather than its second half. A halfword that cannot
/// start a wide instruction ends one, so it is enough to count those that can.
pub fn starts_instruction(image: &Image<'_>, address: u64) -> bool {
    let before = units_before::<2>(image, address, 64);
    before.take_while(|&(_, half)| is_wide(half as u16)).count() % 2 == 0
}

/// The `it` instruction whose block holds `address`.
pub fn it_before(image: &Image<'_>, address: u64) -> Option<u64> {
    let covers = |&(start, half): &(u64, u32)| {
        let next = |at: &u64| at.checked_add(if is_wide(half_at(image, *at)?) { 4 } else { 2 });
        let mut block =
            std::iter::successors(Some(start + 2), next).take(4 - half.trailing_zeros() as usize);
        block.any(|at| at == address) && starts_instruction(image, start)
    };
    units_before::<2>(image, address, 14)
        .filter(|(_, half)| half >> 8 == 0xbf && half & 0xf != 0)
        .find(covers)
        .map(|(start, _)| start)
}

fn narrow(half: u32, pc: u64) -> Instruction {
    let code = Instruction::of(2);
    let low = |from| field(half, from + 2, from) as Column;
    let (byte, five, is_load) = (i64::from(half & 0xff), field(half, 10, 6), bit(half, 11));
    let access = |code, address, size| Transfer::at(is_load, address).one(code, low(0), size);
    let scaled = |size: u16| Sum::register(low(3), i64::from(five) * i64::from(size));
    match half >> 11 {
        // Shifts by a constant
        0 if five == 0 => code.copy(low(0), low(3)),
        0 if five < 31 => code.set(low(0), Sum::constant(0).indexed(low(3), 1 << five)),
        0..=2 => code.clobber(low(0)),
        // add and sub, of three operands
        3 => {
            let right =
                if bit(half, 10) { number(low(6).into()) } else { Sum::register(low(6), 0) };
            code.set(low(0), add(low(3), if bit(half, 9) { -1 } else { 1 }, right))
        }
        // mov, cmp, add and sub, with a byte
        4 => code.set(low(8), Sum::constant(byte)),
        5 => code,
        6 => code.add(low(8), byte),
        7 => code.add(low(8), -byte),
        8 if bit(half, 10) => high_registers(code, half),
        8 => {
            let combine = |code: Instruction, operator| {
                code.combine(low(0), operator, low(0), Sum::register(low(3), 0))
            };
            match field(half, 9, 6) {
                0 => combine(code, Operator::AND),
                8 | 10 | 11 => code,
                9 => code.set(low(0), Sum::constant(0).indexed(low(3), -1)),
                12 => combine(code, Operator::OR),
                13 => combine(code, Operator::MULTIPLY),
                _ => code.clobber(low(0)),
            }
        }
        // Loads and stores: of a literal, with an index, with an offset, and on the stack
        9 => code.load(low(8), Sum::register(PC, byte * 4), 4),
        10 | 11 => {
            let kind = field(half, 11, 9) as usize;
            let address = Sum::register(low(3), 0).indexed(low(6), 1);
            Transfer::at(kind > 2, address).one(code, low(0), [4, 2, 1, 1, 4, 2, 1, 2][kind])
        }
        12 | 13 => access(code, scaled(4), 4),
        14 | 15 => access(code, scaled(1), 1),
        16 | 17 => access(code, scaled(2), 2),
        18 | 19 => Transfer::at(is_load, Sum::register(SP, byte * 4)).one(code, low(8), 4),
        // adr, and add from sp
        20 => code.set(low(8), Sum::register(PC, byte * 4)),
        21 => code.set(low(8), Sum::register(SP, byte * 4)),
        22 | 23 => miscellaneous(code, half, pc),
        // stm, ldm
        24 | 25 => multiple(
            code,
            STORE_UPWARD | u32::from(is_load) << 20 | u32::from(low(8)) << 16 | half & 0xff,
        ),
        // udf, svc and the branches
        26 | 27 => match field(half, 11, 8) {
            0xe => code.stop(),
            0xf => system_call(code),
            _ => code.jump_relative(pc, signed_field(half, 7, 0) * 2).conditional(true),
        },
        _ => code.jump_relative(pc, signed_field(half, 10, 0) * 2),
    }
}

fn high_registers(code: Instruction, half: u32) -> Instruction {
    let (to, from) = ((field(half, 7, 7) << 3 | half & 7) as Column, register(half, 3));
    match field(half, 9, 8) {
        0 => code.set(to, Sum::register(to, 0).indexed(from, 1)),
        1 => code,
        2 if to == from => code,
        2 => code.copy(to, from),
        _ if bit(half, 7) => code.call(Sum::register(from, 0)),
        // `bx pc` starts a veneer, which goes on in A32 and may use `ip`.
        _ if from == PC => code.clobber(IP).jump_through(IP),
        _ => code.jump_through(from),
    }
}

fn miscellaneous(code: Instruction, half: u32, pc: u64) -> Instruction {
    let list = |extra: Column| half & 0xff | field(half, 8, 8) << extra;
    match field(half, 11, 8) {
        0 => code.add(SP, signed(field(half, 6, 0) * 4, !bit(half, 7))),
        // cbz, cbnz
        1 | 3 | 9 | 11 => {
            let distance = field(half, 9, 9) << 6 | field(half, 7, 3) << 1;
            code.jump_relative(pc, distance.into()).conditional(true)
        }
        2 | 10 => code.clobber((half & 7) as Column),
        4 | 5 => multiple(code, PUSH | list(LR)),
        12 | 13 => multiple(code, POP | list(PC)),
        6 | 15 => code,
        _ => code.stop(),
    }
}

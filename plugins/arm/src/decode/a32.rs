//! Decodes A32.

use super::{
    Transfer, add, coprocessor, multiple, number, register, resolve_pc, shifted, system_call,
    vector_transfer, word_at,
};
use crate::sheet::PC;
use xunwind_plugin_api::{Image, Instruction, Operation, Operator, SCRATCH, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

const ALWAYS: u32 = 0xe;
const MOV_LR_PC: u32 = 0x01a0_e00f;

pub fn instruction(image: &Image<'_>, address: u64) -> Option<Instruction> {
    let word = word_at(image, address).filter(|_| address.is_multiple_of(4))?;
    let (pc, condition) = (address.wrapping_add(8), word >> 28);
    let code = Instruction::of(4).conditional(condition < ALWAYS);
    let code =
        if condition > ALWAYS { unconditional(code, word, pc) } else { ordinary(code, word, pc) };
    let mut code = resolve_pc(code, pc);
    // Before `blx` existed, a call set the link register and then jumped.
    if let Some(last @ &mut Operation::Branch { target }) = code.operations.last_mut()
        && word_at(image, address.wrapping_sub(4)) == Some(condition << 28 | MOV_LR_PC)
    {
        *last = Operation::Call { target };
    }
    Some(code)
}

fn unconditional(code: Instruction, word: u32, pc: u64) -> Instruction {
    match field(word, 27, 24) {
        4 if !bit(word, 20) => vector_transfer(code, word),
        0xa | 0xb => {
            code.call_relative(pc, signed_field(word, 23, 0) * 4 + i64::from(word >> 23 & 2))
        }
        // Vector arithmetic, hints and barriers
        1..=7 | 0xc..=0xe => code,
        _ => code.stop(),
    }
}

fn ordinary(code: Instruction, word: u32, pc: u64) -> Instruction {
    let is_miscellaneous = word & 0x0190_0000 == 0x0100_0000;
    match field(word, 27, 25) {
        0 if word & 0x90 == 0x90 && word & 0x60 != 0 => extra_transfer(code, word),
        0 if word & 0xf0 == 0x90 => multiply_or_exclusive(code, word),
        0 if is_miscellaneous => miscellaneous(code, word),
        0 => data_processing(code, word, shifted_register(word)),
        1 if is_miscellaneous => {
            let (to, half) = (register(word, 12), field(word, 19, 16) << 12 | field(word, 11, 0));
            match field(word, 22, 21) {
                // movw, movt
                0 => code.set(to, number(half)),
                2 => code.insert(to, !0xffff, number(half << 16).offset as u64),
                _ => code,
            }
        }
        1 => {
            let constant = field(word, 7, 0).rotate_right(2 * field(word, 11, 8));
            data_processing(code, word, Some(number(constant)))
        }
        2 => word_transfer(code, word, Some(number(field(word, 11, 0)))),
        3 if !bit(word, 4) => word_transfer(code, word, shifted_register(word)),
        3 => media(code, word),
        4 => multiple(code, word),
        // bl, b
        5 if bit(word, 24) => code.call_relative(pc, signed_field(word, 23, 0) * 4),
        5 => code.jump_relative(pc, signed_field(word, 23, 0) * 4),
        7 if bit(word, 24) => system_call(code),
        _ => coprocessor(code, word),
    }
}

fn shifted_register(word: u32) -> Option<Sum> {
    shifted(register(word, 0), field(word, 6, 4), field(word, 11, 7))
}

fn data_processing(code: Instruction, word: u32, operand: Option<Sum>) -> Instruction {
    let (to, left) = (register(word, 12), register(word, 16));
    let is_constant = bit(word, 25);
    match (field(word, 24, 21), operand) {
        // tst, teq, cmp, cmn
        (8..=11, _) => code,
        // and, eor, sub, add, orr, mov, bic, mvn
        (0, Some(right)) => code.combine(to, Operator::AND, left, right),
        (1, Some(right)) => code.combine(to, Operator::XOR, left, right),
        (2, Some(right)) => code.set(to, add(left, -1, right)),
        (4, Some(right)) => code.set(to, add(left, 1, right)),
        (12, Some(right)) => code.combine(to, Operator::OR, left, right),
        (13, Some(value)) => code.set(to, value),
        (14, Some(mask)) if is_constant => code.and(to, left, !mask.offset as u64),
        (15, Some(value)) if is_constant => code.set(to, Sum::constant(!value.offset)),
        _ => code.clobber(to),
    }
}

fn miscellaneous(code: Instruction, word: u32) -> Instruction {
    match (field(word, 22, 21), field(word, 7, 4)) {
        // bx, bxj; blx
        (1, 1 | 2) => code.jump_through(register(word, 0)),
        (1, 3) => code.call(Sum::register(register(word, 0), 0)),
        (1 | 3, 0) => code,
        (_, 6 | 7) => code.stop(),
        // Halfword multiplications
        (2, 8..) => code.clobber_all([register(word, 12), register(word, 16)]),
        (_, 8..) => code.clobber(register(word, 16)),
        _ => code.clobber(register(word, 12)),
    }
}

fn multiply_or_exclusive(code: Instruction, word: u32) -> Instruction {
    let (high, low) = (register(word, 16), register(word, 12));
    let size = [4, 8, 1, 2][field(word, 22, 21) as usize];
    match field(word, 24, 20) {
        4 | 8..=15 => code.clobber_all([low, high]),
        0..=7 => code.clobber(high),
        0x1b => code.load(None, Sum::register(high, 0), 8).clobber_all([low, low | 1]),
        _ if bit(word, 20) => code.load(low, Sum::register(high, 0), size),
        // A store-release has no status register.
        _ => {
            let code = code.store(None, Sum::register(high, 0), size);
            if low == PC { code } else { code.clobber(low) }
        }
    }
}

fn media(code: Instruction, word: u32) -> Instruction {
    let (high, low) = (register(word, 16), register(word, 12));
    match field(word, 24, 20) {
        0x1f if field(word, 7, 5) == 7 => code.stop(),
        0x14 => code.clobber_all([low, high]),
        0x10..=0x18 => code.clobber(high),
        _ => code.clobber(low),
    }
}

/// The addressing that single loads and stores share.
fn transfer(word: u32, is_load: bool, offset: Sum) -> Transfer {
    let indexed = add(register(word, 16), if bit(word, 23) { 1 } else { -1 }, offset);
    let is_pre_indexed = bit(word, 24);
    Transfer { is_load, indexed, is_pre_indexed, writes_back: !is_pre_indexed || bit(word, 21) }
}

fn word_transfer(code: Instruction, word: u32, offset: Option<Sum>) -> Instruction {
    let (code, offset) = match offset {
        Some(offset) => (code, offset),
        None => (code.clobber(SCRATCH[0]), Sum::register(SCRATCH[0], 0)),
    };
    let size = if bit(word, 22) { 1 } else { 4 };
    transfer(word, bit(word, 20), offset).one(code, register(word, 12), size)
}

/// Halfwords, signed bytes and pairs.
fn extra_transfer(code: Instruction, word: u32) -> Instruction {
    let offset = if bit(word, 22) {
        number(field(word, 11, 8) << 4 | field(word, 3, 0))
    } else {
        Sum::register(register(word, 0), 0)
    };
    let first = register(word, 12);
    match (bit(word, 20), field(word, 6, 5)) {
        (false, kind @ (2 | 3)) => {
            transfer(word, kind == 2, offset).each(code, &[Some(first), Some(first | 1)], 4)
        }
        (is_load, kind) => {
            transfer(word, is_load, offset).one(code, first, if kind == 2 { 1 } else { 2 })
        }
    }
}

//! Decodes the 32-bit Thumb instructions. A word has the first halfword on top.

use super::{
    Transfer, add, coprocessor, multiple, number, register, shifted, signed, vector_transfer,
};
use crate::sheet::PC;
use xunwind_plugin_api::{Instruction, Operator, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, sign_extend};

pub fn instruction(word: u32, pc: u64) -> Instruction {
    let code = Instruction::of(4);
    let (to, low) = (register(word, 8), register(word, 12));
    match word >> 24 {
        0xe8 | 0xe9 if bit(word, 22) => pair_or_exclusive(code, word),
        0xe8 | 0xe9 if bit(word, 24) == bit(word, 23) => code.stop(),
        0xe8 | 0xe9 => multiple(code, word),
        0xea | 0xeb => {
            let amount = field(word, 14, 12) << 2 | field(word, 7, 6);
            data_processing(code, word, shifted(register(word, 0), field(word, 5, 4), amount))
        }
        0xec..=0xee => coprocessor(code, word),
        0xf0..=0xf7 if bit(word, 15) => branch(code, word, pc),
        0xf0..=0xf7 if bit(word, 25) => plain_constant(code, word),
        0xf0..=0xf7 => data_processing(code, word, Some(number(expand(twelve_bits(word))))),
        0xf9 if !bit(word, 20) => vector_transfer(code, word),
        0xf8 | 0xf9 => single_transfer(code, word),
        // Long multiplications. A division has no low register.
        0xfb if bit(word, 23) && low != PC => code.clobber_all([low, to]),
        0xfa | 0xfb => code.clobber(to),
        // Vector arithmetic
        _ => code,
    }
}

fn twelve_bits(word: u32) -> u32 {
    field(word, 26, 26) << 11 | field(word, 14, 12) << 8 | field(word, 7, 0)
}

/// The constant that twelve bits stand for: a byte, repeated or rotated.
fn expand(bits: u32) -> u32 {
    match bits >> 8 {
        repeat @ 0..=3 => {
            (bits & 0xff) * [1, 0x0001_0001, 0x0100_0100, 0x0101_0101][repeat as usize]
        }
        _ => (bits & 0x7f | 0x80).rotate_right(bits >> 7),
    }
}

fn data_processing(code: Instruction, word: u32, operand: Option<Sum>) -> Instruction {
    let (to, left) = (register(word, 8), register(word, 16));
    let is_constant = bit(word, 28);
    match (field(word, 24, 21), operand) {
        // Tests and comparisons
        _ if to == PC => code,
        // and, bic, mov, orr, mvn, eor, add, sub
        (0, Some(right)) => code.combine(to, Operator::AND, left, right),
        (1, Some(mask)) if is_constant => code.and(to, left, !mask.offset as u64),
        (2, Some(value)) if left == PC => code.set(to, value),
        (2, Some(right)) => code.combine(to, Operator::OR, left, right),
        (3, Some(value)) if left == PC && is_constant => code.set(to, Sum::constant(!value.offset)),
        (4, Some(right)) => code.combine(to, Operator::XOR, left, right),
        (8, Some(right)) => code.set(to, add(left, 1, right)),
        (13, Some(right)) => code.set(to, add(left, -1, right)),
        _ => code.clobber(to),
    }
}

fn plain_constant(code: Instruction, word: u32) -> Instruction {
    let (to, left, constant) = (register(word, 8), register(word, 16), twelve_bits(word));
    let half = u32::from(left) << 12 | constant;
    match field(word, 24, 20) {
        // addw, movw, subw, movt
        0 => code.set(to, add(left, 1, number(constant))),
        4 => code.set(to, number(half)),
        10 => code.set(to, add(left, -1, number(constant))),
        12 => code.insert(to, !0xffff, number(half << 16).offset as u64),
        _ => code.clobber(to),
    }
}

fn branch(code: Instruction, word: u32, pc: u64) -> Instruction {
    let [sign, j1, j2] = [26, 13, 11].map(|n| field(word, n, n));
    let low = field(word, 10, 0) << 1;
    let far = sign << 24
        | (1 ^ j1 ^ sign) << 23
        | (1 ^ j2 ^ sign) << 22
        | field(word, 25, 16) << 12
        | low;
    let far = sign_extend(far.into(), 25);
    match (bit(word, 14), bit(word, 12)) {
        // bl, blx, b
        (true, true) => code.call_relative(pc, far),
        (true, false) if !bit(word, 0) => code.call_relative(pc & !3, far),
        (true, false) => code.stop(),
        (false, true) => code.jump_relative(pc, far),
        _ if field(word, 25, 23) != 7 => {
            let near = sign << 20 | j2 << 19 | j1 << 18 | field(word, 21, 16) << 12 | low;
            code.jump_relative(pc, sign_extend(near.into(), 21)).conditional(true)
        }
        // Status registers, hints and barriers
        _ if word >> 21 == 0x79f => code.clobber(register(word, 8)),
        _ if sign == 0 => code,
        _ => code.stop(),
    }
}

fn pair_or_exclusive(code: Instruction, word: u32) -> Instruction {
    let (base, first, second) = (register(word, 16), register(word, 12), register(word, 8));
    let (is_load, is_pre_indexed, writes_back) = (bit(word, 20), bit(word, 24), bit(word, 21));
    let offset = field(word, 7, 0) * 4;
    if is_pre_indexed || writes_back {
        let indexed = Sum::register(base, signed(offset, bit(word, 23)));
        let transfer = Transfer { is_load, indexed, is_pre_indexed, writes_back };
        return transfer.each(code, &[Some(first), Some(second)], 4);
    }
    let (address, size) = if bit(word, 23) {
        (Sum::register(base, 0), 1 << field(word, 5, 4))
    } else {
        (Sum::register(base, offset.into()), 4)
    };
    if !is_load {
        let status = if bit(word, 23) { register(word, 0) } else { second };
        let code = code.store(None, address, size);
        return if status == PC { code } else { code.clobber(status) };
    }
    // tbb and tbh
    let is_table_branch = bit(word, 23) && field(word, 7, 5) == 0;
    if is_table_branch {
        code.clobber(PC)
    } else if size == 8 {
        code.load(None, address, size).clobber_all([first, second])
    } else {
        code.load(first, address, size)
    }
}

fn single_transfer(code: Instruction, word: u32) -> Instruction {
    let (base, target, is_load) = (register(word, 16), register(word, 12), bit(word, 20));
    let size = 1 << field(word, 22, 21);
    let transfer = if base == PC || bit(word, 23) {
        Transfer::at(is_load, Sum::register(base, signed(field(word, 11, 0), bit(word, 23))))
    } else if bit(word, 11) {
        let indexed = Sum::register(base, signed(field(word, 7, 0), bit(word, 9)));
        Transfer { is_load, indexed, is_pre_indexed: bit(word, 10), writes_back: bit(word, 8) }
    } else {
        Transfer::at(
            is_load,
            Sum::register(base, 0).indexed(register(word, 0), 1 << field(word, 5, 4)),
        )
    };
    match size {
        8 => code.stop(),
        // Prefetches
        1 | 2 if target == PC => code,
        _ => transfer.one(code, target, size),
    }
}

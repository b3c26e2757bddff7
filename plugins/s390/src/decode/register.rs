//! Instructions that work on registers alone, and the rest.

use super::{Code, pair};
use xunwind_plugin_api::{Column, Instruction, Operator, Sum};
use xunwind_plugin_common::Build;

pub fn decode(code: Code) -> Instruction {
    let (r1, r2) = (code.register(8), code.register(12));
    let nothing = code.nothing();
    let plus = |amount| Sum::register(r1, amount);
    let (half, word, unsigned) = (code.signed(16, 16), code.signed(16, 32), code.field(16, 32));
    match code.opcode() {
        // la, lae, lay, laey; larl
        (0x41 | 0x51, _) | (0xe3, 0x71 | 0x75) => nothing.set(r1, code.indexed()),
        (0xc0, 0) => nothing.set(r1, code.relative(32)),
        // ltr, lr; ar, alr; sr, slr; nr
        (0x12 | 0x18, _) => code.set(32, r1, Sum::register(r2, 0)),
        (0x1a | 0x1e, _) => code.set(32, r1, plus(0).indexed(r2, 1)),
        (0x1b | 0x1f, _) => code.set(32, r1, plus(0).indexed(r2, -1)),
        // lhi, lghi, lgfi; ahi, aghi, afi, agfi, alfi, algfi, slfi, slgfi; ahik, aghik
        (0xa7, 8) => code.set(32, r1, Sum::constant(half)),
        (0xa7, 9) => code.set(64, r1, Sum::constant(half)),
        (0xc0, 1) => code.set(64, r1, Sum::constant(word)),
        (0xa7, 0xa) => code.set(32, r1, plus(half)),
        (0xa7, 0xb) => code.set(64, r1, plus(half)),
        (0xc2, 9 | 0xb) => code.set(32, r1, plus(word)),
        (0xc2, 8) => code.set(64, r1, plus(word)),
        (0xc2, 0xa) => code.set(64, r1, plus(unsigned as i64)),
        (0xc2, 5) => code.set(32, r1, plus(-word)),
        (0xc2, 4) => code.set(64, r1, plus(-(unsigned as i64))),
        (0xec, 0xd8 | 0xda) => code.set(32, r1, Sum::register(r2, half)),
        (0xec, 0xd9 | 0xdb) => code.set(64, r1, Sum::register(r2, half)),
        // Insert, and, or and load, on one quarter or one half of a register.
        (0xa5, opcode) => partial(code, opcode >> 2, 16, 48 - 16 * u32::from(opcode & 3)),
        (0xc0, opcode @ 8..) => partial(code, opcode >> 1 & 3, 32, 32 - 32 * u32::from(opcode & 1)),
        // sllg by a constant
        (0xeb, 0x0d) if code.register(16) == 0 && code.based(16).offset & 63 < 31 => {
            nothing.set(r1, Sum::constant(0).indexed(r2, 1 << (code.based(16).offset & 63)))
        }
        (0xb9, opcode) => extended(code, opcode),
        _ => nothing.clobber_all(written(code)),
    }
}

fn partial(code: Code, operation: u8, width: u32, shift: u32) -> Instruction {
    let (r1, nothing) = (code.register(8), code.nothing());
    let (mask, value) = (((1 << width) - 1) << shift, code.field(16, width) << shift);
    match operation {
        0 => nothing.insert(r1, mask, value),
        1 => nothing.and(r1, r1, value | !mask),
        2 => nothing.or(r1, r1, value),
        _ => nothing.set(r1, Sum::constant(value as i64)),
    }
}

/// The group that has most 64-bit arithmetic, and the forms with three registers.
fn extended(code: Code, opcode: u8) -> Instruction {
    let (r1, r2, r3) = (code.register(24), code.register(28), code.register(16));
    let (nothing, of) = (code.nothing(), |register| Sum::register(register, 0));
    match opcode {
        0x02 | 0x04 => nothing.copy(r1, r2),
        0x08 | 0x0a => nothing.set(r1, of(r1).indexed(r2, 1)),
        0x09 | 0x0b => nothing.set(r1, of(r1).indexed(r2, -1)),
        0xe8 | 0xea => nothing.set(r1, of(r2).indexed(r3, 1)),
        0xe9 | 0xeb => nothing.set(r1, of(r2).indexed(r3, -1)),
        0x80 => nothing.combine(r1, Operator::AND, r1, of(r2)),
        0xe4 => nothing.combine(r1, Operator::AND, r2, of(r3)),
        0xe2 => nothing.combine(r1, Operator::EITHER, r1, of(r2)),
        0xe3 => nothing.combine(r1, Operator::EITHER, r2, of(r3)),
        // Comparisons, and conversions to decimal floating point.
        0x20 | 0x21 | 0x30 | 0x31 | 0x60 | 0x61 | 0x72 | 0x73 | 0xcd | 0xcf | 0xdd | 0xdf => {
            nothing
        }
        0x51..=0x53 | 0x59..=0x5b => nothing,
        // Double-width products and quotients, and flogr.
        0x0d | 0x1d | 0x83 | 0x86 | 0x87 | 0x96 | 0x97 | 0xec => nothing.clobber_all(pair(r1)),
        // Ciphers, compression and translation step through their operands.
        0x1e | 0x29..=0x2f | 0x38..=0x3f | 0x8d | 0x90..=0x93 | 0xb0..=0xb3 | 0xbd..=0xbf => {
            nothing.clobber_all([pair(r1), pair(r2)].concat())
        }
        _ => nothing.clobber(r1),
    }
}

/// The general registers that any other instruction writes.
fn written(code: Code) -> Vec<Column> {
    let (r1, r2) = (code.register(8), code.register(12));
    let (extended_r1, extended_r2) = (code.register(24), code.register(28));
    match code.opcode() {
        // Arithmetic, logic, shifts and rotations.
        (0x10 | 0x11 | 0x13 | 0x14 | 0x16 | 0x17 | 0x88..=0x8b, _)
        | (0xa7, 0xc | 0xd)
        | (0xc0, 6 | 7)
        | (0xc2, 0 | 1)
        | (0xcc, 8..=0xb)
        | (0xeb, 0x0a..=0x0d | 0x1c | 0x1d | 0x4c | 0xdc..=0xdf)
        | (0xec, 0x42 | 0x46 | 0x4e | 0x51..=0x5d) => vec![r1],
        (0x1c | 0x1d | 0x8c..=0x8f, _) | (0xc8, 4..) => pair(r1).into(),
        // Long moves and comparisons, and string instructions.
        (0x0e | 0x0f | 0xa8 | 0xa9 | 0xee, _) | (0xeb, 0x8e | 0x8f) => {
            [pair(r1), pair(r2)].concat()
        }
        (0xb2, 0x55 | 0x5d | 0x5e) => vec![extended_r1, extended_r2],
        (0xb2, 0x41 | 0x57 | 0x63 | 0xa5..=0xa7) => [pair(extended_r1), pair(extended_r2)].concat(),
        // trt, trtr, edmk, and ex, which may run them; stfle
        (0x44 | 0xd0 | 0xdd | 0xdf, _) => vec![1, 2],
        (0xb2, 0xb0) => vec![0],
        // From condition, access, floating-point and vector registers.
        (0xb2, 0x22 | 0x4f | 0x52 | 0xec)
        | (0xb3, 0x8c | 0x98..=0x9e | 0xa8..=0xae | 0xb8..=0xba | 0xc8..=0xcd)
        | (0xb3, 0xe1..=0xe3 | 0xe5 | 0xe7 | 0xe9 | 0xed | 0xef) => vec![extended_r1],
        (0xb3, 0xea | 0xeb) => pair(extended_r1).into(),
        (0xe6, 0x50 | 0x52) | (0xe7, 0x21 | 0x27) => vec![r1],
        _ => Vec::new(),
    }
}

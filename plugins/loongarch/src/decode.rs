//! Decodes LoongArch into neutral operations.

use crate::sheet::{RA, ZERO};
use xunwind_plugin_api::{Abi, Column, Image, Instruction, Operation, Operator, Sum, read_uint};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

const A0: Column = 4;
const A7: Column = 11;

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let word = read_uint(&image.bytes_at(address), 4, false)? as u32;
    let decoded = match field(word, 31, 26) {
        0x00 => arithmetic(word),
        0x02 | 0x03 => Instruction::of(4),
        0x04..=0x07 => upper_immediate(word, address),
        0x08..=0x0e => transfer(word),
        0x10..=0x1b => branch(word, address),
        0x1c | 0x1d => vector(word),
        _ => Instruction::of(4).then(Operation::Unknown),
    };
    Some(decoded.with_zero_register(ZERO))
}

fn registers(word: u32) -> [Column; 3] {
    [0, 5, 10].map(|low| field(word, low + 4, low) as Column)
}

/// The `.w` forms are treated as 64-bit ones: they make constants and indices, which do not overflow.
fn arithmetic(word: u32) -> Instruction {
    let ([rd, rj, rk], nothing) = (registers(word), Instruction::of(4));
    let (signed, unsigned) = (signed_field(word, 21, 10), u64::from(field(word, 21, 10)));
    let combined = |operator| Instruction::of(4).combine(rd, operator, rj, Sum::register(rk, 0));
    match (field(word, 25, 22), field(word, 21, 15)) {
        _ if word == 0 => nothing.stop(),
        // rdtime also gives the counter's number.
        (0, 0x00) if (0x18..=0x1a).contains(&rk) => nothing.clobber(rd).clobber(rj),
        // alsl
        (0, 0x08..=0x0f | 0x58..=0x5b) => {
            nothing.set(rd, Sum::register(rk, 0).indexed(rj, 2 << field(word, 16, 15)))
        }
        (0, 0x20 | 0x21) => nothing.set(rd, Sum::register(rj, 0).indexed(rk, 1)),
        (0, 0x22 | 0x23) => nothing.set(rd, Sum::register(rj, 0).indexed(rk, -1)),
        (0, 0x29) => combined(Operator::AND),
        (0, 0x2a) => combined(Operator::OR),
        (0, 0x2b) => combined(Operator::XOR),
        (0, 0x38 | 0x3b) => combined(Operator::MULTIPLY),
        // break, dbcl
        (0, 0x54 | 0x55) => nothing.stop(),
        // The kernel does not keep t0 to t8.
        (0, 0x56) => nothing.system_call(Sum::register(A7, 0)).clobber(A0).clobber_all(12..=20),
        // slli
        (1, 0x01 | 0x02) if rk < 31 => nothing.set(rd, Sum::constant(0).indexed(rj, 1 << rk)),
        // Floating point: only movfr2gr, movfrh2gr, movfcsr2gr and movcf2gr write an integer.
        (4, 0x29) if matches!(rk, 0x0d..=0x0f | 0x12 | 0x17) => nothing.clobber(rd),
        (4, _) => nothing,
        (0xa | 0xb, _) => nothing.set(rd, Sum::register(rj, signed)),
        // lu52i.d
        (0xc, _) => nothing.copy(rd, rj).insert(rd, 0xfff << 52, unsigned << 52),
        (0xd, _) => nothing.and(rd, rj, unsigned),
        (0xe, _) => nothing.or(rd, rj, unsigned),
        (0xf, _) => nothing.xor(rd, rj, unsigned),
        _ => nothing.clobber(rd),
    }
}

fn upper_immediate(word: u32, address: u64) -> Instruction {
    let ([rd, rj, _], immediate) = (registers(word), signed_field(word, 24, 5));
    let from = |base: u64, shift: u32| {
        Instruction::of(4).set(rd, Sum::constant((immediate << shift).wrapping_add_unsigned(base)))
    };
    match field(word, 28, 25) {
        // addu16i.d
        0x8 | 0x9 => {
            Instruction::of(4).set(rd, Sum::register(rj, signed_field(word, 25, 10) << 16))
        }
        // lu12i.w, lu32i.d
        0xa => from(0, 12),
        0xb => Instruction::of(4).insert(rd, !0 << 32, (immediate << 32) as u64),
        // pcaddi, pcalau12i, pcaddu12i, pcaddu18i
        0xc => from(address, 2),
        0xd => from(address & !0xfff, 12),
        0xe => from(address, 12),
        _ => from(address, 18),
    }
}

fn transfer(word: u32) -> Instruction {
    let ([rd, rj, rk], nothing) = (registers(word), Instruction::of(4));
    let offset = Sum::register(rj, signed_field(word, 21, 10));
    let scaled = Sum::register(rj, signed_field(word, 23, 10) << 2);
    let indexed = Sum::register(rj, 0).indexed(rk, 1);
    let size = if bit(word, 25) { 8 } else { 4 };
    match (field(word, 31, 26), bit(word, 24)) {
        // ll and ldptr; sc; stptr
        (0x08 | 0x09, false) => nothing.load(rd, scaled, size),
        (0x08, true) => nothing.store(None, scaled, size).clobber(rd),
        (0x09, true) => nothing.store(rd, scaled, size),
        (0x0a, _) => by_kind(field(word, 25, 22), rd, offset),
        // vld, vst, xvld, xvst
        (0x0b, _) if bit(word, 22) => nothing.store(None, offset, 16 << field(word, 23, 23)),
        (0x0b, _) => nothing.load(None, offset, 16 << field(word, 23, 23)),
        (0x0e, _) => match field(word, 25, 15) {
            kind @ ..0x80 => by_kind(kind >> 3, rd, indexed),
            0x80 | 0x90 => nothing.load(None, indexed, 16 << field(word, 19, 19)),
            0x88 | 0x98 => nothing.store(None, indexed, 16 << field(word, 19, 19)),
            // Barriers, and floating-point transfers that check a bound.
            0xe4..=0xef | 0xf8.. => nothing,
            // Atomic updates, and loads that check a bound.
            _ => nothing.load(None, Sum::register(rj, 0), 0).clobber(rd),
        },
        // Single vector elements.
        _ => nothing,
    }
}

/// The transfers with an offset and those with an index number their kinds alike.
fn by_kind(kind: u32, rd: Column, address: Sum) -> Instruction {
    let nothing = Instruction::of(4);
    match kind {
        0..=3 | 8..=10 => nothing.load(rd, address, 1 << (kind & 3)),
        4..=7 => nothing.store(rd, address, 1 << (kind & 3)),
        12 | 14 => nothing.load(None, address, if kind == 12 { 4 } else { 8 }),
        13 | 15 => nothing.store(None, address, if kind == 13 { 4 } else { 8 }),
        // A prefetch.
        _ => nothing,
    }
}

fn branch(word: u32, address: u64) -> Instruction {
    let ([rd, rj, _], nothing) = (registers(word), Instruction::of(4));
    let short = signed_field(word, 25, 10) << 2;
    // Longer distances keep their top bits at the bottom of the word.
    let long = |high| (signed_field(word, high, 0) << 16 | i64::from(field(word, 25, 10))) << 2;
    let target = Sum::register(rj, short);
    match (field(word, 31, 26), rd) {
        (0x10..=0x12, _) => nothing.jump_relative(address, long(4)).conditional(true),
        (0x13, RA) => nothing.call(target),
        (0x13, ZERO) => nothing.jump(target),
        (0x13, _) => {
            nothing.jump_leaving(target, rd, Sum::constant(address.wrapping_add(4) as i64))
        }
        (0x14, _) => nothing.jump_relative(address, long(9)),
        (0x15, _) => nothing.call_relative(address, long(9)),
        _ => nothing.jump_relative(address, short).conditional(true),
    }
}

/// Only vpickve2gr and xvpickve2gr write an integer register.
fn vector(word: u32) -> Instruction {
    let [rd, ..] = registers(word);
    let writes_integer = matches!(field(word, 25, 15), 0x5df | 0x5e7);
    if writes_integer { Instruction::of(4).clobber(rd) } else { Instruction::of(4) }
}

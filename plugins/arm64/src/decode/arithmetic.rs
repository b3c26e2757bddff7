//! Data processing on the general registers.

use super::{Word, ZERO, nothing};
use xunwind_plugin_api::{Column, Instruction, Operator, SCRATCH, Sum};
use xunwind_plugin_common::Build;

/// Holds an intermediate value, such as a product or a shifted operand.
const PART: Column = SCRATCH[0];

pub fn immediate(word: Word, address: u64) -> Instruction {
    let (to, from) = (word.register(0), word.register(5));
    match word.field(25, 23) {
        // adr, adrp
        0 | 1 => {
            let distance = word.signed(23, 5) << 2 | i64::from(word.field(30, 29));
            let (from, distance) =
                if word.bit(31) { (address & !0xfff, distance << 12) } else { (address, distance) };
            nothing().set(to, Sum::constant(distance.wrapping_add_unsigned(from)))
        }
        // add, sub
        2 => {
            let amount = i64::from(word.field(21, 10)) << if word.bit(22) { 12 } else { 0 };
            let value = Sum::register(word.register_or_sp(5), amount * i64::from(sign(word)));
            nothing().set(addition_target(word), value)
        }
        // addg, subg: the tag is no part of the address
        3 if !word.bit(22) => {
            let amount = i64::from(word.field(21, 16)) * 16 * i64::from(sign(word));
            nothing().set(word.register_or_sp(0), Sum::register(word.register_or_sp(5), amount))
        }
        4 => logical_immediate(word),
        // movn, movz, movk
        5 => {
            let shift = 16 * word.field(22, 21);
            let value = u64::from(word.field(20, 5)) << shift;
            match word.field(30, 29) {
                0 => nothing().set(to, Sum::constant((!value & width_mask(word)) as i64)),
                2 => nothing().set(to, Sum::constant(value as i64)),
                _ => nothing().and(to, to, !(0xffff << shift) & width_mask(word)).or(to, to, value),
            }
        }
        6 => bitfield(word, to, from),
        // The returns that sign or authenticate against an address only touch x30's signature.
        7 if word.field(30, 29) == 3 => nothing(),
        _ => nothing().clobber(to),
    }
}

fn logical_immediate(word: Word) -> Instruction {
    let from = word.register(5);
    let to = if word.field(30, 29) == 3 { word.register(0) } else { word.register_or_sp(0) };
    let Some(mask) = bit_mask(word).map(|mask| mask & width_mask(word)) else {
        return nothing().stop();
    };
    match word.field(30, 29) {
        1 => nothing().or(to, from, mask),
        2 => nothing().xor(to, from, mask),
        _ => nothing().and(to, from, mask),
    }
}

/// A logical immediate: a run of ones, rotated within an element, which is repeated.
fn bit_mask(word: Word) -> Option<u64> {
    let (ones, rotation) = (word.field(15, 10), word.field(21, 16));
    let size = 1 << (word.field(22, 22) << 6 | !ones & 0x3f).checked_ilog2()?;
    let run = u64::MAX >> (63 - ones % size);
    let repeated = (0..64).step_by(size as usize).fold(0, |mask, shift| mask | run << shift);
    (repeated != u64::MAX).then(|| repeated.rotate_right(rotation))
}

/// Shifts and extensions. Only copies, masks and shifts left are modelled, since they make indices.
fn bitfield(word: Word, to: Column, from: Column) -> Instruction {
    let (rotation, top) = (word.field(21, 16), word.field(15, 10));
    let width: u32 = if word.bit(31) { 64 } else { 32 };
    let shift = width.wrapping_sub(rotation);
    match word.field(30, 29) {
        0 | 2 if rotation == 0 && top >= 31 => nothing().copy(to, from),
        2 if rotation == 0 => nothing().and(to, from, u64::MAX >> (63 - top)),
        0 | 2 if top < rotation && shift < 31 => {
            let scaled = |index| Sum::constant(0).indexed(index, 1 << shift);
            if top + 1 == rotation || top >= 31 {
                nothing().set(to, scaled(from))
            } else {
                nothing().clobber(PART).set(to, scaled(PART))
            }
        }
        _ => nothing().clobber(to),
    }
}

pub fn register(word: Word) -> Instruction {
    let (to, left, right) = (word.register(0), word.register(5), word.register(16));
    let (shift_kind, shift) = (word.field(23, 22), word.field(15, 10));
    match (word.bit(28), word.field(24, 21)) {
        // and, orr
        (false, 0) if shift == 0 && word.field(30, 29) == 1 && left == ZERO => {
            nothing().copy(to, right)
        }
        (false, 0) if shift == 0 && word.field(30, 29) != 2 => {
            let operator = if word.field(30, 29) == 1 { Operator::OR } else { Operator::AND };
            combine(to, operator, left, right)
        }
        // add, sub: shifted, then extended
        (false, 8 | 10 | 12 | 14) => {
            let plain = shift == 0 || shift_kind == 0 && shift < 31;
            let (first, index, shift) = scaled(plain, right, shift);
            let shift = if plain { shift } else { 0 };
            first.set(to, Sum::register(left, 0).indexed(index, sign(word) << shift))
        }
        (false, 9) => {
            let (first, index, shift) = scaled(word.bit(14), right, word.field(12, 10));
            let base = Sum::register(word.register_or_sp(5), 0);
            first.set(addition_target(word), base.indexed(index, sign(word) << shift))
        }
        // Flag operations and conditional comparisons have no destination.
        (true, 0) if shift != 0 && word.bit(29) => nothing(),
        (true, 2) => nothing(),
        // addpt, subpt
        (true, 0) if shift != 0 => nothing().clobber(word.register_or_sp(0)),
        // csel
        (true, 4) if !word.bit(30) && !word.bit(10) => combine(to, Operator::EITHER, left, right),
        // Signing, authenticating or stripping a pointer leaves it the same address.
        (true, 6) if word.is(0xffff_0000, 0xdac1_0000) => nothing(),
        // madd, msub and their widening forms
        (true, 8 | 9 | 13) => {
            let factor = if word.bit(15) { -1 } else { 1 };
            combine(PART, Operator::MULTIPLY, left, right)
                .set(to, Sum::register(word.register(10), 0).indexed(PART, factor))
        }
        _ => nothing().clobber(to),
    }
}

/// An index that is used whole, or else an unknown number in its place.
fn scaled(whole: bool, index: Column, shift: u32) -> (Instruction, Column, u32) {
    if whole { (nothing(), index, shift) } else { (nothing().clobber(PART), PART, shift) }
}

fn combine(to: Column, operator: Operator, left: Column, right: Column) -> Instruction {
    // Only the right side can be a constant.
    let (left, right) = if left == ZERO { (right, left) } else { (left, right) };
    nothing().combine(to, operator, left, Sum::register(right, 0))
}

fn sign(word: Word) -> i32 {
    if word.bit(30) { -1 } else { 1 }
}

/// The destination of an addition: sp, unless it sets the flags.
fn addition_target(word: Word) -> Column {
    if word.bit(29) { word.register(0) } else { word.register_or_sp(0) }
}

fn width_mask(word: Word) -> u64 {
    if word.bit(31) { u64::MAX } else { u32::MAX.into() }
}

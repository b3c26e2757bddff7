//! The instructions of ABI version 2. Those of 32 bits are two halfwords, the high one first.

use super::{Direction, branch_to_subroutine, compact, literal, multiple, transfer};
use crate::sheet::{LINK, SP_V2};
use xunwind_plugin_api::{Abi, Column, Image, Instruction, Operator, SCRATCH, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let high = image.uint_at(address, 2)? as u32;
    if high < 0xc000 {
        return Some(compact::decode(high, address));
    }
    let word = high << 16 | image.uint_at(address.checked_add(2)?, 2)? as u32;
    let ([upper, rx, lower], nothing) = (registers(word), Instruction::of(4));
    let immediate = field(word, 11, 0);
    Some(match (field(word, 31, 26), field(word, 15, 12)) {
        _ if word == 0xc000_2020 => nothing.system_call(Sum::register(7, 0)).clobber(0),
        // The other traps; mfcr
        (0x30, 2) => nothing.clobber(0),
        (0x30, 6) if !bit(word, 10) => nothing.clobber(lower),
        (0x31, _) => with_registers(word),
        (0x33, _) => match field(word, 20, 18) {
            // grs; srs; lrs and addi from the data base
            3 => {
                let distance = 2 * signed_field(word, 17, 0);
                nothing.set(upper, Sum::constant(distance.wrapping_add_unsigned(address)))
            }
            4..=6 => nothing,
            _ => nothing.clobber(upper),
        },
        (0x34 | 0x35, _) => indexed_transfer(word),
        (0x36 | 0x37, _) => offset_transfer(word),
        (0x38, _) => branch_to_subroutine(4, address, 2 * signed_field(word, 25, 0)),
        (0x39, 0) => nothing.set(upper, Sum::register(rx, i64::from(immediate) + 1)),
        (0x39, 1) => nothing.set(upper, Sum::register(rx, -i64::from(immediate) - 1)),
        (0x39, 2) => nothing.and(upper, rx, immediate.into()),
        (0x39, 3) => nothing.and(upper, rx, !u64::from(immediate)),
        (0x39, _) => nothing.xor(upper, rx, immediate.into()),
        (0x3a, _) => with_halfword(word, address),
        (0x3b, _) => nothing.or(upper, rx, field(word, 15, 0).into()),
        // Moves from floating-point registers, double-width products, and coprocessor reads.
        (0x3d, _) if word & 0xffc0 == 0x1b00 => nothing.clobber(lower),
        (0x3d, _) if word & 0xffc0 == 0x1f00 => nothing.clobber(lower).clobber(upper),
        (0x3e, _) => nothing.clobber(lower).clobber((lower + 1) % 32),
        (0x3f, 0 | 2) => nothing.clobber(rx),
        _ => nothing,
    })
}

fn registers(word: u32) -> [Column; 3] {
    [21, 16, 0].map(|low| field(word, low + 4, low) as Column)
}

fn with_registers(word: u32) -> Instruction {
    let ([ry, rx, rz], nothing) = (registers(word), Instruction::of(4));
    let plus = |scale| Instruction::of(4).set(rz, Sum::register(rx, 0).indexed(ry, scale));
    let combined = |operator| Instruction::of(4).combine(rz, operator, rx, Sum::register(ry, 0));
    match (field(word, 15, 10), field(word, 9, 5)) {
        (0x00, 1) => plus(1),
        (0x00, 4) => plus(-1),
        // ixh, ixw, ixd
        (0x02, size @ (1 | 2 | 4)) => plus(2 * size as i32),
        // Comparisons and tests.
        (0x01, 1 | 2 | 4) | (0x08, 4 | 8) | (0x0a, 4) => nothing,
        // Conditional increments and clears, and ins, name their target first.
        (0x03 | 0x0b | 0x17, _) => nothing.clobber(ry),
        (0x08, 1) => combined(Operator::AND),
        (0x09, 1) => combined(Operator::OR),
        // bclri, bseti; lsli, of which mov is a case
        (0x0a, 1) => nothing.and(rz, rx, !(1 << ry)),
        (0x0a, 2) => nothing.or(rz, rx, 1 << ry),
        (0x12, 1) if ry == 0 => nothing.copy(rz, rx),
        (0x12, 1) if ry < 31 => nothing.set(rz, Sum::constant(0).indexed(rx, 1 << ry)),
        _ => nothing.clobber(rz),
    }
}

fn indexed_transfer(word: u32) -> Instruction {
    let ([ry, rx, rz], direction) = (registers(word), Direction::in_bit(word, 26));
    match field(word, 15, 10) {
        7 => multiple(Instruction::of(4), direction, rx, (ry..=ry + rz).map(|n| n % 32)),
        kind => {
            let address = Sum::register(rx, 0).indexed(ry, field(word, 9, 5) as i32);
            transfer(Instruction::of(4), direction, rz, address, 1 << (kind & 3))
        }
    }
}

fn offset_transfer(word: u32) -> Instruction {
    let ([rz, rx, _], direction, nothing) =
        (registers(word), Direction::in_bit(word, 26), Instruction::of(4));
    let at = |size: u16| Sum::register(rx, i64::from(field(word, 11, 0)) * i64::from(size));
    match field(word, 15, 12) {
        3 => multiple(nothing.set(SCRATCH[1], at(4)), direction, SCRATCH[1], [rz, (rz + 1) % 32]),
        // A prefetch; stex, which gives its outcome; ldex
        6 => nothing,
        7 if let Direction::Store = direction => nothing.store(None, at(4), 4).clobber(rz),
        7 => nothing.load(rz, at(4), 4),
        kind => transfer(nothing, direction, rz, at(1 << (kind & 3)), 1 << (kind & 3)),
    }
}

fn with_halfword(word: u32, address: u64) -> Instruction {
    let ([_, rx, _], nothing) = (registers(word), Instruction::of(4));
    let (immediate, distance) = (field(word, 15, 0), 2 * signed_field(word, 15, 0));
    let pooled = || Instruction::of(4).load(SCRATCH[0], literal(address, immediate), 4);
    match field(word, 25, 21) {
        0 => nothing.jump_relative(address, distance),
        1 => nothing.clobber(rx).jump_relative(address, distance).conditional(true),
        2 | 3 | 8..=13 => nothing.jump_relative(address, distance).conditional(true),
        6 => nothing.jump_through(rx),
        7 => nothing.call(Sum::register(rx, 0)),
        15 => nothing.jump(None),
        16 => nothing.set(rx, Sum::constant(immediate.into())),
        17 => nothing.set(rx, Sum::constant(i64::from(immediate) << 16)),
        20 => nothing.load(rx, literal(address, immediate), 4),
        22 => pooled().jump_through(SCRATCH[0]),
        23 => pooled().call(Sum::register(SCRATCH[0], 0)),
        30 => push_or_pop(4, Direction::Load, field(word, 8, 0)),
        31 => push_or_pop(4, Direction::Store, field(word, 8, 0)),
        _ => nothing,
    }
}

/// `list` counts registers from r4 and from r16, and has a bit each for r15 and r28. A pop returns.
pub fn push_or_pop(length: u8, direction: Direction, list: u32) -> Instruction {
    let run = |first: Column, count: u32| first..first + count as Column;
    let registers: Vec<_> = (run(4, field(list, 3, 0)).chain(run(LINK, field(list, 4, 4))))
        .chain(run(16, field(list, 7, 5)).chain(run(28, field(list, 8, 8))))
        .collect();
    let (size, nothing) = (4 * registers.len() as i64, Instruction::of(length));
    if let Direction::Store = direction {
        multiple(nothing.add(SP_V2, -size), direction, SP_V2, registers)
    } else {
        multiple(nothing, direction, SP_V2, registers).add(SP_V2, size).jump_through(LINK)
    }
}

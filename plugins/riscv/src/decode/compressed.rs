//! 16-bit instructions.

use super::{gather, gather_signed};
use crate::sheet::{SP, ZERO};
use xunwind_plugin_api::{Column, Instruction, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field};

pub fn decode(half: u32, address: u64, is_64: bool) -> Instruction {
    let funct3 = field(half, 15, 13);
    match (field(half, 1, 0), funct3) {
        (1, _) => immediate_or_branch(half, address, is_64),
        (0, 0) => {
            match gather(half, &[(12, 11, 4), (10, 7, 6), (6, 6, 2), (5, 5, 3)]) {
                // All zeros is defined to be illegal.
                0 => Instruction::of(2).stop(),
                offset => {
                    Instruction::of(2).set(three_bit_register(half, 2), Sum::register(SP, offset))
                }
            }
        }
        (0, 4) => narrow_transfer(half),
        (2, 0) => match (five_bit_register(half, 7), gather(half, &[(12, 12, 5), (6, 2, 0)])) {
            (rd, shift @ ..31) => {
                Instruction::of(2).set(rd, Sum::constant(0).indexed(rd, 1 << shift))
            }
            (rd, _) => Instruction::of(2).clobber(rd),
        },
        (2, 4) => between_registers(half),
        _ => transfer(half, is_64),
    }
}

/// One of x8 to x15, in three bits.
fn three_bit_register(half: u32, low: u32) -> Column {
    8 + field(half, low + 2, low) as Column
}

fn five_bit_register(half: u32, low: u32) -> Column {
    field(half, low + 4, low) as Column
}

/// Loads and stores of words and doublewords. The encodings of RV64's `ld` and `sd` are RV32's
/// `flw` and `fsw`.
fn transfer(half: u32, is_64: bool) -> Instruction {
    let (size, is_integer) = match field(half, 14, 13) {
        1 => (8, false),
        2 => (4, true),
        _ => (if is_64 { 8 } else { 4 }, is_64),
    };
    let (on_stack, stores) = (bit(half, 1), bit(half, 15));
    let (register, pieces): (_, &[_]) = match (on_stack, stores, size) {
        (false, _, 4) => (three_bit_register(half, 2), &[(12, 10, 3), (6, 6, 2), (5, 5, 6)]),
        (false, _, _) => (three_bit_register(half, 2), &[(12, 10, 3), (6, 5, 6)]),
        (true, false, 4) => (five_bit_register(half, 7), &[(12, 12, 5), (6, 4, 2), (3, 2, 6)]),
        (true, false, _) => (five_bit_register(half, 7), &[(12, 12, 5), (6, 5, 3), (4, 2, 6)]),
        (true, true, 4) => (five_bit_register(half, 2), &[(12, 9, 2), (8, 7, 6)]),
        (true, true, _) => (five_bit_register(half, 2), &[(12, 10, 3), (9, 7, 6)]),
    };
    let address = Sum::register(
        if on_stack { SP } else { three_bit_register(half, 7) },
        gather(half, pieces),
    );
    let (register, nothing) = (is_integer.then_some(register), Instruction::of(2));
    if stores {
        nothing.store(register, address, size)
    } else {
        nothing.load(register, address, size)
    }
}

/// The byte and halfword transfers of Zcb.
fn narrow_transfer(half: u32) -> Instruction {
    let (size, pieces): (_, &[_]) =
        if bit(half, 10) { (2, &[(5, 5, 1)]) } else { (1, &[(5, 5, 1), (6, 6, 0)]) };
    let (register, address) = (
        three_bit_register(half, 2),
        Sum::register(three_bit_register(half, 7), gather(half, pieces)),
    );
    if bit(half, 11) {
        Instruction::of(2).store(register, address, size)
    } else {
        Instruction::of(2).load(register, address, size)
    }
}

fn immediate_or_branch(half: u32, address: u64, is_64: bool) -> Instruction {
    const JUMP: [(u32, u32, u32); 8] = [
        (12, 12, 11),
        (11, 11, 4),
        (10, 9, 8),
        (8, 8, 10),
        (7, 7, 6),
        (6, 6, 7),
        (5, 3, 1),
        (2, 2, 5),
    ];
    const BRANCH: [(u32, u32, u32); 5] =
        [(12, 12, 8), (11, 10, 3), (6, 5, 6), (4, 3, 1), (2, 2, 5)];
    const STACK: [(u32, u32, u32); 5] = [(12, 12, 9), (6, 6, 4), (5, 5, 6), (4, 3, 7), (2, 2, 5)];
    let (rd, nothing) = (five_bit_register(half, 7), Instruction::of(2));
    let immediate = gather_signed(half, &[(12, 12, 5), (6, 2, 0)]);
    match field(half, 15, 13) {
        1 if !is_64 => nothing.call_relative(address, gather_signed(half, &JUMP)),
        0 | 1 => nothing.add(rd, immediate),
        2 => nothing.set(rd, Sum::constant(immediate)),
        3 if rd == SP => nothing.add(SP, gather_signed(half, &STACK)),
        // The "may be operations", such as the shadow stack's push, write nothing.
        3 if immediate == 0 => nothing,
        3 => nothing.set(rd, Sum::constant(immediate << 12)),
        4 => {
            let (rd, rs2) = (three_bit_register(half, 7), three_bit_register(half, 2));
            match (field(half, 11, 10), bit(half, 12), field(half, 6, 5)) {
                (2, ..) => nothing.and(rd, rd, immediate as u64),
                (3, false, 0) => nothing.set(rd, Sum::register(rd, 0).indexed(rs2, -1)),
                _ => nothing.clobber(rd),
            }
        }
        5 => nothing.jump_relative(address, gather_signed(half, &JUMP)),
        _ => nothing.jump_relative(address, gather_signed(half, &BRANCH)).conditional(true),
    }
}

fn between_registers(half: u32) -> Instruction {
    let nothing = Instruction::of(2);
    match (bit(half, 12), five_bit_register(half, 7), five_bit_register(half, 2)) {
        (_, ZERO, ZERO) => nothing.stop(),
        (false, target, ZERO) => nothing.jump_through(target),
        (true, target, ZERO) => nothing.call(Sum::register(target, 0)),
        (false, rd, rs2) => nothing.copy(rd, rs2),
        (true, rd, rs2) => nothing.set(rd, Sum::register(rd, 0).indexed(rs2, 1)),
    }
}

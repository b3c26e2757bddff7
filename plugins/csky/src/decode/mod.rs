//! Decodes both C-SKY instruction sets into neutral operations.

mod compact;
pub mod v1;
pub mod v2;

use xunwind_plugin_api::{Column, Instruction, SCRATCH, Sum};
use xunwind_plugin_common::Build;

/// Loads or stores `registers` in consecutive words from the address in `base`.
fn multiple(
    instruction: Instruction,
    direction: Direction,
    base: Column,
    registers: impl IntoIterator<Item = Column>,
) -> Instruction {
    // The base may be among the registers that are loaded.
    let start = instruction.copy(SCRATCH[0], base);
    registers.into_iter().zip(0..).fold(start, |instruction, (register, n)| {
        transfer(instruction, direction, register, Sum::register(SCRATCH[0], 4 * n), 4)
    })
}

#[derive(Clone, Copy)]
pub enum Direction {
    Load,
    Store,
}

impl Direction {
    /// Every encoding has a bit that is set in a store.
    fn in_bit(word: u32, position: u32) -> Self {
        if xunwind_plugin_common::bits::bit(word, position) { Self::Store } else { Self::Load }
    }
}

fn transfer(
    to: Instruction,
    direction: Direction,
    register: Column,
    at: Sum,
    size: u16,
) -> Instruction {
    match direction {
        Direction::Load => to.load(register, at, size),
        Direction::Store => to.store(register, at, size),
    }
}

/// The word of a literal pool that lies `words` on from `address`.
fn literal(address: u64, words: u32) -> Sum {
    Sum::constant((address.wrapping_add(4 * u64::from(words)) & !3) as i64)
}

/// `bsr`. To the very next instruction, it only fetches the address.
fn branch_to_subroutine(length: u8, address: u64, distance: i64) -> Instruction {
    if distance == length.into() {
        let next = Sum::constant(distance.wrapping_add_unsigned(address));
        Instruction::of(length).set(crate::sheet::LINK, next)
    } else {
        Instruction::of(length).call_relative(address, distance)
    }
}

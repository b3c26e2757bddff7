//! A64 instructions as neutral operations.
//!
//! The encoding groups instructions by what they do to the general registers, so a few masks
//! cover every extension, including those that are newer than any table of instructions.

mod arithmetic;
mod control;
mod memory;
mod vector;

use crate::sheet::SP;
use xunwind_plugin_api::{Abi, Column, Image, Instruction, read_uint};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

/// Stands for `xzr` until the instruction is complete.
const ZERO: Column = 125;

/// Instructions are little-endian whatever the data is.
pub fn word(image: &Image<'_>, address: u64) -> Option<u32> {
    read_uint(&image.bytes_at(address), 4, false).map(|word| word as u32)
}

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let word = Word(word(image, address).filter(|_| address.is_multiple_of(4))?);
    let instruction = match word.field(28, 25) {
        0b0000 if word.bit(31) => vector::matrix(word),
        0b0010 => vector::scalable(word),
        0b1000 | 0b1001 => arithmetic::immediate(word, address),
        0b1010 | 0b1011 => control::decode(word, address),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => memory::decode(word, address),
        0b0101 | 0b1101 => arithmetic::register(word),
        0b0111 | 0b1111 => vector::fixed(word),
        _ => nothing().stop(),
    };
    Some(instruction.with_zero_register(ZERO))
}

fn nothing() -> Instruction {
    Instruction::of(4)
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn field(self, high: u32, low: u32) -> u32 {
        field(self.0, high, low)
    }

    fn signed(self, high: u32, low: u32) -> i64 {
        signed_field(self.0, high, low)
    }

    fn bit(self, n: u32) -> bool {
        bit(self.0, n)
    }

    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    /// The register whose number starts at bit `low`, where 31 is the zero register.
    fn register(self, low: u32) -> Column {
        match self.register_or_sp(low) {
            SP => ZERO,
            column => column,
        }
    }

    /// That register and the next.
    fn pair(self, low: u32) -> [Column; 2] {
        [self.register(low), Self(self.0 | 1 << low).register(low)]
    }

    /// A register where 31 is the stack pointer.
    fn register_or_sp(self, low: u32) -> Column {
        self.field(low + 4, low) as Column
    }
}

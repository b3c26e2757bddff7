//! A sample's registers, before and after they are given DWARF numbers.

use crate::{Column, Layout, read_uint};
use abi_stable::StableAbi;
use abi_stable::std_types::RSlice;

/// Register values by column. A register that was not set is unknown, never zero.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct Registers {
    known: [bool; 128],
    values: [u64; 128],
}

impl Default for Registers {
    fn default() -> Self {
        Self { known: [false; Self::COLUMNS], values: [0; Self::COLUMNS] }
    }
}

impl Registers {
    /// Columns from this one up are always unknown.
    pub const COLUMNS: usize = 128;

    /// A register's value, if it is known.
    #[inline]
    pub fn get(&self, column: Column) -> Option<u64> {
        let column = usize::from(column);
        self.known.get(column)?.then(|| self.values[column])
    }

    /// Gives a register a value, or makes it unknown.
    #[inline]
    pub fn set(&mut self, column: Column, value: Option<u64>) {
        let column = usize::from(column);
        if column < Self::COLUMNS {
            self.known[column] = value.is_some();
            self.values[column] = value.unwrap_or(0);
        }
    }

    /// Makes every register unknown.
    #[inline]
    pub fn clear(&mut self) {
        self.known = [false; Self::COLUMNS];
    }
}

/// What the kernel took from a task.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct SampledState<'a> {
    /// The layout of the sample's registers.
    pub layout: &'a Layout,
    /// The valid bytes of the stack dump, as they were in the task's memory.
    pub stack: RSlice<'a, u8>,
    /// The task's byte order.
    pub big_endian: bool,
    /// Whether the sample landed in the kernel, so that the registers are those saved on entry.
    pub in_kernel: bool,
}

impl SampledState<'_> {
    /// The integer of `size` bytes at `offset` in the dump.
    pub fn stack_uint(&self, offset: usize, size: usize) -> Option<u64> {
        read_uint(self.stack.get(offset..)?, size, self.big_endian)
    }
}

/// The state that an unwind starts from.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct Seed {
    /// The program counter.
    pub pc: u64,
    /// The address of the dump's first byte.
    pub stack_base: u64,
    /// The registers.
    pub registers: Registers,
}

//! Reading the words that frames have saved. Nearly all lie in one slice: the stack dump.

use std::ops::Range;
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{Memory, UserMemory};
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Abi, Column, Registers, read_uint};

/// A load further than this above the dump's start is not on the same stack.
const MAX_STACK_SIZE: u64 = 64 << 20;

/// Why a value cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    Register(Column),
    /// The memory at this address.
    Memory(u64),
    BadExpression,
}

/// The memory that one walk can read.
#[derive(Clone, Copy)]
pub struct StackMemory<'a> {
    dump: &'a [u8],
    /// The address of the dump's first byte.
    base: u64,
    /// The memory outside the dump, where the input has any.
    rest: Option<&'a dyn Memory>,
    pub big_endian: bool,
    has_wide_registers: bool,
    pub pointer_mask: u64,
}

impl<'a> StackMemory<'a> {
    #[inline]
    pub fn new(memory: UserMemory<'a>, base: u64, big_endian: bool, abi: &Abi) -> Self {
        let pointer_mask = if abi.elf.is_64 { u64::MAX } else { u32::MAX.into() };
        let (base, has_wide_registers) = (base & pointer_mask, abi.register_size == 8);
        let UserMemory { stack: dump, rest } = memory;
        Self { dump, base, rest, big_endian, has_wide_registers, pointer_mask }
    }

    /// Whether it is that of a whole process, and not only of a stack.
    pub fn has_whole_process(&self) -> bool {
        self.rest.is_some_and(Memory::is_whole_process)
    }

    /// See [`Memory::current_code`].
    pub fn current_code(&self, address: ProcessAddress, size: u64) -> Option<Vec<u8>> {
        self.rest?.current_code(address, size)
    }

    /// Fills `buffer` from the dump or from outside it. False if some of those bytes are not at hand.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let Some(bytes) = self.dump_from(address).get(..buffer.len()) else {
            return self.rest.is_some_and(|rest| rest.read(ProcessAddress(address), buffer));
        };
        buffer.copy_from_slice(bytes);
        true
    }

    pub fn dump_size(&self) -> u64 {
        self.dump.len() as u64
    }

    pub fn is_in_dump(&self, address: u64) -> bool {
        !self.dump_from(address).is_empty()
    }

    pub fn is_below_dump(&self, address: u64) -> bool {
        (self.distance(address) as i64) < 0
    }

    /// How far an address is from the dump's start.
    #[inline]
    pub fn distance(&self, address: u64) -> u64 {
        (address & self.pointer_mask).wrapping_sub(self.base)
    }

    /// Why a stack ends that needs the word at `address`, which cannot be read.
    pub fn stop_at(&self, address: u64) -> Stop {
        let is_on_stack = self.distance(address) < MAX_STACK_SIZE;
        let by_rest =
            self.rest.map(|rest| rest.stop_at(ProcessAddress(address & self.pointer_mask)));
        match by_rest.unwrap_or(Stop::DumpExhausted) {
            Stop::DumpExhausted if !is_on_stack => Stop::ImplausibleCaller,
            stop => stop,
        }
    }

    #[inline]
    fn dump_from(&self, address: u64) -> &'a [u8] {
        let start = usize::try_from(self.distance(address)).ok();
        start.and_then(|start| self.dump.get(start..)).unwrap_or_default()
    }

    #[inline]
    pub fn prefetch(&self, address: u64) {
        if let bytes @ [_, ..] = self.dump_from(address) {
            prefetch_index::prefetch_index(bytes, 0);
        }
    }

    /// The saved register at `address`.
    #[inline(always)]
    pub fn load(&self, address: u64) -> Result<u64, Unavailable> {
        let bytes = self.dump_from(address);
        let value = match (self.has_wide_registers, self.big_endian) {
            (true, false) => bytes.first_chunk().map(|word| u64::from_le_bytes(*word)),
            (true, true) => bytes.first_chunk().map(|word| u64::from_be_bytes(*word)),
            (false, false) => bytes.first_chunk().map(|word| u32::from_le_bytes(*word).into()),
            (false, true) => bytes.first_chunk().map(|word| u32::from_be_bytes(*word).into()),
        };
        match value {
            Some(value) => Ok(value),
            None => self.load_sized(address, if self.has_wide_registers { 8 } else { 4 }),
        }
    }

    /// The integer of `size` bytes at `address`.
    #[cold]
    pub fn load_sized(&self, address: u64, size: u8) -> Result<u64, Unavailable> {
        let size = usize::from(size);
        let in_dump = read_uint(self.dump_from(address), size, self.big_endian);
        in_dump
            .or_else(|| self.load_outside_dump(address, size))
            .ok_or(Unavailable::Memory(address))
    }

    fn load_outside_dump(&self, address: u64, size: usize) -> Option<u64> {
        let mut word = [0; 8];
        let address = ProcessAddress(address & self.pointer_mask);
        if !self.rest?.read(address, word.get_mut(..size)?) {
            return None;
        }
        read_uint(&word, size, self.big_endian)
    }

    /// Sets registers from consecutive words, if the dump has them all.
    #[inline]
    pub fn load_run(
        &self,
        address: u64,
        columns: Range<Column>,
        registers: &mut Registers,
    ) -> bool {
        let bytes = self.dump_from(address);
        match (self.has_wide_registers, self.big_endian) {
            (true, false) => set_all(registers, columns, bytes, u64::from_le_bytes),
            (true, true) => set_all(registers, columns, bytes, u64::from_be_bytes),
            (false, false) => set_all(registers, columns, bytes, u32::from_le_bytes),
            (false, true) => set_all(registers, columns, bytes, u32::from_be_bytes),
        }
    }
}

#[inline(always)]
fn set_all<const SIZE: usize, Word: Into<u64>>(
    registers: &mut Registers,
    columns: Range<Column>,
    bytes: &[u8],
    decode: impl Fn([u8; SIZE]) -> Word,
) -> bool {
    let Some(words) = bytes.as_chunks().0.get(..columns.len()) else { return false };
    for (column, word) in columns.zip(words) {
        registers.set(column, Some(decode(*word).into()));
    }
    true
}

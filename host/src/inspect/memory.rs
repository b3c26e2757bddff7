//! A process's memory: what the snapshot holds, and else the constants in its binaries.

use xunwind_debuginfo::dwarf::object::{ObjectReader, ProcessMemory};
use xunwind_engine::engine::Engine;
use xunwind_engine::processes::{AddressSpace, Mapping, ModuleKind};
use xunwind_formats::snapshot::Snapshot;
use xunwind_model::address::ProcessAddress;
use xunwind_model::wire::{Cursor, until_nul};

/// A longer message is cut.
pub const MAX_MESSAGE_SIZE: usize = 2000;

#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub engine: &'a Engine,
    pub snapshot: &'a Snapshot,
    pub space: &'a AddressSpace,
}

impl ProcessMemory for Memory<'_> {
    fn read(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = self.snapshot.memory.copy(address, size);
        let end = address.wrapping_add(bytes.len() as u64);
        if bytes.len() < size && !self.snapshot.memory.existed(end) {
            bytes.extend(self.constants_at(end).iter().take(size - bytes.len()));
        }
        bytes
    }
}

impl<'a> Memory<'a> {
    /// Only code is mapped, but a file's constants lie just before or after its code.
    fn constants_at(&self, address: u64) -> &'a [u8] {
        let before = self.space.last_starting_by(ProcessAddress(address));
        let after = || self.space.mappings().find(|mapping| mapping.range.start.0 > address);
        let in_file = |mapping: &Mapping| {
            if mapping.module.kind != ModuleKind::File {
                return None;
            }
            let file = &self.engine.images().binary(&mapping.module).ok()?.file;
            let bias = file.load_bias(mapping.range.start.0, mapping.offset.0)?;
            file.constants_at(address.wrapping_sub(bias))
        };
        before.and_then(in_file).or_else(|| in_file(after()?)).unwrap_or_default()
    }

    pub fn reader(&self) -> ObjectReader<'_> {
        ObjectReader { memory: self, big_endian: self.snapshot.big_endian }
    }

    pub fn word_size(&self) -> u64 {
        self.snapshot.abi.sheet.pointer_size().into()
    }

    pub fn integer(&self, address: u64, size: u8) -> Option<u64> {
        Cursor::new(&self.read(address, size.into()), self.snapshot.big_endian).uint(size)
    }

    /// The pointer that lies `index` pointers after `base`.
    pub fn word(&self, base: u64, index: i64) -> Option<u64> {
        let size = self.word_size();
        self.integer(base.wrapping_add_signed(index * size as i64), size as u8)
    }

    /// The text that ends at a NUL, unless it is empty or not at hand.
    pub fn c_string(&self, address: u64) -> Option<Vec<u8>> {
        let bytes = self.read(address, MAX_MESSAGE_SIZE);
        Some(until_nul(&bytes).to_vec()).filter(|text| !text.is_empty())
    }

    /// The `size` bytes at `address`, if they are at hand and are text in UTF-8.
    pub fn text(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        const MAX_SIZE: u64 = 16 << 20;
        let last = address.checked_add(size.checked_sub(1).filter(|_| size <= MAX_SIZE)?)?;
        self.integer(last, 1)?;
        let bytes = self.read(address, MAX_MESSAGE_SIZE.min(size as usize));
        // A long text may have been cut inside a character.
        let is_text = str::from_utf8(&bytes).err().is_none_or(|error| error.error_len().is_none());
        (is_text && !bytes.is_empty() && !bytes.contains(&0)).then_some(bytes)
    }
}

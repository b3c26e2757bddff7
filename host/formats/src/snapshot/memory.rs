//! The parts of a process's memory that a core file holds, or that were copied from the process.

use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::ops::Range;
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::Memory;
use xunwind_model::stop::Stop;

#[derive(Default)]
pub struct SavedMemory {
    /// By start address.
    pieces: Vec<(u64, Bytes)>,
    /// What the process had, whether or not it was saved. By start address.
    existing: Vec<Range<u64>>,
    misses: Mutex<BTreeSet<u64>>,
}

impl SavedMemory {
    pub fn new(mut pieces: Vec<(u64, Bytes)>, mut existing: Vec<Range<u64>>) -> Self {
        pieces.retain(|(_, bytes)| !bytes.is_empty());
        pieces.sort_by_key(|(start, _)| *start);
        existing.sort_by_key(|range| range.start);
        Self { pieces, existing, misses: Mutex::default() }
    }

    /// The bytes from `address` to the end of its piece.
    pub fn at(&self, address: u64) -> &[u8] {
        self.piece_at(address).map_or(&[], |(bytes, offset)| &bytes[offset..])
    }

    /// Up to `size` of those bytes, without a copy.
    pub fn slice(&self, address: u64, size: u64) -> Bytes {
        let Some((bytes, offset)) = self.piece_at(address) else { return Bytes::new() };
        bytes.slice(offset..offset + size.min((bytes.len() - offset) as u64) as usize)
    }

    /// Up to `size` bytes, which may lie in several pieces. An address that is not at hand ends
    /// them, and counts among the [misses](Self::misses).
    pub fn copy(&self, mut address: u64, size: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let piece = self.bytes_at(ProcessAddress(address));
            let part = &piece[..piece.len().min(size - bytes.len())];
            let Some(next) = address.checked_add(part.len() as u64).filter(|_| !part.is_empty())
            else {
                break;
            };
            bytes.extend_from_slice(part);
            address = next;
        }
        bytes
    }

    fn piece_at(&self, address: u64) -> Option<(&Bytes, usize)> {
        let below = self.pieces.partition_point(|(start, _)| *start <= address);
        let (start, bytes) = self.pieces[..below].last()?;
        let offset = usize::try_from(address - start).ok()?;
        (offset < bytes.len()).then_some((bytes, offset))
    }

    /// Whether the process had writable memory there, saved or not.
    pub fn existed(&self, address: u64) -> bool {
        let below = self.existing.partition_point(|range| range.start <= address);
        self.existing[..below].last().is_some_and(|range| range.contains(&address))
    }

    /// The size of the piece that ends at most `distance` before `address`, or 0.
    pub fn size_before(&self, address: u64, distance: u64) -> u64 {
        let below = self.pieces.partition_point(|(start, _)| *start <= address);
        let last = self.pieces[..below].last().map(|(start, bytes)| (start, bytes.len() as u64));
        last.filter(|&(start, size)| address - start <= size + distance).map_or(0, |(_, size)| size)
    }

    /// The addresses that unwinding has asked for, and that existed but were not saved.
    pub fn misses(&self) -> BTreeSet<u64> {
        self.misses.lock().clone()
    }
}

impl Memory for SavedMemory {
    fn bytes_at(&self, ProcessAddress(address): ProcessAddress) -> &[u8] {
        let bytes = self.at(address);
        if bytes.is_empty() && self.existed(address) {
            self.misses.lock().insert(address);
        }
        bytes
    }

    fn stop_at(&self, ProcessAddress(address): ProcessAddress) -> Stop {
        if self.existed(address) { Stop::MemoryMissing } else { Stop::ImplausibleCaller }
    }
}

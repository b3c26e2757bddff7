//! The parts of a process's memory that a core file holds, or that were copied from the process.

use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{Memory, RuntimeMemory, read_pieces};
use xunwind_model::stop::Stop;

/// Pages of any size are a multiple of it.
const PAGE_SIZE: u64 = 4096;
/// No more than 256 MiB are copied on demand.
const MAX_PAGES: usize = 64 << 10;

#[derive(Default)]
pub struct SavedMemory {
    /// By start address.
    pieces: Vec<(u64, Bytes)>,
    /// What the process had, whether or not it was saved. By start address.
    existing: Vec<Range<u64>>,
    misses: Mutex<BTreeSet<u64>>,
    on_demand: Mutex<OnDemand>,
}

/// Gives up to so many bytes at an address of a process that is stopped.
pub type StoppedProcess = Box<dyn Fn(u64, u64) -> Vec<u8> + Send>;

/// A runtime's structures are spread over its heap, so those pages are copied as they are asked for.
#[derive(Default)]
struct OnDemand {
    /// `None` once the process runs again.
    process: Option<StoppedProcess>,
    /// By address. One that cannot be read is empty.
    pages: BTreeMap<u64, Bytes>,
}

impl SavedMemory {
    pub fn new(mut pieces: Vec<(u64, Bytes)>, mut existing: Vec<Range<u64>>) -> Self {
        pieces.retain(|(_, bytes)| !bytes.is_empty());
        pieces.sort_by_key(|(start, _)| *start);
        existing.sort_by_key(|range| range.start);
        Self { pieces, existing, misses: Mutex::default(), on_demand: Mutex::default() }
    }

    /// Until it is called with `None`, what has not been saved is copied from `process` when it is read.
    pub fn copy_on_demand(&self, process: Option<StoppedProcess>) {
        self.on_demand.lock().process = process;
    }

    /// The bytes from `address` to the end of its page, if that has been or can be copied.
    fn rest_of_page(&self, address: u64) -> Option<Bytes> {
        let (offset, OnDemand { process, pages }) =
            (address % PAGE_SIZE, &mut *self.on_demand.lock());
        let start = address - offset;
        if let Some(read) = process.as_ref().filter(|_| pages.len() < MAX_PAGES) {
            pages.entry(start).or_insert_with(|| read(start, PAGE_SIZE).into());
        }
        let page = pages.get(&start)?;
        Some(page.slice(page.len().min(offset as usize)..))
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

    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        if let Some(bytes) = self.at(address.0).get(..buffer.len()) {
            buffer.copy_from_slice(bytes);
            return true;
        }
        let size = buffer.len() as u64;
        read_pieces(address, buffer, |address| match self.at(address.0) {
            [] => self
                .rest_of_page(address.0)
                .unwrap_or_else(|| Bytes::copy_from_slice(self.bytes_at(address))),
            _ => self.slice(address.0, size),
        })
    }

    fn runtime_memory(&self) -> Option<&dyn RuntimeMemory> {
        Some(self)
    }

    fn stop_at(&self, ProcessAddress(address): ProcessAddress) -> Stop {
        if self.existed(address) { Stop::MemoryMissing } else { Stop::ImplausibleCaller }
    }
}

impl RuntimeMemory for SavedMemory {
    fn read_later(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        self.read(address, buffer)
    }
}

//! The memory that has been copied for one sample besides its dump, mostly by the BPF program.

use std::sync::Arc;
use xunwind_capture::system::attr::NATIVE;
use xunwind_capture::system::{PAGE_SIZE, THREAD_STATE_ADDRESS};
use xunwind_model::address::ProcessAddress;
use xunwind_model::wire::Cursor;

/// Go's few records and an interpreter's entry frames may lie within a page that was copied too.
const MAX_OVERLAPS: usize = 32;

#[derive(Clone, Default)]
pub struct Pages {
    /// That of the sample.
    pub(super) stack_pointer: u64,
    /// Each is a page or less, by address. That of a hole is empty.
    pieces: Vec<(u64, Arc<[u8]>)>,
    /// The interpreter's record of the thread, if it has one.
    pub thread_state: Option<u64>,
    /// The size of the pieces that no earlier sample shares.
    pub own_size: usize,
}

impl Pages {
    pub fn new(pieces: Vec<(u64, Arc<[u8]>)>, thread_state: Option<u64>) -> Self {
        let own_size = pieces.iter().map(|(_, bytes)| bytes.len()).sum();
        let mut pages = Self { stack_pointer: 0, pieces, thread_state, own_size };
        pages.sort();
        pages
    }

    /// Of the pieces with one address, the longest stays.
    fn sort(&mut self) {
        self.pieces.sort_by_key(|(address, bytes)| (*address, std::cmp::Reverse(bytes.len())));
        self.pieces.dedup_by_key(|(address, _)| *address);
    }

    /// How much was copied in whole pages, which are those of stacks.
    pub fn size(&self) -> u64 {
        (self.pieces.iter().filter(|(_, bytes)| bytes.len() == PAGE_SIZE).count() * PAGE_SIZE)
            as u64
    }

    /// Whether the page at this address was tried, and could not be read.
    pub fn is_hole(&self, page: u64) -> bool {
        self.before(page).next().is_some_and(|(start, bytes)| *start == page && bytes.is_empty())
    }

    /// The pieces that start at or before an address, the nearest first.
    fn before(&self, address: u64) -> impl Iterator<Item = &(u64, Arc<[u8]>)> {
        self.pieces[..self.pieces.partition_point(|(start, _)| *start <= address)].iter().rev()
    }

    /// The bytes from `address` on, as far as they are in one piece.
    pub fn bytes_at(&self, ProcessAddress(address): ProcessAddress) -> &[u8] {
        // A deep stack's pages mostly follow each other, which spares the search.
        let page_number = |(first, _): &(u64, _)| address.wrapping_sub(*first) / PAGE_SIZE as u64;
        let guess = self.pieces.first().and_then(|first| usize::try_from(page_number(first)).ok());
        if let Some((start, bytes)) = guess.and_then(|index| self.pieces.get(index))
            && let offset = address.wrapping_sub(*start)
            && bytes.len() == PAGE_SIZE
            && offset < PAGE_SIZE as u64
        {
            return &bytes[offset as usize..];
        }
        let mut rests = self
            .before(address)
            .take(MAX_OVERLAPS)
            .take_while(|(start, _)| address - start < PAGE_SIZE as u64)
            .filter_map(|(start, bytes)| bytes.get(usize::try_from(address - start).ok()?..));
        rests.find(|rest| !rest.is_empty()).unwrap_or_default()
    }
}

/// Gathers the records that the program writes into a ring before a sample.
#[derive(Default)]
pub struct PageCollector {
    next: Pages,
    /// A deep stack's outer pages seldom change, so the next sample shares those that are equal.
    last: Pages,
    /// How many whole pages have come so far. The program counts those that it writes.
    pub page_count: u64,
}

impl PageCollector {
    /// `raw` is at the size of a record's raw data.
    pub fn add(&mut self, raw: Cursor<'_>) {
        let Some((stack_pointer, address, contents)) = Self::parse(raw) else { return };
        self.page_count += u64::from(contents.len() == PAGE_SIZE);
        // Only a sample's first record has it.
        if stack_pointer != 0 {
            self.next = Pages { stack_pointer, ..Pages::default() };
        }
        if address == THREAD_STATE_ADDRESS {
            self.next.thread_state = Cursor::new(contents, NATIVE.big_endian).u64();
            return;
        }
        let earlier = self.last.before(address).next().map(|(_, bytes)| bytes);
        let bytes = earlier.filter(|bytes| ***bytes == *contents).cloned().unwrap_or_else(|| {
            self.next.own_size += contents.len();
            contents.into()
        });
        self.next.pieces.push((address, bytes));
    }

    fn parse(mut raw: Cursor<'_>) -> Option<(u64, u64, &[u8])> {
        let (size, stack_pointer, address) = (raw.u32()?, raw.u64()?, raw.u64()?);
        // The kernel pads the data, so that with their size they fill whole words.
        Some((stack_pointer, address, raw.bytes(u64::from(size).checked_sub(16)? & !7)?))
    }

    pub fn take(&mut self) -> Pages {
        let mut pages = std::mem::take(&mut self.next);
        if !pages.pieces.is_empty() {
            pages.sort();
            self.last = pages.clone();
        }
        pages
    }
}

//! A large compressed section, of which only the parts that are read are inflated.
//!
//! A distribution's debug file has hundreds of megabytes in a single zlib stream, and a profile needs
//! a fraction of them. One pass over the stream notes *restart points*: the start of a deflate block,
//! with the window of output before it. A *chunk*, from one point to the next, can then be inflated by
//! itself. The cache keeps the points, so that later runs make no such pass.
//!
//! A profile of a large program reads a little of nearly every chunk. So chunks are let go again, and
//! only the *pages* that were read stay. The cache keeps those too, since most of them are read again
//! for the next recording. For a JVM, `script` then takes a quarter of the processor time that whole
//! sections cost on the same recording, and 60% on a new one.

// Without the feature, no index is ever made.
#![cfg_attr(not(feature = "restart-points"), allow(dead_code))]

mod index;
#[cfg(feature = "restart-points")]
mod inflate;
mod reader;
mod recent;
#[cfg(all(test, feature = "restart-points"))]
mod tests;
#[cfg(feature = "restart-points")]
mod zlib;

#[cfg(not(feature = "restart-points"))]
mod inflate {
    use super::index::{Chunk, Index, Stream, Windows};
    use std::io;

    pub fn index(_: &Stream) -> io::Result<Index> {
        Err(io::Error::other("that needs the feature `restart-points`"))
    }

    pub fn chunk(_: &Stream, _: &Windows, _: &Chunk) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub use index::Stream;
pub use reader::Reader;

use crate::cache::{Cache, Journal};
use index::Index;
use recent::IndexedStream;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use xunwind_model::memo::Memo;

const PAGE_SIZE: u32 = 1 << 10;
/// A smaller section has too few chunks for any to be spared.
const MIN_SIZE: u32 = 1 << 20;
/// An index that cannot be kept saves only memory, and costs time.
const MIN_SIZE_WITHOUT_CACHE: u32 = 32 << 20;

pub struct Chunks {
    indexed: Arc<IndexedStream>,
    /// Holds pages under their numbers, and what callers have worked out under hashes.
    journal: Option<Journal>,
    keeps_pages: bool,
    /// By number, those that the journal lacks. One is empty if the stream is damaged.
    pages: Memo<u32, Vec<u8>>,
    /// Copies of the strings and blocks that lie in more than one page.
    joined: Memo<(u32, u32), Option<Vec<u8>>>,
    joined_size: AtomicU64,
}

impl Chunks {
    /// `None` if the section is better inflated whole, or is damaged. `keeps_pages` says whether the
    /// pages that are read are added to the cache.
    pub fn open(stream: Stream, cache: Option<&Cache>, keeps_pages: bool) -> Option<Self> {
        if stream.inflated_size < MIN_SIZE {
            return None;
        }
        let cached = cache.and_then(|cache| Index::load(cache, &stream));
        let index = cached.or_else(|| make_index(&stream, cache))?;
        let name = format!("{}-{:08x}.pages-{PAGE_SIZE}", stream.name(), index.checksum);
        let journal = cache.map(|cache| Journal::open(cache, &name));
        Some(Self { journal, keeps_pages, ..Self::new(IndexedStream::new(stream, index).into()) })
    }

    fn new(indexed: Arc<IndexedStream>) -> Self {
        let (pages, joined, joined_size) = Default::default();
        Self { indexed, journal: None, keeps_pages: false, pages, joined, joined_size }
    }

    /// What is read through the copy is freed with it.
    pub fn unread_copy(&self) -> Self {
        Self::new(self.indexed.clone())
    }

    /// The CRC-32 of the compressed section.
    pub fn checksum(&self) -> u32 {
        self.indexed.index.checksum
    }

    pub fn size(&self) -> u32 {
        self.indexed.stream.inflated_size
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.journal.as_ref()
    }

    /// Some of the bytes from `offset` on. It is empty only at the end, or if the stream is damaged.
    pub fn bytes_from(&self, offset: u32) -> &[u8] {
        let starts = &self.indexed.index.unit_starts;
        match starts.binary_search_by_key(&offset, |&(offset, _)| offset) {
            Ok(position) => &starts[position].1,
            Err(_) => {
                self.page(offset / PAGE_SIZE).get((offset % PAGE_SIZE) as usize..).unwrap_or(&[])
            }
        }
    }

    /// The bytes of a range in one piece. It is empty if the stream is damaged.
    pub fn bytes_of(&self, range: Range<u32>) -> &[u8] {
        if let Some(bytes) = self.bytes_from(range.start).get(..range.len()) {
            return bytes;
        }
        match self.joined.get((range.start, range.end), || self.join(range.clone())) {
            Some(bytes) => bytes,
            None => {
                self.indexed.whole().get(range.start as usize..range.end as usize).unwrap_or(&[])
            }
        }
    }

    /// For bytes that are read once: no page of them stays.
    pub fn copy_of(&self, range: Range<u32>) -> Option<Vec<u8>> {
        self.indexed.read(range)
    }

    fn page(&self, number: u32) -> &[u8] {
        let read = || {
            let start = number * PAGE_SIZE;
            let page =
                self.indexed.read(start..start.saturating_add(PAGE_SIZE).min(self.size()))?;
            if let Some(journal) = self.journal().filter(|_| self.keeps_pages) {
                journal.append(number.into(), &page);
            }
            Some(page)
        };
        let cached = self.journal().and_then(|journal| journal.get(number.into()));
        cached.unwrap_or_else(|| self.pages.get(number, || read().unwrap_or_default()))
    }

    fn join(&self, range: Range<u32>) -> Option<Vec<u8>> {
        // Strings that overlap could otherwise add up to far more than the section.
        if self.joined_size.fetch_add(range.len() as u64, Ordering::Relaxed) > self.size().into() {
            return None;
        }
        let mut bytes = Vec::with_capacity(range.len());
        while bytes.len() < range.len() {
            let part = self.bytes_from(range.start + bytes.len() as u32);
            if part.is_empty() {
                return None;
            }
            bytes.extend(&part[..part.len().min(range.len() - bytes.len())]);
        }
        Some(bytes)
    }
}

fn make_index(stream: &Stream, cache: Option<&Cache>) -> Option<Index> {
    let cache = cache.filter(|cache| cache.is_writable());
    if cache.is_none() && stream.inflated_size < MIN_SIZE_WITHOUT_CACHE {
        return None;
    }
    let log = |error: &_| log::debug!("cannot find a section's restart points: {error}");
    let mut index = inflate::index(stream).inspect_err(log).ok()?;
    if let Some(cache) = cache {
        index.store(cache, stream);
    }
    Some(index)
}

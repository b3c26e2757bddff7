//! A large compressed section, of which only the parts that are read are inflated.
//!
//! A distribution's debug file has hundreds of megabytes in a single zlib stream, and a profile needs
//! a fraction of them. One pass over the stream notes *restart points*: the start of a deflate block,
//! with the window of output before it. A *chunk*, from one point to the next, can then be inflated by
//! itself. The cache keeps the points, so that later runs make no such pass.

// Without the feature, no index is ever made.
#![cfg_attr(not(feature = "restart-points"), allow(dead_code))]

mod index;
#[cfg(feature = "restart-points")]
mod inflate;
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

use crate::cache::Cache;
use crate::compression::decompress_section;
use foldhash::HashMap;
use index::{Index, Windows};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// A smaller section has too few chunks for any to be spared.
const MIN_SIZE: u32 = 1 << 20;
/// An index that cannot be kept saves only memory, and costs time.
const MIN_SIZE_WITHOUT_CACHE: u32 = 32 << 20;

pub struct Chunks {
    stream: Stream,
    index: Arc<Index>,
    /// `None` for a chunk that has failed its check.
    inflated: Vec<OnceLock<Option<Vec<u8>>>>,
    /// Copies of the strings and blocks that lie in more than one chunk.
    joined: boxcar::Vec<Vec<u8>>,
    joined_ranges: Mutex<JoinedRanges>,
    /// All of the section, for when the chunks fail.
    whole: OnceLock<Vec<u8>>,
}

#[derive(Default)]
struct JoinedRanges {
    positions: HashMap<Range<u32>, usize>,
    total_size: u64,
}

impl Chunks {
    /// `None` if the section is better inflated whole, or is damaged.
    pub fn open(stream: Stream, cache: Option<&Cache>) -> Option<Self> {
        if stream.inflated_size < MIN_SIZE {
            return None;
        }
        let cached = cache.and_then(|cache| Index::load(cache, &stream));
        let index = cached.or_else(|| make_index(&stream, cache))?;
        Some(Self::new(stream, index.into()))
    }

    fn new(stream: Stream, index: Arc<Index>) -> Self {
        let inflated = vec![OnceLock::new(); index.chunks.len()];
        let (joined, joined_ranges, whole) = Default::default();
        Self { stream, index, inflated, joined, joined_ranges, whole }
    }

    /// What is inflated through the copy is freed with it.
    pub fn unread_copy(&self) -> Self {
        Self::new(self.stream.clone(), self.index.clone())
    }

    /// The CRC-32 of the compressed section.
    pub fn checksum(&self) -> u32 {
        self.index.checksum
    }

    pub fn size(&self) -> u32 {
        self.stream.inflated_size
    }

    /// Some of the bytes from `offset` on. It is empty only at the end, or if the stream is damaged.
    pub fn bytes_from(&self, offset: u32) -> &[u8] {
        let Index { chunks, unit_starts, .. } = &*self.index;
        if let Ok(position) = unit_starts.binary_search_by_key(&offset, |&(offset, _)| offset) {
            return &unit_starts[position].1;
        }
        let position = chunks.partition_point(|chunk| chunk.range.end <= offset);
        let Some(chunk) = chunks.get(position) else { return &[] };
        let inflate = || {
            let inflated = inflate::chunk(&self.stream, &self.index.windows, chunk);
            inflated.inspect_err(|error| self.give_up_index(error)).ok()
        };
        match self.inflated[position].get_or_init(inflate) {
            Some(bytes) => &bytes[(offset - chunk.range.start) as usize..],
            None => self.whole().get(offset as usize..).unwrap_or_default(),
        }
    }

    /// The bytes of a range in one piece. It is empty if the stream is damaged.
    pub fn bytes_of(&self, range: Range<u32>) -> &[u8] {
        if let Some(bytes) = self.bytes_from(range.start).get(..range.len()) {
            return bytes;
        }
        let mut known = self.joined_ranges.lock();
        if let Some(&position) = known.positions.get(&range) {
            return &self.joined[position];
        }
        // Strings that overlap could otherwise add up to far more than the section.
        known.total_size += range.len() as u64;
        if known.total_size > self.size().into() {
            return self.whole().get(range.start as usize..range.end as usize).unwrap_or_default();
        }
        let mut bytes = Vec::with_capacity(range.len());
        while bytes.len() < range.len() {
            let part = self.bytes_from(range.start + bytes.len() as u32);
            if part.is_empty() {
                return &[];
            }
            bytes.extend(&part[..part.len().min(range.len() - bytes.len())]);
        }
        let position = self.joined.push(bytes);
        known.positions.insert(range, position);
        &self.joined[position]
    }

    fn give_up_index(&self, error: &std::io::Error) {
        log::debug!("cannot inflate from a restart point: {error}");
        if let Windows::Cached(appendix) = &self.index.windows {
            appendix.discard();
        }
    }

    fn whole(&self) -> &[u8] {
        let (format, size) = (object::elf::ELFCOMPRESS_ZLIB, self.size().into());
        let inflate = || decompress_section(&self.stream.bytes, format, size).unwrap_or_default();
        self.whole.get_or_init(inflate)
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

//! The restart points of a zlib stream: what they hold, and how the cache keeps them.

use crate::cache::{Appendix, Cache};
use crate::compression::crc32;
use crate::mapped;
use bytes::Bytes;
use std::borrow::Cow;
use std::io;
use std::ops::Range;
use xunwind_model::wire::Cursor;

/// Enough for a unit's header and, as GCC and Clang write it, its root entry.
pub const UNIT_START_SIZE: usize = 64;
/// More than a compressed window takes.
const MAX_WINDOW_SIZE: usize = 64 << 10;
/// It is part of an entry's name. Raise it with any change to the table or the appendix.
const VERSION: u32 = 1;

/// A section's zlib stream.
#[derive(Clone)]
pub struct Stream {
    pub bytes: Bytes,
    pub inflated_size: u32,
    /// The byte order of the units that the section consists of, if it does.
    pub units: Option<gimli::RunTimeEndian>,
}

pub struct Index {
    /// In order, from the start of the section to its end.
    pub chunks: Vec<Chunk>,
    /// By offset. With these, listing the units and their addresses inflates no chunk.
    pub unit_starts: Vec<(u32, [u8; UNIT_START_SIZE])>,
    /// The CRC-32 of the stream.
    pub checksum: u32,
    pub windows: Windows,
}

/// The output from one restart point to the next.
pub struct Chunk {
    /// Its offsets in the section.
    pub range: Range<u32>,
    /// The bits of the stream that it is inflated from.
    pub bits: Range<u64>,
    /// Where among the windows its own is.
    pub window: Range<u32>,
    /// The CRC-32 of its bytes.
    pub checksum: u32,
}

/// For each chunk, the output before it that it may refer to, compressed with zstd.
pub enum Windows {
    InMemory(Vec<u8>),
    Cached(Appendix),
}

impl Windows {
    pub fn read(&self, range: Range<u32>) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::InMemory(all) => {
                let window = all.get(range.start as usize..range.end as usize);
                Ok(window.ok_or(io::ErrorKind::UnexpectedEof)?.into())
            }
            Self::Cached(appendix) => Ok(appendix.read(range)?.into()),
        }
    }
}

impl Stream {
    /// Names the contents without reading them all: the stream ends with their Adler-32.
    pub(super) fn name(&self) -> String {
        let size = self.bytes.len();
        let ends = [&self.bytes[..size.min(4096)], &self.bytes[size.saturating_sub(4096)..]];
        let [head, tail] = ends.map(crc32);
        format!("{head:08x}{tail:08x}-{size}-{}", self.inflated_size)
    }

    fn entry_name(&self) -> String {
        format!("{}.restart-points-{VERSION}", self.name())
    }

    fn checksum(&self) -> u32 {
        self.bytes.chunks(1 << 20).fold(0, |checksum, part| {
            let checksum = zlib_rs::crc32::crc32(checksum, part);
            mapped::release_pages_of(part);
            checksum
        })
    }
}

impl Index {
    pub fn load(cache: &Cache, stream: &Stream) -> Option<Self> {
        let (table, appendix) = cache.load(&stream.entry_name())?;
        let mut table = Cursor::new(&table, false);
        let (revision, checksum, count) = (table.u64()?, table.u32()?, table.u32()?);
        // Reading the stream takes as long as the rest of a short run, so it is left out for the
        // very file that the index was made from.
        let own_revision = mapped::revision_of(&stream.bytes);
        if own_revision != Some(revision) && stream.checksum() != checksum {
            return None;
        }
        let mut chunks = Vec::<Chunk>::new();
        for _ in 0..count {
            let chunk = Chunk {
                range: chunks.last().map_or(0, |last| last.range.end)..table.u32()?,
                bits: table.u64()?..table.u64()?,
                window: table.u32()?..table.u32()?,
                checksum: table.u32()?,
            };
            if chunk.range.is_empty() || chunk.window.len() > MAX_WINDOW_SIZE {
                return None;
            }
            chunks.push(chunk);
        }
        let mut unit_starts = Vec::new();
        while let Some(offset) = table.u32() {
            unit_starts.push((offset, table.bytes(UNIT_START_SIZE as u64)?.try_into().ok()?));
        }
        let last = chunks.last().filter(|last| last.range.end == stream.inflated_size)?;
        if own_revision.is_none_or(|own| own == revision) {
            return Some(Self {
                chunks,
                unit_starts,
                checksum,
                windows: Windows::Cached(appendix),
            });
        }
        // The file has been installed again. The entry now stands for this copy, for later runs' sake.
        let windows = Windows::InMemory(appendix.read(0..last.window.end).ok()?);
        let mut index = Self { chunks, unit_starts, checksum, windows };
        index.store(cache, stream);
        Some(index)
    }

    /// Moves the windows out of memory too.
    pub fn store(&mut self, cache: &Cache, stream: &Stream) {
        let Windows::InMemory(windows) = &self.windows else { return };
        let mut table = Vec::new();
        table.extend(mapped::revision_of(&stream.bytes).unwrap_or(0).to_le_bytes());
        table.extend(self.checksum.to_le_bytes());
        table.extend((self.chunks.len() as u32).to_le_bytes());
        for Chunk { range, bits, window, checksum } in &self.chunks {
            table.extend(range.end.to_le_bytes());
            table.extend([bits.start, bits.end].map(u64::to_le_bytes).as_flattened());
            table
                .extend([window.start, window.end, *checksum].map(u32::to_le_bytes).as_flattened());
        }
        for (offset, bytes) in &self.unit_starts {
            table.extend(offset.to_le_bytes());
            table.extend(bytes);
        }
        if let Some(appendix) = cache.store(&stream.entry_name(), &table, windows) {
            self.windows = Windows::Cached(appendix);
        }
    }
}

//! What protects the header and the features of a file that `record` has written.
//!
//! The header's retired field `event_types` has `XUNWSUMS`, the CRC-32 of the features with their
//! table, and the CRC-32 of all that comes before the records, with that last field as zeros. After
//! the features come a copy of all that is before the records, its u64 size, and `XUNWSUMS` again.

use super::encode::ByteOrder;
use anyhow::{Result, ensure};
use bytes::Bytes;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use xunwind_model::wire::Cursor;

const MARK: &[u8; 8] = b"XUNWSUMS";
/// Offsets in the header.
const DATA_OFFSET: usize = 40;
const MARK_FIELD: Range<usize> = 56..64;
const FEATURES_SUM: Range<usize> = 64..68;
const HEADER_SUM: Range<usize> = 68..72;
/// The size of the copy, and the mark.
const TRAILER_SIZE: u64 = 16;
/// Far above what `record` writes before or after its records.
const MAX_SIZE: u64 = 64 << 20;

/// Puts the checksums into `start`, which comes before the records, and its copy after `features`.
pub fn add(order: ByteOrder, start: &mut [u8], features: &mut Vec<u8>) {
    start[MARK_FIELD].copy_from_slice(MARK);
    start[FEATURES_SUM].copy_from_slice(&order.u32(crc32fast::hash(features)));
    let sum = order.u32(header_sum(start));
    start[HEADER_SUM].copy_from_slice(&sum);
    features.extend([start, &order.u64(start.len() as u64)[..], MARK].concat());
}

/// All that comes before a file's records, as it was written.
pub struct CheckedStart {
    pub bytes: Bytes,
    /// Whether it is the copy, since the first is damaged.
    pub is_copy: bool,
}

impl CheckedStart {
    /// `None` for a file without checksums.
    pub fn read(file: &File, size: u64) -> Result<Option<Self>> {
        let header = read(file, 0..HEADER_SUM.end as u64).unwrap_or_default();
        let is_marked = header.get(MARK_FIELD) == Some(MARK);
        let big_endian = is_big_endian(&header);
        let data_start = Cursor::new(&header, big_endian).at(DATA_OFFSET).u64().unwrap_or(0);
        if is_marked && let Some(bytes) = read(file, 0..data_start).filter(|start| is_whole(start))
        {
            return Ok(Some(Self { bytes, is_copy: false }));
        }
        let copy = read_copy(file, size).map(|bytes| Self { bytes, is_copy: true });
        ensure!(
            copy.is_some() || !is_marked || data_start > size,
            "the header is damaged, and so is its copy at the file's end"
        );
        Ok(copy)
    }

    /// The features with their table, which lie in `range`. `None` if they are damaged.
    pub fn features(&self, file: &File, range: Range<u64>) -> Option<Bytes> {
        let sum = Cursor::new(&self.bytes[FEATURES_SUM], is_big_endian(&self.bytes)).u32()?;
        read(file, range).filter(|features| crc32fast::hash(features) == sum)
    }
}

fn read_copy(file: &File, size: u64) -> Option<Bytes> {
    let end = size.checked_sub(TRAILER_SIZE)?;
    let trailer = read(file, end..size).filter(|trailer| trailer.ends_with(MARK))?;
    // Only the copy itself tells the byte order.
    [false, true].into_iter().find_map(|big_endian| {
        let start = end.checked_sub(Cursor::new(&trailer, big_endian).u64()?)?;
        read(file, start..end).filter(|copy| is_whole(copy))
    })
}

fn is_whole(start: &[u8]) -> bool {
    let stated = Cursor::new(start, is_big_endian(start)).at(HEADER_SUM.start).u32();
    stated.is_some_and(|stated| stated == header_sum(start))
}

fn header_sum(start: &[u8]) -> u32 {
    crc32fast::hash(&[&start[..HEADER_SUM.start], &[0; 4], &start[HEADER_SUM.end..]].concat())
}

fn is_big_endian(header: &[u8]) -> bool {
    header.starts_with(b"2ELIFREP")
}

/// A copy, since the recorder writes over these parts for as long as it runs.
fn read(file: &File, range: Range<u64>) -> Option<Bytes> {
    let size = range.end.checked_sub(range.start).filter(|&size| size <= MAX_SIZE)?;
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, range.start).ok()?;
    Some(bytes.into())
}

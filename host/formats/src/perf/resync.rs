//! Finding the first whole record after a hole.
//!
//! Nothing marks where a record starts, so what counts is a run of valid records, each of which
//! starts where the one before it ends. Even a run can mislead. The kernel leaves the unused part of
//! a stack dump unwritten, so it may hold old records from the ring buffer. Those have earlier
//! times than the sample around them.

use super::record::{HEADER_SIZE, Record, kind};
use bytes::Bytes;
use xunwind_model::wire::Cursor;

/// The size of the largest ordinary record. One search looks for starts this far.
pub const STEP: usize = 64 << 10;
/// Runs are followed this far.
const HORIZON: usize = 3 * STEP;
/// The bytes that a search needs, unless the input ends first.
pub const WINDOW: usize = HORIZON + STEP;
/// A shorter run counts only if it reaches the horizon or the input's end.
const MIN_RECORDS: usize = 3;
const SECTOR_SIZE: usize = 512;

/// Valid records, each straight after the one before it.
#[derive(Clone, Copy)]
struct Run {
    /// The offset of the first one.
    start: usize,
    records: usize,
    /// The offset after the last one.
    end: usize,
    latest_time: u64,
}

/// Whether a word looks unwritten: all zeros, or all ones as on erased flash memory.
#[inline]
pub fn is_blank(word: &[u8; HEADER_SIZE]) -> bool {
    matches!(u64::from_ne_bytes(*word), 0 | u64::MAX)
}

/// The offset of the first true record, if one starts within [`STEP`]. `time_of` gives a record's
/// time, or 0 for none, if it is valid.
pub fn first_record(
    bytes: &Bytes,
    big_endian: bool,
    time_of: &dyn Fn(Record) -> Option<u64>,
) -> Option<usize> {
    let horizon = bytes.len().min(HORIZON);
    // Each run is stored at the word where it starts. Going backwards, a record extends the run
    // that starts at its end.
    let mut runs: Vec<Option<Run>> = vec![None; horizon / HEADER_SIZE];
    for index in (0..runs.len()).rev() {
        let start = index * HEADER_SIZE;
        let Some(record) = record_at(bytes, start, big_endian) else { continue };
        let end = start + record.bytes.len();
        let Some(time) = time_of(record) else { continue };
        let rest = runs.get(end / HEADER_SIZE).copied().flatten();
        let rest = rest.unwrap_or(Run { start: end, records: 0, end, latest_time: 0 });
        let latest_time = rest.latest_time.max(time);
        runs[index] = Some(Run { start, records: rest.records + 1, end: rest.end, latest_time });
    }
    let is_long_enough = |run: &Run| run.records >= MIN_RECORDS || run.end >= horizon;
    let mut candidates = runs.into_iter().flatten().filter(is_long_enough);
    let first = candidates.next().filter(|run| run.start < STEP)?;
    let after = bytes.get(first.end..first.end + SECTOR_SIZE);
    let ends_at_hole = after.is_some_and(|sector| sector.as_chunks().0.iter().all(is_blank));
    let mut reach = first.start + STEP;
    if ends_at_hole {
        reach = reach.min(first.end);
    }
    // The first run may be a stale one inside a stack dump, so the newest run within reach wins.
    let mut best = first;
    for rival in candidates.take_while(|run| run.start < reach) {
        if rival.latest_time > best.latest_time {
            best = rival;
        }
    }
    Some(best.start)
}

fn record_at(bytes: &Bytes, start: usize, big_endian: bool) -> Option<Record> {
    let mut header = Cursor::new(bytes, big_endian).at(start);
    let (kind, misc, size) = (header.u32()?, header.u16()?, usize::from(header.u16()?));
    let is_kernels = (kind::MMAP..=kind::CALLCHAIN_DEFERRED).contains(&kind) && size > HEADER_SIZE;
    let is_mark = matches!(kind, kind::FINISHED_ROUND | kind::FINISHED_INIT) && size == HEADER_SIZE;
    let is_whole = size.is_multiple_of(HEADER_SIZE) && start + size <= bytes.len();
    if !(is_kernels || is_mark) || !is_whole {
        return None;
    }
    Some(Record { bytes: bytes.slice(start..start + size), kind, misc, event: 0 })
}

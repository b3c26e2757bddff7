//! Splitting one file's bytes into records, in the file's order, with compressed ones opened.

use super::frames::{self, Unpacker};
use super::inflate::Inflater;
use super::record::{HEADER_SIZE, Record, kind};
use super::resync::{self, is_blank};
use super::source::Source;
use bytes::{Buf, Bytes};
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use xunwind_debuginfo::limits;
use xunwind_model::wire::Cursor;

/// The largest record, with its payload. Hardware traces come in pieces of a few MiB.
const MAX_RECORD_SIZE: u64 = 1 << 30;
/// Each hole costs a search of a few hundred KiB.
const MAX_HOLES: usize = 4096;

pub struct Stream {
    source: Source,
    inflater: Option<Inflater>,
    /// Takes the inflater's place in a file with checksums.
    unpacker: Option<Unpacker>,
    replayed: VecDeque<Record>,
    big_endian: bool,
    has_ended: bool,
    /// Whether compressed records are passed over unopened.
    pub skips_compressed: bool,
    /// Whether the input ends before it should.
    pub is_cut: bool,
    /// Whether its writer may be appending to it.
    pub may_grow: bool,
    /// Why reading stopped before the input's end.
    pub damage: Option<String>,
    /// What is wrong with the file outside its records.
    pub header_damage: Vec<String>,
    /// The parts of the input that were skipped, since they hold no whole record.
    pub holes: Vec<Range<u64>>,
    is_at_hole: bool,
}

/// What it takes to read a stream from its start.
#[derive(Clone)]
pub struct StreamStart {
    records: VecDeque<Record>,
    /// What comes after those records.
    extent: Option<(Arc<File>, Range<u64>)>,
    has_checksums: bool,
}

impl StreamStart {
    pub fn stream(&self, big_endian: bool) -> Stream {
        let source = match self.extent.clone() {
            Some((file, range)) => Source::mapped(file, range),
            None => Source::piped(Box::new(io::empty())),
        };
        let unpacker = self.has_checksums.then(Unpacker::default);
        Stream { replayed: self.records.clone(), unpacker, ..Stream::new(source, big_endian) }
    }
}

enum Split {
    Whole(Record),
    /// The next record has at least this many bytes.
    Needs(usize),
    /// What comes next is no whole record.
    Hole,
}

impl Stream {
    pub fn new(source: Source, big_endian: bool) -> Self {
        let replayed = VecDeque::new();
        Self {
            source,
            inflater: None,
            unpacker: None,
            replayed,
            big_endian,
            has_ended: false,
            skips_compressed: false,
            is_cut: false,
            may_grow: true,
            damage: None,
            header_damage: Vec::new(),
            holes: Vec::new(),
            is_at_hole: false,
        }
    }

    /// From now on, it gives only the records that agree with their checksums.
    pub fn expect_checksums(&mut self) {
        self.unpacker = Some(Unpacker::default());
    }

    /// Makes these the next records.
    pub fn replay(&mut self, records: VecDeque<Record>) {
        self.replayed = records;
    }

    /// Call it before any record has been taken, other than those that were put back.
    pub fn start(&self) -> StreamStart {
        let extent = self.source.extent();
        let has_read_file = extent.as_ref().is_some_and(|(_, range)| range.start < self.offset());
        let records = if has_read_file { VecDeque::new() } else { self.replayed.clone() };
        StreamStart { records, extent, has_checksums: self.unpacker.is_some() }
    }

    /// The next records, with about `size` bytes more of them than before. They stay unread.
    pub fn read_ahead(&mut self, size: usize) -> &VecDeque<Record> {
        let (mut records, mut added) = (std::mem::take(&mut self.replayed), 0);
        while added < size
            && let Some(record) = self.next()
        {
            // Small records count for more, or a slow pipe would take minutes to bring enough.
            added += record.bytes.len().max(2 << 10);
            records.push_back(record);
        }
        self.replayed = records;
        &self.replayed
    }

    /// Whether its records take memory of our own while they wait.
    pub fn owns_bytes(&self) -> bool {
        self.inflater.is_some() || self.unpacker.is_some() || !self.source.is_mapped()
    }

    pub fn is_live(&self) -> bool {
        self.source.is_live()
    }

    pub fn await_end(&mut self) {
        if let Err(error) = self.source.await_end() {
            self.damage = Some(format!(
                "unread from byte {}: its temporary copy failed: {error}",
                self.offset()
            ));
            self.has_ended = true;
        }
    }

    pub fn take_upcoming(&mut self) -> Option<Bytes> {
        self.source.take_upcoming()
    }

    pub fn offset(&self) -> u64 {
        self.source.offset()
    }

    /// The next whole record. `None` at the end, and at a hole until [`Self::skip_hole`] is called.
    #[inline]
    pub fn next(&mut self) -> Option<Record> {
        if !self.replayed.is_empty() || self.has_ended {
            return self.replayed.pop_front();
        }
        let record = self.read().unwrap_or_else(|error| {
            self.fail(error);
            None
        });
        self.has_ended = record.is_none();
        record
    }

    #[cold]
    fn fail(&mut self, error: io::Error) {
        let offset = self.offset();
        self.damage = Some(match limits::check_headroom() {
            Ok(()) => format!("damaged at byte {offset}, {error}"),
            Err(error) => format!("unread from byte {offset}: {error}"),
        });
    }

    /// Whether the stream was at a hole, and goes on after it. `time_of` gives a valid record's time.
    #[cold]
    pub fn skip_hole(&mut self, time_of: &dyn Fn(Record) -> Option<u64>) -> bool {
        if !std::mem::take(&mut self.is_at_hole) {
            return false;
        }
        let start = self.offset();
        // Without checksums, compressed records form one zstd frame, which cannot be entered in its middle.
        if self.inflater.is_some() || self.holes.len() == MAX_HOLES {
            self.fail(io::Error::other("where a record cannot be read"));
            return false;
        }
        let has_checksums = self.unpacker.is_some();
        let found = if has_checksums { self.find_checked() } else { self.find_record(time_of) };
        self.has_ended = !found.unwrap_or_else(|error| {
            self.fail(error);
            false
        });
        let is_cut_record = has_checksums && self.has_ended && self.is_cut;
        if !is_cut_record {
            self.holes.push(start..self.offset());
        }
        !self.has_ended
    }

    /// Goes to the next record that passes its check. Those have no alignment.
    fn find_checked(&mut self) -> io::Result<bool> {
        while !self.source.unread.is_empty() {
            self.source.unread.advance(1);
            if self.check_next()?.is_some() {
                // The record is left to be read again, so that the hole ends at the record's start.
                self.unpacker = Some(Unpacker::default());
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Unpacks the source's next record, and gives its size there. `None` if it is not whole.
    fn check_next(&mut self) -> io::Result<Option<usize>> {
        let Self { source, unpacker: Some(unpacker), .. } = self else { return Ok(None) };
        if source.unread.len() < HEADER_SIZE {
            source.fill(HEADER_SIZE)?;
        }
        let Some(size) = frames::claimed_size(&source.unread, self.big_endian) else {
            return Ok(None);
        };
        if source.unread.len() < size && !source.fill(size)? {
            return Ok(None);
        }
        let record = source.unread.slice(..size);
        Ok(unpacker.unpack(&record, self.big_endian, self.skips_compressed).then_some(size))
    }

    fn read_checked(&mut self) -> io::Result<Option<Record>> {
        loop {
            if let Some(Unpacker { unread, .. }) = &mut self.unpacker
                && !unread.is_empty()
            {
                return match split(unread, self.big_endian) {
                    Split::Whole(record) => Ok(Some(record)),
                    _ => Err(io::Error::other("a compressed record is malformed")),
                };
            }
            let Some(size) = self.check_next()? else {
                self.is_at_hole = !self.source.unread.is_empty();
                return Ok(None);
            };
            self.source.unread.advance(size);
        }
    }

    fn find_record(&mut self, time_of: &dyn Fn(Record) -> Option<u64>) -> io::Result<bool> {
        self.source.unread.advance(HEADER_SIZE);
        loop {
            if self.source.unread.len() < resync::WINDOW {
                self.source.fill(resync::WINDOW)?;
            }
            let unread = &mut self.source.unread;
            if unread.is_empty() {
                return Ok(false);
            }
            let blanks = unread.as_chunks().0.iter().take_while(|word| is_blank(word)).count();
            if blanks > 0 {
                unread.advance(blanks * HEADER_SIZE);
                continue;
            }
            let found = resync::first_record(unread, self.big_endian, time_of);
            unread.advance(found.unwrap_or(resync::STEP.min(unread.len())));
            if found.is_some() {
                return Ok(true);
            }
        }
    }

    /// Whether the file was written to while it was read, other than by a perf that is still at it.
    pub fn has_changed(&self) -> bool {
        self.source.growth().is_some_and(|growth| growth <= 0 || !self.may_grow)
    }

    #[inline]
    fn read(&mut self) -> io::Result<Option<Record>> {
        if self.unpacker.is_some() {
            return self.read_checked();
        }
        loop {
            if let Some(inflater) = &mut self.inflater {
                match split(&mut inflater.unread, self.big_endian) {
                    Split::Whole(record) => return Ok(Some(record)),
                    Split::Hole => {
                        return Err(io::Error::other("a compressed record is malformed"));
                    }
                    Split::Needs(_) => {}
                }
                if inflater.inflate_more()? {
                    continue;
                }
            }
            match split(&mut self.source.unread, self.big_endian) {
                Split::Whole(record) if is_compressed(record.kind) => self.feed(&record)?,
                Split::Whole(record) => return Ok(Some(record)),
                Split::Hole => {
                    self.is_at_hole = true;
                    return Ok(None);
                }
                Split::Needs(size) if self.source.fill(size)? => {}
                Split::Needs(_) if self.source.unread.is_empty() => {
                    self.is_cut |=
                        self.inflater.as_ref().is_some_and(|inflater| !inflater.unread.is_empty());
                    return Ok(None);
                }
                Split::Needs(_) => self.salvage()?,
            }
        }
    }

    /// The input ends inside a record. If that is a compressed one, its start may hold whole records.
    fn salvage(&mut self) -> io::Result<()> {
        self.is_cut = true;
        let bytes = std::mem::take(&mut self.source.unread);
        match Cursor::new(&bytes, self.big_endian).u32() {
            Some(kind) if is_compressed(kind) => {
                self.feed(&Record { bytes, kind, misc: 0, event: 0 })
            }
            _ => Ok(()),
        }
    }

    fn feed(&mut self, record: &Record) -> io::Result<()> {
        if self.skips_compressed {
            return Ok(());
        }
        let mut body = record.body(self.big_endian);
        let mut payload = body.rest;
        if record.kind == kind::COMPRESSED2 {
            let size = body.u64().unwrap_or(0);
            payload = body.bytes(size).unwrap_or(body.rest);
        }
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            none => none.insert(Inflater::new()?),
        };
        inflater.feed(record.bytes.slice_ref(payload));
        Ok(())
    }
}

fn is_compressed(kind: u32) -> bool {
    matches!(kind, kind::COMPRESSED | kind::COMPRESSED2)
}

/// Takes the first record off `unread`, if all of it is there.
#[inline]
fn split(unread: &mut Bytes, big_endian: bool) -> Split {
    let mut header = Cursor::new(unread, big_endian);
    let (Some(kind), Some(misc), Some(size)) = (header.u32(), header.u16(), header.u16()) else {
        return Split::Needs(HEADER_SIZE);
    };
    let payload_size = match kind {
        kind::HOLE | 0x1_0000.. => return Split::Hole,
        kind::TRACING_DATA => header.u32().map(u64::from),
        kind::AUXTRACE => header.u64(),
        _ if kind > kind::SIMPLEPERF => Some(u64::from(misc) << 16),
        _ => Some(0),
    };
    let Some(payload_size) = payload_size else { return Split::Needs(HEADER_SIZE + 8) };
    let size = payload_size.saturating_add(size.into());
    if !(HEADER_SIZE as u64..=MAX_RECORD_SIZE).contains(&size) {
        return Split::Hole;
    }
    let size = size as usize;
    if size > unread.len() {
        return Split::Needs(size);
    }
    // If the next header is blank and so is this record's end, the hole began inside this record.
    let (record, rest) = unread.split_at(size);
    if rest.first_chunk().is_some_and(is_blank) && record.last_chunk() == rest.first_chunk::<8>() {
        return Split::Hole;
    }
    Split::Whole(Record { bytes: unread.split_to(size), kind, misc, event: 0 })
}

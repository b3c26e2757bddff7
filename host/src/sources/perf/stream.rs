//! Splitting one file's bytes into records, in the file's order, with compressed ones opened.

use super::inflate::Inflater;
use super::record::{HEADER_SIZE, Record, kind};
use super::source::Source;
use crate::wire::Cursor;
use bytes::Bytes;
use std::collections::VecDeque;
use std::io;

/// The largest record, with its payload. Hardware traces come in pieces of a few MiB.
const MAX_RECORD_SIZE: u64 = 1 << 30;

pub struct Stream {
    source: Source,
    inflater: Option<Inflater>,
    replayed: VecDeque<Record>,
    big_endian: bool,
    has_ended: bool,
    /// Whether the input ends before it should.
    pub is_cut: bool,
    /// Why reading stopped before the input's end.
    pub damage: Option<String>,
}

enum Split {
    Whole(Record),
    /// The next record has at least this many bytes.
    Needs(usize),
}

impl Stream {
    pub fn new(source: Source, big_endian: bool) -> Self {
        let replayed = VecDeque::new();
        Self {
            source,
            inflater: None,
            replayed,
            big_endian,
            has_ended: false,
            is_cut: false,
            damage: None,
        }
    }

    /// Makes these the next records.
    pub fn replay(&mut self, records: VecDeque<Record>) {
        self.replayed = records;
    }

    /// Whether its records take memory of our own while they wait.
    pub fn owns_bytes(&self) -> bool {
        self.inflater.is_some() || !self.source.is_mapped()
    }

    pub fn is_live(&self) -> bool {
        self.source.is_live()
    }

    pub fn await_end(&mut self) {
        if let Err(error) = self.source.await_end() {
            self.damage = Some(format!("at byte {}, in a temporary copy: {error}", self.offset()));
            self.has_ended = true;
        }
    }

    pub fn take_upcoming(&mut self) -> Option<Bytes> {
        self.source.take_upcoming()
    }

    pub fn offset(&self) -> u64 {
        self.source.offset()
    }

    /// The next whole record. Damage ends the stream, since nothing marks where a record starts.
    #[inline]
    pub fn next(&mut self) -> Option<Record> {
        if !self.replayed.is_empty() || self.has_ended {
            return self.replayed.pop_front();
        }
        let record = self.read().unwrap_or_else(|error| {
            self.damage = Some(format!("at byte {}, {error}", self.offset()));
            None
        });
        self.has_ended = record.is_none();
        record
    }

    #[inline]
    fn read(&mut self) -> io::Result<Option<Record>> {
        loop {
            if let Some(inflater) = &mut self.inflater {
                if let Split::Whole(record) = split(&mut inflater.unread, self.big_endian)? {
                    return Ok(Some(record));
                }
                if inflater.inflate_more()? {
                    continue;
                }
            }
            match split(&mut self.source.unread, self.big_endian)? {
                Split::Whole(record) if is_compressed(record.kind) => self.feed(&record)?,
                Split::Whole(record) => return Ok(Some(record)),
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
fn split(unread: &mut Bytes, big_endian: bool) -> io::Result<Split> {
    let mut header = Cursor::new(unread, big_endian);
    let (Some(kind), Some(misc), Some(size)) = (header.u32(), header.u16(), header.u16()) else {
        return Ok(Split::Needs(HEADER_SIZE));
    };
    let more = match kind {
        kind::TRACING_DATA => header.u32().map(u64::from),
        kind::AUXTRACE => header.u64(),
        _ if kind > kind::SIMPLEPERF => Some(u64::from(misc) << 16),
        _ => Some(0),
    };
    let Some(more) = more else { return Ok(Split::Needs(HEADER_SIZE + 8)) };
    let size = more.saturating_add(size.into());
    if !(HEADER_SIZE as u64..=MAX_RECORD_SIZE).contains(&size) {
        return Err(io::Error::other(format!("a record claims to have {size} bytes")));
    }
    Ok(match size as usize {
        size if size > unread.len() => Split::Needs(size),
        size => {
            // Each header says where the next is, but samples are mostly of one size.
            prefetch_index::prefetch_index(&unread, 4 * size);
            Split::Whole(Record { bytes: unread.split_to(size), kind, misc, event: 0 })
        }
    })
}

//! Finding a record's event, time and thread without reading the rest of it.

use super::event::{Event, field, flag};
use super::metadata::Metadata;
use super::record::{Record, kind};
use super::sample::{NO_TASK, Sample};
use foldhash::HashMap;

/// What is read from a record when it is first seen, so that it need not be fetched again.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// 0 if it has none.
    pub time: u64,
    /// These are set for samples only.
    pub pid: u32,
    pub tid: u32,
}

/// Tells which event a record belongs to.
pub struct EventIndex {
    events: Vec<Event>,
    by_id: HashMap<u64, u16>,
    /// Where a sample has its id, if there are events to tell apart. perf makes that the same for all.
    id_offset: Option<usize>,
    big_endian: bool,
    pub unclaimed_samples: u64,
}

impl EventIndex {
    pub fn new(metadata: &Metadata) -> Self {
        let events = metadata.events.clone();
        let mut by_id = HashMap::default();
        for (event, index) in events.iter().zip(0..=u16::MAX) {
            for &id in &event.ids {
                by_id.insert(id, index);
            }
        }
        let id_offset = match &events[..] {
            [first, _, ..] if first.has(field::IDENTIFIER) => Some(0),
            [first, _, ..] if first.has(field::ID) => {
                Some(first.size_of(field::IP | field::TID | field::TIME | field::ADDR))
            }
            _ => None,
        };
        let big_endian = metadata.big_endian;
        Self { events, by_id, id_offset, big_endian, unclaimed_samples: 0 }
    }

    /// Also sets the record's event. `None` drops the record.
    #[inline]
    pub fn stamp(&mut self, record: &mut Record) -> Option<Stamp> {
        if record.kind == kind::SAMPLE {
            let stamp = self.stamp_sample(record);
            self.unclaimed_samples += u64::from(stamp.is_none());
            return stamp;
        }
        Some(Stamp { time: self.time_of_other(record), pid: NO_TASK, tid: NO_TASK })
    }

    /// The record's time, which is 0 if it has none. `None` if it is a malformed sample.
    pub fn time_if_valid(&self, mut record: Record) -> Option<u64> {
        match record.kind {
            kind::SAMPLE => {
                let time = self.stamp_sample(&mut record)?.time;
                Sample::parse(&record, &self.events[usize::from(record.event)], self.big_endian)?;
                Some(time)
            }
            _ => Some(self.time_of_other(&mut record)),
        }
    }

    fn time_of_other(&self, record: &mut Record) -> u64 {
        let has_trailer =
            record.kind < kind::HEADER_ATTR && self.events[0].has_flag(flag::SAMPLE_ID_ALL);
        if has_trailer { self.stamp_from_trailer(record).unwrap_or(0) } else { 0 }
    }

    #[inline]
    fn stamp_sample(&self, record: &mut Record) -> Option<Stamp> {
        if let Some(offset) = self.id_offset {
            record.event = self.event_of(record.body(self.big_endian).at(offset).u64()?)?;
        }
        let event = &self.events[usize::from(record.event)];
        let before_tid = u8::from(event.has(field::IDENTIFIER)) + u8::from(event.has(field::IP));
        let mut body = record.body(self.big_endian).at(8 * usize::from(before_tid));
        let (pid, tid) =
            if event.has(field::TID) { (body.u32()?, body.u32()?) } else { (NO_TASK, NO_TASK) };
        Some(Stamp { time: if event.has(field::TIME) { body.u64()? } else { 0 }, pid, tid })
    }

    fn stamp_from_trailer(&self, record: &mut Record) -> Option<u64> {
        let body = record.body(self.big_endian);
        let from_end = |size: usize| body.at(body.rest.len().checked_sub(size)?).u64();
        let from_id = field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;
        let first = &self.events[0];
        let mut index = 0;
        if self.events.len() > 1 && first.has(field::IDENTIFIER | field::ID) {
            let size = if first.has(field::IDENTIFIER) { 8 } else { first.size_of(from_id) };
            index = self.event_of(from_end(size)?)?;
        }
        let event = &self.events[usize::from(index)];
        let time =
            from_end(event.size_of(field::TIME | from_id)).filter(|_| event.has(field::TIME));
        record.event = index;
        time
    }

    /// The records that perf makes up have the id 0.
    #[inline]
    pub fn event_of(&self, id: u64) -> Option<u16> {
        self.by_id.get(&id).copied().or((id == 0).then_some(0))
    }
}

//! Putting records in time order. perf writes them one CPU's buffer at a time.

use super::metadata::Metadata;
use super::record::{Record, kind};
use super::sample::NO_TASK;
use super::stamp::{EventIndex, Stamp};
use super::stream::Stream;
use bytes::Bytes;
use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

/// How much may wait for its turn. Past that, the older half goes out.
#[derive(Clone, Copy)]
struct Backlog {
    records: usize,
    /// Bytes that came from a pipe or were decompressed. Mapped ones cost no memory.
    owned_bytes: usize,
}

/// A single stream marks its rounds, so this is only a safeguard.
const ROUND_LIMIT: Backlog = Backlog { records: 2 << 20, owned_bytes: 1 << 30 };
/// A directory's files have no rounds, but each is in order apart from a few buffers' worth.
const MERGE_LIMIT: Backlog = Backlog { records: 32 << 10, owned_bytes: 96 << 20 };

/// How far [`Records::look_ahead`] reads. Mapped bytes count too, since their pages stay in memory.
const LOOK_AHEAD: Backlog = Backlog { records: 32 << 10, owned_bytes: 32 << 20 };

fn is_time(time: u64) -> bool {
    time != 0 && time != u64::MAX
}

struct Waiting {
    stamp: Stamp,
    owned_bytes: usize,
    record: Record,
}

pub struct TimeOrder {
    streams: Vec<Stream>,
    /// The streams that have not ended, by the latest time that each has reached.
    behind: BinaryHeap<Reverse<(u64, usize)>>,
    /// Records before which an older one may still come.
    waiting: Vec<Waiting>,
    waiting_owned_bytes: usize,
    /// Records that are in their final order.
    ready: VecDeque<Waiting>,
    ready_bytes: usize,
    /// How many records a look ahead has read. So many can be returned without reading more.
    read_early: usize,
    limit: Backlog,
    latest_time: u64,
    latest_time_of_last_round: u64,
}

impl TimeOrder {
    pub fn new(streams: Vec<Stream>) -> Self {
        Self {
            behind: (0..streams.len()).map(|index| Reverse((0, index))).collect(),
            limit: if streams.len() == 1 { ROUND_LIMIT } else { MERGE_LIMIT },
            streams,
            waiting: Vec::new(),
            waiting_owned_bytes: 0,
            ready: VecDeque::new(),
            ready_bytes: 0,
            read_early: 0,
            latest_time: 0,
            latest_time_of_last_round: 0,
        }
    }

    /// Reads one record from the input for each one that it returns. Reading a large round in one
    /// go would keep every other thread waiting.
    #[inline]
    fn next(&mut self, index: &mut EventIndex) -> Option<(Record, Stamp)> {
        if self.read_early > 0 && !self.ready.is_empty() {
            self.read_early -= 1;
        } else {
            while self.read_one(index) && self.ready.is_empty() {}
        }
        if self.ready.is_empty() {
            self.release_all();
        }
        let Waiting { record, stamp, .. } = self.ready.pop_front()?;
        self.ready_bytes -= record.bytes.len();
        Some((record, stamp))
    }

    /// False once every stream has ended.
    #[inline]
    fn read_one(&mut self, index: &mut EventIndex) -> bool {
        let Some(mut slowest) = self.behind.peek_mut() else { return false };
        let Reverse((reached, stream)) = &mut *slowest;
        let stream = &mut self.streams[*stream];
        let Some(mut record) = stream.next() else {
            if !stream.skip_hole(&|record| index.time_if_valid(record)) {
                PeekMut::pop(slowest);
                return true;
            }
            let stamp = Stamp { time: *reached, pid: NO_TASK, tid: NO_TASK };
            let record = Record { bytes: Bytes::new(), kind: kind::HOLE, misc: 0, event: 0 };
            drop(slowest);
            self.hold(Waiting { stamp, owned_bytes: 0, record });
            return true;
        };
        let Some(stamp) = index.stamp(&mut record) else { return true };
        let is_timed = is_time(stamp.time);
        if is_timed {
            *reached = stamp.time;
        }
        let owned_bytes = if stream.owns_bytes() { record.bytes.len() } else { 0 };
        drop(slowest);
        if record.kind == kind::FINISHED_ROUND && self.streams.len() == 1 {
            self.finish_round();
        } else if is_timed {
            self.hold(Waiting { stamp, owned_bytes, record });
        } else {
            self.ready_bytes += record.bytes.len();
            self.ready.push_back(Waiting { stamp, owned_bytes, record });
        }
        true
    }

    fn hold(&mut self, waiting: Waiting) {
        self.latest_time = self.latest_time.max(waiting.stamp.time);
        self.waiting_owned_bytes += waiting.owned_bytes;
        self.waiting.push(waiting);
        if self.waiting.len() > self.limit.records
            || self.waiting_owned_bytes > self.limit.owned_bytes
        {
            self.release(|all| all.len().div_ceil(2));
        }
    }

    /// Every buffer has been read since the last round ended, so nothing older than that can come.
    fn finish_round(&mut self) {
        let safe = std::mem::replace(&mut self.latest_time_of_last_round, self.latest_time);
        self.release(|all| all.partition_point(|waiting| waiting.stamp.time <= safe));
    }

    fn release_all(&mut self) {
        self.release(<[Waiting]>::len);
    }

    /// Makes the oldest waiting records ready. `count` says how many, given all in time order.
    fn release(&mut self, count: impl FnOnce(&[Waiting]) -> usize) {
        self.waiting.sort_by_key(|waiting| waiting.stamp.time);
        let count = count(&self.waiting);
        for waiting in self.waiting.drain(..count) {
            self.waiting_owned_bytes -= waiting.owned_bytes;
            self.ready_bytes += waiting.record.bytes.len();
            self.ready.push_back(waiting);
        }
    }
}

/// A recording's records in time order.
pub struct Records {
    order: TimeOrder,
    index: EventIndex,
}

impl Records {
    pub(super) fn new(order: TimeOrder, metadata: &Metadata) -> Self {
        Self { order, index: EventIndex::new(metadata) }
    }

    /// `bytes` are whole records.
    pub fn in_memory(bytes: Vec<u8>, metadata: &Metadata) -> Self {
        let stream = Stream::new(super::source::Source::in_memory(bytes), metadata.big_endian);
        Self::new(TimeOrder::new(vec![stream]), metadata)
    }

    pub(super) fn streams_mut(&mut self) -> &mut [Stream] {
        &mut self.order.streams
    }

    /// The records that come next and are later than `time`, in reverse order. They stay unread.
    pub fn look_ahead(&mut self, time: u64) -> impl Iterator<Item = (&Record, u64)> {
        let Self { order, index } = self;
        let has_room = |order: &TimeOrder| {
            order.ready.len() < LOOK_AHEAD.records && order.ready_bytes < LOOK_AHEAD.owned_bytes
        };
        while has_room(order) {
            if !order.read_one(index) {
                order.release_all();
                break;
            }
            order.read_early += 1;
        }
        let timed = order.ready.iter().rev().map(|waiting| (&waiting.record, waiting.stamp.time));
        timed.filter(|(_, due)| is_time(*due)).take_while(move |(_, due)| *due > time)
    }

    pub fn event_of(&self, id: u64) -> Option<u16> {
        self.index.event_of(id)
    }

    /// Whether perf may still be recording.
    pub fn is_live(&self) -> bool {
        self.order.streams.iter().any(Stream::is_live)
    }

    /// Returns once perf has finished. No record is lost.
    pub fn await_end(&mut self) {
        for stream in &mut self.order.streams {
            stream.await_end();
        }
    }

    /// Parts of the file that will be read soon. Each is given once.
    pub fn take_upcoming(&mut self) -> Vec<Bytes> {
        self.order.streams.iter_mut().filter_map(Stream::take_upcoming).collect()
    }

    /// About how many bytes of the input have been read.
    pub fn progress(&self) -> u64 {
        self.order.streams.iter().map(Stream::offset).sum()
    }

    /// Samples that were dropped because they are too short or belong to no event.
    pub fn unclaimed_samples(&self) -> u64 {
        self.index.unclaimed_samples
    }

    /// What was wrong with the input, once it has been read.
    pub fn damage(&self) -> Option<String> {
        let streams = &self.order.streams;
        if streams.iter().any(Stream::has_changed) {
            return Some("no longer what was opened: it was written to while it was read".into());
        }
        let mut faults = Vec::new();
        let holes: Vec<_> = streams.iter().flat_map(|stream| &stream.holes).collect();
        if let Some(first) = holes.first() {
            let size: u64 = holes.iter().map(|hole| hole.end - hole.start).sum();
            let (start, more) = (first.start, holes.len() - 1);
            let others = if more > 0 { format!(" and in {more} more places") } else { "".into() };
            faults.push(format!(
                "damaged at byte {start}{others}; {size} bytes without a whole record were skipped"
            ));
        }
        for stream in streams {
            faults.extend_from_slice(&stream.header_damage);
        }
        if let Some(damage) = streams.iter().find_map(|stream| stream.damage.as_ref()) {
            faults.push(format!("{damage}; the records before that were used"));
        } else if streams.iter().any(|stream| stream.is_cut) {
            faults.push("cut short (was perf killed?); every whole record in it was used".into());
        }
        if faults.is_empty() { None } else { Some(faults.join(". It is also ")) }
    }
}

impl Iterator for Records {
    type Item = (Record, Stamp);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.order.next(&mut self.index)
    }
}

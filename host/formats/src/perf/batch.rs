//! The records that one thread takes from the sequencer, and their reading as neutral samples.

use super::chain;
use super::event::{Event, field};
use super::metadata::Metadata;
use super::record::Record;
use super::sample::{NO_TASK, Sample};
use bytes::Bytes;
use std::sync::Arc;
use xunwind_engine::processes::Task;
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::Change;
use xunwind_model::sample as neutral;
use xunwind_model::sample::Mode;
use xunwind_model::sample::{RecordedChain, SlotRegisters, UserMemory, UserRegisters};
use xunwind_model::switches::Wakeup;
use xunwind_model::wire::Cursor;

/// Unwinding this many samples takes about as long as a read from main memory.
const PREFETCH_DISTANCE: usize = 3;

#[derive(Default)]
pub struct Batch {
    pub(super) metadata: Arc<Metadata>,
    pub(super) tasks: Vec<Task>,
    pub(super) items: Vec<QueuedItem>,
    /// Parts of the file that the sequencer will soon come to.
    pub(super) upcoming: Vec<Bytes>,
}

pub(super) enum QueuedItem {
    Sample(QueuedSample),
    /// A sample of `sched_waking`, if the filter asks for wake-ups.
    Wakeup(QueuedSample),
    /// Any other record, if the sequencer was told to keep those.
    Other(Record),
}

#[derive(Clone)]
pub(super) struct QueuedSample {
    pub record: Record,
    /// An index into the batch's tasks.
    pub task: u32,
    /// In a sampled group, the member that this sample stands for.
    pub member: Option<GroupMember>,
    /// The record that brought the user chain.
    pub deferred: Option<Box<Record>>,
}

#[derive(Clone, Copy)]
pub(super) struct GroupMember {
    pub event: u16,
    /// How much it has counted since its last sample.
    pub increase: u64,
}

/// One item of a batch.
pub enum BatchItem<'a> {
    Sample(BatchSample<'a>),
    /// With the sample of its waker.
    Wakeup(Wakeup, BatchSample<'a>),
    /// A sample that is shorter than its event says.
    Malformed,
    Other(OtherRecord<'a>),
}

/// Any record but a sample.
pub struct OtherRecord<'a> {
    record: &'a Record,
    big_endian: bool,
}

impl<'a> OtherRecord<'a> {
    /// `None` if it changes no process.
    pub fn change(&self) -> Option<Change<'a>> {
        self.record.change(self.big_endian)
    }

    /// For the writers of perf's formats.
    pub fn record(&self) -> &'a Record {
        self.record
    }
}

/// A sample, as perf wrote it. Only the outputs that print or write records look at this.
#[derive(Clone, Copy)]
pub struct SampleRecord<'a> {
    pub record: &'a Record,
    /// In a sampled group, its period is the member's.
    pub fields: &'a Sample<'a>,
    /// In a sampled group, the member.
    pub event: &'a Event,
}

/// A sample of a batch, which can be read with or without its callers.
pub struct BatchSample<'a> {
    pub task: &'a Task,
    /// The registers and the stack dump of the sample after this one.
    pub next: Option<(&'a SlotRegisters<'a>, &'a [u8])>,
    queued: &'a QueuedSample,
    fields: &'a Sample<'a>,
    metadata: &'a Metadata,
}

impl Batch {
    /// Dropping a record may unmap its window, which is best done outside the sequencer's lock.
    pub fn clear(&mut self) {
        self.items.clear();
        self.tasks.clear();
    }

    /// Has the kernel map the upcoming pages now, so that it need not under the sequencer's lock.
    /// That saves 4% of `fold` on a large recording.
    pub fn fault_in_upcoming(&mut self) {
        // Each fault maps the 64 KiB around it.
        for bytes in self.upcoming.drain(..) {
            std::hint::black_box(bytes.iter().step_by(64 << 10).fold(0, |all, byte| all | byte));
        }
    }

    /// Calls `each` on the items, in their order.
    #[inline]
    pub fn for_each(&self, mut each: impl FnMut(BatchItem<'_>)) {
        let metadata = &*self.metadata;
        let parse = |index| self.queued(index)?.parse(metadata);
        // Each sample is parsed one turn early, and stays in its place: it is too large to move.
        let (mut fields, mut next) = (&mut parse(0), &mut None);
        for (index, item) in self.items.iter().enumerate() {
            *next = parse(index + 1);
            self.prefetch(index + PREFETCH_DISTANCE);
            each(match (item, &*fields) {
                (QueuedItem::Other(record), _) => {
                    BatchItem::Other(OtherRecord { record, big_endian: metadata.big_endian })
                }
                (_, None) => BatchItem::Malformed,
                (QueuedItem::Wakeup(queued), Some(fields)) => {
                    let task = &self.tasks[queued.task as usize];
                    let sample = BatchSample { task, next: None, queued, fields, metadata };
                    match sample.wakeup() {
                        Some(wakeup) => BatchItem::Wakeup(wakeup, sample),
                        None => BatchItem::Malformed,
                    }
                }
                (QueuedItem::Sample(queued), Some(fields)) => {
                    let task = &self.tasks[queued.task as usize];
                    let next = next.as_ref();
                    let next = next.and_then(|next| Some((next.registers.as_ref()?, next.stack)));
                    BatchItem::Sample(BatchSample { task, next, queued, fields, metadata })
                }
            });
            std::mem::swap(&mut fields, &mut next);
        }
    }

    #[inline]
    fn queued(&self, index: usize) -> Option<&QueuedSample> {
        match self.items.get(index)? {
            QueuedItem::Sample(queued) | QueuedItem::Wakeup(queued) => Some(queued),
            QueuedItem::Other(_) => None,
        }
    }

    /// Starts to fetch a sample's fields, its registers, the top of its stack and the dump's size.
    /// Without this, `fold` takes 17% longer on a large recording.
    #[inline]
    fn prefetch(&self, index: usize) {
        if let Some(QueuedSample { record, .. }) = self.queued(index) {
            let last = record.bytes.len().saturating_sub(16);
            for offset in (0..last.min(448)).step_by(64).chain([last]) {
                prefetch_index::prefetch_index(&record.bytes, offset);
            }
        }
    }
}

impl QueuedSample {
    /// `None` if the record is malformed.
    #[inline]
    fn parse(&self, metadata: &Metadata) -> Option<Sample<'_>> {
        let layout = &metadata.events[usize::from(self.record.event)];
        let mut sample = Sample::parse(&self.record, layout, metadata.big_endian);
        if let Some(sample) = &mut sample
            && let Some(member) = self.member
        {
            sample.period = member.increase;
        }
        sample
    }
}

impl<'a> BatchSample<'a> {
    #[inline]
    pub fn mode(&self) -> Mode {
        self.fields.mode
    }

    /// The address of the sampled instruction.
    #[inline]
    pub fn address(&self) -> Option<ProcessAddress> {
        self.fields.ip.map(ProcessAddress)
    }

    /// For the writers of perf's formats.
    #[inline]
    pub fn record(&self) -> SampleRecord<'a> {
        let event = &self.metadata.events[usize::from(self.event_index())];
        SampleRecord { record: &self.queued.record, fields: self.fields, event }
    }

    /// The sample with all that it holds of its callers. `chain` is room for their addresses.
    #[inline]
    pub fn with_callers(&self, chain: &'a mut RecordedChain) -> neutral::Sample<'a> {
        let Self { queued, fields, metadata, .. } = self;
        let layout = self.layout();
        let deferred = queued.deferred.as_ref();
        let deferred = deferred.and_then(|record| record.deferred_chain(metadata.big_endian));
        chain::read(fields, layout, deferred.map(|user| user.entries).unwrap_or_default(), chain);
        let has_dump = layout.has(field::STACK_USER) && !layout.is_off_cpu;
        self.sample(has_dump.then_some(UserMemory { stack: fields.stack, rest: None }), chain)
    }

    /// The sample with its own instruction alone.
    #[inline]
    pub fn without_callers(&self, chain: &'a mut RecordedChain) -> neutral::Sample<'a> {
        chain::read_sampled_address(self.fields, self.layout(), chain);
        self.sample(None, chain)
    }

    #[inline]
    fn sample(
        &self,
        memory: Option<UserMemory<'a>>,
        chain: &'a RecordedChain,
    ) -> neutral::Sample<'a> {
        let Sample { time, cpu, period, data_address, weight, mode, registers, .. } = *self.fields;
        let (event, data_address) = (self.event_index(), data_address.map(ProcessAddress));
        let registers = registers.map(UserRegisters::Slots);
        neutral::Sample {
            event,
            time,
            cpu,
            period,
            data_address,
            weight,
            mode,
            may_skid: self.layout().may_skid(self.fields.misc),
            registers,
            memory,
            chain,
        }
    }

    /// In a pid namespace, perf's samples have other thread ids than the tracepoint's own fields.
    /// Nothing then tells who is woken.
    fn wakeup(&self) -> Option<Wakeup> {
        let raw = Cursor::new(self.fields.raw, self.metadata.big_endian);
        let layout = self.layout().wakeup?;
        let wakeup = layout.read(raw)?;
        let has_same_ids = raw.at(layout.running_tid).u32()? == self.fields.tid;
        Some(if has_same_ids { wakeup } else { Wakeup { tid: NO_TASK, ..wakeup } })
    }

    /// The event that wrote the record: in a sampled group, the leader.
    #[inline]
    fn layout(&self) -> &'a Event {
        &self.metadata.events[usize::from(self.queued.record.event)]
    }

    #[inline]
    fn event_index(&self) -> u16 {
        self.queued.member.map_or(self.queued.record.event, |member| member.event)
    }
}

//! The one serial pass: it follows the processes through time, and deals samples out in batches.

use super::batch::{Batch, GroupMember, QueuedItem, QueuedSample};
use super::event::{Event, field, flag};
use super::metadata::Metadata;
use super::order::Records;
use super::record::{DeferredChain, Record, kind};
use super::sample::Sample;
use super::stamp::Stamp;
use super::switches;
use crate::filter::{Census, Filter};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use xunwind_engine::images::Locator;
use xunwind_engine::processes::{Processes, Task, jit_log_of};
use xunwind_model::change::Change;
use xunwind_model::switches::Switches;

/// Large enough that dealing costs little, and small enough that a batch is still in the cache.
const BATCH_SIZE: usize = 128;
/// A thread that stays in the kernel this long has its samples printed without their user part.
const MAX_DEFERRED_SAMPLES: usize = 4096;

/// A sample is shorter than its event says.
struct Malformed;

/// Samples of one thread that wait for their user chain.
struct Deferred {
    cookie: u64,
    samples: Vec<(QueuedSample, Task)>,
}

pub struct Sequencer {
    records: Records,
    pub processes: Processes,
    pub census: Census,
    /// Samples that are shorter than their event says.
    malformed_samples: u64,
    /// Whether batches also have the records that are not samples.
    pub keeps_other_records: bool,
    switches: Option<Switches>,
    metadata: Arc<Metadata>,
    locator: Arc<Locator>,
    filter: Filter,
    /// For each event, whether it passes the filter.
    admitted_events: Vec<bool>,
    /// The last total of each counter in a sampled group, by its id and thread.
    counter_totals: HashMap<u64, u64>,
    /// By thread.
    deferred: BTreeMap<u32, Deferred>,
    /// The processes have been told of the mappings up to this time.
    announced_until: u64,
    batch: Batch,
    /// Each thread's place among the batch's tasks, or `None` if it is filtered out.
    batch_tasks: HashMap<(u32, u32), Option<u32>>,
}

impl Sequencer {
    pub(super) fn new(
        records: Records,
        mut processes: Processes,
        metadata: Arc<Metadata>,
        locator: Arc<Locator>,
        filter: Filter,
    ) -> Self {
        for declared in metadata.build_ids() {
            processes.modules.declare(declared);
        }
        let mut census = Census::default();
        census.event_samples.resize(metadata.events.len(), 0);
        Self {
            records,
            processes,
            census,
            malformed_samples: 0,
            keeps_other_records: false,
            switches: None,
            admitted_events: metadata
                .events
                .iter()
                .map(|event| filter.admits_event(&event.name))
                .collect(),
            metadata,
            locator,
            filter,
            counter_totals: HashMap::default(),
            deferred: BTreeMap::new(),
            announced_until: 0,
            batch: Batch::default(),
            batch_tasks: HashMap::default(),
        }
    }

    /// For the writers of perf's formats.
    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    /// Goes on with these records of a recording that is still being made.
    pub fn continue_with(&mut self, records: Vec<u8>) {
        self.records = Records::in_memory(records, &self.metadata);
    }

    /// How many bytes of the input have been read.
    pub fn progress(&self) -> u64 {
        self.records.progress()
    }

    /// How many samples were too damaged to be put into a batch.
    pub fn skipped_samples(&self) -> u64 {
        self.malformed_samples + self.records.unclaimed_samples()
    }

    /// What was wrong with the input so far.
    pub fn damage(&self) -> Option<String> {
        self.records.damage()
    }

    /// Has the switch records noted, if there are samples for them to weigh.
    pub fn keep_switches(&mut self) {
        self.switches = switches::expected_in(&self.metadata);
    }

    pub fn take_switches(&mut self) -> Option<Switches> {
        self.switches.take()
    }

    /// Refills `batch`. False at the recording's end.
    pub fn next_batch(&mut self, batch: &mut Batch) -> bool {
        let metadata = self.metadata.clone();
        batch.clear();
        std::mem::swap(batch, &mut self.batch);
        self.batch_tasks.clear();
        while self.batch.items.len() < BATCH_SIZE {
            let Some((record, stamp)) = self.records.next() else {
                while let Some((_, deferred)) = self.deferred.pop_first() {
                    self.release(deferred, None);
                }
                break;
            };
            if self.processes.jit.is_due(stamp.time) {
                self.processes.catch_up(stamp.time);
                self.batch_tasks.clear();
            }
            if let Some(list) = &mut self.switches {
                switches::add(list, &record, stamp.time, &metadata);
            }
            if record.kind != kind::SAMPLE {
                self.take_other(record, stamp.time, &metadata);
            } else if self.take_sample(record, stamp, &metadata).is_err() {
                self.malformed_samples += 1;
            }
        }
        std::mem::swap(batch, &mut self.batch);
        batch.upcoming = self.records.take_upcoming();
        batch.metadata = metadata;
        !batch.items.is_empty()
    }

    fn take_other(&mut self, record: Record, time: u64, metadata: &Metadata) {
        if record.kind == kind::CALLCHAIN_DEFERRED {
            self.take_deferred_chain(&record, metadata.big_endian);
        } else if let Some(change) = record.change(metadata.big_endian) {
            self.await_jit_log(&change);
            self.census.note_change(&change);
            if let Change::LostRecords(_) = change {
                self.announce_next_mappings(time, metadata.big_endian);
            }
            self.processes.apply(change, time);
            self.batch_tasks.clear();
        }
        if self.keeps_other_records && record.kind != kind::HOLE {
            self.batch.items.push(QueuedItem::Other(record));
        }
    }

    /// Tells the processes of the mappings that follow a loss. If one of them replaces a library,
    /// a lost record may have replaced that library already.
    fn announce_next_mappings(&mut self, time: u64, big_endian: bool) {
        let ahead = self.records.look_ahead(time.max(self.announced_until));
        let mut mappings = Vec::new();
        for (record, due) in ahead {
            self.announced_until = self.announced_until.max(due);
            if let Some(Change::Mmap(mmap)) = record.change(big_endian) {
                mappings.push((mmap, due));
            }
        }
        for (mmap, due) in mappings.iter().rev() {
            self.processes.expect(mmap, *due);
        }
    }

    /// A JIT compiler's log is whole only once it has ended. Part of one would give new code the
    /// names of what stood there before.
    fn await_jit_log(&mut self, change: &Change<'_>) {
        if let Change::Mmap(mmap) = change
            && self.records.is_live()
            && jit_log_of(mmap)
                .is_some_and(|log| self.locator.jit_file(mmap.pid, 0, &log).is_some())
        {
            self.records.await_end();
        }
    }

    #[inline]
    fn take_sample(
        &mut self,
        record: Record,
        stamp: Stamp,
        metadata: &Metadata,
    ) -> Result<(), Malformed> {
        let Stamp { time, pid, tid } = stamp;
        let event = &metadata.events[usize::from(record.event)];
        if event.wakeup.is_some() {
            if self.filter.needs_wakeups && self.has_requested_switches() {
                self.take_wakeup(record, pid, tid);
                return Ok(());
            }
            let is_asked_for = self.keeps_other_records || !self.filter.events.is_empty();
            if event.is_for_wakers() && !is_asked_for {
                return Ok(());
            }
        }
        let needs_parsing =
            event.has(field::READ) || event.is_off_cpu || !self.filter.cpus.is_empty();
        if needs_parsing || event.has_flag(flag::DEFER_CALLCHAIN) {
            return self.take_unusual_sample(&record, time, event, metadata.big_endian);
        }

        if let Some(task) = self.admit(record.event, time, pid, tid) {
            self.batch.items.push(QueuedItem::Sample(QueuedSample {
                record,
                task,
                member: None,
                deferred: None,
            }));
        }
        Ok(())
    }

    fn take_wakeup(&mut self, record: Record, pid: u32, tid: u32) {
        let task = self.batch.tasks.len() as u32;
        self.batch.tasks.push(self.processes.task(pid, tid));
        let sample = QueuedSample { record, task, member: None, deferred: None };
        self.batch.items.push(QueuedItem::Wakeup(sample));
    }

    fn has_requested_switches(&self) -> bool {
        self.switches.as_ref().is_some_and(|switches| switches.were_requested)
    }

    /// Takes a sample whose stamp does not say enough, so that it must be parsed here.
    fn take_unusual_sample(
        &mut self,
        record: &Record,
        time: u64,
        event: &Event,
        big_endian: bool,
    ) -> Result<(), Malformed> {
        let sample = Sample::parse(record, event, big_endian).ok_or(Malformed)?;
        self.census.note_cpu(sample.cpu);
        for member in self.members(&sample, event) {
            let event = member.map_or(record.event, |member| member.event);
            let Some(task) = self.admit(event, time, sample.pid, sample.tid) else { continue };
            if !self.filter.admits_cpu(sample.cpu) {
                continue;
            }
            let queued = QueuedSample { record: record.clone(), task, member, deferred: None };
            match sample.deferred_cookie() {
                Some(cookie) => self.defer(queued, cookie),
                None => self.batch.items.push(QueuedItem::Sample(queued)),
            }
        }
        Ok(())
    }

    /// A sample that carries counters stands for each one that has moved since its last.
    /// Any other sample stands only for itself, which is a single `None`.
    fn members(&mut self, sample: &Sample<'_>, event: &Event) -> Vec<Option<GroupMember>> {
        let (mut members, mut has_counters) = (Vec::new(), false);
        sample.for_each_counter(event, |id, total| {
            let Some(member) = self.records.event_of(id) else { return };
            has_counters = true;
            // An inherited counter has a total for each thread.
            let thread =
                if event.has_flag(flag::INHERIT) { u64::from(sample.tid) << 32 } else { 0 };
            let last = self.counter_totals.insert(id ^ thread, total).unwrap_or(0);
            let increase = total.checked_sub(last).unwrap_or(total);
            if increase > 0 {
                members.push(Some(GroupMember { event: member, increase }));
            }
        });
        if has_counters { members } else { vec![None] }
    }

    /// The task's place in the batch, if the sample passes the filter.
    #[inline]
    fn admit(&mut self, event: u16, time: u64, pid: u32, tid: u32) -> Option<u32> {
        self.census.note_sample(event, time);
        let place = *self.batch_tasks.entry((pid, tid)).or_insert_with(|| {
            let task = self.processes.task(pid, tid);
            self.census.note_task(&task);
            if !self.filter.admits_task(&task) {
                return None;
            }
            self.batch.tasks.push(task);
            Some(self.batch.tasks.len() as u32 - 1)
        });
        // A wait may begin before the chosen times and reach into them.
        let starts_wait = || {
            self.has_requested_switches()
                && self.metadata.events[usize::from(event)].is_context_switch()
        };
        let is_in_time = self.filter.admits_time(time) || starts_wait();
        let passes = self.admitted_events[usize::from(event)] && is_in_time;
        if passes { place } else { None }
    }

    /// Holds a sample back until the record with its user chain comes.
    fn defer(&mut self, sample: QueuedSample, cookie: u64) {
        let task = self.batch.tasks[sample.task as usize].clone();
        let is_stale = |waiting: &Deferred| {
            waiting.cookie != cookie || waiting.samples.len() >= MAX_DEFERRED_SAMPLES
        };
        if self.deferred.get(&task.tid).is_some_and(is_stale)
            && let Some(stale) = self.deferred.remove(&task.tid)
        {
            self.release(stale, None);
        }
        let deferred =
            self.deferred.entry(task.tid).or_insert(Deferred { cookie, samples: Vec::new() });
        deferred.samples.push((sample, task));
    }

    fn take_deferred_chain(&mut self, record: &Record, big_endian: bool) {
        if let Some(DeferredChain { cookie, tid: Some(tid), .. }) =
            record.deferred_chain(big_endian)
            && let Some(deferred) = self.deferred.remove(&tid)
        {
            let chain = (deferred.cookie == cookie).then_some(record);
            self.release(deferred, chain);
        }
    }

    /// Puts samples that were held back into the batch, with their user chain if it came.
    fn release(&mut self, deferred: Deferred, chain: Option<&Record>) {
        for (sample, mut task) in deferred.samples {
            // The chain was taken on the way back to user code, which an exec may have replaced.
            if chain.is_some() {
                task.space = self.processes.task(task.pid, task.tid).space;
            }
            let (place, deferred) = (self.batch.tasks.len() as u32, chain.cloned().map(Box::new));
            self.batch.tasks.push(task);
            self.batch.items.push(QueuedItem::Sample(QueuedSample {
                task: place,
                deferred,
                ..sample
            }));
        }
    }
}

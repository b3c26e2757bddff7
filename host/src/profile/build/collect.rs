//! Counting the stacks that one worker thread unwinds. Their frames are still the engine's sites.

use super::wakers::CollectedWakeups;
use crate::pipeline::{Unwound, Visitor};
use crate::profile::{Cost, IndexSet, StackTable, TimedSample};
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::stop::Stop;
use xunwind_model::switches::Wakeup;

/// Everything that tells samples apart, besides their frames.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Label {
    pub event: u16,
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    pub stop: Stop,
}

/// A borrowed [`Label`], with which a lookup need not change the reference count of a name that all
/// threads share. It must hash like a `Label`, so its fields are in the same order.
#[derive(Hash)]
struct LabelRef<'a> {
    event: u16,
    pid: u32,
    tid: u32,
    comm: &'a str,
    stop: Stop,
}

impl indexmap::Equivalent<Label> for LabelRef<'_> {
    #[inline]
    fn equivalent(&self, label: &Label) -> bool {
        let Self { event, pid, tid, comm, stop } = *self;
        (event, pid, tid, comm, stop)
            == (label.event, label.pid, label.tid, &label.comm, label.stop)
    }
}

pub struct Collector<'a> {
    pub labels: IndexSet<Label>,
    /// The index of a label, then the sites, innermost first.
    pub stacks: StackTable,
    /// The samples' `stack` is a number in `stacks`. Each batch has a list of its exact size, so no
    /// memory is wasted on spare capacity.
    pub timeline: Vec<Vec<TimedSample>>,
    pub wakeups: CollectedWakeups,
    /// By event, whether its samples go into the timeline.
    is_timed: &'a [bool],
    /// The samples of the current batch.
    pending: Vec<PendingSample>,
    sequences: Vec<u32>,
}

struct PendingSample {
    /// `None` if it does not go into the timeline.
    time: Option<u64>,
    period: u64,
    /// Where its label and sites are in [`Collector::sequences`].
    place: Range<usize>,
}

impl<'a> Collector<'a> {
    pub fn new(is_timed: &'a [bool]) -> Self {
        let (labels, stacks, timeline, wakeups, pending, sequences) = Default::default();
        Self { labels, stacks, timeline, wakeups, is_timed, pending, sequences }
    }
}

impl Visitor for Collector<'_> {
    const NEEDS_SWITCHES: bool = true;
    const NEEDS_SYMBOLS: bool = true;

    #[inline]
    fn sample(&mut self, unwound: &Unwound<'_>, _: &mut Vec<u8>) {
        let Unwound { sample, task, stack, .. } = unwound;
        let (event, pid, tid, stop) = (sample.event, task.pid, task.tid, stack.stop);
        let known = self.labels.get_index_of(&LabelRef { event, pid, tid, comm: &task.comm, stop });
        let label = known.unwrap_or_else(|| {
            self.labels.insert_full(Label { event, pid, tid, comm: task.comm.clone(), stop }).0
        });
        let start = self.sequences.len();
        self.sequences.push(label as u32);
        self.sequences.extend(stack.frames.iter().map(|frame| frame.site));
        let time = self.is_timed[usize::from(event)].then(|| sample.time.unwrap_or(0));
        let place = start..self.sequences.len();
        self.pending.push(PendingSample { time, period: sample.period, place });
    }

    fn wakeup(&mut self, wakeup: Wakeup, waker: &Unwound<'_>) {
        self.wakeups.add(wakeup, waker);
    }

    /// The table is larger than the cache, so a batch's lookups are made together, where their
    /// misses overlap. That saves 3% of `fold` on a large recording.
    fn end_batch(&mut self) {
        let timed = self.pending.iter().filter(|sample| sample.time.is_some());
        let mut timeline = Vec::with_capacity(timed.count());
        for PendingSample { time, period, place } in self.pending.drain(..) {
            let number =
                self.stacks.add(&self.sequences[place], Cost { weight: period, samples: 1 });
            if let Some(time) = time {
                timeline.push(TimedSample { time, stack: number, weight: period });
            }
        }
        if !timeline.is_empty() {
            self.timeline.push(timeline);
        }
        self.sequences.clear();
    }
}

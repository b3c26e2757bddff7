//! One thread's share of a profile, in terms of sites.

use super::stacks::{Cost, StackTable};
use crate::pipeline::{Unwound, Visitor};
use crate::unwind::Stop;
use indexmap::IndexSet;
use std::sync::Arc;

/// Everything that tells samples apart, besides their frames.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Label {
    pub event: u16,
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    pub stop: Stop,
}

/// A label to look up, without touching the count of a name that all threads share.
#[derive(Hash)]
struct LabelRef<'a>(u16, u32, u32, &'a str, Stop);

impl indexmap::Equivalent<Label> for LabelRef<'_> {
    #[inline]
    fn equivalent(&self, label: &Label) -> bool {
        let Self(event, pid, tid, comm, stop) = *self;
        (event, pid, tid, comm, stop)
            == (label.event, label.pid, label.tid, &label.comm, label.stop)
    }
}

pub struct Collector {
    pub labels: IndexSet<Label, foldhash::fast::RandomState>,
    /// The index of a label, then the sites, innermost first.
    pub stacks: StackTable,
    /// Each sample's time, stack and period, if they are kept.
    pub timeline: Option<Vec<(u64, u32, u64)>>,
    sequence: Vec<u32>,
}

impl Collector {
    pub fn new(keeps_timeline: bool) -> Self {
        let (labels, stacks, sequence) = Default::default();
        Self { labels, stacks, timeline: keeps_timeline.then(Vec::new), sequence }
    }
}

impl Visitor for Collector {
    const NEEDS_SYMBOLS: bool = true;

    #[inline]
    fn sample(&mut self, unwound: &Unwound<'_>, _: &mut Vec<u8>) {
        let Unwound { sample, event_index, task, stack, .. } = unwound;
        let (event, pid, tid, stop) = (*event_index, task.pid, task.tid, stack.stop);
        let known = self.labels.get_index_of(&LabelRef(event, pid, tid, &task.comm, stop));
        let label = known.unwrap_or_else(|| {
            self.labels.insert_full(Label { event, pid, tid, comm: task.comm.clone(), stop }).0
        });
        self.sequence.clear();
        self.sequence.push(label as u32);
        self.sequence.extend(stack.frames.iter().map(|frame| frame.site));
        let number = self.stacks.add(&self.sequence, Cost { weight: sample.period, samples: 1 });
        if let Some(timeline) = &mut self.timeline {
            timeline.push((sample.time.unwrap_or(0), number, sample.period));
        }
    }
}

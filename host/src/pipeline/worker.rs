//! What each thread does with a sample of its batch.

use super::Analysis;
use super::sequencer::{Batch, QueuedSample};
use crate::processes::Task;
use crate::sources::perf::event::Event;

use crate::sources::perf::record::Record;
use crate::sources::perf::sample::Sample;
use crate::unwind::{Stack, Stop, Walker};
use std::collections::BTreeMap;

/// A sample with its stack.
pub struct Unwound<'a> {
    pub record: &'a Record,
    pub sample: &'a Sample<'a>,
    /// In a sampled group, this and the sample's period are the member's.
    pub event_index: u16,
    pub event: &'a Event,
    pub task: &'a Task,
    pub stack: &'a Stack,
}

/// How the samples that passed the filter fared.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub samples: u64,
    pub malformed_samples: u64,
    /// The stacks that are known to lack frames, by reason.
    pub incomplete: BTreeMap<Stop, u64>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        self.malformed_samples += other.malformed_samples;
        for (stop, count) in &other.incomplete {
            *self.incomplete.entry(*stop).or_default() += count;
        }
    }
}

#[derive(Default)]
pub struct Worker {
    walker: Walker,
    pub tally: Tally,
}

impl Worker {
    /// Has the samples after `index` on their way from memory while that one is worked on.
    #[inline]
    pub fn look_ahead(&self, batch: &Batch, index: usize, next: Option<&Sample<'_>>) -> Option<()> {
        // First a sample's fields, its registers, the top of its stack and the dump's size.
        if let Some(QueuedSample { record, .. }) = batch.queued(index + 3) {
            let last = record.bytes.len().saturating_sub(16);
            for offset in (0..last.min(448)).step_by(64).chain([last]) {
                prefetch_index::prefetch_index(&record.bytes, offset);
            }
        }
        // Once those have come, they say where its frames are.
        self.walker.anticipate(next?)
    }

    /// Without `needs_stack`, the stack holds only the sampled instruction.
    #[inline]
    pub fn unwind<'a>(
        &'a mut self,
        analysis: &'a Analysis,
        batch: &'a Batch,
        queued: &'a QueuedSample,
        sample: Option<&'a Sample<'a>>,
        needs_stack: bool,
    ) -> Option<Unwound<'a>> {
        let Analysis { metadata, unwinder, .. } = analysis;
        let (record, task) = (&queued.record, &batch.tasks[queued.task as usize]);
        let layout = &metadata.events[usize::from(record.event)];
        let Some(sample) = sample else {
            self.tally.malformed_samples += 1;
            return None;
        };
        if needs_stack {
            let deferred =
                queued.deferred.as_ref().and_then(|it| it.deferred_chain(metadata.big_endian));
            let deferred = deferred.map(|(_, chain, _)| chain).unwrap_or_default();
            self.walker.unwind(unwinder, task, layout, sample, deferred);
        } else {
            self.walker.locate(unwinder, task, sample);
        }
        let stack = &self.walker.stack;
        self.tally.samples += 1;
        if stack.stop.is_incomplete() {
            *self.tally.incomplete.entry(stack.stop).or_default() += 1;
        }
        let event_index = queued.member.map_or(record.event, |(event, _)| event);
        let event = &metadata.events[usize::from(event_index)];
        Some(Unwound { record, sample, event_index, event, task, stack })
    }
}

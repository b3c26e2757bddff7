//! What each thread does with a sample, whatever its source.

use crate::engine::Engine;
use crate::perf::SampleRecord;
use crate::perf::record::Record;
use crate::processes::Task;
use crate::stacks::tail_calls::TailCallCache;
use crate::unwind::{CallStack, Walker};
use std::collections::BTreeMap;
use xunwind_model::change::Change;
use xunwind_model::sample::Sample;
use xunwind_model::stop::Stop;

/// What one thread does with the samples that it gets, which are in time order within a batch.
pub trait Visitor {
    /// Otherwise each stack holds only the sampled instruction.
    const NEEDS_STACKS: bool = true;
    /// Whether [`Self::change`] and [`Self::perf_record`] are called.
    const NEEDS_OTHER_RECORDS: bool = false;
    /// Whether the summary is to tell when threads were switched. Samples of context switches then
    /// pass the filter on time, since a wait may begin before the times that it reaches into.
    const NEEDS_SWITCHES: bool = false;
    /// Whether symbols will be asked for, so that they had best be opened early.
    const NEEDS_SYMBOLS: bool = false;

    /// What is appended to `out` is written in the order of the samples.
    fn sample(&mut self, unwound: &Unwound<'_>, out: &mut Vec<u8>);

    fn change(&mut self, _change: &Change<'_>) {}

    /// Any record of a perf.data but a sample, for the output that writes them again.
    fn perf_record(&mut self, _record: &Record, _out: &mut Vec<u8>) {}

    fn end_batch(&mut self) {}
}

/// A sample with its stack.
pub struct Unwound<'a> {
    pub sample: &'a Sample<'a>,
    pub task: &'a Task,
    pub stack: &'a CallStack,
    /// `None` if the source is no perf.data.
    pub perf: Option<SampleRecord<'a>>,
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
    pub walker: Walker,
    tail_calls: TailCallCache,
    pub tally: Tally,
}

impl Worker {
    #[inline]
    pub fn unwind(&mut self, engine: &Engine, task: &Task, sample: &Sample<'_>) -> &CallStack {
        engine.unwind(&mut self.walker, task, sample);
        let stack = engine.restore_tail_calls(&mut self.walker, &mut self.tail_calls);
        self.tally.samples += 1;
        if stack.stop.is_incomplete() {
            *self.tally.incomplete.entry(stack.stop).or_default() += 1;
        }
        stack
    }
}

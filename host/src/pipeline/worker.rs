//! What each thread does with a sample, whatever its source.

use std::collections::BTreeMap;
use xunwind_engine::engine::Engine;
use xunwind_engine::processes::Task;
use xunwind_engine::stacks::tail_calls::TailCallCache;
use xunwind_engine::unwind::{CallStack, Walker};
use xunwind_formats::perf::Batch;
use xunwind_model::change::Change;
use xunwind_model::sample::Sample;
use xunwind_model::stop::Stop;
use xunwind_model::switches::Wakeup;

/// What one thread does with the samples that it gets, which are in time order within a batch.
pub trait Visitor {
    /// Whether samples are unwound. Otherwise each stack holds only the sampled instruction.
    const NEEDS_STACKS: bool = true;
    /// Whether [`Self::change`] is called.
    const NEEDS_CHANGES: bool = false;
    /// Whether the summary is to tell when threads were switched. Samples of context switches then
    /// pass the filter on time, since a wait may begin before the times that it reaches into.
    const NEEDS_SWITCHES: bool = false;
    /// Whether symbols will be asked for, in which case they are opened early.
    const NEEDS_SYMBOLS: bool = false;

    /// What is appended to `out` is written in the order of the samples.
    fn sample(&mut self, unwound: &Unwound<'_>, out: &mut Vec<u8>);

    /// Is called if the filter asks for wake-ups, with the sample of the waker.
    fn wakeup(&mut self, _wakeup: Wakeup, _waker: &Unwound<'_>) {}

    fn change(&mut self, _change: &Change<'_>) {}

    fn end_batch(&mut self) {}
}

/// A sample with its stack.
pub struct Unwound<'a> {
    pub sample: &'a Sample<'a>,
    pub task: &'a Task,
    pub stack: &'a CallStack,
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

/// What one thread keeps from batch to batch.
#[derive(Default)]
pub struct Worker {
    pub(super) batch: Batch,
    pub(super) unwinder: CountingUnwinder,
}

impl Worker {
    pub fn into_tally(self) -> Tally {
        self.unwinder.tally
    }
}

/// Unwinds samples, and counts how they fared.
#[derive(Default)]
pub struct CountingUnwinder {
    pub walker: Walker,
    tail_calls: TailCallCache,
    pub tally: Tally,
}

impl CountingUnwinder {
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

    /// For a stack that has no weight of its own.
    pub fn unwind_uncounted(
        &mut self,
        engine: &Engine,
        task: &Task,
        sample: &Sample<'_>,
    ) -> &CallStack {
        engine.unwind(&mut self.walker, task, sample);
        engine.restore_tail_calls(&mut self.walker, &mut self.tail_calls)
    }
}

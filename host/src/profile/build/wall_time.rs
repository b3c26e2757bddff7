//! Giving the samples of context switches the weight of the time that their threads were away.

use super::ProfileBuilder;
use super::wakers::{WakerMaker, Wakeups};
use crate::pipeline::Analysis;
use crate::profile::{Cost, Stack, TimedSample};
use std::ops::{Range, RangeInclusive};
use xunwind_engine::stacks::waits::{Wait, Waits};

/// A thread's latest wait, which may go on in the next file of a rotation.
#[derive(Default)]
pub struct LastWait {
    end: u64,
    /// Those that have been counted without a waker.
    parts: Vec<WaitPart>,
}

struct WaitPart {
    stack: u32,
    weight: u64,
    /// Its place in the timeline, if that is kept.
    index: usize,
}

impl ProfileBuilder {
    /// Replaces the cost of each stack of `samples` by the length of its waits. A preemption, which
    /// counts under the metric `preempted`, and a wait with a waker go to copies of the stack.
    pub(super) fn weigh_waits(
        &mut self,
        analysis: &Analysis,
        (mut waits, wakeups): (Waits, Wakeups),
        preempted: u16,
        mut samples: Vec<TimedSample>,
    ) {
        let tid_of = |stack: &Stack| self.threads[stack.thread as usize].tid;
        samples.sort_unstable_by_key(|sample| {
            (sample.time, tid_of(&self.stacks[sample.stack as usize]))
        });
        for sample in &samples {
            self.stacks[sample.stack as usize].cost = Cost::default();
        }
        let wanted_times = WantedTimes::new(&analysis.filter.times);
        let recording = self.recordings.len() as u32 - 1;
        let (locations, wakers) = (&mut self.locations, &mut self.wakers);
        let mut maker = WakerMaker { engine: &analysis.engine, recording, locations, wakers };
        let mut copies = foldhash::HashMap::default();
        for &TimedSample { time, mut stack, .. } in &samples {
            let original = self.stacks[stack as usize];
            let tid = tid_of(&original);
            let Some(wait) = waits.take(tid, time) else { continue };
            let waker = wakeups.waker_of(tid, &wait, &mut maker);
            let Wait { times, is_preempted, .. } = wait;
            if is_preempted || waker.is_some() {
                stack = *copies.entry((stack, waker)).or_insert_with(|| {
                    let metric = if is_preempted { preempted } else { original.metric };
                    self.stacks.push(Stack { metric, waker, cost: Cost::default(), ..original });
                    self.stacks.len() as u32 - 1
                });
            }
            let run = self.threads[original.thread as usize].recording;
            let last = self.last_waits.entry((run, tid)).or_default();
            if last.end != times.start || is_preempted {
                last.parts.clear();
            }
            last.end = times.end;
            for part in wanted_times.parts_of(times) {
                let cost = Cost { weight: part.end - part.start, samples: 1 };
                self.stacks[stack as usize].cost += cost;
                if waker.is_none() && !is_preempted {
                    last.parts.push(WaitPart {
                        stack,
                        weight: cost.weight,
                        index: self.timeline.len(),
                    });
                }
                if self.keep == super::Keep::Timeline {
                    self.timeline.push(TimedSample {
                        time: part.start,
                        stack,
                        weight: cost.weight,
                    });
                }
            }
            // Only the file in which a wait ends knows its waker.
            for WaitPart { stack, weight, index } in last.parts.extract_if(.., |_| waker.is_some())
            {
                let earlier = &mut self.stacks[stack as usize];
                earlier.cost.weight -= weight;
                earlier.cost.samples -= 1;
                let copy = Stack { waker, cost: Cost { weight, samples: 1 }, ..*earlier };
                if self.keep == super::Keep::Timeline {
                    self.timeline[index].stack = self.stacks.len() as u32;
                }
                self.stacks.push(copy);
            }
        }

        let has_unsampled_switches = samples.iter().any(|sample| sample.weight > 1);
        self.recordings[recording as usize].may_lack_waits |=
            has_unsampled_switches || waits.unmatched > 0;
        for warning in wait_warnings(&analysis.name, has_unsampled_switches, waits.unmatched) {
            analysis.engine.warnings().add(warning);
        }
    }
}

/// The warnings about the waits of the recording called `name`.
pub(super) fn wait_warnings(
    name: &str,
    has_unsampled_switches: bool,
    unmatched: u64,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if has_unsampled_switches {
        warnings.push(format!(
            "{name} has samples of only some context switches, so time off the CPU is missing: \
             give `perf record` the event as `-e context-switches/period=1/`"
        ));
    }
    if unmatched > 0 {
        warnings.push(format!(
            "{name}: {unmatched} waits are left out, as their switch records were lost"
        ));
    }
    warnings
}

/// The times that a filter admits, as ranges that do not overlap.
pub struct WantedTimes(Vec<Range<u64>>);

impl WantedTimes {
    pub fn new(times: &[RangeInclusive<u64>]) -> Self {
        let mut ranges: Vec<_> =
            times.iter().map(|range| *range.start()..range.end().saturating_add(1)).collect();
        if times.is_empty() {
            ranges.push(0..u64::MAX);
        }
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, earlier| {
            let overlaps = next.start <= earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(next.end);
            }
            overlaps
        });
        Self(ranges)
    }

    /// The parts of a wait that count.
    pub fn parts_of(&self, wait: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let overlap =
            move |wanted: &Range<u64>| wait.start.max(wanted.start)..wait.end.min(wanted.end);
        self.0.iter().map(overlap).filter(|part| !part.is_empty())
    }
}

//! A profile's samples in time.

use super::{Cost, Lazy, MetricKind, Profile, Thread};
use rayon::prelude::*;
use std::ops::Range;
use xunwind_model::sample::FIRST_FAKE_TIME;

#[derive(Clone, Copy, Debug)]
pub struct TimedSample {
    /// In nanoseconds. Time off the CPU starts here, and lasts for `weight`.
    pub time: u64,
    pub stack: u32,
    pub weight: u64,
}

/// One thread under all its names.
pub struct Track {
    /// Indices into the profile's threads.
    pub threads: Range<u32>,
    /// Indices into the profile's timeline, in order.
    pub samples: Vec<u32>,
}

/// What a thread did during a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    /// The weight of the profile's first event that is sampled on the CPU.
    pub running: u64,
    /// In nanoseconds.
    pub waiting: u64,
    pub preempted: u64,
}

impl Profile {
    pub(super) fn set_timeline(&mut self, mut timeline: Vec<TimedSample>) {
        if self.metrics.iter().any(|metric| metric.kind == MetricKind::OffCpu) {
            self.place_off_cpu_samples(&mut timeline);
        }
        let tie_breaker = |sample: &TimedSample| {
            let stack = &self.stacks[sample.stack as usize];
            (stack.thread, stack.metric, sample.weight, stack.stop, self.locations_of(stack))
        };
        timeline.par_sort_unstable_by(|a, b| {
            a.time.cmp(&b.time).then_with(|| tie_breaker(a).cmp(&tie_breaker(b)))
        });
        self.timeline = Lazy::new(move || timeline);
    }

    /// perf gives a long wait the time at which it ended. It sums the short ones, and makes up
    /// times for the sums: those are put at the start of their recording.
    fn place_off_cpu_samples(&self, timeline: &mut [TimedSample]) {
        let recording_of = |sample: &TimedSample| {
            self.threads[self.stacks[sample.stack as usize].thread as usize].recording as usize
        };
        let mut starts = vec![None::<u64>; self.recordings.len()];
        for sample in timeline.iter_mut().filter(|sample| sample.time < FIRST_FAKE_TIME) {
            if self.kind_of(sample) == MetricKind::OffCpu {
                sample.time = sample.time.saturating_sub(sample.weight);
            }
            let start = starts[recording_of(sample)].get_or_insert(sample.time);
            *start = sample.time.min(*start);
        }
        for sample in timeline.iter_mut().filter(|sample| sample.time >= FIRST_FAKE_TIME) {
            sample.time = starts[recording_of(sample)].unwrap_or(0);
        }
    }

    pub fn kind_of(&self, sample: &TimedSample) -> MetricKind {
        self.metrics[usize::from(self.stacks[sample.stack as usize].metric)].kind
    }

    /// When a sample's time off the CPU ends, or else just after the sample.
    fn end_of(&self, sample: &TimedSample) -> u64 {
        let duration = if self.kind_of(sample).is_off_cpu() { sample.weight } else { 1 };
        sample.time.saturating_add(duration)
    }

    /// The time from which the user counts seconds.
    pub fn start_time(&self) -> u64 {
        let starts = self.recordings.iter().map(|recording| recording.start);
        starts.chain(self.timeline.first().map(|sample| sample.time)).min().unwrap_or(0)
    }

    /// From the first sample to the end of the last.
    pub fn time_span(&self) -> Range<u64> {
        let end = self.timeline.iter().map(|sample| self.end_of(sample)).max();
        let start = self.timeline.first().map_or(0, |sample| sample.time);
        start..end.unwrap_or(0)
    }

    /// The cost of each stack during `times`. Time off the CPU counts as far as it falls in the
    /// range.
    pub(super) fn costs_during(&self, times: &Range<u64>) -> Vec<Cost> {
        let first_from = |time| self.timeline.partition_point(|sample| sample.time < time);
        let has_waits = self.metrics.iter().any(|metric| metric.kind.is_off_cpu());
        // A wait that began before the range may reach into it.
        let first = if has_waits { 0 } else { first_from(times.start) };
        let mut costs = vec![Cost::default(); self.stacks.len()];
        for sample in self.timeline.get(first..first_from(times.end)).unwrap_or_default() {
            let weight = if has_waits && self.kind_of(sample).is_off_cpu() {
                overlap(&(sample.time..self.end_of(sample)), times)
            } else {
                times.contains(&sample.time).then_some(sample.weight)
            };
            if let Some(weight) = weight {
                costs[sample.stack as usize] += Cost { weight, samples: 1 };
            }
        }
        costs
    }

    /// In the order of their recordings, pids and tids.
    pub fn tracks(&self) -> Vec<Track> {
        let (mut tracks, mut track_of) = (Vec::new(), Vec::new());
        for names in self.threads.chunk_by(Thread::is_same_thread) {
            let first = track_of.len() as u32;
            track_of.extend(names.iter().map(|_| tracks.len()));
            tracks.push(Track { threads: first..track_of.len() as u32, samples: Vec::new() });
        }
        for (index, sample) in (0..).zip(self.timeline.iter()) {
            let thread = self.stacks[sample.stack as usize].thread;
            tracks[track_of[thread as usize]].samples.push(index);
        }
        tracks
    }
}

impl Track {
    /// The length in nanoseconds of each of the stretches that [`Self::activity`] divides `times`
    /// into.
    pub fn column_length(times: &Range<u64>, columns: usize) -> u64 {
        times.end.saturating_sub(times.start).div_ceil(columns.max(1) as u64).max(1)
    }

    /// Divides `times` into `columns` equal stretches.
    pub fn activity(&self, profile: &Profile, times: Range<u64>, columns: usize) -> Vec<Activity> {
        let mut cells = vec![Activity::default(); columns];
        let width = Self::column_length(&times, columns);
        let column_of = |time: u64| ((time - times.start) / width) as usize;
        let on_cpu = profile.metrics.iter().position(|metric| !metric.kind.is_off_cpu());
        for sample in self.samples.iter().map(|&index| &profile.timeline[index as usize]) {
            let span = sample.time.max(times.start)..profile.end_of(sample).min(times.end);
            if span.is_empty() {
                continue;
            }
            let metric = usize::from(profile.stacks[sample.stack as usize].metric);
            let covered = column_of(span.start)..column_of(span.end - 1) + 1;
            for (column, cell) in cells.iter_mut().enumerate().take(covered.end).skip(covered.start)
            {
                let start = times.start + column as u64 * width;
                let time = || overlap(&span, &(start..start.saturating_add(width))).unwrap_or(0);
                let (sum, weight) = match profile.metrics[metric].kind {
                    MetricKind::Waiting | MetricKind::OffCpu => (&mut cell.waiting, time()),
                    MetricKind::Preempted => (&mut cell.preempted, time()),
                    _ if on_cpu == Some(metric) => (&mut cell.running, sample.weight),
                    _ => continue,
                };
                *sum = sum.saturating_add(weight);
            }
        }
        cells
    }
}

/// The time that two ranges have in common, if there is any.
fn overlap(one: &Range<u64>, other: &Range<u64>) -> Option<u64> {
    let (start, end) = (one.start.max(other.start), one.end.min(other.end));
    if start < end { Some(end - start) } else { None }
}

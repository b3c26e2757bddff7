//! Telling the threads that only idled from the busy ones.
//!
//! A server may have hundreds that wait for work. Each weighs as much wall time as a busy one.

use super::{MetricKind, Profile, Thread};

/// An idle thread runs for less than one part in this many of its own time.
const OWN_TIME_PARTS: u64 = 100;
/// It also runs for less than one part in this many of the time that the busiest thread runs or is
/// held up.
const BUSIEST_PARTS: u64 = 20;
/// And it waits for locks and for the disk for less than one part in this many of its own time.
const HELD_UP_PARTS: u64 = 10;
/// In nanoseconds. If no thread is busy for this long, the samples are too few to tell.
const LEAST_BUSY_TIME: u64 = 10_000_000;

/// What a query does with the threads that only idled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IdleThreads {
    #[default]
    Included,
    Excluded,
    Only,
}

impl IdleThreads {
    pub(super) fn admits(self, is_idle: impl FnOnce() -> bool) -> bool {
        self == Self::Included || is_idle() == (self == Self::Only)
    }
}

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
struct ThreadTimes {
    all: u64,
    running: u64,
    held_up: u64,
}

impl Profile {
    /// Whether a thread only idled, under all its names.
    pub fn is_idle(&self, thread: u32) -> bool {
        self.idle_threads.get_or_init(|| self.find_idle_threads())[thread as usize]
    }

    pub fn idle_thread_count(&self) -> usize {
        let idle = (0..).zip(&self.threads).filter(|&(index, _)| self.is_idle(index));
        let mut threads: Vec<_> = idle.map(|(_, thread)| thread).collect();
        threads.dedup_by(|a, b| a.is_same_thread(b));
        threads.len()
    }

    fn find_idle_threads(&self) -> Vec<bool> {
        if self.metrics.iter().all(|metric| metric.kind != MetricKind::Waiting) {
            return vec![false; self.threads.len()];
        }
        let groups = self.threads.chunk_by(Thread::is_same_thread).enumerate();
        let group_of: Vec<_> =
            groups.flat_map(|(group, names)| names.iter().map(move |_| group)).collect();
        let mut times = vec![ThreadTimes::default(); self.threads.len()];
        for stack in &self.stacks {
            let (own, weight) = (&mut times[group_of[stack.thread as usize]], stack.cost.weight);
            match self.metrics[usize::from(stack.metric)].kind {
                MetricKind::Count => continue,
                MetricKind::Cpu => own.running = own.running.saturating_add(weight),
                MetricKind::Waiting if self.is_held_up(stack) => {
                    own.held_up = own.held_up.saturating_add(weight);
                }
                _ => {}
            }
            own.all = own.all.saturating_add(weight);
        }
        // The kernel's idle task is sampled as if it were running.
        let real = self.threads.iter().zip(&group_of).filter(|(thread, _)| thread.tid != 0);
        // On a quiet server, the thread that has work may be one that waits for a lock.
        let busy_time = |times: ThreadTimes| times.running.saturating_add(times.held_up);
        let busiest = real.map(|(_, &group)| busy_time(times[group])).max().unwrap_or(0);
        let is_idle = |(thread, &group): (&Thread, &usize)| {
            let ThreadTimes { all, running, held_up } = times[group];
            let has_idled = running < all / OWN_TIME_PARTS
                && running < busiest / BUSIEST_PARTS
                && held_up < all / HELD_UP_PARTS;
            busiest >= LEAST_BUSY_TIME && (has_idled || thread.tid == 0)
        };
        self.threads.iter().zip(&group_of).map(is_idle).collect()
    }
}

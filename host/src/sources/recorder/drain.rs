//! The thread that empties the rings. It never opens a binary or writes a file, so it keeps up
//! while the unwinder does those.

use super::capture::{Capturer, RingState};
use super::counters::Counters;
use super::deep::BoundsMap;
use super::kernel;
use super::round::{Captured, Round};
use crate::sources::perf::event::Event;
use crate::sources::perf::record::kind;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;

/// In nanoseconds, how often the rings are read if none gets a quarter full. The short interval is
/// for new binaries, which must be opened before they vanish, and for threads that have blocked.
const SHORT_INTERVAL: u64 = 10_000_000;
/// Waking up costs as much as several samples, so this holds once nothing has changed for a while.
const LONG_INTERVAL: u64 = 50_000_000;
const QUIET_TIME: u64 = 200_000_000;
/// Past this much waiting for the unwinder, samples are dropped.
const MAX_BACKLOG: u64 = 48 << 20;
/// Asking each event for its losses is slow with many threads.
const LOSS_INTERVAL: u64 = 1_000_000_000;

pub struct Drainer {
    counters: Counters,
    capturer: Capturer,
    /// For each CPU's ring of samples, and for its other.
    states: Vec<[RingState; 2]>,
    /// The size of the records that the unwinder has yet to take.
    backlog: Arc<AtomicUsize>,
    max_backlog: usize,
    /// Those that an older record may still come before.
    held: Vec<Captured>,
    /// Of the kernel's count of lost samples: its last value, and when that was read.
    reported_losses: (u64, u64),
    /// When the last record came that was no sample.
    last_change: u64,
    /// Wakes us when the command exits.
    pub command: Option<OwnedFd>,
}

impl Drainer {
    pub fn new(
        mut counters: Counters,
        events: Vec<Event>,
        bounds: Option<Arc<BoundsMap>>,
        backlog: Arc<AtomicUsize>,
    ) -> Self {
        let capturer = Capturer {
            events,
            writers: std::mem::take(&mut counters.writers),
            chosen_ids: counters.may_overlap.then(Default::default),
            bounds,
            block: Default::default(),
        };
        Self {
            states: counters.rings.iter().map(|_| Default::default()).collect(),
            counters,
            capturer,
            backlog,
            max_backlog: MAX_BACKLOG.min(kernel::memory_size() / 8) as usize,
            held: Vec::new(),
            reported_losses: (0, 0),
            last_change: kernel::now(),
            command: None,
        }
    }

    /// Sends rounds until `has_ended`, or until nobody takes them.
    pub fn run(mut self, rounds: &Sender<Round>, mut has_ended: impl FnMut() -> bool) {
        // Where we may, we run ahead of the programs that fill the rings.
        _ = rustix::process::nice(-10);
        loop {
            self.wait();
            let is_last = has_ended();
            if is_last {
                self.counters.disable();
            }
            let mut round = self.read_rings();
            if is_last {
                round.records.append(&mut self.held);
            }
            if is_last || self.are_losses_due(round.until) {
                round.lost_samples += self.new_losses(round.until);
            }
            if rounds.send(round).is_err() || is_last {
                return;
            }
        }
    }

    fn wait(&self) {
        let rings = self.counters.rings.iter().flat_map(|rings| [&rings.samples, &rings.tracking]);
        let mut rings: Vec<_> =
            rings.map(|ring| PollFd::new(&ring.owner.0, PollFlags::IN)).collect();
        rings.extend(self.command.iter().map(|command| PollFd::new(command, PollFlags::IN)));
        let is_quiet = kernel::now() > self.last_change + QUIET_TIME;
        let interval = if is_quiet { LONG_INTERVAL } else { SHORT_INTERVAL };
        // A signal only cuts the wait short.
        _ = poll(&mut rings, Some(&Timespec { tv_sec: 0, tv_nsec: interval as _ }));
    }

    /// A record is in its ring before anything can happen that depends on it. So whatever a record
    /// from before this pass depends on has been read by the end of the pass.
    fn read_rings(&mut self) -> Round {
        let latest_held = self.held.last().map_or(0, |captured| captured.time);
        let mut round = Round { until: kernel::now().max(latest_held), ..Round::default() };
        let Self { counters, capturer, states, backlog, max_backlog, held, .. } = self;
        let (room, mut taken) = (max_backlog.saturating_sub(backlog.load(Ordering::Relaxed)), 0);
        for (rings, states) in counters.rings.iter_mut().zip(states) {
            for (ring, state) in
                [&mut rings.samples, &mut rings.tracking].into_iter().zip(&mut *states)
            {
                ring.drain(|bytes| match capturer.capture(bytes, rings.cpu, state) {
                    Some(captured) if captured.record.kind == kind::SAMPLE && taken > room => {
                        round.lost_samples += 1;
                    }
                    Some(mut captured) => {
                        // A cut stack is better than a lost sample, and most pages are not needed.
                        if taken + *max_backlog / 4 > room {
                            captured.pages = Default::default();
                        }
                        taken += captured.size();
                        held.push(captured);
                    }
                    None => {}
                });
            }
            round.lost_changes += std::mem::take(&mut states[1].lost_records);
        }
        backlog.fetch_add(taken, Ordering::Relaxed);
        if held.iter().any(|captured| captured.record.kind != kind::SAMPLE) {
            self.last_change = kernel::now();
        }
        held.sort_by_key(|captured| captured.time);
        let later = held.split_off(held.partition_point(|captured| captured.time <= round.until));
        round.records = std::mem::replace(held, later);
        round
    }

    fn are_losses_due(&self, now: u64) -> bool {
        let has_losses = self.states.iter().any(|[samples, _]| samples.lost_records > 0);
        has_losses && now.saturating_sub(self.reported_losses.1) > LOSS_INTERVAL
    }

    /// A ring's own count takes in our pages, so it serves only where the events have none.
    fn new_losses(&mut self, now: u64) -> u64 {
        let by_rings: u64 = self
            .states
            .iter_mut()
            .map(|[samples, _]| std::mem::take(&mut samples.lost_records))
            .sum();
        let before = self.reported_losses.0;
        self.reported_losses = (self.counters.lost_samples().unwrap_or(before + by_rings), now);
        self.reported_losses.0.saturating_sub(before)
    }
}

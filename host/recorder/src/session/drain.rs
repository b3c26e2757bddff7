//! Emptying the rings into rounds. This never opens a binary or writes a file, so on a thread of its
//! own it keeps up while the unwinder does those.

use super::backlog::Intake;
use super::bounds::limit_first_copies;
use super::capture::{Capturer, Yield};
use super::counters::Counters;
use super::duplicates::Duplicates;
use super::losses::Losses;
use super::pages::PageCollector;
use super::rings::CpuRings;
use super::round::{Captured, Round, Stamp};
use super::set_uid::SetUidWatch;
use super::target::Target;
use crate::workers::Workers;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use xunwind_capture::system::System;

/// In nanoseconds, how often the rings are read if none gets a quarter full. The short interval is
/// for new binaries, which must be opened before they vanish, and for threads that have blocked.
const SHORT_INTERVAL: u64 = 10_000_000;
/// Waking up costs as much as several samples, so this holds once nothing has changed for a while.
const LONG_INTERVAL: u64 = 50_000_000;
/// The same at a low rate, as for a recording of days. Java's methods must still be read in time.
const LOW_RATE_INTERVAL: u64 = 125_000_000;
const QUIET_TIME: u64 = 200_000_000;
/// How often we look for CPUs that have come online.
const CPU_INTERVAL: u64 = 100_000_000;
/// How often the events' counts are read, unless something is being lost.
const COUNT_INTERVAL: u64 = 1_000_000_000;
/// That is slow with many threads, so the pause after it is at least this many times as long.
const COUNT_PAUSE_FACTOR: u64 = 100;
/// Past this much waiting for the unwinder, samples are dropped.
const MAX_BACKLOG: u64 = 48 << 20;
/// Where that is more, each CPU has this much: a quarter of a second of full dumps at the default rate.
const MAX_BACKLOG_PER_CPU: u64 = 4 << 20;
/// The largest record of a mapping, with the longest path. A ring with less room may have lost one.
const MAX_TRACKING_RECORD_SIZE: usize = 4096 + 128;

pub const THREAD_NAME: &str = "xunwind-rings";

/// Where we may, we run ahead of the programs that fill the rings.
pub fn raise_priority() {
    _ = rustix::process::nice(-10);
}

/// When a recording ends.
pub struct Ending {
    pub target: Target,
    /// The pid of the command, which with another target only sets the time.
    pub command: Option<u32>,
    /// Setting it ends the recording.
    pub stop: Arc<AtomicBool>,
}

pub struct Drainer {
    system: Arc<dyn System>,
    counters: Counters,
    capturers: Workers<Capturer>,
    /// How many samples the last pass brought.
    sample_count: usize,
    ending: Ending,
    duplicates: Duplicates,
    /// A whole CPU's events go on in such processes.
    set_uid: Option<SetUidWatch>,
    losses: Losses,
    /// The size of the records that the unwinder has yet to take.
    pub backlog: Arc<AtomicUsize>,
    max_backlog: usize,
    random: fastrand::Rng,
    /// Those that an older record may still come before.
    held: Vec<Captured>,
    /// The end of the last round.
    until: u64,
    /// When the last record came that was no sample.
    last_change: u64,
    cpus_due: u64,
    /// When the counts are to be read, and when they may be at the earliest.
    counts_due: u64,
    counts_allowed: u64,
}

impl Drainer {
    pub fn new(
        system: Arc<dyn System>,
        (counters, duplicates): (Counters, Duplicates),
        (capturer, losses): (Capturer, Losses),
        cpu_count: usize,
        set_uid: Option<SetUidWatch>,
        ending: Ending,
    ) -> Self {
        let now = system.now();
        let max_backlog = MAX_BACKLOG.max(MAX_BACKLOG_PER_CPU * cpu_count as u64);
        Self {
            counters,
            capturers: Workers::new(THREAD_NAME, cpu_count, raise_priority, || capturer.clone()),
            sample_count: 0,
            ending,
            duplicates,
            set_uid,
            losses,
            backlog: Arc::default(),
            max_backlog: max_backlog.min(system.memory_size() / 8) as usize,
            random: fastrand::Rng::with_seed(0),
            held: Vec::new(),
            until: 0,
            last_change: now,
            cpus_due: now + CPU_INTERVAL,
            counts_due: now + COUNT_INTERVAL,
            counts_allowed: now,
            system,
        }
    }

    /// Waits for the next round. Do not call it after the last.
    pub fn next_round(&mut self) -> Round {
        let is_quiet = self.system.now() > self.last_change + QUIET_TIME
            && !self.set_uid.as_ref().is_some_and(SetUidWatch::is_busy);
        let quiet_interval =
            if self.counters.plan.is_rate_low() { LOW_RATE_INTERVAL } else { LONG_INTERVAL };
        self.system.wait(if is_quiet { quiet_interval } else { SHORT_INTERVAL });
        let is_last = self.has_ended();
        if is_last {
            self.counters.stop_sampling();
        } else {
            self.follow_cpus();
        }
        let has_counts = self.read_counts_if_due(is_last);
        let mut round = Round { is_last, ..self.read_rings(has_counts) };
        if let Some(watch) = &mut self.set_uid {
            self.duplicates.expect(watch.update(&mut round, &mut self.counters));
        }
        self.backlog.fetch_add(round.records.iter().map(Captured::size).sum(), Ordering::Relaxed);
        round
    }

    /// What the tracking events have written since the last round.
    pub fn aftermath(&mut self) -> Round {
        self.read_rings(false)
    }

    fn has_ended(&self) -> bool {
        self.ending.stop.load(Ordering::Relaxed)
            || self.system.has_command_exited()
            || self.ending.target.has_ended(&*self.system)
    }

    fn follow_cpus(&mut self) {
        let now = self.system.now();
        if now >= self.cpus_due {
            self.cpus_due = now + CPU_INTERVAL;
            self.counters.follow_cpus(match &self.ending.target {
                Target::Processes(pids) => pids,
                _ => self.ending.command.as_slice(),
            });
        }
    }

    fn read_counts_if_due(&mut self, is_last: bool) -> bool {
        let start = self.system.now();
        let is_due = start >= self.counts_due || self.losses.has_unreported();
        if !(is_last || is_due && start >= self.counts_allowed) {
            return false;
        }
        self.counters.read();
        let end = self.system.now();
        self.counts_due = end + COUNT_INTERVAL;
        self.counts_allowed = end + COUNT_PAUSE_FACTOR * (end - start);
        true
    }

    /// A record is in its ring before anything can happen that depends on it. So whatever a record
    /// from before this pass depends on has been read by the end of the pass.
    fn read_rings(&mut self, has_counts: bool) -> Round {
        let latest_held = self.held.last().map_or(0, |captured| captured.stamp.time);
        let mut round = Round { until: self.system.now().max(latest_held), ..Round::default() };
        self.drain_samples();
        let count_before = self.held.len();
        let loss_start = self.drain_tracking();
        self.counters.forget_closed();
        if self.held.len() > count_before {
            self.last_change = round.until;
        }

        if let Some(start) = loss_start {
            let stamp = Stamp::of_no_task(start.clamp(self.until, round.until));
            self.held.push(stamp.lost_records(0));
            round.loss_end = self.system.now();
        }

        self.held.sort_by_cached_key(|captured| captured.stamp.time);
        let ready = self.held.partition_point(|captured| captured.stamp.time <= round.until);
        let later = self.held.split_off(ready);
        round.records = std::mem::replace(&mut self.held, later);
        self.duplicates.remove_from(&mut round.records, round.until);
        if has_counts {
            let mut counts = self.counters.total(&mut self.duplicates.doubled);
            round.lost = self.losses.take_unreported(&mut counts);
            round.counts = Some(counts.sampling);
        }
        self.until = round.until;
        round
    }

    fn drain_samples(&mut self) {
        let Counters { rings, writers, stack_copy, .. } = &mut self.counters;
        let backlog = (self.backlog.load(Ordering::Relaxed), self.max_backlog);
        let intake = Intake::new(backlog, &mut self.random, &mut self.losses.dropped_samples);
        let (intake, held) = (Mutex::new(intake), Mutex::new(&mut self.held));
        let lost = Mutex::new(&mut self.losses.in_sample_rings);
        let (system, mut by_cpu) = (&*self.system, Vec::from_iter(&mut rings.by_cpu));
        self.capturers.for_each(&mut by_cpu, self.sample_count, |capturer, (cpu, rings)| {
            let CpuRings { samples, pages, .. } = rings;
            let page_count = pages.page_count;
            samples.drain(&mut |bytes| match capturer.capture(bytes, writers, pages) {
                Some(Yield::Record(sample)) if sample.is_sample() => {
                    if let Some(program) = stack_copy.as_ref() {
                        limit_first_copies(system, &**program, sample.stamp.tid, &sample.pages);
                    }
                    intake.lock().add(sample);
                }
                Some(Yield::Record(other)) => held.lock().push(other),
                Some(Yield::Lost(count)) => **lost.lock() += count,
                None => {}
            });
            if let Some(program) = stack_copy.as_ref().filter(|_| pages.page_count != page_count) {
                rings.allow_more_pages(**cpu, &**program);
            }
        });
        let intake = intake.into_inner();
        self.sample_count = intake.offered_count;
        self.held.extend(intake.into_samples());
    }

    /// Returns the time from which records may be missing, if any may.
    ///
    /// The kernel tells of a loss only with the next record on that CPU, which may never come. So a
    /// ring that was full counts as one that has lost some.
    fn drain_tracking(&mut self) -> Option<u64> {
        let Counters { rings, writers, .. } = &mut self.counters;
        let (capturer, mut loss_starts) = (&mut self.capturers.states[0], Vec::new());
        for rings in rings.by_cpu.values_mut() {
            let mut last_time = 0;
            let least_room = rings.tracking.drain(&mut |bytes| {
                match capturer.capture(bytes, writers, &mut PageCollector::default()) {
                    Some(Yield::Record(captured)) => {
                        last_time = captured.stamp.time;
                        self.held.push(captured);
                    }
                    Some(Yield::Lost(count)) => {
                        self.losses.in_tracking_rings += count;
                        // At the start of a pass, it tells of the full ring that the last pass saw.
                        loss_starts.extend((last_time != 0).then_some(last_time));
                    }
                    None => {}
                }
            });
            loss_starts.extend((least_room < MAX_TRACKING_RECORD_SIZE).then_some(last_time));
        }
        loss_starts.into_iter().min()
    }
}

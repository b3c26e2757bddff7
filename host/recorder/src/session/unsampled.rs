//! Accounting for what an event has counted but not sampled, so that no share is inflated.
//!
//! Where the event's count is more than its samples weigh, the difference becomes samples without a
//! stack. The count is exact, but it is one for all threads, so their shares of it are estimated.
//!
//! `inherit_stat` would give each thread's own count. But a thread writes that into the rings of
//! other CPUs as it exits, which races with their own records and can stop a ring for good.

use super::plan::PlannedEvent;
use super::round::{Captured, Count, Round, SampleKind, Stamp};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use xunwind_capture::process::Process;
use xunwind_capture::system::System;
use xunwind_capture::system::attr::{Attr, pmu};
use xunwind_formats::perf::event::{field, flag};
use xunwind_formats::perf::record::{MISC_VARIANT, kind};
use xunwind_model::change::Change;
use xunwind_model::stop::Unsampled;

/// Sampling cannot be more exact than to about this many periods for each thread.
const TOLERATED_PERIODS: u64 = 2;

/// The account of one event. All weights are in its unit, and since the start.
pub struct Account {
    system: Arc<dyn System>,
    event: u16,
    attr: Attr,
    usual_shortfall: Option<Unsampled>,
    cpu_count: u64,
    /// A whole system's events belong to no thread.
    follows_threads: bool,
    living: HashMap<u32, Thread>,
    /// Those that have exited since the count was last read.
    exited: Vec<Thread>,
    /// Takes the weight for which no thread is left.
    last_exited: Stamp,
    count: Count,
    sample_count: u64,
    sampled: u64,
    /// By cause, the weight that has been given out.
    given: BTreeMap<Unsampled, u64>,
    /// By cause, what has not been given out yet because the event's samples have a fixed period.
    below_period: BTreeMap<Unsampled, u64>,
    /// In nanoseconds.
    throttled_time: u64,
    /// By CPU, when the throttling began that lasts now.
    throttled_since: HashMap<u32, u64>,
    /// Whether `EXIT` records may have been lost.
    may_have_dead_threads: bool,
}

/// Times are in nanoseconds.
#[derive(Default)]
struct Thread {
    pid: u32,
    tid: u32,
    /// When we first and last saw it.
    start: u64,
    end: u64,
    /// The weight of its samples, with or without stacks.
    written: u64,
    /// The CPU time that it had before we attached.
    earlier_cpu_time: u64,
    /// With wall time, its CPU time by the switch records, and when it last came onto a CPU.
    switched_time: Option<u64>,
    switched_in: Option<u64>,
}

/// A thread, and how large its part of some weight is in proportion to the others'.
type Claim = (Stamp, u64);

impl Account {
    /// `None` for an event whose count says nothing about its samples.
    pub fn new(
        system: Arc<dyn System>,
        (event, planned): (u16, &PlannedEvent),
        cpu_count: usize,
        follows_threads: bool,
    ) -> Option<Self> {
        let attr = planned.attr;
        // A tracepoint may count something else than its hits, and a wait is weighed by its length.
        if attr.pmu == pmu::TRACEPOINT || attr.has_flag(flag::CONTEXT_SWITCH) {
            return None;
        }
        Some(Self {
            system,
            event,
            attr,
            usual_shortfall: planned.usual_shortfall,
            cpu_count: cpu_count as u64,
            follows_threads,
            living: HashMap::default(),
            exited: Vec::new(),
            last_exited: Stamp::of_no_task(0),
            count: Count::default(),
            sample_count: 0,
            sampled: 0,
            given: BTreeMap::new(),
            below_period: BTreeMap::new(),
            throttled_time: 0,
            throttled_since: HashMap::default(),
            may_have_dead_threads: false,
        })
    }

    pub fn thread_count(&self) -> usize {
        self.living.len() + self.exited.len()
    }

    /// The process was running when we attached to it, at `time`.
    pub fn add_running(&mut self, process: &Process, time: u64) {
        if !self.follows_threads {
            return;
        }
        for tid in process.threads().unwrap_or_default() {
            if let Some(stat) = process.thread_stat(tid).filter(|stat| !stat.is_exiting()) {
                self.thread(Stamp::new(process.pid, tid, time)).earlier_cpu_time = stat.cpu_time;
            }
        }
    }

    /// Adds the samples that stand for what the round shows to be missing.
    pub fn complete(&mut self, round: &mut Round) {
        for captured in &round.records {
            self.take(captured);
            if self.follows_threads {
                self.follow_thread(captured);
            }
        }
        if let Some(counts) = &round.counts {
            self.count = counts[usize::from(self.event)];
        }
        // Only these events grow with the time on a CPU.
        if self.attr.is_clock() || self.attr.is(pmu::HARDWARE, 0) {
            for &(stamp, nanoseconds) in &round.uncounted {
                let weight = self.weight_of_time(nanoseconds);
                self.write(stamp, weight, Unsampled::SetUid, &mut round.records);
            }
        }
        if round.counts.is_some() {
            self.reconcile(round.until, round.is_last, &mut round.records);
            self.forget_ended_threads();
        }
    }

    fn take(&mut self, Captured { stamp, record, period, .. }: &Captured) {
        match record.kind {
            kind::LOST => self.may_have_dead_threads = true,
            _ if stamp.event != self.event => {}
            kind::SAMPLE => {
                self.sample_count += 1;
                self.sampled += period;
            }
            kind::THROTTLE | kind::UNTHROTTLE => {
                // It ends with the next tick. If that is later, the thread was off the CPU meanwhile.
                if let Some(start) = self.throttled_since.remove(&stamp.cpu) {
                    self.throttled_time += stamp.time.saturating_sub(start).min(self.system.tick());
                }
                if record.kind == kind::THROTTLE {
                    self.throttled_since.insert(stamp.cpu, stamp.time);
                }
            }
            _ => {}
        }
    }

    fn follow_thread(&mut self, captured: &Captured) {
        let Captured { stamp, record, period, .. } = captured;
        match (record.kind, captured.change()) {
            (_, Some(Change::Fork { pid, tid, .. })) => {
                self.living.remove(&tid);
                self.thread(Stamp::new(pid, tid, stamp.time));
            }
            // Any thread that executes a program takes the id of the main thread, which has exited.
            (_, Some(Change::Comm { pid, is_exec: true, .. }))
                if !self.living.contains_key(&pid) =>
            {
                let survivor = self.living.extract_if(|_, thread| thread.pid == pid).next();
                self.living
                    .extend(survivor.map(|(_, thread)| (pid, Thread { tid: pid, ..thread })));
                self.thread(*stamp);
            }
            (_, Some(Change::Exit { tid })) => {
                self.thread(*stamp).switch_out(stamp.time);
                let thread = self.living.remove(&tid);
                self.exited.extend(thread.map(|thread| Thread { end: stamp.time, ..thread }));
                self.last_exited = *stamp;
            }
            (kind::SAMPLE, _) if stamp.event == self.event => self.thread(*stamp).written += period,
            (kind::SWITCH, _) => {
                // A wait that was held back comes after its thread's exit.
                let Some(thread) = self.living.get_mut(&stamp.tid) else { return };
                if record.misc & MISC_VARIANT == 0 {
                    thread.switched_in = Some(stamp.time);
                } else {
                    thread.switch_out(stamp.time);
                }
            }
            _ => {}
        }
    }

    fn thread(&mut self, Stamp { pid, tid, time, .. }: Stamp) -> &mut Thread {
        self.living.entry(tid).or_insert(Thread { pid, tid, start: time, ..Thread::default() })
    }

    /// Compares the event's count with all that has been written.
    fn reconcile(&mut self, time: u64, is_last: bool, out: &mut Vec<Captured>) {
        let known_losses: u64 = self.known_losses().iter().map(|(_, weight)| weight).sum();
        let mut missing = self.counted().saturating_sub(self.sampled + self.given_of_count());
        if !is_last {
            // This much may still be sampled, in the periods that are under way.
            let unfinished = TOLERATED_PERIODS * (self.living.len() as u64 + self.cpu_count);
            missing = missing.saturating_sub(unfinished.saturating_mul(self.period()));
        }
        if missing == 0 || missing < TOLERATED_PERIODS * self.period() {
            return;
        }

        let claims = self.claims_for_last_periods(time);
        let most: u64 = claims.iter().map(|(_, size)| size).sum();
        let of_short_threads = missing.saturating_sub(known_losses).min(most);
        for (stamp, weight) in divided(of_short_threads, &claims) {
            self.write(stamp, weight, Unsampled::ShortThreads, out);
        }
        missing -= of_short_threads;
        if self.usual_shortfall.is_none() {
            missing = missing.min(known_losses);
        }
        if missing >= self.period() {
            self.spread(missing, time, out);
        }
    }

    /// For each thread that has exited, the most that its unfinished periods can have held.
    fn claims_for_last_periods(&self, time: u64) -> Vec<Claim> {
        if self.attr.has_flag(flag::EXCLUDE_USER) {
            return Vec::new();
        }
        // Before its first sample, an event's period may be unknown.
        let is_period_known = self.sample_count > 0 || self.attr.is_clock();
        let most = if is_period_known { TOLERATED_PERIODS * self.period() } else { u64::MAX };
        let claim = |thread: &Thread| {
            let cpu_time = thread.switched_time.unwrap_or(thread.end.saturating_sub(thread.start));
            (
                thread.stamp(time),
                self.weight_of_time(cpu_time).saturating_sub(thread.written).min(most),
            )
        };
        self.exited.iter().map(claim).collect()
    }

    /// Divides weight among the threads, by how much of their CPU time has none yet.
    fn spread(&mut self, weight: u64, time: u64, out: &mut Vec<Captured>) {
        let mut processes = HashMap::default();
        let mut shown = Vec::new();
        for thread in self.living.values() {
            let process =
                processes.entry(thread.pid).or_insert_with(|| self.system.process(thread.pid));
            let stat = process.as_ref().ok().and_then(|process| process.thread_stat(thread.tid));
            let cpu_time =
                stat.map_or(0, |stat| stat.cpu_time.saturating_sub(thread.earlier_cpu_time));
            shown.push(self.shortfall(thread, cpu_time, time));
        }
        let switched = |thread| Some(self.shortfall(thread, thread.switched_time?, time));
        shown.extend(self.exited.iter().filter_map(switched));
        shown.sort_by_key(|(stamp, _)| stamp.tid);
        let of_shown = weight.min(shown.iter().map(|(_, size)| size).sum());

        // The rest is likeliest in the busy ones of those that `/proc` no longer shows.
        let by_samples = |thread: &Thread| (thread.stamp(time), thread.written + self.period());
        let mut guessed: Vec<_> = self.exited.iter().map(by_samples).collect();
        if guessed.is_empty() {
            let shows_any = of_shown > 0;
            guessed = if shows_any {
                shown.clone()
            } else {
                self.living.values().map(by_samples).collect()
            };
            guessed.sort_by_key(|(stamp, _)| stamp.tid);
        }
        if guessed.is_empty() {
            guessed.push((self.last_exited.at(time), 1));
        }
        for (stamp, part) in divided(of_shown, &shown).chain(divided(weight - of_shown, &guessed)) {
            self.charge(stamp, part, out);
        }
    }

    fn shortfall(&self, thread: &Thread, cpu_time: u64, time: u64) -> Claim {
        (thread.stamp(time), self.weight_of_time(cpu_time).saturating_sub(thread.written))
    }

    /// Gives out missing weight, first under the causes that are known to have cost some.
    fn charge(&mut self, stamp: Stamp, mut weight: u64, out: &mut Vec<Captured>) {
        if let Some(thread) = self.living.get_mut(&stamp.tid) {
            thread.written += weight;
        }
        let usual = self.usual_shortfall.map(|cause| (cause, u64::MAX));
        for (cause, most) in self.known_losses().into_iter().chain(usual) {
            let part = weight.min(most);
            self.write(stamp, part, cause, out);
            weight -= part;
        }
    }

    /// What throttling and lost samples have cost, and has not been given out yet.
    fn known_losses(&self) -> [(Unsampled, u64); 2] {
        let costs = [
            (Unsampled::Throttled, self.weight_of_time(self.throttled_time)),
            (Unsampled::Lost, self.count.lost.saturating_mul(self.period())),
        ];
        costs.map(|(cause, cost)| {
            (cause, cost.saturating_sub(*self.given.get(&cause).unwrap_or(&0)))
        })
    }

    /// The time of set-uid programs is in no count.
    fn given_of_count(&self) -> u64 {
        let counted = self.given.iter().filter(|(cause, _)| **cause != Unsampled::SetUid);
        counted.map(|(_, weight)| weight).sum()
    }

    fn write(&mut self, stamp: Stamp, weight: u64, cause: Unsampled, out: &mut Vec<Captured>) {
        if weight == 0 {
            return;
        }
        *self.given.entry(cause).or_default() += weight;
        let (stamp, kind) = (Stamp { event: self.event, ..stamp }, SampleKind::Unsampled(cause));
        if self.attr.sample_type & field::PERIOD != 0 {
            return out.push(stamp.sample(kind, Some(weight)));
        }
        let period = self.attr.period_or_frequency;
        let pending = self.below_period.entry(cause).or_default();
        *pending += weight;
        out.extend((0..*pending / period).map(|_| Captured { period, ..stamp.sample(kind, None) }));
        *pending %= period;
    }

    fn forget_ended_threads(&mut self) {
        self.exited.clear();
        if std::mem::take(&mut self.may_have_dead_threads) {
            self.living.retain(|&tid, _| self.system.process(tid).is_ok());
        }
    }

    /// The weight of a usual sample.
    fn period(&self) -> u64 {
        let Attr { period_or_frequency, .. } = self.attr;
        if !self.attr.has_flag(flag::FREQUENCY) {
            period_or_frequency
        } else if self.attr.is_clock() {
            1_000_000_000 / period_or_frequency
        } else {
            self.sampled.checked_div(self.sample_count).unwrap_or(1)
        }
    }

    /// What the event would have counted, had it never been throttled. That stops a counter, and some
    /// kernels' clocks too.
    fn counted(&self) -> u64 {
        let Count { value, time_running, .. } = self.count;
        if self.attr.is_clock() {
            return time_running;
        }
        let counting_time = time_running.saturating_sub(self.throttled_time);
        scaled(value, time_running, counting_time.max(time_running / 100))
    }

    fn weight_of_time(&self, nanoseconds: u64) -> u64 {
        if self.attr.is_clock() {
            return nanoseconds;
        }
        scaled(nanoseconds, self.counted(), self.count.time_running)
    }
}

impl Thread {
    fn stamp(&self, time: u64) -> Stamp {
        Stamp::new(self.pid, self.tid, time)
    }

    fn switch_out(&mut self, time: u64) {
        if let Some(start) = self.switched_in.take() {
            *self.switched_time.get_or_insert(0) += time.saturating_sub(start);
        }
    }
}

fn divided(weight: u64, claims: &[Claim]) -> impl Iterator<Item = Claim> {
    let total = claims.iter().map(|(_, size)| size).sum();
    claims.iter().map(move |&(stamp, size)| (stamp, scaled(weight, size, total)))
}

/// 0 if the denominator is.
fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    let scaled = (u128::from(value) * u128::from(numerator)).checked_div(denominator.into());
    scaled.map_or(0, |scaled| scaled.try_into().unwrap_or(u64::MAX))
}

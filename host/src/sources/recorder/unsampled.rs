//! Accounting for what an event has counted but not sampled, so that no share is inflated.
//!
//! The kernel tells each thread's count as it exits, and the total whenever we ask. Where either is
//! more than the samples weigh, the difference becomes a sample without a stack.

use super::attr::{Attr, pmu};
use super::capture::TRAILER_SIZE;
use super::plan::PlannedEvent;
use super::round::{Captured, Count, Round, SampleKind, Stamp};
use super::system::System;
use crate::sources::Change;
use crate::sources::perf::event::{field, flag};
use crate::sources::perf::record::kind;
use crate::sources::process::Process;
use crate::sources::recorder::NATIVE;
use crate::stop::Unsampled;
use foldhash::HashMap;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// A thread's `READ` records come within this many nanoseconds of its `EXIT`.
const READ_DELAY: u64 = 20_000_000;
/// Sampling cannot be more exact than to about this many periods, so less is not worth showing.
const TOLERATED_PERIODS: u64 = 2;

/// The account of one event. All weights are in its unit, and since the start.
pub struct Account {
    system: Arc<dyn System>,
    event: u16,
    attr: Attr,
    usual_shortfall: Option<Unsampled>,
    cpu_count: u64,
    /// `None` for a whole system, whose events belong to no thread.
    threads: Option<HashMap<u32, Thread>>,
    /// With the time of each exit, the threads that have yet to be settled.
    exited: VecDeque<(u64, u32)>,
    /// Takes the weight that no living thread can be charged with.
    last_settled: Stamp,
    total: Share,
    sample_count: u64,
    sampled: u64,
    /// By cause, the weight that has been given out.
    given: BTreeMap<Unsampled, u64>,
    /// By cause, what has not been given out yet because the event's samples have a fixed period.
    below_period: BTreeMap<Unsampled, u64>,
    /// By how much the samples of exited threads outweigh their counts. A thread may take over
    /// another's unfinished period, and its sample then stands for both.
    surplus: u64,
    /// What the first threads left unsampled as they exited.
    tolerated: u64,
    /// By CPU, the record that began the throttling which lasts now.
    throttled: HashMap<u32, Stamp>,
    /// Whether `EXIT` records may have been lost.
    may_have_dead_threads: bool,
}

/// What has been counted and written, of one thread or of all.
#[derive(Clone, Copy, Default)]
struct Share {
    count: Count,
    /// In nanoseconds.
    throttled_time: u64,
    /// The weight of the samples, with or without stacks.
    written: u64,
}

#[derive(Default)]
struct Thread {
    pid: u32,
    share: Share,
    /// The CPU time that it had before we attached, in nanoseconds.
    earlier_cpu_time: u64,
    /// On how many CPUs it has run, once it has exited.
    cpu_count: u64,
    has_exited: bool,
}

impl Account {
    /// `None` for an event whose count says nothing about its samples.
    pub fn new(
        system: Arc<dyn System>,
        (event, planned): (u16, &PlannedEvent),
        cpu_count: usize,
        has_threads: bool,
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
            threads: has_threads.then(HashMap::default),
            exited: VecDeque::new(),
            last_settled: Stamp::of_no_task(0),
            total: Share::default(),
            sample_count: 0,
            sampled: 0,
            given: BTreeMap::new(),
            below_period: BTreeMap::new(),
            surplus: 0,
            tolerated: 0,
            throttled: HashMap::default(),
            may_have_dead_threads: false,
        })
    }

    #[cfg(test)]
    pub fn thread_count(&self) -> usize {
        self.threads.as_ref().map_or(0, HashMap::len)
    }

    /// The process was running when we attached to it.
    pub fn add_running(&mut self, process: &Process) {
        let Some(threads) = &mut self.threads else { return };
        for tid in process.threads().unwrap_or_default() {
            if let Some(stat) = process.thread_stat(tid).filter(|stat| !stat.is_exiting()) {
                let (pid, earlier_cpu_time) = (process.pid, stat.cpu_time);
                threads.insert(tid, Thread { pid, earlier_cpu_time, ..Thread::default() });
            }
        }
    }

    /// Adds the samples that stand for what the round shows to be missing.
    pub fn complete(&mut self, round: &mut Round) {
        if round.has_duplicates {
            self.usual_shortfall = None;
        }
        if let Some(counts) = &round.counts {
            self.total.count = counts[usize::from(self.event)];
        }
        let mut added = Vec::new();
        for captured in &round.records {
            self.take(captured, &mut added);
        }
        let is_due =
            |(time, _): &mut (u64, u32)| *time + READ_DELAY <= round.until || round.is_last;
        while let Some((_, tid)) = self.exited.pop_front_if(is_due) {
            self.settle(tid, round.until, &mut added);
        }
        // Only these events grow with the time on a CPU.
        if self.attr.is_clock() || self.attr.is(pmu::HARDWARE, 0) {
            for &(stamp, nanoseconds) in &round.uncounted {
                self.give(stamp, self.weight_of_time(nanoseconds), Unsampled::SetUid, &mut added);
            }
        }
        if round.counts.is_some() {
            self.forget_dead_threads();
            self.reconcile(round, &mut added);
        }
        round.insert_in_order(added);
    }

    fn take(&mut self, captured: &Captured, out: &mut Vec<Captured>) {
        let stamp = captured.stamp;
        match (captured.record.kind, captured.change()) {
            (_, Some(Change::Fork { pid, tid, .. })) => {
                self.settle(tid, stamp.time - 1, out);
                self.thread(Stamp::new(pid, tid, 0));
            }
            (_, Some(Change::Comm { pid, is_exec: true, .. })) => {
                self.take_exec(pid, stamp.time, out)
            }
            (_, Some(Change::Exit { tid })) => {
                if let Some(thread) = self.thread(stamp) {
                    thread.has_exited = true;
                    self.exited.push_back((stamp.time, tid));
                }
            }
            (kind::LOST, _) => self.may_have_dead_threads = true,
            _ if stamp.event != self.event => {}
            (kind::SAMPLE, _) => {
                self.sample_count += 1;
                self.sampled += captured.period;
                self.note_written(stamp, captured.period);
            }
            (kind::READ, _) => self.take_count(captured),
            (kind::THROTTLE, _) => {
                self.end_throttling(stamp);
                self.throttled.insert(stamp.cpu, stamp);
            }
            (kind::UNTHROTTLE, _) => self.end_throttling(stamp),
            _ => {}
        }
    }

    fn thread(&mut self, stamp: Stamp) -> Option<&mut Thread> {
        let new = || Thread { pid: stamp.pid, ..Thread::default() };
        Some(self.threads.as_mut()?.entry(stamp.tid).or_insert_with(new))
    }

    fn known_thread(&mut self, tid: u32) -> Option<&mut Thread> {
        self.threads.as_mut()?.get_mut(&tid)
    }

    fn note_written(&mut self, stamp: Stamp, weight: u64) {
        self.total.written += weight;
        if let Some(thread) = self.thread(stamp) {
            thread.share.written += weight;
        }
    }

    fn take_count(&mut self, captured: &Captured) {
        // The words follow the pid and the tid.
        let mut body = captured.record.body(NATIVE.big_endian).at(8);
        let word_count = body.rest.len().saturating_sub(TRAILER_SIZE) / 8;
        let words = body.words(word_count as u64).unwrap_or_default();
        if let Some(thread) = self.known_thread(captured.stamp.tid) {
            thread.share.count += Count::from_words(words.iter());
            thread.cpu_count += 1;
        }
    }

    /// Any thread that executes a program takes the id of the main thread, which has exited by then.
    fn take_exec(&mut self, pid: u32, time: u64, out: &mut Vec<Captured>) {
        if self.known_thread(pid).is_none_or(|main| main.has_exited) {
            self.settle(pid, time - 1, out);
            if let Some(threads) = &mut self.threads {
                let survivor =
                    threads.extract_if(|_, thread| thread.pid == pid && !thread.has_exited).next();
                let thread =
                    survivor.map_or(Thread { pid, ..Thread::default() }, |(_, thread)| thread);
                threads.insert(pid, thread);
            }
        }
    }

    fn end_throttling(&mut self, end: Stamp) {
        let Some(start) = self.throttled.remove(&end.cpu) else { return };
        // It ends with the next tick. If that is later, the thread was off the CPU meanwhile.
        let time = end.time.saturating_sub(start.time).min(self.system.tick());
        self.total.throttled_time += time;
        if let Some(thread) = self.known_thread(start.tid) {
            thread.share.throttled_time += time;
        }
    }

    /// Closes the account of a thread that has exited.
    fn settle(&mut self, tid: u32, time: u64, out: &mut Vec<Captured>) {
        let Some(&mut Thread { pid, share, cpu_count, has_exited: true, .. }) =
            self.known_thread(tid)
        else {
            return;
        };
        let (stamp, counted) = (Stamp::new(pid, tid, time), self.counted(&share));
        // A thread that we attached to tells no count of its own, so that is left to the total.
        if cpu_count > 0 {
            let covered = share.written + std::mem::take(&mut self.surplus);
            self.surplus = covered.saturating_sub(counted);
            let missing = counted.saturating_sub(covered);
            // Each CPU has an event of its own, and so an unfinished period.
            if missing >= cpu_count * self.period() {
                self.charge(stamp, missing, out);
            } else if self.tolerated + missing < TOLERATED_PERIODS * self.period() {
                self.tolerated += missing;
            } else if !self.attr.has_flag(flag::EXCLUDE_USER) {
                self.note_written(stamp, missing);
                self.give(stamp, missing, Unsampled::ShortThreads, out);
            }
        }
        self.threads.as_mut().and_then(|threads| threads.remove(&tid));
        self.last_settled = stamp;
    }

    /// Compares the event's total with all that has been written.
    fn reconcile(&mut self, round: &Round, out: &mut Vec<Captured>) {
        let threads = || self.threads.iter().flatten().map(|(_, thread)| thread);
        let missing = if self.usual_shortfall.is_some() {
            let unsettled = threads()
                .map(|thread| self.counted(&thread.share).saturating_sub(thread.share.written));
            self.counted(&self.total).saturating_sub(self.total.written + unsettled.sum::<u64>())
        } else {
            self.known_losses().iter().map(|(_, weight)| weight).sum()
        };
        let missing = if round.is_last {
            if missing < TOLERATED_PERIODS * self.period() { 0 } else { missing }
        } else {
            // This much may still be sampled, in the periods that are under way.
            let unfinished = TOLERATED_PERIODS * (threads().count() as u64 + self.cpu_count);
            missing.saturating_sub(unfinished.saturating_mul(self.period()))
        };
        if missing > 0 && missing >= self.period() {
            self.spread(missing, round.until, out);
        }
    }

    /// Divides weight among the living threads, by how much of their CPU time has none yet.
    fn spread(&mut self, weight: u64, time: u64, out: &mut Vec<Captured>) {
        let mut claims = Vec::new();
        let mut processes = HashMap::default();
        for (&tid, thread) in self.threads.iter().flatten() {
            let process =
                processes.entry(thread.pid).or_insert_with(|| self.system.process(thread.pid));
            let stat = process.as_ref().ok().and_then(|process| process.thread_stat(tid));
            let cpu_time = stat.map_or(0, |stat| stat.cpu_time);
            let due = self.weight_of_time(cpu_time.saturating_sub(thread.earlier_cpu_time));
            let stamp = Stamp::new(thread.pid, tid, time);
            claims.push((stamp, due.saturating_sub(thread.share.written), thread.share.written));
        }
        claims.sort_by_key(|(stamp, ..)| stamp.tid);
        // `/proc` is too coarse to show a small shortfall, which is then likeliest in the busy threads.
        let is_shown = claims.iter().any(|&(_, lacking, _)| lacking > 0);
        let size =
            |&(_, lacking, written): &(Stamp, u64, u64)| if is_shown { lacking } else { written };
        let total: u64 = claims.iter().map(size).sum();
        if total == 0 {
            let stamp = claims.first().map_or(self.last_settled.at(time), |&(stamp, ..)| stamp);
            return self.charge(stamp, weight, out);
        }
        for claim in &claims {
            self.charge(claim.0, scaled(weight, size(claim), total), out);
        }
    }

    /// Gives out missing weight, under the causes that are known to have cost some.
    fn charge(&mut self, stamp: Stamp, mut weight: u64, out: &mut Vec<Captured>) {
        let usual = self.usual_shortfall.map(|cause| (cause, u64::MAX));
        for (cause, most) in self.known_losses().into_iter().chain(usual) {
            let part = weight.min(most);
            weight -= part;
            self.total.written += part;
            if let Some(thread) = self.known_thread(stamp.tid) {
                thread.share.written += part;
            }
            self.give(stamp, part, cause, out);
        }
    }

    /// What throttling and lost samples have cost, and has not been given out yet.
    fn known_losses(&self) -> [(Unsampled, u64); 2] {
        let costs = [
            (Unsampled::Throttled, self.weight_of_time(self.total.throttled_time)),
            (Unsampled::Lost, self.total.count.lost.saturating_mul(self.period())),
        ];
        costs.map(|(cause, cost)| {
            (cause, cost.saturating_sub(*self.given.get(&cause).unwrap_or(&0)))
        })
    }

    fn give(&mut self, stamp: Stamp, weight: u64, cause: Unsampled, out: &mut Vec<Captured>) {
        if weight == 0 {
            return;
        }
        *self.given.entry(cause).or_default() += weight;
        let (stamp, kind) = (Stamp { event: self.event, ..stamp }, SampleKind::Unsampled(cause));
        if self.attr.sample_type & field::PERIOD != 0 {
            return out.push(stamp.sample(kind, Some(weight)));
        }
        let (period, pending) =
            (self.attr.period_or_frequency, self.below_period.entry(cause).or_default());
        *pending += weight;
        out.extend((0..*pending / period).map(|_| Captured { period, ..stamp.sample(kind, None) }));
        *pending %= period;
    }

    fn forget_dead_threads(&mut self) {
        if std::mem::take(&mut self.may_have_dead_threads)
            && let Some(threads) = &mut self.threads
        {
            threads.retain(|&tid, thread| thread.has_exited || self.system.process(tid).is_ok());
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
    fn counted(&self, Share { count, throttled_time, .. }: &Share) -> u64 {
        if self.attr.is_clock() {
            return count.time_running;
        }
        let counting_time = count.time_running.saturating_sub(*throttled_time);
        scaled(count.value, count.time_running, counting_time.max(count.time_running / 100))
    }

    fn weight_of_time(&self, nanoseconds: u64) -> u64 {
        if self.attr.is_clock() {
            return nanoseconds;
        }
        scaled(nanoseconds, self.counted(&self.total), self.total.count.time_running)
    }
}

/// 0 if the denominator is.
fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    let scaled = (u128::from(value) * u128::from(numerator)).checked_div(denominator.into());
    scaled.map_or(0, |scaled| scaled.try_into().unwrap_or(u64::MAX))
}

//! A sample for each wait that the kernel gives none for: one that began before we attached, one
//! whose sample was lost, and every one where we may not sample the kernel.
//!
//! A blocked thread's stack stands still, so it is read from `/proc`. The switch records then tell
//! whether the thread stayed blocked until the reading was over. If not, the wait is `[unsampled]`.

use super::blocked::{OpenProcess, Sight, TrialUnwinder};
use super::round::{Captured, Round, SampleKind, Stamp};
use foldhash::HashMap;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use xunwind_capture::process::Process;
use xunwind_capture::system::System;
use xunwind_formats::perf::record::{MISC_PREEMPTED, MISC_VARIANT, kind};
use xunwind_formats::perf::sample::NO_TASK;
use xunwind_model::change::Change;
use xunwind_model::stop::Unsampled;
use xunwind_model::warnings::Warnings;

/// The idle task has this id on every CPU, and waits for nothing.
const IDLE_TID: u32 = 0;
/// In nanoseconds. A recording of whole CPUs sees a thread leave once more after its `EXIT`.
const EXIT_DELAY: u64 = 1_000_000_000;
/// No more stacks are read while those that are not yet confirmed take this many bytes.
const MAX_UNCONFIRMED_SIZE: usize = 16 << 20;

pub struct Waits {
    system: Arc<dyn System>,
    warnings: Arc<Warnings>,
    /// The index of the event that samples context switches.
    event: u16,
    /// Whether the kernel gives that event's samples.
    has_samples: bool,
    threads: HashMap<u32, Thread>,
    /// By pid and tid, those whose stacks are to be read.
    unread: BTreeSet<(u32, u32)>,
    /// The readings in the order of their ends: that time, the tid, and the sample's size.
    unconfirmed: VecDeque<(u64, u32, usize)>,
    /// With the time of each exit.
    exited: VecDeque<(u64, u32)>,
    /// While switch records are missing, the time from which they are there again.
    loss_end: Option<u64>,
}

struct Thread {
    pid: u32,
    state: State,
}

enum State {
    Running,
    /// The kernel has sampled it on its way off the CPU.
    Sampled,
    /// Its wait has been given out, with a sample.
    Waiting,
    /// Its wait is held back until it has a sample.
    Held(Box<Wait>),
    Exited,
}

struct Wait {
    start: Stamp,
    /// `None` if we found the thread in an unknown state, in which it may well be running.
    switch_out: Option<Captured>,
    /// Its sample, and when the reading of that was over.
    reading: Option<(Captured, u64)>,
}

impl Waits {
    pub fn new(
        system: Arc<dyn System>,
        event: u16,
        has_samples: bool,
        warnings: Arc<Warnings>,
    ) -> Self {
        Self {
            system,
            warnings,
            event,
            has_samples,
            threads: HashMap::default(),
            unread: BTreeSet::new(),
            unconfirmed: VecDeque::new(),
            exited: VecDeque::new(),
            loss_end: None,
        }
    }

    /// The process's switches are recorded from `time` on.
    pub fn add_running(&mut self, process: &Process, time: u64) {
        // A kernel thread has no stack that we could read.
        if process.stat().is_some_and(|stat| !stat.is_kernel_thread()) {
            for tid in process.threads().unwrap_or_default() {
                self.hold(Stamp::new(process.pid, tid, time), None);
            }
        }
    }

    /// Adds the samples that are certain by now. They and their switches come a round or so late.
    pub fn complete(&mut self, round: &mut Round) {
        let records = std::mem::take(&mut round.records);
        let out = &mut round.records;
        for captured in records {
            self.resume_after_loss(captured.stamp.time, out);
            if captured.record.kind == kind::LOST {
                self.begin_loss(captured.stamp.time, round.loss_end, out);
            }
            self.take(captured, out);
        }
        self.resume_after_loss(round.until, out);
        self.write_confirmed(round.until, out);
        for &(end, length) in &round.uncounted_waits {
            let start = Stamp { event: self.event, ..end.at(end.time - length) };
            let sample = self.without_stack(start, Unsampled::SetUid);
            out.extend([sample, start.switch_out(), start.at(end.time).switch_in()]);
        }
        while let Some((_, tid)) =
            self.exited.pop_front_if(|(time, _)| *time + EXIT_DELAY < round.until)
        {
            if self.threads.get(&tid).is_some_and(|thread| matches!(thread.state, State::Exited)) {
                self.threads.remove(&tid);
            }
        }
    }

    /// Whether it is a recorded thread, or was until a moment ago.
    pub fn follows(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    /// Whether some waits still lack their samples.
    pub fn has_unwritten(&self) -> bool {
        !self.unread.is_empty() || !self.unconfirmed.is_empty()
    }

    /// `later` has what happened after the recording's end, which only confirms readings. Returns the
    /// records of the waits that this has decided.
    pub fn confirm_after_end(&mut self, later: &Round) -> Vec<Captured> {
        let mut out = Vec::new();
        for Captured { stamp, record, .. } in &later.records {
            if record.kind == kind::LOST {
                let tids: Vec<_> = self.threads.keys().copied().collect();
                for tid in tids {
                    self.end_wait(tid, stamp.time, false, &mut out);
                }
            } else if is_switch(record.kind) {
                self.end_wait(stamp.tid, stamp.time, record.misc & MISC_VARIANT == 0, &mut out);
            }
        }
        self.write_confirmed(later.until, &mut out);
        out
    }

    fn take(&mut self, captured: Captured, out: &mut Vec<Captured>) {
        let (stamp, record) = (captured.stamp, &captured.record);
        let is_switch_sample = captured.is_sample() && stamp.event == self.event;
        let state = self.threads.get(&stamp.tid).map(|thread| &thread.state);
        let is_untracked =
            [IDLE_TID, NO_TASK].contains(&stamp.tid) || matches!(state, Some(State::Exited));
        match captured.change() {
            // Its id may be that of an earlier thread. After an exec, it is that of its process.
            Some(Change::Fork { pid, tid, .. } | Change::Comm { pid, tid, is_exec: true, .. }) => {
                self.end_wait(tid, stamp.time, false, out);
                self.threads.insert(tid, Thread { pid, state: State::Running });
            }
            _ if is_untracked => {}
            Some(Change::Exit { tid }) => {
                self.enter(stamp, State::Exited, out);
                self.exited.push_back((stamp.time, tid));
            }
            _ if !is_switch_sample && !is_switch(record.kind) => {}
            // With some switches missing, the others would give a wait another's end.
            _ if self.loss_end.is_some() => return,
            _ if is_switch_sample => self.enter(stamp, State::Sampled, out),
            _ if record.misc & MISC_VARIANT == 0 => {
                self.end_wait(stamp.tid, stamp.time, true, out);
                self.enter(stamp, State::Running, out);
            }
            _ if matches!(state, Some(State::Sampled)) => self.enter(stamp, State::Waiting, out),
            // `/proc` shows no registers of a thread that could run.
            _ if record.misc & MISC_PREEMPTED != 0 => {
                self.enter(stamp, State::Waiting, out);
                out.push(self.without_stack(stamp, self.why_no_sample()));
            }
            _ => {
                self.end_wait(stamp.tid, stamp.time, false, out);
                return self.hold(stamp, Some(captured));
            }
        }
        out.push(captured);
    }

    fn enter(&mut self, stamp: Stamp, state: State, out: &mut Vec<Captured>) {
        self.end_wait(stamp.tid, stamp.time, false, out);
        self.threads.insert(stamp.tid, Thread { pid: stamp.pid, state });
    }

    fn hold(&mut self, stamp: Stamp, switch_out: Option<Captured>) {
        let wait = Wait { start: Stamp { event: self.event, ..stamp }, switch_out, reading: None };
        self.threads.insert(stamp.tid, Thread { pid: stamp.pid, state: State::Held(wait.into()) });
        self.unread.insert((stamp.pid, stamp.tid));
    }

    /// Gives out a wait that was held back, of which no more is known after `time`. `has_waited` says
    /// that the thread was off the CPU until then, whatever state we found it in.
    fn end_wait(&mut self, tid: u32, time: u64, has_waited: bool, out: &mut Vec<Captured>) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let state = std::mem::replace(&mut thread.state, State::Waiting);
        let State::Held(wait) = state else {
            thread.state = state;
            return;
        };
        let Wait { start, switch_out, reading } = *wait;
        self.unread.remove(&(start.pid, tid));
        let sample = reading.filter(|(_, end)| *end <= time).map(|(sample, _)| sample);
        if switch_out.is_none() && sample.is_none() && !(has_waited && time > start.time) {
            thread.state = State::Running;
            return;
        }
        let cause = if switch_out.is_some() { self.why_no_sample() } else { Unsampled::Wait };
        out.push(sample.unwrap_or_else(|| self.without_stack(start, cause)));
        out.push(switch_out.unwrap_or_else(|| start.switch_out()));
    }

    fn write_confirmed(&mut self, until: u64, out: &mut Vec<Captured>) {
        while let Some((end, tid, _)) = self.unconfirmed.pop_front_if(|(end, ..)| *end <= until) {
            // The thread may be in a later wait by now.
            if self
                .held(tid)
                .and_then(|wait| wait.reading.as_ref())
                .is_some_and(|(_, own)| *own == end)
            {
                self.end_wait(tid, until, true, out);
            }
        }
    }

    fn held(&mut self, tid: u32) -> Option<&mut Wait> {
        match &mut self.threads.get_mut(&tid)?.state {
            State::Held(wait) => Some(wait),
            _ => None,
        }
    }

    fn why_no_sample(&self) -> Unsampled {
        if self.has_samples { Unsampled::Lost } else { Unsampled::Wait }
    }

    /// A wait's sample stands just before its switch.
    fn without_stack(&self, switch: Stamp, cause: Unsampled) -> Captured {
        let stamp = Stamp { event: self.event, ..switch.at(switch.time - 1) };
        stamp.sample(SampleKind::Unsampled(cause), Some(1))
    }

    /// Nothing tells when the threads that wait at `start` were woken, so from then on their time is
    /// `[unsampled]`.
    fn begin_loss(&mut self, start: u64, end: u64, out: &mut Vec<Captured>) {
        if self.loss_end.replace(end.max(start + 4)).is_some() {
            return;
        }
        for stamp in self.living_threads(start) {
            self.end_wait(stamp.tid, start, false, out);
            if matches!(self.threads[&stamp.tid].state, State::Waiting) {
                let switch = stamp.at(start + 2);
                let sample = self.without_stack(switch, Unsampled::Lost);
                out.extend([stamp.switch_in(), sample, switch.switch_out()]);
            }
        }
    }

    /// Every thread is then in an unknown state, as when we attached.
    fn resume_after_loss(&mut self, now: u64, out: &mut Vec<Captured>) {
        let Some(end) = self.loss_end.take_if(|end| *end <= now) else { return };
        for stamp in self.living_threads(end) {
            if matches!(self.threads[&stamp.tid].state, State::Waiting) {
                out.push(stamp.at(end - 2).switch_in());
            }
            self.hold(stamp, None);
        }
    }

    fn living_threads(&self, time: u64) -> Vec<Stamp> {
        let living =
            self.threads.iter().filter(|(_, thread)| !matches!(thread.state, State::Exited));
        let stamp = |(&tid, thread): (&u32, &Thread)| Stamp {
            event: self.event,
            ..Stamp::new(thread.pid, tid, time)
        };
        living.map(stamp).collect()
    }

    /// Reads the stacks of the threads that are blocked without a sample.
    pub fn read_stacks(&mut self, unwind: &mut TrialUnwinder<'_>) {
        let mut size: usize = self.unconfirmed.iter().map(|&(.., size)| size).sum();
        let mut opened: Option<(u32, Option<OpenProcess>)> = None;
        while size < MAX_UNCONFIRMED_SIZE
            && let Some((pid, tid)) = self.unread.pop_first()
        {
            let Some(wait) = self.held(tid) else { continue };
            let (start, is_known_to_wait) = (wait.start, wait.switch_out.is_some());
            opened.take_if(|(other, _)| *other != pid);
            let (_, process) = opened
                .get_or_insert_with(|| (pid, OpenProcess::new(&*self.system, pid, &self.warnings)));
            let sample =
                match process.as_ref().map(|process| process.look_at(&*self.system, start, unwind))
                {
                    Some(Sight::Blocked(sample)) => *sample,
                    _ if is_known_to_wait => self.without_stack(start, self.why_no_sample()),
                    Some(Sight::Refused) => self.without_stack(start, Unsampled::Wait),
                    Some(Sight::Running) => continue,
                    // Its `EXIT` was lost, or is still to come.
                    Some(Sight::Gone) | None => {
                        self.threads.remove(&tid);
                        continue;
                    }
                };
            let (end, sample_size) = (self.system.now(), sample.size());
            size += sample_size;
            self.unconfirmed.push_back((end, tid, sample_size));
            if let Some(wait) = self.held(tid) {
                wait.reading = Some((sample, end));
            }
        }
    }
}

fn is_switch(kind: u32) -> bool {
    matches!(kind, kind::SWITCH | kind::SWITCH_CPU_WIDE)
}

//! Samples straight from the running kernel, through `perf_event_open`.
//!
//! [`plan`] turns the user's wishes into events that the [`kernel`] grants, [`counters`] opens them,
//! and a thread [`drain`]s their rings into rounds of records in time order. Where BPF is permitted,
//! [`deep`] copies what the kernel's stack dumps lack.

mod attr;
mod capture;
mod counters;
mod deep;
mod drain;
mod events;
mod kernel;
mod metadata;
mod plan;
mod refusal;
mod ring;
mod round;
pub mod synthesize;
mod sys;
mod target;
mod tracefs;
mod waits;

pub use attr::NATIVE;
pub use deep::{Copier, MAX_DEPTH, PAGE_SIZE, Walked};
pub use kernel::{Kernel, description, now};
pub use plan::{Rate, Sampling};
pub use refusal::paranoid_cure;
pub use round::{Captured, Round};
pub use target::Target;

use super::perf::metadata::Metadata;
use super::process::Process;
use crate::images::Machine;
use crate::text::printable;
use crate::warnings::Warnings;
use anyhow::{Context, Result};
use counters::{Counters, Events};
use drain::Drainer;
use plan::Plan;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, WaitId, WaitIdOptions, getrlimit, pidfd_open, setrlimit,
    waitid,
};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use waits::Waits;

/// A recording that is under way. As an iterator, it waits for each round until the recording ends.
pub struct Session {
    pub target: Target,
    pub kernel: Kernel,
    pub metadata: Metadata,
    /// The BPF program, or why there is none.
    pub copier: std::io::Result<Copier>,
    waits: Option<Waits>,
    rounds: Receiver<Round>,
    backlog: Arc<AtomicUsize>,
    /// The size of the last round, which counts as backlog until the next is asked for.
    lent: usize,
    start_time: u64,
    latest_time: u64,
    has_described_start: bool,
}

impl Session {
    /// Starts to record, until `stop` is set or the command or the target has ended. With another
    /// target than itself, the command only sets the time.
    pub fn start(
        (target, command): (Target, Option<Command>),
        sampling: &Sampling,
        machine: &Machine,
        warnings: &Warnings,
        stop: Arc<AtomicBool>,
    ) -> Result<(Self, Option<Child>)> {
        let (target, kernel) = (target.checked()?, Kernel::probe(machine)?);
        let mut plan = Plan::new(sampling, &kernel, warnings)?;
        // Each event on each CPU is an open file.
        let usual_limit = getrlimit(Resource::Nofile);
        let raised_limit = Rlimit { current: usual_limit.maximum, ..usual_limit };
        _ = setrlimit(Resource::Nofile, raised_limit);
        let mut counters = Counters::new(&kernel, sampling.ring_size)?;
        let copier =
            Copier::load(&kernel).and_then(|copier| counters.connect(&copier).map(|()| copier));
        copier.iter().for_each(|copier| plan.leave_stacks_to(copier));
        let events =
            Events { plan: &plan, tracking: kernel.tracking, copier: copier.as_ref().ok() };
        let open_and_launch = || {
            counters.open(&target, &events)?;
            _ = setrlimit(Resource::Nofile, usual_limit);
            let child = command.map(launch).transpose();
            _ = setrlimit(Resource::Nofile, raised_limit);
            child
        };
        // A thread of its own sees to it that no other child of ours inherits the events.
        let child = thread::scope(|scope| scope.spawn(open_and_launch).join());
        let child = child.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        if target != Target::Command {
            counters.enable();
        }

        let (metadata, backlog) = (metadata::of(&plan, &kernel), Arc::<AtomicUsize>::default());
        let bounds = copier.as_ref().ok().map(|copier| copier.bounds.clone());
        let mut drainer = Drainer::new(counters, metadata.events.clone(), bounds, backlog.clone());
        let (sender, rounds) = mpsc::channel();
        let (watched, pid) = (target.clone(), child.as_ref().map(Pid::from_child));
        drainer.command = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let has_ended = move || {
            stop.load(Ordering::Relaxed) || pid.is_some_and(has_exited) || watched.has_ended()
        };
        let start_time = kernel::now();
        thread::Builder::new()
            .name("xunwind-rings".into())
            .spawn(move || drainer.run(&sender, has_ended))?;
        let waits = plan.switches.map(|event| Waits::new(event, kernel.can_be_sampled));
        let session = Self {
            target,
            kernel,
            metadata,
            copier,
            waits,
            rounds,
            backlog,
            lent: 0,
            start_time,
            latest_time: start_time,
            has_described_start: false,
        };
        Ok((session, child))
    }

    pub fn has_wall_time(&self) -> bool {
        self.waits.is_some()
    }

    /// `/proc` shows only two registers of a blocked thread. Where those were too few, this has the
    /// thread block anew, so that the kernel samples it with all of them.
    pub fn sample_again(&self, tid: u32) {
        if self.kernel.can_be_sampled
            && !self.target.is_system_wide()
            && let Ok(process) = Process::open(tid)
        {
            process.restart_wait(tid);
        }
    }

    /// What was there before us. The events are enabled already, so no change can slip between.
    fn first_round(&mut self) -> Round {
        let mut records =
            if self.kernel.can_be_sampled { synthesize::kernel() } else { Vec::new() };
        for process in self.target.running() {
            records.extend(synthesize::process(&process, 0));
            if let Some(waits) = &mut self.waits {
                waits.add_running(&process, self.start_time);
            }
        }
        Round { records, until: self.start_time, ..Round::default() }
    }
}

impl Iterator for Session {
    type Item = Round;

    fn next(&mut self) -> Option<Round> {
        if !std::mem::replace(&mut self.has_described_start, true) {
            return Some(self.first_round());
        }
        self.backlog.fetch_sub(std::mem::take(&mut self.lent), Ordering::Relaxed);
        let Ok(mut round) = self.rounds.recv() else {
            let records = self.waits.as_mut()?.finish(self.latest_time);
            return (!records.is_empty()).then(|| Round {
                records,
                until: self.latest_time,
                ..Round::default()
            });
        };
        (self.lent, self.latest_time) =
            (round.records.iter().map(Captured::size).sum(), round.until);
        if let Some(waits) = &mut self.waits {
            waits.complete(&mut round);
        }
        Some(round)
    }
}

fn launch(mut command: Command) -> Result<Child> {
    let child = command.spawn();
    child.with_context(|| {
        format!("cannot run {}", printable(command.get_program().as_encoded_bytes()))
    })
}

/// Leaves the child for its owner to reap.
fn has_exited(child: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(child), options), Ok(None))
}

//! Samples straight from the running kernel, through `perf_event_open`.
//!
//! A [`System`] is the thin layer that opens events and yields raw records, `/proc` and the time.
//! Everything else here is logic above it:
//!
//! - `plan` turns the user's wishes into events that the `kernel` grants.
//! - `counters` opens them, and `drain` empties their `rings` into rounds in time order.
//! - `interpreters` has their frames copied at each sample.
//! - `waits` and `unsampled` add a sample for all time that has none.
//! - `wakers` tells who ended each wait.

mod backlog;
mod blocked;
mod bounds;
mod capture;
mod counters;
mod cpus;
mod drain;
mod duplicates;
pub mod events;
mod interpreters;
mod kernel;
mod losses;
mod metadata;
mod pages;
mod plan;
pub mod refusal;
mod rings;
mod roots;
mod round;
mod rounds;
mod set_uid;
pub mod synthesize;
mod target;
pub mod tracefs;
mod unsampled;
mod waits;
mod wakers;

pub use bounds::{StackBounds, Walked};
pub use kernel::{Kernel, description};
pub use metadata::clock_data;
pub use plan::{Rate, Sampling};
pub use refusal::paranoid_cure;
pub use round::{Captured, Count, Round, SampleKind, Stamp};
pub use target::{Target, has_ended};

use anyhow::Result;
use blocked::TrialUnwinder;
use capture::Capturer;
use counters::Counters;
use drain::{Drainer, Ending};
use duplicates::Duplicates;
use interpreters::Interpreters;
use losses::Losses;
use plan::Plan;
use rings::Rings;
use roots::Roots;
use rounds::Rounds;
use set_uid::{LAUNCHER_NAME, SetUidWatch};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use unsampled::Account;
use waits::Waits;
use wakers::Wakers;
use xunwind_capture::system::{BpfError, CopySettings, MAX_DEPTH, StackCopy, System};
use xunwind_engine::images::Machine;
use xunwind_engine::plugins::Feature;
use xunwind_formats::perf::metadata::Metadata;
use xunwind_model::warnings::Warnings;

/// What is to be recorded.
pub struct Request {
    pub target: Target,
    pub sampling: Sampling,
    /// Setting it ends the recording.
    pub stop: Arc<AtomicBool>,
}

/// A recording that is under way.
pub struct Session {
    pub system: Arc<dyn System>,
    pub target: Target,
    pub kernel: Kernel,
    pub metadata: Arc<Metadata>,
    pub warnings: Arc<Warnings>,
    pub stack_bounds: StackBounds,
    pub interpreters: Interpreters,
    /// Why stacks may be cut, and what would give more of them.
    pub cure_for_cuts: String,
    rounds: Rounds,
    waits: Option<Waits>,
    wakers: Option<Wakers>,
    accounts: Vec<Account>,
    stage: Stage,
}

enum Stage {
    /// With the time at which the events were enabled.
    Starting(u64),
    Running,
    /// With the time of the end.
    Ended(u64),
}

impl Session {
    /// Starts to record, until `stop` is set or the command or the target has ended.
    ///
    /// `launch` starts the command if there is one, and returns its pid. With another target than
    /// itself, the command only sets the time.
    pub fn start(
        system: Arc<dyn System>,
        Request { target, sampling, stop }: Request,
        machine: &Machine,
        launch: impl FnOnce() -> Result<Option<u32>> + Send,
    ) -> Result<Self> {
        let (target, kernel) = (target.checked(&*system)?, Kernel::probe(&*system, machine)?);
        let warnings = Arc::<Warnings>::default();
        let mut plan = Plan::new(&*system, &sampling, &kernel, &warnings)?;
        let rings = Rings::map(&*system, &kernel, &sampling)?;
        let (stack_copy, cure_for_cuts) = load_stack_copy(&*system, &kernel, &plan, &warnings);
        if let Some(program) = &stack_copy {
            plan.set_dump_size(program.dump_size());
        }
        let mut interpreters = Interpreters::new(
            system.clone(),
            stack_copy.clone(),
            &plan.events[0],
            warnings.clone(),
        );
        // Otherwise their first samples would lack the interpreter's frames.
        for process in target.running(&*system) {
            interpreters.add_running(&process, machine);
        }
        let plan = Arc::new(plan);
        let wanted = (plan.clone(), target.clone());
        let mut counters = Counters::new(
            system.clone(),
            &kernel,
            wanted,
            rings,
            stack_copy.clone(),
            warnings.clone(),
        );

        // A thread of its own sees to it that no other child of ours inherits the events.
        let open_and_launch = || anyhow::Ok((counters.open()?, system.now(), launch()?));
        let (late_tids, start_time, command) = thread::scope(|scope| {
            let launcher = thread::Builder::new().name(LAUNCHER_NAME.into());
            let launched = launcher.spawn_scoped(scope, open_and_launch)?.join();
            launched.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        if let Some(pid) = command {
            system.watch_command(pid);
        }

        let metadata = Arc::new(metadata::of(&plan, &kernel, system.now()));
        let has_threads = !target.is_system_wide();
        let mut duplicates = Duplicates::default();
        duplicates.expect(late_tids);
        let recorded_command = command.filter(|_| target == Target::Command);
        let roots = Arc::new(Roots::new(kernel.layout.sp_slot));
        let drainer = Drainer::new(
            system.clone(),
            (counters, duplicates),
            (
                Capturer::new(metadata.events.clone(), plan.switches, roots.clone()),
                Losses::new(&plan),
            ),
            kernel.online_cpus.len(),
            has_threads
                .then(|| SetUidWatch::new(system.clone(), recorded_command, warnings.clone())),
            Ending { target: target.clone(), command, stop },
        );
        let account =
            |event| Account::new(system.clone(), event, kernel.online_cpus.len(), has_threads);
        let waits =
            |event| Waits::new(system.clone(), event, kernel.can_be_sampled, warnings.clone());
        Ok(Self {
            accounts: (0..).zip(&plan.events).filter_map(account).collect(),
            waits: plan.switches.map(waits),
            wakers: Wakers::new(&*system, &metadata.events),
            stack_bounds: StackBounds::new(system.clone(), stack_copy, roots),
            rounds: Rounds::new(drainer),
            stage: Stage::Starting(start_time),
            system,
            target,
            kernel,
            metadata,
            warnings,
            interpreters,
            cure_for_cuts,
        })
    }

    /// From now on, the rings are drained while the caller works on earlier rounds.
    pub fn drain_on_own_thread(&mut self) -> std::io::Result<()> {
        self.rounds.move_to_thread()
    }

    pub fn has_wall_time(&self) -> bool {
        self.waits.is_some()
    }

    pub fn is_wakeup(&self, sample: &Captured) -> bool {
        self.wakers.as_ref().is_some_and(|wakers| wakers.index == sample.stamp.event)
    }

    /// Waits for the next round. `None` after the last.
    pub fn next_round(&mut self) -> Option<Round> {
        let mut round = match self.stage {
            Stage::Starting(time) => self.first_round(time),
            Stage::Running => self.rounds.next(),
            Stage::Ended(until) => {
                let waits = self.waits.as_mut().filter(|waits| waits.has_unwritten())?;
                let records = waits.confirm_after_end(&self.rounds.aftermath());
                return Some(Round { records, until, ..Round::default() });
            }
        };
        self.interpreters.complete(&mut round);
        if let Some(waits) = &mut self.waits {
            waits.complete(&mut round);
            if let Some(wakers) = &mut self.wakers {
                wakers.complete(&mut round, |tid| waits.follows(tid));
            }
        }
        for account in &mut self.accounts {
            account.complete(&mut round);
        }
        self.describe_attached(&mut round);
        self.stage = if round.is_last { Stage::Ended(round.until) } else { Stage::Running };
        Some(round)
    }

    /// Reads the stacks of the blocked threads that have no sample. Call it after each round.
    pub fn read_blocked_stacks(&mut self, unwind: &mut TrialUnwinder<'_>) {
        if let Some(waits) = &mut self.waits {
            waits.read_stacks(unwind);
        }
    }

    /// Of the table that has the most.
    pub fn followed_thread_count(&self) -> usize {
        let counts = self.accounts.iter().map(Account::thread_count);
        counts.chain(self.waits.as_ref().map(Waits::thread_count)).max().unwrap_or(0)
    }

    /// What was there before us.
    fn first_round(&self, until: u64) -> Round {
        let running = self.target.running(&*self.system);
        let mut round = Round { until, ..Round::default() };
        round.attached.extend(running.iter().map(|process| process.pid));
        if self.kernel.can_be_sampled {
            round.records = synthesize::kernel(&*self.system);
        }
        round
    }

    /// Their events are enabled already, so no change can slip between.
    fn describe_attached(&mut self, round: &mut Round) {
        let time = if let Stage::Starting(_) = self.stage { 0 } else { round.until };
        for process in round.attached.iter().flat_map(|&pid| self.system.process(pid)) {
            round.records.extend(synthesize::process(&process, time, false));
            for account in &mut self.accounts {
                account.add_running(&process, round.until);
            }
            if let Some(waits) = &mut self.waits {
                // The wait's sample stands just before this, and after the process's mappings.
                waits.add_running(&process, round.until + 2);
            }
        }
    }
}

/// The BPF program if the kernel takes it, and in any case the cure for cut stacks.
fn load_stack_copy(
    system: &dyn System,
    kernel: &Kernel,
    plan: &Plan,
    warnings: &Warnings,
) -> (Option<Arc<dyn StackCopy>>, String) {
    let facts = &kernel.abi.facts;
    let Some(stack_pointer) = facts.user_stack_pointer.into_option() else {
        return (None, kernel.abi.plugin.lacks(Feature::DeepStacks).to_string());
    };
    let settings = CopySettings {
        stack_pointer,
        goroutine_offset: facts.goroutine_offset.into_option(),
        is_64: kernel.abi.sheet.register_size == 8,
        cpu_limit: kernel.cpu_limit,
        time_budget: plan.copy_time_budget(system),
    };
    match system.load_stack_copy(&settings) {
        Ok(program) if settings.time_budget.is_some() => {
            let cure =
                "a counter's interrupt has little time for copying, and `-e cpu-clock` has more";
            (Some(program), cure.into())
        }
        Ok(program) => {
            let limit = MAX_DEPTH >> 20;
            let cure = format!(
                "at a page that was not in memory, at {limit} MiB, or at the size that -m sets"
            );
            (Some(program), cure)
        }
        Err(error) => {
            if let BpfError::Rejected(log) = &error {
                warnings.add(format!(
                    "stacks end at 64 KiB, because the kernel's verifier has rejected our BPF \
                     program; please report this: {log}"
                ));
            }
            (None, refusal::bpf_cure(system, &error))
        }
    }
}

//! The recorder as the pipeline's source.
//!
//! One thread takes each record in turn: it follows the processes, unwinds the samples, and shows
//! the result to [`Consumer`]s, such as the writer of perf.data and the live viewer. Most samples
//! are unwound `ahead` of their turn, which on a large machine other threads do.

mod ahead;
mod beyond_dump;
mod binaries;
mod changed;
mod jit_logs;
mod outcome;
mod reread;
mod samples;

pub use binaries::is_unstripped;
pub use changed::has_changed;
pub use outcome::Outcome;

use crate::session;
use crate::session::{Captured, Request, Round, SampleKind, Session, Stamp};
use ahead::Ahead;
use anyhow::Result;
use beyond_dump::{BeyondDump, RunningProcesses};
use binaries::Binaries;
use changed::ChangedBinaries;
use jit_logs::JitLogs;
use reread::Rereader;
use samples::{SampleReader, fields_of};
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use xunwind_capture::system::System;
use xunwind_engine::engine::{Engine, Live, Settings};
use xunwind_engine::plugins::Plugins;
use xunwind_engine::processes::{Mapping, ModuleKind, jit_log_of};
use xunwind_engine::unwind::{CallStack, frame_chain_in, may_hold_interpreter};
use xunwind_formats::perf::SampleRecord;
use xunwind_formats::perf::metadata::Metadata;
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::Change;
use xunwind_model::sample::Mode;

/// In nanoseconds: how much is lost at most if we are killed, beside what waits to be unwound.
const FLUSH_INTERVAL: u64 = 250_000_000;
/// Samples still come from a process after its exit, so it is remembered this long.
const EXIT_DELAY: u64 = 500_000_000;

/// What is done with a recording while it is made. An error ends the recording.
pub trait Consumer: Send {
    /// `engine` knows the sites of the stack.
    fn sample(&mut self, engine: &Engine, sample: SampleRecord<'_>, stack: &CallStack);

    /// From the next sample on there is another engine, whose ids of sites and modules start again.
    fn forget_sites(&mut self);

    /// Any record but a sample.
    fn perf_record(&mut self, _captured: &Captured) {}

    /// Adds the processes whose perf maps and jitdumps it has come to need.
    fn want_jit_logs(&mut self, _pids: &mut BTreeSet<u32>) {}

    /// `bytes` are the contents of a log from `offset` on.
    fn jit_log(&mut self, _name: &Path, _offset: u64, _bytes: &[u8]) {}

    fn end_round(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Is called four times a second, and at the end. All records up to `now` have been given.
    fn flush(&mut self, now: u64) -> io::Result<()>;

    /// Is called after a flush. Returns whether it has begun another file, which needs the JIT logs
    /// from their start.
    fn switch_output(&mut self, _now: u64) -> io::Result<bool> {
        Ok(false)
    }
}

type Consumers<'a, 'b> = [&'a mut (dyn Consumer + 'b)];

/// None of these may grow with the length of a recording.
#[derive(Debug)]
pub struct TableSizes {
    pub processes: usize,
    pub threads: usize,
    pub modules: usize,
}

pub struct LiveSource {
    session: Session,
    live: Live,
    ahead: Ahead,
    binaries: Binaries,
    changed_binaries: ChangedBinaries,
    jit_logs: JitLogs,
    /// The processes whose logs consumers have asked for since the last flush.
    wanted_jit_logs: BTreeSet<u32>,
    rereader: Rereader,
    reader: SampleReader,
    running: RunningProcesses,
    /// The processes whose last thread has exited, after the time of that.
    exited: VecDeque<(u64, u32)>,
    /// The end of the last round.
    until: u64,
    outcome: Outcome,
}

impl LiveSource {
    /// See [`Session::start`].
    pub fn start(
        system: Arc<dyn System>,
        request: Request,
        (plugins, settings): (Arc<Plugins>, Settings),
        launch: impl FnOnce() -> Result<Option<u32>> + Send,
    ) -> Result<Self> {
        let live = Live::new(session::description(), plugins, settings)?.with_current_code();
        let images = live.engine().images();
        let places = images.stored_files().clone();
        let jit_logs = JitLogs::new(places, system.procfs(), (SystemTime::now(), system.now()));
        let session = Session::start(system.clone(), request, &images.machine, launch)?;
        Ok(Self {
            outcome: Outcome::new(&session),
            rereader: Rereader::new(system.clone(), session.target.is_system_wide()),
            binaries: Binaries::new(system),
            ahead: Ahead::new(session.kernel.online_cpus.len()),
            session,
            live,
            changed_binaries: ChangedBinaries::default(),
            jit_logs,
            wanted_jit_logs: BTreeSet::new(),
            reader: SampleReader::default(),
            running: RunningProcesses::default(),
            until: 0,
            exited: VecDeque::new(),
        })
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.session.metadata
    }

    /// How many entries its tables of processes, threads and modules have.
    pub fn table_sizes(&self) -> TableSizes {
        let processes = self.live.processes().pids().count();
        TableSizes {
            processes: processes.max(self.binaries.parents.len()).max(self.exited.len()),
            threads: self.session.followed_thread_count(),
            modules: self.live.engine().images().modules.count(),
        }
    }

    /// See [`Session::drain_on_own_thread`].
    pub fn drain_on_own_thread(&mut self) -> io::Result<()> {
        self.session.drain_on_own_thread()
    }

    /// Returns when the recording has ended, or a consumer has failed.
    pub fn run(&mut self, consumers: &mut Consumers<'_, '_>) -> io::Result<()> {
        let mut flushed = 0;
        while let Some(round) = self.session.next_round() {
            self.until = round.until;
            let is_last = round.is_last;
            self.take_round(round, consumers);
            consumers.iter_mut().try_for_each(|consumer| consumer.end_round())?;
            self.read_blocked_stacks();
            if self.until.saturating_sub(flushed) >= FLUSH_INTERVAL {
                self.flush(consumers)?;
                // The first flush comes at once, and would leave a file without samples.
                let may_switch = !is_last && flushed != 0;
                flushed = self.until;
                for consumer in consumers.iter_mut().filter(|_| may_switch) {
                    if consumer.switch_output(self.until)? {
                        self.jit_logs.rewind();
                    }
                }
            }
        }
        self.flush(consumers)
    }

    /// Call it once the command has ended too, since a runtime may write its log only then.
    pub fn finish(mut self, consumers: &mut Consumers<'_, '_>) -> io::Result<Outcome> {
        self.read_jit_logs(None, u64::MAX, consumers);
        consumers.iter_mut().try_for_each(|consumer| consumer.flush(self.until))?;
        self.outcome.warnings = [self.session.warnings.take(), self.live.take_warnings()].concat();
        Ok(self.outcome)
    }

    fn take_round(&mut self, mut round: Round, consumers: &mut Consumers<'_, '_>) {
        let stamp = Stamp::of_no_task(round.until);
        let lost_samples = (round.lost.samples > 0).then(|| stamp.lost_samples(round.lost.samples));
        self.outcome.count_losses(round.lost);
        round.records.extend(lost_samples);
        let mut records = round.records.into_iter();
        loop {
            let context = (&self.session, &self.running);
            let stack = self.ahead.next_stack(records.as_slice(), &mut self.live, context);
            let Some(captured) = records.next() else { break };
            self.take_readings_due(captured.stamp.time, consumers);
            if let Some(Change::LostRecords(_)) = captured.change() {
                self.outcome.has_lost_records = true;
                self.rereader.note_loss(self.live.processes(), round.loss_end);
            }
            for described in self.rereader.before(&captured, &self.live) {
                self.take_change(described, consumers);
            }
            if captured.is_sample() {
                self.take_sample(&captured, stack, consumers);
            } else {
                self.take_change(captured, consumers);
            }
        }
        self.take_readings_due(round.until, consumers);
    }

    fn take_readings_due(&mut self, time: u64, consumers: &mut Consumers<'_, '_>) {
        while let Some(captured) = self.rereader.next_due(time) {
            self.take_change(captured, consumers);
        }
    }

    fn take_change(&mut self, mut captured: Captured, consumers: &mut Consumers<'_, '_>) {
        let Stamp { pid, time, .. } = captured.stamp;
        if let Some(change) = captured.change() {
            self.session.interpreters.note_change(&change, &self.live.engine().images().machine);
        }
        match captured.change() {
            Some(Change::Mmap(mmap)) => {
                let log = jit_log_of(&mmap).filter(|_| mmap.mode == Mode::User);
                let start = ProcessAddress(mmap.start);
                if log.is_some_and(|log| self.jit_logs.follow(pid, log)) {
                    self.read_jit_logs(Some(pid), time, consumers);
                }
                self.binaries.map(&mut captured.record, time, &mut self.live);
                self.look_for_interpreter(pid, start);
            }
            Some(change @ Change::Exit { tid }) => {
                self.live.apply(change, time);
                self.session.stack_bounds.forget(tid);
                if self.live.processes().living_threads(pid).next().is_none() {
                    // Java writes its perf map as it exits, and a container may go right after.
                    self.read_jit_logs(Some(pid), time, consumers);
                    self.exited.push_back((time, pid));
                }
            }
            Some(change) => {
                match change {
                    Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                        self.binaries.parents.insert(pid, parent_pid);
                        self.jit_logs.fork(parent_pid, pid, time);
                        self.running.forget(pid);
                    }
                    Change::Comm { pid, tid, is_exec: true, .. } => {
                        self.jit_logs.exec(pid, time);
                        self.running.forget(pid);
                        self.session.stack_bounds.forget(tid);
                    }
                    _ => {}
                }
                self.live.apply(change, time);
            }
            None => {}
        }
        for consumer in consumers.iter_mut() {
            consumer.perf_record(&captured);
        }
    }

    /// In the file that a process has just mapped at this address.
    fn look_for_interpreter(&mut self, pid: u32, start: ProcessAddress) {
        let (images, space) = (self.live.engine().images(), self.live.processes().space(pid));
        if let Some(space) = space
            && let Some(Mapping { module, range, offset }) = space.find(start)
            && module.kind == ModuleKind::File
            && may_hold_interpreter(module.short_name(), space.is_program(module))
            && let Ok(binary) = images.binary(module)
            && let Some(chain) =
                frame_chain_in(&binary.file, (range.start.0, offset.0), &images.machine)
        {
            self.session.interpreters.add(pid, chain, &images.machine);
        }
    }

    /// `unwound` is its stack, if that was unwound ahead.
    fn take_sample(
        &mut self,
        captured: &Captured,
        unwound: Option<CallStack>,
        consumers: &mut Consumers<'_, '_>,
    ) {
        let Self { session, live, .. } = self;
        let (record, Stamp { pid, tid, .. }) = (&captured.record, captured.stamp);
        let Some((fields, event)) = fields_of(captured, &session.metadata) else { return };
        if !unwound.is_some_and(|stack| self.ahead.hand_over(stack, captured, live)) {
            let memory = BeyondDump::new(&*session.system, captured, &self.running);
            let layout = &session.kernel.layout;
            let sample = self.reader.read(captured, (&fields, event), layout, &memory);
            live.unwind_reporting_reset(pid, &sample, || {
                self.changed_binaries = ChangedBinaries::default();
                self.ahead.forget_sites();
                for consumer in consumers.iter_mut() {
                    consumer.forget_sites();
                }
            });
        }

        let stack = self.changed_binaries.reliable_stack(live);
        let record = SampleRecord { record, fields: &fields, event };
        for consumer in consumers.iter_mut() {
            consumer.sample(live.engine(), record, stack);
        }

        // A waker's stack weighs nothing by itself, and has a smaller dump than the others.
        if session.is_wakeup(captured) {
            return;
        }
        self.outcome.count(captured, stack.stop);
        if captured.kind == SampleKind::Taken
            && let Some(walked) = samples::walked(live.stack(), captured)
        {
            let is_living = || live.processes().is_living(pid, tid);
            let root = live.stack().frames.last();
            let starts_thread = || root.is_some_and(|root| live.engine().starts_thread(root.site));
            session.stack_bounds.learn(tid, walked, &captured.stack, is_living, starts_thread);
        }
    }

    fn read_blocked_stacks(&mut self) {
        if !self.session.has_wall_time() {
            return;
        }
        let (metadata, layout) = (self.metadata().clone(), self.session.kernel.layout.clone());
        self.session.read_blocked_stacks(&mut |captured, memory| {
            if let Some((fields, event)) = fields_of(captured, &metadata) {
                let sample = self.reader.read(captured, (&fields, event), &layout, memory);
                self.live.unwind(fields.pid, &sample);
            }
        });
    }

    /// Of a whole system's logs, only those that a consumer needs are read.
    fn read_jit_logs(&mut self, only: Option<u32>, now: u64, consumers: &mut Consumers<'_, '_>) {
        for consumer in consumers.iter_mut() {
            consumer.want_jit_logs(&mut self.wanted_jit_logs);
        }
        let takes_all = !self.session.target.is_system_wide();
        let is_wanted = |pid| takes_all || self.wanted_jit_logs.contains(&pid);
        self.jit_logs.set_clock((SystemTime::now(), self.session.system.now()));
        self.jit_logs.read_new(only, now, is_wanted, |name, offset, bytes| {
            for consumer in consumers.iter_mut() {
                consumer.jit_log(name, offset, bytes);
            }
        });
    }

    fn flush(&mut self, consumers: &mut Consumers<'_, '_>) -> io::Result<()> {
        let now = self.until;
        self.read_jit_logs(None, now, consumers);
        self.wanted_jit_logs.clear();
        self.rereader.find_ended(self.live.processes());
        while let Some((time, pid)) = self.exited.pop_front_if(|(time, _)| *time + EXIT_DELAY < now)
        {
            // It may have come back by an exec, or another process may have its pid.
            if self.live.processes().living_threads(pid).next().is_none() {
                self.live.forget(pid);
                self.jit_logs.forget(pid, time);
                self.binaries.parents.remove(&pid);
                self.rereader.forget(pid);
                self.running.forget(pid);
                self.session.interpreters.forget(pid);
            }
        }
        // A wait that has not ended counts up to the last record.
        if self.session.has_wall_time() {
            self.take_change(Stamp::of_no_task(now).lost_samples(0), consumers);
        }
        consumers.iter_mut().try_for_each(|consumer| consumer.flush(now))
    }
}

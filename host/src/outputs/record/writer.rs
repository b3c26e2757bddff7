//! The thread that takes each record in turn: it follows the processes, unwinds, and writes.

use super::binaries::Binaries;
use super::changed::ChangedBinaries;
use super::file::GrowingFile;
use super::jit_logs::JitLogs;
use super::names::Names;
use super::outcome::Outcome;
use super::samples::{self, SampleUnwinder};
use crate::engine::Live;
use crate::outputs::perf_data::ChainWriter;
use crate::processes::jit_log_of;
use crate::runtimes::jit_runtime_in;
use crate::sources::perf::record::kind;
use crate::sources::perf::sample::Sample;
use crate::sources::process::Process;
use crate::sources::recorder::synthesize::{self, Stamp};
use crate::sources::recorder::{self, Captured, NATIVE, Round, Session};
use crate::sources::{Change, Mode};
use crate::stop::Stop;
use crate::text::{base_name, printable};
use foldhash::HashSet;
use std::collections::VecDeque;
use std::io;
use std::time::SystemTime;

/// In nanoseconds: how much is lost at most if we are killed, beside what waits to be unwound.
const FLUSH_INTERVAL: u64 = 250_000_000;
/// Samples still come from a process after its exit, so it is remembered this long.
const EXIT_DELAY: u64 = 500_000_000;

pub struct Writer {
    session: Session,
    live: Live,
    file: GrowingFile,
    names: Names,
    jit_logs: JitLogs,
    binaries: Binaries,
    changed: ChangedBinaries,
    chains: ChainWriter,
    unwinder: SampleUnwinder,
    /// The engine's count of them at the last sample.
    renewals: u64,
    /// Once mappings have been lost: the processes that have been read from `/proc` since.
    reread: Option<HashSet<u32>>,
    /// The processes whose main thread has exited, after the time of that.
    exited: VecDeque<(u64, u32)>,
    outcome: Outcome,
}

impl Writer {
    pub fn new(
        session: Session,
        live: Live,
        file: GrowingFile,
        names: Names,
        jit_logs: JitLogs,
    ) -> Self {
        Self {
            jit_logs,
            outcome: Outcome::new(&session),
            session,
            live,
            file,
            names,
            binaries: Binaries::new("/proc".into(), Some(crate::sources::recorder::now)),
            changed: ChangedBinaries::default(),
            chains: ChainWriter::new(NATIVE),
            unwinder: SampleUnwinder::default(),
            renewals: 0,
            reread: None,
            exited: VecDeque::new(),
        }
    }

    /// Returns when the recording has ended, or the file takes no more.
    pub fn run(mut self) -> io::Result<Outcome> {
        let (mut flushed, mut now) = (0, 0);
        while let Some(round) = self.session.next() {
            now = round.until;
            self.take_round(round)?;
            if now.saturating_sub(flushed) >= FLUSH_INTERVAL {
                self.flush(now)?;
                flushed = now;
            }
        }
        self.write_jit_logs(None, u64::MAX);
        self.flush(now)?;
        self.outcome.size = self.file.size();
        self.outcome.warnings = self.live.take_warnings();
        if !self.jit_logs.has_kept_any {
            self.outcome.silent_runtimes = self.names.runtimes.iter().copied().collect();
        }
        Ok(self.outcome)
    }

    fn take_round(&mut self, round: Round) -> io::Result<()> {
        let stamp = Stamp::of_no_task(round.until);
        let mut records = round.records.into_iter();
        while let Some(captured) = records.next() {
            records.as_slice().first().inspect(|next| _ = self.prefetch(next));
            self.take(captured);
            self.file.compress_if_due()?;
        }
        if round.lost_samples > 0 {
            self.outcome.lost_samples += round.lost_samples;
            self.take(stamp.lost_samples(round.lost_samples));
        }
        if round.lost_changes > 0 {
            self.outcome.lost_changes += round.lost_changes;
            self.take(stamp.lost_records(round.lost_changes));
            self.reread = Some(HashSet::default());
        }
        Ok(())
    }

    fn take(&mut self, mut captured: Captured) {
        if captured.record.kind == kind::SAMPLE {
            self.take_sample(&captured);
            return;
        }
        let time = captured.time;
        match captured.record.change(NATIVE.big_endian) {
            Some(Change::Mmap(mmap)) => {
                if mmap.mode == Mode::User {
                    self.describe_if_new(mmap.pid, time);
                    if jit_log_of(&mmap).is_some_and(|log| self.jit_logs.follow(mmap.pid, log)) {
                        self.write_jit_logs(Some(mmap.pid), time);
                    }
                }
                let (pid, runtime) = (mmap.pid, jit_runtime_in(base_name(&printable(mmap.name))));
                self.binaries.map(&mut captured.record, time, &mut self.live);
                if runtime.is_some()
                    && let Some(invocation) =
                        Process::open(pid).ok().and_then(|process| process.invocation())
                {
                    self.live.note_invocation(pid, &invocation);
                }
            }
            Some(change) => {
                self.follow(&change, time);
                self.live.apply(change, time);
            }
            None => {}
        }
        self.file.records.extend(&captured.record.bytes);
    }

    fn follow(&mut self, change: &Change<'_>, time: u64) {
        let ended_stack = match *change {
            Change::Fork { pid, parent_pid, .. } => {
                self.describe_if_new(parent_pid, time);
                if pid != parent_pid {
                    self.binaries.parents.insert(pid, parent_pid);
                    self.jit_logs.fork(parent_pid, pid, time);
                }
                None
            }
            Change::Comm { pid, tid, is_exec, .. } => {
                if is_exec {
                    self.jit_logs.exec(pid, time);
                } else {
                    self.describe_if_new(pid, time);
                }
                is_exec.then_some(tid)
            }
            Change::Exit { tid } => {
                if self.live.processes().space(tid).is_some() {
                    // Java writes its perf map as it exits, and a container may go right after.
                    self.write_jit_logs(Some(tid), time);
                    self.exited.push_back((time, tid));
                }
                Some(tid)
            }
            _ => None,
        };
        if let (Some(tid), Ok(copier)) = (ended_stack, &mut self.session.copier) {
            copier.forget(tid);
        }
    }

    /// Reads a process from `/proc` if it has entered our target, or its mappings may have been lost.
    #[inline]
    fn describe_if_new(&mut self, pid: u32, time: u64) {
        let has_entered =
            || self.session.target.is_system_wide() && self.live.processes().space(pid).is_none();
        if time != 0
            && (self.reread.as_mut().is_some_and(|reread| reread.insert(pid)) || has_entered())
            && let Ok(process) = Process::open(pid)
        {
            // With a time of 0, these do not come back here.
            for captured in synthesize::process(&process, time - 1) {
                self.take(Captured { time: 0, ..captured });
            }
        }
    }

    /// Another thread has copied the dump, so it is in no cache of this core.
    fn prefetch(&self, captured: &Captured) -> Option<()> {
        let record = Some(&captured.record).filter(|record| record.kind == kind::SAMPLE)?;
        let event = &self.session.metadata.events[usize::from(record.event)];
        let fields = Sample::parse(record, event, NATIVE.big_endian)?;
        self.live.prefetch(&fields.registers?, &captured.stack)
    }

    fn take_sample(&mut self, captured: &Captured) -> Option<()> {
        let (record, event) = (&captured.record, usize::from(captured.record.event));
        let fields =
            Sample::parse(record, &self.session.metadata.events[event], NATIVE.big_endian)?;
        self.describe_if_new(fields.pid, captured.time);
        let Self { session, live, .. } = self;
        self.unwinder.unwind(
            live,
            captured,
            &fields,
            (&session.metadata.events[event], &session.kernel),
        );
        if std::mem::replace(&mut self.renewals, live.renewals()) != live.renewals() {
            self.chains.forget_sites();
            self.names.forget_sites();
        }
        let stop = self.chains.write(
            live.engine(),
            (record, &fields),
            self.changed.reliable_stack(live),
            &mut self.file.records,
        );
        self.outcome.count(stop);
        if captured.sp_and_pc.is_some() && matches!(stop, Stop::RegisterUnknown(_)) {
            session.sample_again(fields.tid);
        }
        self.names.add_new_sites(live.engine());
        session.copier.as_mut().ok()?.learn(fields.tid, samples::walked(live.stack(), captured)?);
        Some(())
    }

    /// Of a whole system's logs, only those that frames need are kept.
    fn write_jit_logs(&mut self, only: Option<u32>, now: u64) {
        let (needed, takes_all) =
            (&self.names.jit_processes, !self.session.target.is_system_wide());
        self.jit_logs.set_clock((SystemTime::now(), recorder::now()));
        self.jit_logs.read_new(
            only,
            now,
            |pid| takes_all || needed.contains(&pid),
            |name, offset, bytes| self.file.keep(name, offset, bytes),
        );
    }

    fn flush(&mut self, now: u64) -> io::Result<()> {
        self.names.write(|name, offset, lines| self.file.keep(name, offset, lines));
        self.write_jit_logs(None, now);
        self.names.jit_processes.clear();
        while let Some((time, pid)) = self.exited.pop_front_if(|(time, _)| *time + EXIT_DELAY < now)
        {
            // Its other threads may run on.
            if Process::open(pid).ok().is_none_or(|process| process.has_ended()) {
                self.live.forget(pid);
                self.jit_logs.forget(pid, time);
                self.binaries.parents.remove(&pid);
                self.reread.as_mut().map(|reread| reread.remove(&pid));
            }
        }
        // A wait that has not ended counts up to the last record.
        if self.session.has_wall_time() {
            self.take(Stamp::of_no_task(now).lost_samples(0));
        }
        self.file.flush()
    }
}

//! Having an interpreter's frames copied at the moment of each sample, since they cannot be read later.
//!
//! The BPF program does that without stopping anything. Without one, the interpreter's process is
//! traced, and its threads stop at samples of their own, which take the place of the usual ones.

use super::pages::Pages;
use super::plan::PlannedEvent;
use super::round::{Captured, Round, SampleKind, Stamp};
use foldhash::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use xunwind_capture::process::Process;
use xunwind_capture::system::attr::Attr;
use xunwind_capture::system::{
    BpfError, Interpreter, StackCopy, StopRequest, StoppedThread, Stops, System,
};
use xunwind_engine::images::Machine;
use xunwind_engine::runtimes::frame_chain::FrameChain;
use xunwind_engine::unwind::{frame_chain_in, may_hold_interpreter};
use xunwind_formats::perf::event::{field, flag};
use xunwind_formats::snapshot::RegisterLayout;
use xunwind_model::change::Change;
use xunwind_model::text::{base_name, printable};
use xunwind_model::warnings::Warnings;

/// A thread's usual samples count again once this many have come without a stop. The two kinds come at
/// one rate, but not in step.
const MAX_REPLACED_IN_A_ROW: u32 = 3;
/// The bits of a record's `misc` that give the processor's mode, and their value for user mode.
const MODE_MASK: u16 = 7;
const MODE_USER: u16 = 2;

pub struct Interpreters {
    system: Arc<dyn System>,
    warnings: Arc<Warnings>,
    /// `None` if threads have to be stopped.
    stack_copy: Option<Arc<dyn StackCopy>>,
    /// The first event, in the form that only signals. Empty if a signal could interrupt a system call.
    signalling: Vec<Attr>,
    has_period_field: bool,
    processes: HashMap<u32, Known>,
    /// The threads of traced processes, by id.
    threads: HashMap<u32, TracedThread>,
}

struct Known {
    chain: FrameChain,
    tracing: Tracing,
}

enum Tracing {
    Needless,
    /// It is traced from its next sample on. Most children of an interpreter execute another program
    /// before that.
    Wanted(Arc<RegisterLayout>),
    Active(Arc<RegisterLayout>, Box<dyn Stops>),
}

struct TracedThread {
    /// Its last usual sample, whose weight and CPU its stops take over.
    last: (Stamp, u64),
    /// How many more of those are left out.
    to_replace: u32,
}

impl Interpreters {
    pub fn new(
        system: Arc<dyn System>,
        stack_copy: Option<Arc<dyn StackCopy>>,
        event: &PlannedEvent,
        warnings: Arc<Warnings>,
    ) -> Self {
        let signalling = |Attr { pmu, config, period_or_frequency, flags, .. }: Attr| {
            let attr = Attr { config, period_or_frequency, ..Attr::new(pmu, 0) };
            Attr { flags: attr.flags | flags & 1 << flag::FREQUENCY, ..attr }
        };
        let attrs = event.parts.iter().map(|part| part.attr);
        Self {
            signalling: attrs
                .filter(|attr| attr.is_clock() || attr.is_hardware())
                .map(signalling)
                .collect(),
            has_period_field: event.attr.sample_type & field::PERIOD != 0,
            system,
            warnings,
            stack_copy,
            processes: HashMap::default(),
            threads: HashMap::default(),
        }
    }

    /// Looks for an interpreter in a process that is running already.
    pub fn add_running(&mut self, process: &Process, machine: &Machine) {
        let (regions, program) =
            (process.code_regions().unwrap_or_default(), process.program_path());
        let chain = regions.iter().find_map(|region| {
            let is_program = Some(&region.name) == program.as_ref();
            if !may_hold_interpreter(base_name(&printable(&region.name)), is_program) {
                return None;
            }
            frame_chain_in(&process.binary(region)?, (region.range.start, region.offset), machine)
        });
        if let Some(chain) = chain {
            self.add(process.pid, chain, machine);
        }
    }

    pub fn add(&mut self, pid: u32, chain: FrameChain, machine: &Machine) {
        if self
            .processes
            .get(&pid)
            .is_some_and(|known| known.chain.interpreters == chain.interpreters)
        {
            return;
        }
        let Ok(process) = self.system.process(pid) else { return };
        let layout =
            || RegisterLayout::choose(machine, process.elf().ok()?, None).ok().map(Arc::new);
        let tracing = match &self.stack_copy {
            Some(program) => {
                self.start_copying(&**program, &process, chain);
                Tracing::Needless
            }
            None if self.signalling.is_empty() => {
                self.warn("without BPF they can be read only for a clock or a hardware event");
                Tracing::Needless
            }
            None => layout().map_or(Tracing::Needless, Tracing::Wanted),
        };
        self.processes.insert(pid, Known { chain, tracing });
    }

    fn start_copying(&self, program: &dyn StackCopy, process: &Process, chain: FrameChain) {
        let Some(namespace) = process.pid_namespace() else { return };
        let interpreter = Interpreter { chain, namespace, seed: self.system.now().rotate_left(32) };
        match program.set_interpreter(process.pid, Some(interpreter)) {
            Ok(()) | Err(BpfError::OldKernel) => {}
            Err(BpfError::Refused(error)) => {
                self.warn(&format!("the kernel refuses to copy them: {error}"));
            }
            Err(BpfError::Rejected(log)) => {
                self.warn(&format!(
                    "the kernel's verifier has rejected our BPF program; please report this: {log}"
                ));
            }
        }
    }

    fn warn(&self, cause: &str) {
        self.warnings.add(format!("an interpreter's own frames are missing, as {cause}"));
    }

    /// Follows forks and execs.
    pub fn note_change(&mut self, change: &Change<'_>, machine: &Machine) {
        match *change {
            Change::Comm { pid, is_exec: true, .. } => self.forget(pid),
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.forget(pid);
                if let Some(parent) = self.processes.get(&parent_pid) {
                    self.add(pid, parent.chain, machine);
                }
            }
            Change::Exit { tid } => _ = self.threads.remove(&tid),
            _ => {}
        }
    }

    pub fn forget(&mut self, pid: u32) {
        if self.processes.remove(&pid).is_some()
            && let Some(program) = &self.stack_copy
        {
            _ = program.set_interpreter(pid, None);
        }
    }

    /// Puts the samples of stopped threads in the place of their usual ones. After the last round,
    /// every process is let go.
    pub fn complete(&mut self, round: &mut Round) {
        if self.stack_copy.is_some() || self.processes.is_empty() {
            return;
        }
        let mut stops = Vec::new();
        for known in self.processes.values_mut() {
            if let Tracing::Active(layout, tracer) = &known.tracing {
                if tracer.lacks_descriptors() {
                    let cause = "as each needs two open files: raise `ulimit -n`";
                    self.warnings.add(format!("some threads lack Python's frames, {cause}"));
                }
                let has_ended = tracer.has_ended();
                stops.extend(tracer.take(round.until));
                // If its exec fails, it goes on as an interpreter.
                if has_ended {
                    known.tracing = Tracing::Wanted(layout.clone());
                }
            }
        }
        stops.sort_by_key(|stop| stop.time);
        let mut stops = stops.into_iter().peekable();
        let mut sampled = Vec::new();
        for captured in std::mem::take(&mut round.records) {
            while let Some(stop) = stops.next_if(|stop| stop.time < captured.stamp.time) {
                round.records.extend(self.sample_of(stop));
            }
            match captured.change() {
                Some(Change::Comm { pid, is_exec: true, .. }) => {
                    sampled.retain(|&other| other != pid);
                }
                _ if self.is_replaced(&captured, &mut sampled) => continue,
                _ => {}
            }
            round.records.push(captured);
        }
        round.records.extend(stops.filter_map(|stop| self.sample_of(stop)));
        if round.is_last {
            return self.processes.clear();
        }
        for pid in sampled {
            self.start_tracing(pid);
        }
    }

    /// Adds its process to `sampled` if that waits to be traced.
    fn is_replaced(&mut self, captured: &Captured, sampled: &mut Vec<u32>) -> bool {
        let Captured { stamp, record, period, .. } = captured;
        if !captured.is_sample() || stamp.event != 0 || record.misc & MODE_MASK != MODE_USER {
            return false;
        }
        match self.processes.get(&stamp.pid).map(|known| &known.tracing) {
            None | Some(Tracing::Needless) => return false,
            Some(Tracing::Wanted(_)) if !sampled.contains(&stamp.pid) => sampled.push(stamp.pid),
            Some(_) => {}
        }
        let last = (*stamp, *period);
        let thread = self.threads.entry(stamp.tid).or_insert(TracedThread { last, to_replace: 0 });
        let is_replaced = thread.to_replace > 0;
        *thread = TracedThread { last, to_replace: thread.to_replace.saturating_sub(1) };
        is_replaced
    }

    /// `None` for a thread that has had no usual sample, which tells what a stop weighs.
    fn sample_of(&mut self, stop: StoppedThread) -> Option<Captured> {
        let StoppedThread { tid, time, registers, stack, thread_state, pieces } = stop;
        let thread = self.threads.get_mut(&tid)?;
        thread.to_replace = MAX_REPLACED_IN_A_ROW;
        let (stamp, period) = thread.last;
        let kind = SampleKind::Stopped { pc: registers.pc };
        Some(Captured {
            period,
            stack: stack.into(),
            pages: Pages::new(pieces, thread_state),
            registers: Some(registers.into()),
            ..stamp.at(time).sample(kind, self.has_period_field.then_some(period))
        })
    }

    fn start_tracing(&mut self, pid: u32) {
        let Some(Known { chain, tracing: Tracing::Wanted(layout) }) = self.processes.get(&pid)
        else {
            return;
        };
        let (chain, layout) = (*chain, layout.clone());
        let tracing = match self.trace(pid, chain, layout.clone()) {
            Ok(tracer) => Tracing::Active(layout, tracer),
            Err(error) => {
                log::debug!("cannot trace process {pid}: {error}");
                let process = self.system.process(pid).ok().filter(|process| !process.has_ended());
                if let Some(process) =
                    process.filter(|_| error.kind() == ErrorKind::PermissionDenied)
                {
                    self.warn(&process.why_refused());
                }
                Tracing::Needless
            }
        };
        self.processes.insert(pid, Known { chain, tracing });
    }

    fn trace(
        &self,
        pid: u32,
        chain: FrameChain,
        registers: Arc<RegisterLayout>,
    ) -> io::Result<Box<dyn Stops>> {
        let process = self.system.process(pid)?;
        // It may have executed another program since its sample.
        if !process.regions()?.iter().any(|region| region.range.contains(&chain.interpreters)) {
            return Err(io::Error::other("it is no interpreter any more"));
        }
        self.system.stop_at_samples(StopRequest {
            process,
            chain,
            events: self.signalling.clone(),
            registers,
        })
    }
}

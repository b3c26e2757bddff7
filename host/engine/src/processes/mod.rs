//! The recorded machine's threads and address spaces, as they change.

mod files;
mod jit;
mod located_files;
mod modules;
mod perf_maps;
mod process;
mod space;
mod tree;
pub mod unsampled;

pub use crate::images::module::{
    LOST_NAME, Module, ModuleId, ModuleKind, is_anonymous, is_file, jit_log_of, perf_map_name,
};
pub use files::Files;
pub use located_files::LocatedFiles;
pub use modules::Modules;
pub use space::AddressSpace;
pub use tree::Mapping;

use foldhash::{HashMap, HashSet};
use process::{Process, ProcessKey};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use xunwind_model::address::{FileOffset, ProcessAddress};
use xunwind_model::change::{Change, Mmap};
use xunwind_model::sample::Mode;
use xunwind_model::text::printable;

/// Samples still come from a thread after its EXIT, so it is forgotten only this many exits later.
const REMEMBERED_EXITS: usize = 16 << 10;

/// A thread at one moment.
#[derive(Clone)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    pub space: Arc<AddressSpace>,
    pub kernel: Arc<AddressSpace>,
}

/// What the kernel dropped because perf did not keep up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    pub records: u64,
    pub samples: u64,
}

struct Thread {
    pid: u32,
    comm: Option<Arc<str>>,
}

/// The state of a machine, which follows from the changes that have been applied to it.
#[derive(Default)]
pub struct Processes {
    pub modules: Modules,
    pub lost: Lost,
    pub jit: jit::JitSchedule,
    pub files: Option<Box<dyn Files>>,
    threads: HashMap<u32, Thread>,
    /// Whether the processes' code can be read as they run, which serves better than a jitdump that lags.
    pub has_current_code: bool,
    processes: HashMap<u32, Process>,
    /// By pid, how many of the threads that are remembered are its own.
    thread_counts: HashMap<u32, usize>,
    /// The pid and the tid of each thread that has not exited.
    living: BTreeSet<(u32, u32)>,
    /// The processes whose libraries a lost record may replace.
    with_transient_libraries: HashSet<u32>,
    kernel: Arc<AddressSpace>,
    /// The tids of the latest threads to exit, oldest first.
    exited: VecDeque<u32>,
}

impl Processes {
    pub fn task(&self, pid: u32, tid: u32) -> Task {
        let comm = self.threads.get(&tid).and_then(|thread| thread.comm.clone());
        let unnamed =
            || if tid == 0 { "swapper".into() } else { format!(":{}", tid as i32).into() };
        self.named_task(pid, tid, comm.unwrap_or_else(unnamed))
    }

    /// A process as a whole, for work that needs no thread's name.
    pub fn process_task(&self, pid: u32) -> Task {
        self.named_task(pid, pid, Arc::default())
    }

    fn named_task(&self, pid: u32, tid: u32, comm: Arc<str>) -> Task {
        let space = self.processes.get(&pid).map(|process| process.space.clone());
        Task { pid, tid, comm, space: space.unwrap_or_default(), kernel: self.kernel.clone() }
    }

    pub fn space(&self, pid: u32) -> Option<&AddressSpace> {
        Some(&self.processes.get(&pid)?.space)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn living_threads(&self, pid: u32) -> impl Iterator<Item = u32> {
        self.living.range((pid, 0)..=(pid, u32::MAX)).map(|&(_, tid)| tid)
    }

    pub fn is_living(&self, pid: u32, tid: u32) -> bool {
        self.living.contains(&(pid, tid))
    }

    /// The modules that some process maps, or has inherited JIT code from.
    pub fn mapped_modules(&self) -> HashSet<ModuleId> {
        let mut mapped = HashSet::default();
        for space in self.processes.values().map(|process| &process.space).chain([&self.kernel]) {
            for module in space.mappings().map(|mapping| &mapping.module).chain(&space.program) {
                mapped.extend(module.with_parents(&self.modules.list).map(|module| module.id));
            }
        }
        mapped
    }

    /// Forgets the modules that no process maps, except the `spared`. The remaining modules get new
    /// ids, and are returned by their old ones.
    pub fn drop_unmapped_modules(&mut self, spared: &[ModuleId]) -> HashMap<ModuleId, Arc<Module>> {
        let mut wanted = self.mapped_modules();
        wanted.extend(spared);
        let old = std::mem::take(&mut self.modules);
        let renumbered = self.modules.take_over(old, |id| wanted.contains(&id));
        self.jit = jit::JitSchedule::default();
        for process in self.processes.values_mut() {
            process.forget_history();
            process.space = Arc::new(process.space.with_modules(&renumbered));
        }
        self.kernel = Arc::new(self.kernel.with_modules(&renumbered));
        renumbered
    }

    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.with_transient_libraries.remove(&pid);
    }

    /// Puts in place the jitdumps' code that has been loaded or moved by `time`.
    pub fn catch_up(&mut self, time: u64) {
        while let Some((pid, mapping)) = self.jit.next_due(time) {
            if let Some(process) = self.processes.get_mut(&pid) {
                Arc::make_mut(&mut process.space).jitdump_functions_mut().insert(mapping);
            }
        }
    }

    /// `time` is 0 for what perf found when it started.
    pub fn apply(&mut self, change: Change<'_>, time: u64) {
        match change {
            Change::Mmap(mmap) => self.map(&mmap, time),
            Change::Comm { pid, tid, name, is_exec } => {
                self.start_thread(pid, tid, Some(printable(name).into()));
                if is_exec {
                    self.end_other_threads(pid, tid);
                    self.jit.cancel(pid);
                    self.processes.insert(pid, Process::started_at(time));
                }
            }
            Change::Fork { pid, tid, parent_pid, parent_tid, was_running } => {
                let comm = self.threads.get(&parent_tid).and_then(|parent| parent.comm.clone());
                self.start_thread(pid, tid, comm);
                let is_new_process = pid != parent_pid && pid == tid;
                if is_new_process {
                    self.end_other_threads(pid, tid);
                    if was_running {
                        self.processes.insert(pid, Process::default());
                    } else {
                        self.fork(parent_pid, pid, time);
                    }
                }
            }
            Change::Exit { tid } => self.exit(tid),
            Change::KernelSymbol { start, size, name, is_removed } => {
                let range = ProcessAddress(start).span(size);
                let kernel = Arc::make_mut(&mut self.kernel);
                if is_removed {
                    kernel.remove(&range);
                } else {
                    let module =
                        self.modules.intern(name, ModuleKind::KernelFunction { start }, None);
                    kernel.insert(Mapping { range, offset: FileOffset(start), module });
                }
            }
            Change::BuildId(declared) => self.modules.declare(declared),
            Change::LostRecords(count) => {
                self.lost.records = self.lost.records.saturating_add(count);
                self.doubt_mappings();
            }
            Change::LostSamples(count) => {
                self.lost.samples = self.lost.samples.saturating_add(count);
            }
        }
    }

    /// Tells of a mapping that comes at a later time. That shows which libraries do not stay loaded.
    pub fn expect(&mut self, mmap: &Mmap<'_>, time: u64) {
        if mmap.is_code && mmap.mode == Mode::User && is_file(mmap.name) {
            let process = self.processes.entry(mmap.pid).or_default();
            process.expect_mapping(ProcessAddress(mmap.start).span(mmap.size), time);
            self.note_transient_libraries(mmap.pid);
        }
    }

    fn note_transient_libraries(&mut self, pid: u32) {
        if self.processes.get(&pid).is_some_and(Process::has_transient_libraries) {
            self.with_transient_libraries.insert(pid);
        }
    }

    /// Records were lost, and any of them may have been a mapping.
    fn doubt_mappings(&mut self) {
        for pid in std::mem::take(&mut self.with_transient_libraries) {
            let placeholder = self.modules.lost();
            if let Some(process) = self.processes.get_mut(&pid) {
                process.replace_transient_libraries(&placeholder);
            }
        }
    }

    fn fork(&mut self, parent_pid: u32, pid: u32, time: u64) {
        let mut child = match self.processes.get(&parent_pid) {
            Some(parent) => parent.fork(time),
            None => Process::started_at(time),
        };
        // A child with a perf map of its own compiles into the memory that it has inherited.
        if child.has_jit_code
            && self.files.as_ref().is_some_and(|files| files.has_perf_map(pid, time))
        {
            for inherited in child.space.clone().mappings() {
                if let ModuleKind::Anonymous { .. } = inherited.module.kind {
                    let owner = ProcessKey { pid, start_time: time };
                    let module = self.modules.jit_code(owner, Some(inherited.module.id), 0);
                    Arc::make_mut(&mut child.space).insert(Mapping { module, ..inherited.clone() });
                }
            }
        }
        self.processes.insert(pid, child);
        self.note_transient_libraries(pid);
    }

    fn map(&mut self, mmap: &Mmap<'_>, time: u64) {
        let range = ProcessAddress(mmap.start).span(mmap.size);
        let is_code = mmap.is_code || self.modules.embedded.is_bytecode(mmap.name);
        let (space, start_time) = match (mmap.mode, is_code) {
            (Mode::Kernel, true) => (&mut self.kernel, 0),
            (Mode::Kernel, false) => return Arc::make_mut(&mut self.kernel).remove(&range),
            (Mode::User, true) => {
                let process = self.processes.entry(mmap.pid).or_default();
                (&mut process.space, process.start_time)
            }
            (Mode::User, false) => {
                return self.processes.entry(mmap.pid).or_default().map_data(&range);
            }
            (Mode::Elsewhere, _) => return,
        };
        let context = modules::Context { time, start_time, program: space.program.as_deref() };
        let (module, offset) = self.modules.mapped_by(mmap, context);
        let (files, offset) = (self.files.as_deref(), FileOffset(offset));
        if let ModuleKind::JitDump { .. } = module.kind {
            // Where the current code can be read, a jitdump that lags is used only for the code
            // that is never replaced.
            let lasting = space.jit_runtimes().iter().find_map(|runtime| runtime.is_lasting);
            let only = if self.has_current_code { lasting } else { None };
            if let Some(files) = files {
                self.jit.announce(mmap.pid, &module, files, only);
            }
            return;
        }
        if matches!(module.kind, ModuleKind::File | ModuleKind::Kernel { .. }) {
            Arc::make_mut(space).program.get_or_insert_with(|| module.clone());
        }
        let mapping = Mapping { range, offset, module };
        if mmap.mode == Mode::Kernel {
            return Arc::make_mut(space).insert(mapping);
        }
        self.processes.entry(mmap.pid).or_default().map_code(mapping, time, files);
        self.note_transient_libraries(mmap.pid);
    }

    fn start_thread(&mut self, pid: u32, tid: u32, comm: Option<Arc<str>>) {
        *self.thread_counts.entry(pid).or_default() += 1;
        if let Some(old) = self.threads.insert(tid, Thread { pid, comm }) {
            self.living.remove(&(old.pid, tid));
            self.leave(old.pid);
        }
        self.living.insert((pid, tid));
    }

    /// After a fork or an exec a process has only one thread, even if the others' exits were lost.
    fn end_other_threads(&mut self, pid: u32, tid: u32) {
        let others: Vec<_> = self.living_threads(pid).filter(|&other| other != tid).collect();
        for other in others {
            self.exit(other);
        }
    }

    fn exit(&mut self, tid: u32) {
        let Some(thread) = self.threads.get(&tid) else { return };
        self.living.remove(&(thread.pid, tid));
        self.exited.push_back(tid);
        if self.exited.len() > REMEMBERED_EXITS
            && let Some(oldest) = self.exited.pop_front()
        {
            self.forget_exited_thread(oldest);
        }
    }

    fn forget_exited_thread(&mut self, tid: u32) {
        let Some(&Thread { pid, .. }) = self.threads.get(&tid) else { return };
        // A new thread may have the same id by now.
        if !self.is_living(pid, tid) {
            self.threads.remove(&tid);
            self.leave(pid);
        }
    }

    /// Counts one thread less for a process, which is forgotten with its last.
    fn leave(&mut self, pid: u32) {
        let count = self.thread_counts.entry(pid).or_default();
        *count = count.saturating_sub(1);
        if *count == 0 {
            self.thread_counts.remove(&pid);
            self.forget(pid);
        }
    }
}

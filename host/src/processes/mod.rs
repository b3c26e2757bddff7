//! The recorded machine's threads and address spaces, as they change.

mod jit;
mod module;
mod space;

#[cfg(fuzzing)]
pub use jit::undisputed;
pub use module::{
    FirstMapping, Module, ModuleId, ModuleKind, ModuleList, Modules, jit_log_of, perf_map_name,
};
pub use space::{AddressSpace, Mapping};

use crate::address::{FileOffset, ProcessAddress};
use crate::sources::{Change, Mmap, Mode};
use crate::text::printable;
use foldhash::HashMap;
use std::collections::VecDeque;
use std::sync::Arc;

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
    has_exited: bool,
}

#[derive(Default)]
struct Process {
    space: Arc<AddressSpace>,
    thread_count: usize,
}

#[derive(Default)]
pub struct Processes {
    pub modules: Modules,
    pub lost: Lost,
    pub jit: jit::JitSchedule,
    threads: HashMap<u32, Thread>,
    processes: HashMap<u32, Process>,
    kernel: Arc<AddressSpace>,
    exited: VecDeque<u32>,
}

impl Processes {
    pub fn task(&self, pid: u32, tid: u32) -> Task {
        let comm = self.threads.get(&tid).and_then(|thread| thread.comm.clone());
        let unnamed =
            || if tid == 0 { "swapper".into() } else { format!(":{}", tid as i32).into() };
        let space = self.processes.get(&pid).map(|process| process.space.clone());
        let kernel = self.kernel.clone();
        Task {
            pid,
            tid,
            comm: comm.unwrap_or_else(unnamed),
            space: space.unwrap_or_default(),
            kernel,
        }
    }

    /// A process as a whole, for work that needs no thread's name.
    pub fn process_task(&self, pid: u32) -> Task {
        let space = self.processes.get(&pid).map(|process| process.space.clone());
        let (comm, space, kernel) =
            (Arc::default(), space.unwrap_or_default(), self.kernel.clone());
        Task { pid, tid: pid, comm, space, kernel }
    }

    pub fn space(&self, pid: u32) -> Option<&AddressSpace> {
        Some(&self.processes.get(&pid)?.space)
    }

    /// Forgets the modules that no process maps. Returns the others, numbered anew, by their old ids.
    pub fn drop_unmapped_modules(&mut self) -> HashMap<ModuleId, Arc<Module>> {
        let mut mapped = foldhash::HashSet::default();
        for space in self.processes.values().map(|process| &process.space).chain([&self.kernel]) {
            let modules = space.mappings().map(|it| &it.module).chain(&space.program);
            mapped.extend(modules.map(|module| module.id));
        }
        let old = std::mem::take(&mut self.modules);
        let heirs = self.modules.inherit(old, |id| mapped.contains(&id));
        self.jit = jit::JitSchedule::default();
        let spaces = self.processes.values_mut().map(|process| &mut process.space);
        for space in spaces.chain([&mut self.kernel]) {
            let mut renewed = AddressSpace::default();
            renewed.program = space.program.as_ref().map(|it| heirs[&it.id].clone());
            for mapping in space.mappings() {
                renewed.insert(Mapping {
                    module: heirs[&mapping.module.id].clone(),
                    ..mapping.clone()
                });
            }
            *space = renewed.into();
        }
        heirs
    }

    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// Puts in place the generated code that has been loaded or moved by `time`.
    pub fn catch_up(&mut self, time: u64) {
        while let Some((pid, mapping)) = self.jit.next_due(time) {
            if let Some(process) = self.processes.get_mut(&pid) {
                Arc::make_mut(&mut process.space).compiled_mut().insert(mapping);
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
                    self.jit.cancel(pid);
                    self.process(pid).space = Arc::default();
                }
            }
            Change::Fork { pid, tid, parent_pid, parent_tid, was_running } => {
                let comm = self.threads.get(&parent_tid).and_then(|parent| parent.comm.clone());
                self.start_thread(pid, tid, comm);
                if pid != parent_pid && pid == tid {
                    let parent = self.processes.get(&parent_pid).filter(|_| !was_running);
                    let space = parent.map(|parent| parent.space.clone()).unwrap_or_default();
                    self.process(pid).space = space;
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
                self.lost.records = self.lost.records.saturating_add(count)
            }
            Change::LostSamples(count) => {
                self.lost.samples = self.lost.samples.saturating_add(count)
            }
        }
    }

    fn map(&mut self, mmap: &Mmap<'_>, time: u64) {
        let range = ProcessAddress(mmap.start).span(mmap.size);
        let space = match mmap.mode {
            Mode::Kernel => &mut self.kernel,
            Mode::User => &mut self.processes.entry(mmap.pid).or_default().space,
            Mode::Elsewhere => return,
        };
        if !mmap.is_code && !self.modules.embedded.is_bytecode(mmap.name) {
            if space.overlaps(&range) {
                Arc::make_mut(space).remove(&range);
            }
            return;
        }
        let space = Arc::make_mut(space);
        let (module, offset) = self.modules.mapped_by(mmap, time, space.program.as_deref());
        if matches!(module.kind, ModuleKind::File | ModuleKind::Kernel { .. }) {
            space.program.get_or_insert_with(|| module.clone());
        }
        if let ModuleKind::JitDump { .. } = module.kind {
            self.jit.announce(mmap.pid, &module);
            return;
        }
        // V8 maps part of its program a second time, and lists that as generated code.
        let is_program = space.program.as_ref().is_some_and(|program| program.id == module.id);
        if space.has_compiled() && module.kind == ModuleKind::File && !is_program {
            space.compiled_mut().remove(&range);
        }
        space.insert(Mapping { range, offset: FileOffset(offset), module });
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    fn start_thread(&mut self, pid: u32, tid: u32, comm: Option<Arc<str>>) {
        self.process(pid).thread_count += 1;
        if let Some(old) = self.threads.insert(tid, Thread { pid, comm, has_exited: false }) {
            self.leave(old.pid);
        }
    }

    fn exit(&mut self, tid: u32) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.has_exited = true;
        self.exited.push_back(tid);
        if self.exited.len() > REMEMBERED_EXITS
            && let Some(oldest) = self.exited.pop_front()
            && self.threads.get(&oldest).is_some_and(|thread| thread.has_exited)
            && let Some(thread) = self.threads.remove(&oldest)
        {
            self.leave(thread.pid);
        }
    }

    fn leave(&mut self, pid: u32) {
        let process = self.process(pid);
        process.thread_count = process.thread_count.saturating_sub(1);
        if process.thread_count == 0 {
            self.processes.remove(&pid);
        }
    }
}

//! A core file or a live process as the pipeline's source. Each thread is one sample.

use super::Settings;
use super::pass::BatchVisitor;
use super::summary::Summary;
use super::worker::{CountingUnwinder, Tally, Unwound};
use super::{Analysis, Source};
use anyhow::{Context, Result, anyhow};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use xunwind_capture::process::{Process, Wanted};
use xunwind_engine::description::header::Header;
use xunwind_engine::description::{CallGraph, EventInfo};
use xunwind_engine::engine::Engine;
use xunwind_engine::plugins::Plugins;
use xunwind_engine::processes::{Processes, Task};
use xunwind_engine::runtimes::language::ThreadNotes;
use xunwind_engine::unwind::{CallStack, FrameRegisters, Walker};
use xunwind_formats::core_file::CoreFile;
use xunwind_formats::filter::{Census, Filter};
use xunwind_formats::snapshot::{ElfIdentity, Snapshot, Thread};
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::{Change, Mmap};
use xunwind_model::sample::{
    DwarfRegisters, Memory, RecordedChain, Sample, UserMemory, UserRegisters,
};
use xunwind_model::stop::Stop;
use xunwind_model::text::{input_name, printable};

/// The name of the event that a thread counts as.
const EVENT: &str = "threads";
/// How often a live process is stopped at most, to copy memory that its stacks have led to.
const MAX_STOPS: usize = 8;
/// An overflowed stack of 64 MiB has no more frames than this.
const MAX_DEPTH: usize = 4 << 20;
/// Real threads have stacks of their own, but those of a damaged core may all share a deep one.
pub const MAX_TOTAL_FRAMES: usize = 8 << 20;

pub struct SnapshotSource {
    pub snapshot: Snapshot,
    /// One for each of its threads.
    tasks: Vec<Task>,
    filter: Filter,
}

/// Opens cores one after another. Those of one architecture share an engine, so that a binary is
/// opened once however many of them map it.
pub struct CoreReader {
    plugins: Arc<Plugins>,
    settings: Settings,
    machines: Vec<CoreMachine>,
    opened: u64,
}

/// The engine for one kind of core, with the last of them as its source.
struct CoreMachine {
    elf: ElfIdentity,
    analysis: Analysis,
    processes: Processes,
}

impl CoreReader {
    pub fn new(plugins: Arc<Plugins>, settings: &Settings) -> Self {
        Self { plugins, settings: for_whole_stacks(settings), machines: Vec::new(), opened: 0 }
    }

    pub fn open(&mut self, path: &Path) -> Result<&Analysis> {
        let name = input_name(path);
        let index = self.load(path, &name).with_context(|| name.clone())?;
        Ok(&self.machines[index].analysis)
    }

    /// Returns the index of the machine that now has the core.
    fn load(&mut self, path: &Path, name: &str) -> Result<usize> {
        let (core, settings) = (CoreFile::open(path)?, &self.settings);
        let version = self.opened;
        self.opened += 1;
        let source_for = |engine: &Engine, processes: &mut Processes| {
            let snapshot = core.snapshot(engine.images(), settings.engine.program.as_deref())?;
            anyhow::Ok(SnapshotSource::new(snapshot, version, engine, processes, &settings.filter))
        };
        if let Some(index) = self.machines.iter().position(|machine| machine.elf == core.elf()) {
            let CoreMachine { analysis, processes, .. } = &mut self.machines[index];
            analysis.source = Source::Snapshot(source_for(&analysis.engine, processes)?);
            analysis.name = name.into();
            return Ok(index);
        }
        let mut processes = Processes::default();
        let engine = Engine::new(
            core.description(),
            &mut processes,
            self.plugins.clone(),
            &settings.engine,
        )?;
        let source = source_for(&engine, &mut processes)?;
        let analysis = Analysis::of_snapshot(name.into(), engine, source);
        self.machines.push(CoreMachine { elf: core.elf(), analysis, processes });
        Ok(self.machines.len() - 1)
    }
}

impl Analysis {
    pub fn of_core(path: &Path, plugins: Arc<Plugins>, settings: &Settings) -> Result<Self> {
        let mut reader = CoreReader::new(plugins, settings);
        reader.open(path)?;
        Ok(reader.machines.swap_remove(0).analysis)
    }

    /// `tid` is the process, or any of its threads. `inspect` must read all the memory that the caller
    /// will read later, so that it is copied while the process is stopped.
    pub fn of_process(
        tid: u32,
        plugins: Arc<Plugins>,
        settings: &Settings,
        inspect: &dyn Fn(&Engine, &SnapshotSource),
    ) -> Result<Self> {
        let name = format!("process {tid}");
        let open = || -> Result<_> {
            let process = Process::open(tid).map_err(|error| match error.kind() {
                ErrorKind::NotFound => anyhow!("there is no such process"),
                _ => error.into(),
            })?;
            let (mut settings, mut processes) = (for_whole_stacks(settings), Processes::default());
            process.add_root_to(&mut settings.engine.paths);
            let description = process.description()?;
            let engine = Engine::new(description, &mut processes, plugins, &settings.engine)?;
            let source = capture(&process, &engine, &mut processes, &settings.filter, inspect)?;
            for thread in source.snapshot.threads.iter().filter(|thread| !thread.was_stopped) {
                engine.warnings().add(format!(
                    "thread {} could not be stopped, as it sleeps uninterruptibly in the kernel; \
                     its stack may end early",
                    thread.tid
                ));
            }
            Ok(Self::of_snapshot(name.clone(), engine, source))
        };
        open().with_context(|| name.clone())
    }

    fn of_snapshot(name: String, engine: Engine, source: SnapshotSource) -> Self {
        Self {
            name,
            events: vec![EventInfo {
                name: EVENT.into(),
                call_graph: Some(CallGraph::Unwound),
                is_precise: true,
                is_context_switch: false,
                is_hardware: false,
            }],
            uname: None,
            header: Header::default(),
            run_start: None,
            engine,
            filter: source.filter.clone(),
            source: Source::Snapshot(source),
            on_progress: Box::new(|_| ()),
        }
    }

    pub fn snapshot(&self) -> Result<&Snapshot> {
        Ok(&self.snapshot_source()?.snapshot)
    }

    pub fn snapshot_source(&self) -> Result<&SnapshotSource> {
        match &self.source {
            Source::Snapshot(source) => Ok(source),
            _ => Err(anyhow!("{} is no core file", self.name)),
        }
    }
}

fn for_whole_stacks(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    settings.engine.max_depth.get_or_insert(MAX_DEPTH);
    settings
}

/// Stops the process and copies it, again and again until the copy has all that `inspect` reads.
///
/// Only unwinding shows where a stack leads, as from a signal's alternate stack, and by then the
/// process runs again. Memory read later might give false frames, so all is copied anew. A
/// language's frames lie at the end of too many pointers for that, so they are read during a stop.
fn capture(
    process: &Process,
    engine: &Engine,
    processes: &mut Processes,
    filter: &Filter,
    inspect: &dyn Fn(&Engine, &SnapshotSource),
) -> Result<SnapshotSource> {
    let (mut wanted, mut has_runtime, mut stops) = (Wanted::default(), false, 0);
    loop {
        let mut source_of = |snapshot| SnapshotSource::new(snapshot, 0, engine, processes, filter);
        let source = if has_runtime {
            process.with_open_snapshot(engine.images(), &wanted, |snapshot| {
                let source = source_of(snapshot);
                source.read_runtimes(engine);
                source.snapshot.memory.copy_on_demand(None);
                source
            })?
        } else {
            source_of(process.snapshot(engine.images(), &wanted)?)
        };
        stops += 1;
        inspect(engine, &source);
        let memory = &source.snapshot.memory;
        let misses = memory.misses();
        if misses.is_empty() || stops == MAX_STOPS {
            return Ok(source);
        }
        if !has_runtime && source.read_runtimes(engine) {
            has_runtime = true;
            continue;
        }
        for address in misses {
            wanted.add(address, memory);
        }
    }
}

/// Stands in for the memory once [`MAX_TOTAL_FRAMES`] is reached, so that further stacks end at once.
struct TooManyFrames;

impl Memory for TooManyFrames {
    fn stop_at(&self, _: ProcessAddress) -> Stop {
        Stop::DepthLimit
    }
}

impl SnapshotSource {
    /// Files without a build id are taken to be the same only in snapshots of one `version`.
    fn new(
        snapshot: Snapshot,
        version: u64,
        engine: &Engine,
        processes: &mut Processes,
        filter: &Filter,
    ) -> Self {
        let pid = snapshot.pid;
        processes.forget(pid);
        for code in &snapshot.code {
            let mmap = code.region.mmap(pid, code.build_id.clone());
            let version = if code.build_id.is_some() { 0 } else { version };
            processes.apply(Change::Mmap(Mmap { version, ..mmap }), 0);
            let mapping = processes
                .space(pid)
                .and_then(|space| space.find(ProcessAddress(code.region.range.start)));
            if let Some((mapping, binary)) = mapping.zip(code.binary.clone()) {
                engine.images().provide(&mapping.module, binary);
            }
        }
        processes.catch_up(u64::MAX);
        let process = processes.task(pid, pid);
        let task = |thread: &Thread| Task {
            tid: thread.tid,
            comm: printable(thread.comm.as_ref().unwrap_or(&snapshot.comm)).into(),
            ..process.clone()
        };
        Self {
            tasks: snapshot.threads.iter().map(task).collect(),
            snapshot,
            filter: filter.clone(),
        }
    }

    /// Unwinds the threads, and shows them to `visitor`.
    pub fn visit(
        &self,
        engine: &Engine,
        unwinder: &mut CountingUnwinder,
        visitor: &mut impl BatchVisitor,
        out: &mut Vec<u8>,
    ) {
        self.unwind_each(engine, unwinder, |_, unwound, _| {
            visitor.visit_sample(unwound, None, out);
        });
    }

    /// Reads the memory that the frames of languages need. Returns whether there may be such frames.
    fn read_runtimes(&self, engine: &Engine) -> bool {
        let mut walker = Walker::default();
        for (index, task) in self.tasks.iter().enumerate() {
            engine.unwind(&mut walker, task, &self.sample_of(index, &self.snapshot.memory));
        }
        walker.languages.has_runtime(self.snapshot.pid)
    }

    /// Calls `each` with the threads that pass the filter, their indices in the snapshot, and what a
    /// runtime knows of them.
    pub fn unwind_each(
        &self,
        engine: &Engine,
        unwinder: &mut CountingUnwinder,
        mut each: impl FnMut(usize, &Unwound<'_>, &ThreadNotes),
    ) {
        let mut frames = 0;
        for (index, task) in self.tasks.iter().enumerate() {
            if !self.filter.admits_task(task) || !self.filter.admits_event(EVENT) {
                continue;
            }
            let memory: &dyn Memory =
                if frames < MAX_TOTAL_FRAMES { &self.snapshot.memory } else { &TooManyFrames };
            let sample = self.sample_of(index, memory);
            frames += unwinder.unwind(engine, task, &sample).frames.len();
            let notes = std::mem::take(&mut unwinder.walker.thread_notes);
            let renamed = notes.name.clone().map(|comm| Task { comm, ..task.clone() });
            let (task, stack) = (renamed.as_ref().unwrap_or(task), &unwinder.walker.stack);
            each(index, &Unwound { sample: &sample, task, stack }, &notes);
        }
    }

    /// Unwinds a stack that is no thread's, from the registers that its runtime has saved.
    pub fn unwind_from<'u>(
        &self,
        engine: &Engine,
        unwinder: &'u mut CountingUnwinder,
        task: &Task,
        registers: &DwarfRegisters,
    ) -> &'u CallStack {
        let memory = UserMemory { stack: &[], rest: Some(&self.snapshot.memory) };
        unwinder.unwind(engine, task, &Sample::of_thread(UserRegisters::Dwarf(registers), memory))
    }

    /// The registers of the frames of the thread with this index.
    pub fn frame_registers(&self, engine: &Engine, index: usize) -> Vec<FrameRegisters> {
        engine.frame_registers(&self.tasks[index], &self.sample_of(index, &self.snapshot.memory))
    }

    fn sample_of<'a>(&'a self, index: usize, memory: &'a dyn Memory) -> Sample<'a> {
        static NO_REGISTERS: LazyLock<(DwarfRegisters, RecordedChain)> = LazyLock::new(|| {
            (
                DwarfRegisters::default(),
                RecordedChain { stop: Stop::RegistersMissing, ..RecordedChain::EMPTY },
            )
        });
        let memory = UserMemory { stack: &[], rest: Some(memory) };
        match &self.snapshot.threads[index].registers {
            Some(registers) => Sample::of_thread(UserRegisters::Dwarf(registers), memory),
            None => {
                let (unknown, chain) = &*NO_REGISTERS;
                Sample {
                    registers: None,
                    chain,
                    ..Sample::of_thread(UserRegisters::Dwarf(unknown), memory)
                }
            }
        }
    }

    pub fn summary(&self, tally: Tally) -> Summary {
        let mut census = Census::default();
        for task in &self.tasks {
            census.note_task(task);
        }
        census.event_samples = vec![self.tasks.len() as u64];
        Summary {
            tally,
            lost: Default::default(),
            census,
            switches: None,
            damage: self.snapshot.damage.clone(),
        }
    }
}

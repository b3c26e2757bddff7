//! An engine for processes that are still running, whose files and JIT logs change meanwhile.
//!
//! What it has worked out outlives the processes, so it starts afresh when that has grown large.

use super::{Engine, Settings};
use crate::address::ProcessAddress;
use crate::images::elf::ElfFile;
use crate::plugins::Plugins;
use crate::processes::{ModuleKind, Processes, Task, jit_log_of, perf_map_name};
use crate::runtimes::jit::Invocation;
use crate::sources::{Change, Description, Mmap, Sample, SlotRegisters, UserRegisters};
use crate::unwind::{CallStack, SlotMap, Walker};
use anyhow::Result;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use std::fs::Metadata;
use std::hash::BuildHasher;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// About 50 MiB, which is reached only by JIT code that keeps moving.
const MAX_SITES: usize = 1 << 18;
/// So many modules may come after a renewal, and as many again as it kept.
const MAX_NEW_MODULES: usize = 256;
const MAX_OUTDATED_BYTES: u64 = 32 << 20;

/// A perf map or a jitdump that keeps growing is read no more often than this.
const JIT_LOG_INTERVAL: Duration = Duration::from_secs(1);

pub struct Live {
    engine: Engine,
    walker: Walker,
    processes: Processes,
    /// The process of the last sample, as it is until the next change.
    last_task: Option<Task>,
    jit_logs: HashMap<u32, JitLogs>,
    /// The size of the JIT logs that have since been read again.
    outdated_bytes: u64,
    /// How many modules there may be before the next renewal.
    module_limit: usize,
    renewals: u64,
    /// The engine repeats some warnings for as long as they hold.
    given_warnings: HashSet<String>,
    description: Description,
    plugins: Arc<Plugins>,
    settings: Settings,
}

/// The files in which a process describes its JIT code, as they were when they were last looked at.
#[derive(Default)]
struct JitLogs {
    checked: Option<Instant>,
    perf_map: FileState,
    jitdump: Option<(PathBuf, FileState)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct FileState {
    /// Changes when the file is replaced or written to.
    version: u64,
    size: u64,
}

impl FileState {
    fn of(path: Option<PathBuf>) -> Self {
        let state = |file: Metadata| {
            let stamp = (file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec());
            Self { version: FixedState::default().hash_one(stamp), size: file.size() }
        };
        path.and_then(|path| path.metadata().ok()).map(state).unwrap_or_default()
    }
}

impl Live {
    pub fn new(
        description: Description,
        plugins: Arc<Plugins>,
        settings: Settings,
    ) -> Result<Self> {
        let mut processes = Processes::default();
        let engine = Engine::new(description.clone(), &mut processes, plugins.clone(), &settings)?;
        Ok(Self {
            engine,
            walker: Walker::default(),
            processes,
            last_task: None,
            jit_logs: HashMap::default(),
            outdated_bytes: 0,
            module_limit: MAX_NEW_MODULES,
            renewals: 0,
            given_warnings: HashSet::default(),
            description,
            plugins,
            settings,
        })
    }

    /// For samples whose memory has [`Memory::current_code`](crate::sources::Memory::current_code).
    pub fn with_current_code(mut self) -> Self {
        self.processes.has_current_code = true;
        self
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn processes(&self) -> &Processes {
        &self.processes
    }

    /// The stack of the last sample.
    pub fn stack(&self) -> &CallStack {
        &self.walker.stack
    }

    /// When this count changes, the ids of sites and modules start again.
    pub fn renewals(&self) -> u64 {
        self.renewals
    }

    /// The warnings that have not been given before.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = self.engine.take_warnings();
        warnings.retain(|warning| self.given_warnings.insert(warning.clone()));
        warnings
    }

    /// For any change but a mapping of code, which goes to [`Self::map`].
    pub fn apply(&mut self, change: Change<'_>, time: u64) {
        self.last_task = None;
        // A child has its parent's JIT code, and may add to it.
        if let Change::Fork { pid, parent_pid, .. } = change
            && self.jit_logs.contains_key(&parent_pid)
        {
            self.jit_logs.entry(pid).or_default();
        }
        self.processes.apply(change, time);
    }

    /// Maps code. Its binary is `file`, or else is opened now, before it can be replaced or deleted.
    pub fn map(&mut self, mut mmap: Mmap<'_>, time: u64, file: Option<ElfFile>) {
        self.renew_if_large();
        let (pid, start) = (mmap.pid, ProcessAddress(mmap.start));
        let path = crate::text::path_from(mmap.name);
        match jit_log_of(&mmap) {
            // It is read when a sample needs it, by which time it has some code.
            Some(log) if log == path => {
                let logs = self.jit_logs.entry(pid).or_default();
                (logs.checked, logs.jitdump) = (None, Some((path, FileState::default())));
                return;
            }
            Some(_) => mmap.version = self.jit_logs.entry(pid).or_default().perf_map.version,
            None if file.is_some() => {}
            None => {
                mmap.version = FileState::of(self.engine.images.locator.local_path(&path)).version
            }
        }
        self.apply(Change::Mmap(mmap), time);
        let Some(mapping) = self.processes.space(pid).and_then(|space| space.find(start)) else {
            return;
        };
        match file {
            Some(file) => self.engine.images.provide(&mapping.module, Ok(file.into())),
            None => _ = self.engine.images.binary(&mapping.module),
        }
    }

    /// See [`Processes::note_invocation`].
    pub fn note_invocation(&mut self, pid: u32, invocation: &Invocation) {
        self.last_task = None;
        self.processes.note_invocation(pid, invocation);
    }

    /// Drops all that is known of a process.
    pub fn forget(&mut self, pid: u32) {
        self.last_task = None;
        self.processes.forget(pid);
        if let Some(JitLogs { perf_map, jitdump, .. }) = self.jit_logs.remove(&pid) {
            self.outdated_bytes += perf_map.size + jitdump.map_or(0, |(_, state)| state.size);
        }
    }

    /// A sample without a time is taken to be of the present.
    #[inline]
    pub fn unwind(&mut self, pid: u32, sample: &Sample<'_>) -> &CallStack {
        self.renew_if_large();
        self.walk(pid, sample);
        if self.has_jit_frame(pid) && self.reread_jit_logs(pid) {
            self.walk(pid, sample);
        }
        self.stack()
    }

    /// See [`Walker::prefetch`].
    pub fn prefetch(&self, registers: &SlotRegisters<'_>, stack: &[u8]) -> Option<()> {
        self.walker.prefetch(registers, stack)
    }

    /// See [`Engine::restore_tail_calls`].
    pub fn restore_tail_calls(&mut self) {
        self.engine.restore_tail_calls(&mut self.walker);
    }

    /// How a process's registers are read. `None` without a plugin for it.
    pub fn slot_map(&mut self, pid: u32, registers: &UserRegisters<'_>) -> Option<&SlotMap> {
        let task = task_of(&mut self.last_task, &self.processes, pid);
        self.walker.slot_map(&self.engine.images, &task.space, registers)
    }

    #[inline]
    fn walk(&mut self, pid: u32, sample: &Sample<'_>) {
        let time = sample.time.unwrap_or(u64::MAX);
        if self.processes.jit.is_due(time) {
            self.last_task = None;
            self.processes.catch_up(time);
        }
        self.engine.unwind(
            &mut self.walker,
            task_of(&mut self.last_task, &self.processes, pid),
            sample,
        );
    }

    #[inline]
    fn has_jit_frame(&self, pid: u32) -> bool {
        let mut frames = self.stack().user_frames().iter();
        self.jit_logs.contains_key(&pid)
            && frames.any(|frame| self.engine.module_of(frame.site).is_jit)
    }

    /// Whether one of the process's logs has changed. It then becomes a new module.
    fn reread_jit_logs(&mut self, pid: u32) -> bool {
        let (logs, locator) = (self.jit_logs.entry(pid).or_default(), &self.engine.images.locator);
        if logs.checked.is_some_and(|checked| checked.elapsed() < JIT_LOG_INTERVAL) {
            return false;
        }
        logs.checked = Some(Instant::now());
        let mut new_version = |path: &Path, known: &mut FileState| {
            let (state, old) = (FileState::of(locator.jit_file(path)), *known);
            *known = state;
            self.outdated_bytes += if state == old { 0 } else { old.size };
            (state != old).then_some(state.version)
        };
        let perf_map = new_version(perf_map_name(pid).as_ref(), &mut logs.perf_map);
        let jitdump = (logs.jitdump.as_mut())
            .and_then(|(path, known)| Some((new_version(path, known)?, path.clone())));
        if let Some(version) = perf_map {
            let mappings = self.processes.space(pid).into_iter().flat_map(|space| space.mappings());
            let anonymous = mappings
                .filter(|mapping| matches!(mapping.module.kind, ModuleKind::Anonymous { .. }));
            for range in anonymous.map(|mapping| mapping.range.clone()).collect::<Vec<_>>() {
                self.apply(Change::Mmap(Mmap { version, ..Mmap::code(pid, range, b"") }), 0);
            }
        }
        if let Some((version, path)) = &jitdump {
            let (nowhere, name) = (ProcessAddress(0).span(0), path.as_os_str().as_encoded_bytes());
            self.processes.jit.cancel(pid);
            self.apply(
                Change::Mmap(Mmap { version: *version, ..Mmap::code(pid, nowhere, name) }),
                0,
            );
        }
        perf_map.is_some() || jitdump.is_some()
    }

    #[inline]
    fn renew_if_large(&mut self) {
        if self.engine.images.modules.count() > self.module_limit
            || self.engine.site_count() > MAX_SITES
            || self.outdated_bytes > MAX_OUTDATED_BYTES
        {
            self.renew();
        }
    }

    /// Keeps only the binaries that are still mapped: what is at their paths now may be others.
    #[cold]
    fn renew(&mut self) {
        let renumbered = self.processes.drop_unmapped_modules();
        let (description, plugins) = (self.description.clone(), self.plugins.clone());
        let engine = Engine::new(description, &mut self.processes, plugins, &self.settings);
        let old = std::mem::replace(
            &mut self.engine,
            engine.expect("the same arguments were good before"),
        );
        for (&id, module) in &renumbered {
            let file = old
                .images
                .binary(&old.images.modules[id as usize])
                .map(|binary| binary.file.clone());
            self.engine.images.provide(module, file.map_err(Clone::clone));
        }
        old.take_warnings().into_iter().for_each(|warning| self.engine.warnings.add(warning));
        // The functions of jitdumps were dropped, and come back with the next sample that needs them.
        for logs in self.jit_logs.values_mut() {
            logs.checked = None;
            logs.jitdump.iter_mut().for_each(|(_, state)| *state = FileState::default());
        }
        (self.walker, self.last_task, self.outdated_bytes) = Default::default();
        self.module_limit = 2 * renumbered.len() + MAX_NEW_MODULES;
        self.renewals += 1;
    }
}

#[inline]
fn task_of<'a>(last: &'a mut Option<Task>, processes: &Processes, pid: u32) -> &'a Task {
    last.take_if(|task| task.pid != pid);
    last.get_or_insert_with(|| processes.process_task(pid))
}

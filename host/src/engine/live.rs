//! An engine for processes that are still running, whose files and JIT logs change meanwhile.
//!
//! What it has worked out outlives the processes, so it starts afresh when that has grown large.

use super::retention::Retention;
use super::{Engine, Settings};
use crate::description::Description;
use crate::plugins::Plugins;
use crate::processes::{ModuleKind, Processes, Task, jit_log_of, perf_map_name};
use crate::runtimes::jit::Invocation;
use crate::stacks::tail_calls::TailCallCache;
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
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::{Change, Mmap};
use xunwind_model::sample::{Sample, UserRegisters};

/// About 50 MiB, which is reached only by JIT code that keeps moving.
const MAX_SITES: usize = 1 << 18;
/// So many modules may come after a renewal, and as many again as it kept.
const MAX_NEW_MODULES: usize = 256;
const MAX_OUTDATED_BYTES: u64 = 32 << 20;

/// A renewal keeps this many of the warnings that nobody has taken.
const MAX_WAITING_WARNINGS: usize = 64;
/// Past this many, the warnings that were given are forgotten, and so may be given again.
const MAX_GIVEN_WARNINGS: usize = 4096;

/// A perf map or a jitdump that keeps growing is read no more often than this.
const JIT_LOG_INTERVAL: Duration = Duration::from_secs(1);
/// Or than this, if it is small and a stack has ended in code that it does not list.
const SHORT_JIT_LOG_INTERVAL: Duration = Duration::from_millis(20);
const SMALL_JIT_LOG_SIZE: u64 = 256 << 10;

pub struct Live {
    engine: Engine,
    walker: Walker,
    tail_calls: TailCallCache,
    processes: Processes,
    /// The process of the last sample, as it is until the next change.
    last_task: Option<Task>,
    jit_logs: HashMap<u32, JitLogs>,
    /// The size of the JIT logs that have since been read again.
    outdated_bytes: u64,
    /// How many modules there may be before the next renewal.
    module_limit: usize,
    retention: Retention,
    /// Whether there was a reset that [`Self::unwind_reporting_reset`] has not reported yet.
    pub(super) has_unreported_reset: bool,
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
            tail_calls: TailCallCache::default(),
            processes,
            last_task: None,
            jit_logs: HashMap::default(),
            outdated_bytes: 0,
            module_limit: MAX_NEW_MODULES,
            retention: Retention::default(),
            has_unreported_reset: false,
            given_warnings: HashSet::default(),
            description,
            plugins,
            settings,
        })
    }

    /// For samples whose memory has [`Memory::current_code`](xunwind_model::sample::Memory::current_code).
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

    /// The warnings that have not been given before.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = self.engine.take_warnings();
        if self.given_warnings.len() > MAX_GIVEN_WARNINGS {
            self.given_warnings.clear();
        }
        warnings.retain(|warning| self.given_warnings.insert(warning.clone()));
        warnings
    }

    /// For any change but a mapping of code, which goes to [`Self::map`].
    pub fn apply(&mut self, change: Change<'_>, time: u64) {
        self.renew_if_large();
        self.apply_in_place(change, time);
    }

    /// Without a renewal, which would outdate what the caller knows of the JIT logs.
    fn apply_in_place(&mut self, change: Change<'_>, time: u64) {
        self.last_task = None;
        match change {
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.forget_jit_logs(pid);
                // A child has its parent's JIT code, and may add to it.
                if self.jit_logs.contains_key(&parent_pid) {
                    self.jit_logs.insert(pid, JitLogs::default());
                }
            }
            Change::Comm { pid, is_exec: true, .. } => self.forget_jit_logs(pid),
            _ => {}
        }
        self.processes.apply(change, time);
    }

    /// Maps code. Its binary is `file`, or else is opened now, before it can be replaced or deleted.
    pub fn map(&mut self, mut mmap: Mmap<'_>, time: u64, file: Option<ElfFile>) {
        self.renew_if_large();
        let (pid, start) = (mmap.pid, ProcessAddress(mmap.start));
        let path = xunwind_model::text::path_from(mmap.name);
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
                mmap.version = FileState::of(self.engine.images().locator.local_path(&path)).version
            }
        }
        self.apply_in_place(Change::Mmap(mmap), time);
        let Some(mapping) = self.processes.space(pid).and_then(|space| space.find(start)) else {
            return;
        };
        match file {
            Some(file) => self.engine.images().provide(&mapping.module, Ok(file.into())),
            None => _ = self.engine.images().binary(&mapping.module),
        }
    }

    /// See [`Processes::note_invocation`].
    pub fn note_invocation(&mut self, pid: u32, invocation: &Invocation) {
        self.last_task = None;
        self.processes.note_invocation(pid, invocation);
    }

    /// Drops all that is known of a process. There may be a renewal.
    pub fn forget(&mut self, pid: u32) {
        self.last_task = None;
        self.processes.forget(pid);
        self.forget_jit_logs(pid);
        if self.retention.is_due_after_exit() {
            self.review_binaries();
        }
    }

    fn forget_jit_logs(&mut self, pid: u32) {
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

    /// The same, for a caller that has tables by the ids of sites or modules. If those ids have
    /// started again since the last call, `on_reset` is called, and must drop the tables.
    #[inline]
    pub fn unwind_reporting_reset(
        &mut self,
        pid: u32,
        sample: &Sample<'_>,
        on_reset: impl FnOnce(),
    ) -> &CallStack {
        self.unwind(pid, sample);
        if std::mem::take(&mut self.has_unreported_reset) {
            on_reset();
        }
        self.stack()
    }

    /// See [`Engine::restore_tail_calls`].
    pub fn restore_tail_calls(&mut self) {
        self.engine.restore_tail_calls(&mut self.walker, &mut self.tail_calls);
    }

    /// How a process's registers are read. `None` without a plugin for it.
    pub fn slot_map(&mut self, pid: u32, registers: &UserRegisters<'_>) -> Option<&SlotMap> {
        let task = task_of(&mut self.last_task, &self.processes, pid);
        self.walker.slot_map(self.engine.images(), &task.space, registers)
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

    fn ends_in_unlisted_code(&self) -> bool {
        let Some(frame) = self.stack().user_frames().last() else { return false };
        let (module, offset) =
            (self.engine.module_of(frame.site), self.engine.offset_of(frame.site));
        let offset = offset - self.engine.lookup_adjustment(frame.site);
        matches!(module.kind, ModuleKind::Anonymous { .. })
            && self.engine.images().perf_map(module).is_none_or(|map| map.at(offset.0).is_empty())
    }

    fn are_jit_logs_due(&self, pid: u32) -> bool {
        let Some(logs) = self.jit_logs.get(&pid) else { return false };
        let Some(elapsed) = logs.checked.map(|checked| checked.elapsed()) else { return true };
        let is_small = logs.jitdump.is_none() && logs.perf_map.size <= SMALL_JIT_LOG_SIZE;
        elapsed >= JIT_LOG_INTERVAL
            || (elapsed >= SHORT_JIT_LOG_INTERVAL && is_small && self.ends_in_unlisted_code())
    }

    /// Whether one of the process's logs has changed. It then becomes a new module.
    fn reread_jit_logs(&mut self, pid: u32) -> bool {
        if !self.are_jit_logs_due(pid) {
            return false;
        }
        let (logs, locator) =
            (self.jit_logs.entry(pid).or_default(), &self.engine.images().locator);
        logs.checked = Some(Instant::now());
        let state_of = |pid, path: &Path| FileState::of(locator.jit_file(pid, 0, path));
        let mut new_version = |path: &Path, known: &mut FileState| {
            let (state, old) = (state_of(pid, path), *known);
            *known = state;
            self.outdated_bytes += if state == old { 0 } else { old.size };
            (state != old).then_some(state.version)
        };
        new_version(perf_map_name(pid).as_ref(), &mut logs.perf_map);
        let jitdump = (logs.jitdump.as_mut())
            .and_then(|(path, known)| Some((new_version(path, known)?, path.clone())));
        let has_new_map = self.processes.update_perf_maps(pid, |owner| {
            let state = state_of(owner, perf_map_name(owner).as_ref());
            (state.size > 0).then_some(state.version)
        });
        self.last_task = None;
        if let Some((version, path)) = &jitdump {
            let (nowhere, name) = (ProcessAddress(0).span(0), path.as_os_str().as_encoded_bytes());
            self.processes.jit.cancel(pid);
            self.apply_in_place(
                Change::Mmap(Mmap { version: *version, ..Mmap::code(pid, nowhere, name) }),
                0,
            );
        }
        has_new_map || jitdump.is_some()
    }

    #[inline]
    fn renew_if_large(&mut self) {
        if self.engine.images().modules.count() > self.module_limit
            || self.engine.site_count() > MAX_SITES
            || self.outdated_bytes > MAX_OUTDATED_BYTES
        {
            self.retention.review(self.engine.images(), &self.processes);
            self.renew();
        } else if self.retention.is_due(self.engine.images()) {
            self.review_binaries();
        }
    }

    #[cold]
    fn review_binaries(&mut self) {
        self.retention.review(self.engine.images(), &self.processes);
        if self.retention.holds_too_much() {
            self.renew();
        }
    }

    /// Keeps the binaries that are still mapped, and those that the last review has spared.
    #[cold]
    fn renew(&mut self) {
        let renumbered = self.processes.drop_unmapped_modules(self.retention.spared());
        let (description, plugins) = (self.description.clone(), self.plugins.clone());
        let engine = Engine::new(description, &mut self.processes, plugins, &self.settings);
        let engine = engine.expect("the same arguments were good before");
        let old = std::mem::replace(&mut self.engine, engine);
        for (&id, module) in &renumbered {
            self.engine.images().take_over(
                module,
                old.images(),
                &old.images().modules[id as usize],
            );
        }
        self.retention.note_renewal(self.engine.images());
        let mut warnings = old.take_warnings();
        if warnings.len() > MAX_WAITING_WARNINGS {
            warnings.truncate(MAX_WAITING_WARNINGS);
            warnings.push("there were more warnings than are shown".into());
        }
        warnings.into_iter().for_each(|warning| self.engine.warnings().add(warning));
        self.jit_logs.retain(|&pid, _| self.processes.space(pid).is_some());
        // The functions of jitdumps were dropped, and come back with the next sample that needs them.
        for logs in self.jit_logs.values_mut() {
            logs.checked = None;
            logs.jitdump.iter_mut().for_each(|(_, state)| *state = FileState::default());
        }
        (self.walker, self.tail_calls, self.last_task, self.outdated_bytes) = Default::default();
        self.module_limit = 2 * renumbered.len() + MAX_NEW_MODULES;
        self.has_unreported_reset = true;
    }
}

#[inline]
fn task_of<'a>(last: &'a mut Option<Task>, processes: &Processes, pid: u32) -> &'a Task {
    last.take_if(|task| task.pid != pid);
    last.get_or_insert_with(|| processes.process_task(pid))
}

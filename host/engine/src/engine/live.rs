//! An engine for processes that are still running, whose files and JIT logs change meanwhile.
//!
//! What it has worked out outlives the processes. When that has grown large there is a reset: the
//! caches are dropped, and the ids of sites and modules start again.

use super::file_state::FileState;
use super::jit_logs::JitLogs;
use super::retention::Retention;
use super::{Engine, Settings};
use crate::description::Description;
use crate::plugins::Plugins;
use crate::processes::{ModuleKind, Processes, Task, jit_log_of};
use crate::stacks::tail_calls::TailCallCache;
use crate::unwind::{CallStack, SlotMap, Walker};
use anyhow::Result;
use foldhash::HashSet;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::{Change, Mmap};
use xunwind_model::sample::{Sample, UserRegisters};

/// About 50 MiB, which is reached only by JIT code that keeps moving.
const MAX_SITES: usize = 1 << 18;
/// There is a reset once the modules have doubled since the last one, and this many were added too.
const MAX_NEW_MODULES: usize = 256;
/// There is also a reset once the old versions of JIT logs take this much memory.
const MAX_OUTDATED_BYTES: u64 = 32 << 20;

/// A reset keeps this many of the warnings that nobody has taken.
const MAX_WAITING_WARNINGS: usize = 64;
/// Past this many, the warnings that were given are forgotten, and so may be given again.
const MAX_GIVEN_WARNINGS: usize = 4096;

pub struct Live {
    engine: Engine,
    walker: Walker,
    tail_calls: TailCallCache,
    processes: Processes,
    /// The process of the last sample, as it is until the next change.
    last_task: Option<Task>,
    jit_logs: JitLogs,
    /// How many modules there may be before the next reset.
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
            jit_logs: JitLogs::default(),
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
        self.reset_if_large();
        self.last_task = None;
        self.jit_logs.note_change(&change);
        match change {
            Change::Comm { pid, is_exec: true, .. } => self.walker.languages.forget(pid),
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.walker.languages.forget(pid);
            }
            _ => {}
        }
        self.processes.apply(change, time);
    }

    /// Maps code. Its binary is `file`, or else is opened now, before it can be replaced or deleted.
    pub fn map(&mut self, mut mmap: Mmap<'_>, time: u64, file: Option<ElfFile>) {
        self.reset_if_large();
        let (pid, start) = (mmap.pid, ProcessAddress(mmap.start));
        let path = xunwind_model::text::path_from(mmap.name);
        match jit_log_of(&mmap) {
            Some(log) if log == path => {
                self.jit_logs.follow_jitdump(pid, path);
                return;
            }
            Some(_) => mmap.version = self.jit_logs.follow_perf_map(pid),
            None if file.is_some() => {}
            None => {
                let local_path = self.engine.images().locator.local_path(&path);
                mmap.version = FileState::of(local_path).version;
            }
        }
        self.last_task = None;
        self.processes.apply(Change::Mmap(mmap), time);
        let Some(mapping) = self.processes.space(pid).and_then(|space| space.find(start)) else {
            return;
        };
        match file {
            Some(file) => self.engine.images().provide(&mapping.module, Ok(file.into())),
            None => _ = self.engine.images().binary(&mapping.module),
        }
    }

    /// Drops all that is known of a process. There may be a reset.
    pub fn forget(&mut self, pid: u32) {
        self.last_task = None;
        self.processes.forget(pid);
        self.jit_logs.forget(pid);
        self.walker.languages.forget(pid);
        if self.retention.is_due_after_exit() {
            self.review_binaries();
        }
    }

    /// A sample without a time is taken to be of the present.
    #[inline]
    pub fn unwind(&mut self, pid: u32, sample: &Sample<'_>) -> &CallStack {
        self.reset_if_large();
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

    /// The process as it is now, if another walker can unwind its samples. That rules out JIT logs
    /// and a language's own frames, for which each sample counts on those before it.
    pub fn task_for_other_walker(&mut self, pid: u32) -> Option<Task> {
        self.walker.languages.of(pid, self.processes.space(pid)?, self.engine.images());
        let needs_order = self.jit_logs.is_following(pid) || self.walker.languages.has_runtime(pid);
        (!needs_order && !self.has_unreported_reset).then(|| self.processes.process_task(pid))
    }

    /// Makes another walker's stack that of the last sample. Returns false if it may be out of date,
    /// because `task` has changed or there is a reset to report.
    #[inline]
    pub fn adopt(&mut self, task: &Task, stack: CallStack, time: u64) -> bool {
        self.reset_if_large();
        self.catch_up(time);
        let now = task_of(&mut self.last_task, &self.processes, task.pid);
        let holds = Arc::ptr_eq(&now.space, &task.space)
            && Arc::ptr_eq(&now.kernel, &task.kernel)
            && !self.has_unreported_reset
            && !self.jit_logs.is_following(task.pid);
        if holds {
            self.walker.stack = stack;
        }
        holds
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
    fn catch_up(&mut self, time: u64) {
        if self.processes.jit.is_due(time) {
            self.last_task = None;
            self.processes.catch_up(time);
        }
    }

    #[inline]
    fn walk(&mut self, pid: u32, sample: &Sample<'_>) {
        self.catch_up(sample.time.unwrap_or(u64::MAX));
        self.engine.unwind(
            &mut self.walker,
            task_of(&mut self.last_task, &self.processes, pid),
            sample,
        );
    }

    #[inline]
    fn has_jit_frame(&self, pid: u32) -> bool {
        let mut frames = self.stack().user_frames().iter();
        self.jit_logs.is_following(pid)
            && frames.any(|frame| self.engine.module_of(frame.site).is_jit)
    }

    fn ends_in_unlisted_code(&self) -> bool {
        let Some(frame) = self.stack().user_frames().last() else { return false };
        let module = self.engine.module_of(frame.site);
        let offset = self.engine.lookup_offset(frame.site);
        matches!(module.kind, ModuleKind::Anonymous { .. })
            && self.engine.images().perf_map(module).is_none_or(|map| map.at(offset.0).is_empty())
    }

    /// Returns whether one of the process's logs has changed.
    fn reread_jit_logs(&mut self, pid: u32) -> bool {
        if !self.jit_logs.is_due(pid, || self.ends_in_unlisted_code()) {
            return false;
        }
        self.last_task = None;
        self.jit_logs.reread(pid, &self.engine.images().locator, &mut self.processes)
    }

    #[inline]
    fn reset_if_large(&mut self) {
        if self.engine.images().modules.count() > self.module_limit
            || self.engine.site_count() > MAX_SITES
            || self.jit_logs.outdated_bytes() > MAX_OUTDATED_BYTES
        {
            self.retention.review(self.engine.images(), &self.processes);
            self.reset();
        } else if self.retention.is_due(self.engine.images()) {
            self.review_binaries();
        }
    }

    #[cold]
    fn review_binaries(&mut self) {
        self.retention.review(self.engine.images(), &self.processes);
        if self.retention.holds_too_much() {
            self.reset();
        }
    }

    /// Starts a new engine. It keeps the binaries that are still mapped, and those that the last review has spared.
    #[cold]
    fn reset(&mut self) {
        let renumbered = self.processes.drop_unmapped_modules(self.retention.spared());
        let (description, plugins) = (self.description.clone(), self.plugins.clone());
        let engine = Engine::new(description, &mut self.processes, plugins, &self.settings);
        let engine = engine.expect("the same arguments were good before");
        let old = std::mem::replace(&mut self.engine, engine);
        for (&id, module) in &renumbered {
            let old_module = &old.images().modules[id as usize];
            self.engine.images().take_over(module, old.images(), old_module);
        }
        self.retention.note_reset(self.engine.images());
        let mut warnings = old.take_warnings();
        if warnings.len() > MAX_WAITING_WARNINGS {
            warnings.truncate(MAX_WAITING_WARNINGS);
            warnings.push("there were more warnings than are shown".into());
        }
        for warning in warnings {
            self.engine.warnings().add(warning);
        }
        self.jit_logs.note_reset(&self.processes);
        self.walker.languages = std::mem::take(&mut self.walker).languages;
        self.tail_calls = TailCallCache::default();
        self.last_task = None;
        self.module_limit = 2 * renumbered.len() + MAX_NEW_MODULES;
        self.has_unreported_reset = true;
    }
}

/// The process, which `last` caches from one sample to the next.
#[inline]
fn task_of<'a>(last: &'a mut Option<Task>, processes: &Processes, pid: u32) -> &'a Task {
    last.take_if(|task| task.pid != pid);
    last.get_or_insert_with(|| processes.process_task(pid))
}

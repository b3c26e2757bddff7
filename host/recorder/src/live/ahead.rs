//! Unwinding a batch of samples together, before their turn.
//!
//! Several threads can share that, and each binary is then checked for changes once for a batch.
//!
//! They are unwound in the processes as those are at the start of the batch. When a sample's turn
//! comes, its stack counts only if its process is still the same. Otherwise it is unwound then.

use super::beyond_dump::{BeyondDump, RunningProcesses};
use super::samples::{SampleReader, fields_of};
use crate::session::{Captured, Session};
use crate::workers::Workers;
use foldhash::HashMap;
use std::collections::VecDeque;
use xunwind_debuginfo::mapped::guarded;
use xunwind_engine::engine::Live;
use xunwind_engine::processes::Task;
use xunwind_engine::unwind::{CallStack, Walker};
use xunwind_model::change::{Change, Mmap};

/// A process that maps code has its samples unwound one by one for the rest of the batch, so that is short.
const RECORDS_PER_THREAD: usize = 128;

pub struct Ahead {
    workers: Workers<(Walker, SampleReader)>,
    /// By pid, as they were at the start of the batch.
    tasks: HashMap<u32, Option<Task>>,
    /// One for each record of the batch whose turn is still to come.
    stacks: VecDeque<Option<CallStack>>,
}

impl Ahead {
    pub fn new(cpu_count: usize) -> Self {
        let prepare = guarded::enable_in_this_thread;
        let workers = Workers::new("xunwind-walker", cpu_count, prepare, Default::default);
        Self { workers, tasks: HashMap::default(), stacks: VecDeque::new() }
    }

    /// Call it before each record's turn, with that and the rest of its round. Returns its stack.
    #[inline]
    pub fn next_stack(
        &mut self,
        records: &[Captured],
        live: &mut Live,
        context: (&Session, &RunningProcesses),
    ) -> Option<CallStack> {
        if self.stacks.is_empty() {
            let size = records.len().min(RECORDS_PER_THREAD * self.workers.states.len());
            self.unwind(&records[..size], live, context);
        }
        self.stacks.pop_front()?
    }

    fn unwind(
        &mut self,
        records: &[Captured],
        live: &mut Live,
        (session, running): (&Session, &RunningProcesses),
    ) {
        self.tasks.clear();
        self.stacks.resize(records.len(), None);
        let (mut jobs, mut remapped) = (Vec::new(), foldhash::HashSet::default());
        for (captured, stack) in records.iter().zip(&mut self.stacks) {
            let pid = captured.stamp.pid;
            if !captured.is_sample() {
                remapped.extend(captured.change().as_ref().and_then(remapped_process));
            } else if !remapped.contains(&pid)
                && self
                    .tasks
                    .entry(pid)
                    .or_insert_with(|| live.task_for_other_walker(pid))
                    .is_some()
            {
                jobs.push((captured, stack));
            }
        }
        let (engine, tasks, count) = (live.engine(), &self.tasks, jobs.len());
        let (system, metadata) = (&*session.system, &*session.metadata);
        let layout = &session.kernel.layout;
        self.workers.for_each(&mut jobs, count, |(walker, reader), (captured, stack)| {
            if let Some(task) = &tasks[&captured.stamp.pid]
                && let Some((fields, event)) = fields_of(captured, metadata)
            {
                let memory = BeyondDump::new(system, captured, running).without_runtimes();
                let sample = reader.read(captured, (&fields, event), layout, &memory);
                **stack = Some(engine.unwind(walker, task, &sample).clone());
            }
        });
    }

    /// Gives `live` what [`Self::next_stack`] has just returned. Returns whether that still holds.
    #[inline]
    pub fn hand_over(&self, stack: CallStack, sample: &Captured, live: &mut Live) -> bool {
        let task = self.tasks[&sample.stamp.pid].as_ref();
        task.is_some_and(|task| live.adopt(task, stack, sample.stamp.time))
    }

    /// Call it when the ids of sites start again.
    pub fn forget_sites(&mut self) {
        self.stacks.clear();
        self.workers.states.fill_with(Default::default);
    }
}

/// The process whose later samples would be unwound in vain.
fn remapped_process(change: &Change<'_>) -> Option<u32> {
    match *change {
        Change::Mmap(Mmap { pid, .. }) | Change::Comm { pid, is_exec: true, .. } => Some(pid),
        Change::Fork { pid, parent_pid, .. } if pid != parent_pid => Some(pid),
        _ => None,
    }
}

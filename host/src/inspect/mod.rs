//! What a core file or a stopped process proves: its stacks, why it crashed, who waits for whom, and
//! the values of its variables.

mod cause;
mod goroutines;
mod memory;
mod mutex;
pub mod recursion;
mod registers;
mod signature;
mod variables;

pub use cause::Cause;
pub use goroutines::Goroutines;
pub use signature::Signature;
pub use variables::FrameVariables;

use crate::pipeline::{CountingUnwinder, SnapshotSource, Tally};
use foldhash::HashSet;
use indexmap::IndexSet;
use memory::Memory;
use rayon::prelude::*;
use std::sync::{Arc, OnceLock};
use xunwind_engine::engine::Engine;
use xunwind_engine::processes::Task;
use xunwind_engine::unwind::{CallStack, Frame, FrameRegisters, Origin};
use xunwind_formats::snapshot::Snapshot;

/// The frames of a library that tell a cause lie among this many of the innermost.
const SEARCHED_FRAMES: usize = 64;

pub struct Inspection<'a> {
    pub engine: &'a Engine,
    pub snapshot: &'a Snapshot,
    source: &'a SnapshotSource,
    /// Those that pass the filter. The one that took the signal comes first.
    pub threads: Vec<Thread>,
    pub cause: Option<Cause>,
    /// Each cycle of threads, by their ids, in which each waits for the next.
    pub deadlocks: Vec<Vec<u32>>,
    pub tally: Tally,
}

pub struct Thread {
    pub task: Task,
    pub stack: CallStack,
    /// The thread that holds the mutex for which it waits.
    pub waits_for: Option<u32>,
    /// Whether it holds Python's global interpreter lock.
    pub holds_gil: bool,
    /// Its index in the snapshot.
    index: usize,
    /// By frame. A restored tail call and an interpreted frame have none.
    registers: OnceLock<Vec<Option<FrameRegisters>>>,
}

impl<'a> Inspection<'a> {
    pub fn new(engine: &'a Engine, source: &'a SnapshotSource) -> Self {
        let (mut unwinder, mut threads) = (CountingUnwinder::default(), Vec::new());
        source.unwind_each(engine, &mut unwinder, |index, unwound, notes| {
            let (task, stack) = (unwound.task.clone(), unwound.stack.clone());
            threads.push(Thread {
                task,
                stack,
                waits_for: None,
                holds_gil: notes.holds_gil,
                index,
                registers: OnceLock::new(),
            });
        });
        // Most of the work is reading debug information, which can be shared out before printing.
        let frames = threads.iter().flat_map(|thread| &thread.stack.frames);
        let sites = Vec::from_iter(frames.map(|frame| frame.site).collect::<HashSet<_>>());
        sites.into_par_iter().for_each(|site| _ = engine.symbolize(site));

        let (snapshot, tally) = (&source.snapshot, unwinder.tally);
        let mut inspection =
            Self { engine, snapshot, source, threads, cause: None, deadlocks: Vec::new(), tally };
        let owners: Vec<_> =
            inspection.threads.iter().map(|thread| mutex::owner(&inspection, thread)).collect();
        for (thread, owner) in inspection.threads.iter_mut().zip(owners) {
            thread.waits_for = owner;
        }
        inspection.deadlocks = mutex::deadlocks(&inspection.threads);
        inspection.cause = cause::find(&inspection);
        inspection
    }

    fn memory(&'a self, thread: &'a Thread) -> Memory<'a> {
        Memory { engine: self.engine, snapshot: self.snapshot, space: &thread.task.space }
    }

    /// The registers of a thread's frame. They are worked out for all its frames on first use.
    fn registers<'t>(&self, thread: &'t Thread, frame: usize) -> Option<&'t FrameRegisters> {
        let work_out = || {
            let mut real = self.source.frame_registers(self.engine, thread.index).into_iter();
            let of_frame = |frame: &Frame| {
                let is_real = !matches!(frame.origin, Origin::TailCall | Origin::Interpreter);
                let next = is_real.then(|| real.next()).flatten();
                next.filter(|next| (next.address, next.sp) == (frame.address, frame.sp))
            };
            thread.stack.frames.iter().map(of_frame).collect()
        };
        thread.registers.get_or_init(work_out).get(frame)?.as_ref()
    }

    /// The values in the registers of some of a thread's frames, each once.
    fn register_values(&self, thread: &Thread, frames: impl Iterator<Item = usize>) -> Vec<u64> {
        let registers = frames.filter_map(|frame| self.registers(thread, frame));
        let mut values: Vec<_> =
            registers.flat_map(|known| &known.values).map(|(_, value)| *value).collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    /// The name of a frame's real function.
    fn name_of(&self, frame: &Frame) -> Option<Arc<str>> {
        self.engine.symbolize(frame.site).function.name
    }

    /// The distinct names of some frames' real functions, in their order.
    pub fn function_names(&self, frames: &[Frame]) -> IndexSet<Arc<str>> {
        let sites = IndexSet::<_>::from_iter(frames.iter().map(|frame| frame.site));
        let name = |&site| self.engine.symbolize(site).function.name;
        sites.iter().map(|site| name(site).unwrap_or_else(|| "[unknown]".into())).collect()
    }

    /// The index of the innermost frame whose function, or one inlined there, has a wanted name.
    fn find_frame(&self, thread: &Thread, is_wanted: impl Fn(&str) -> bool) -> Option<usize> {
        thread.stack.frames.iter().take(SEARCHED_FRAMES).position(|frame| {
            let symbolized = self.engine.symbolize(frame.site);
            let mut scopes = symbolized.inlined.iter().chain([&symbolized.function]);
            scopes.any(|scope| scope.name.as_deref().is_some_and(&is_wanted))
        })
    }
}

/// The item, if all are equal and there is one. Where the evidence allows two answers, there is none.
fn only<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.all(|other| other == first).then_some(first)
}

//! The goroutines of a Go program. Most of them are on no thread, so no thread's stack shows them.

mod runtime;

use super::{Inspection, Thread};
use crate::pipeline::{CountingUnwinder, MAX_TOTAL_FRAMES};
use indexmap::IndexMap;
use runtime::{Goroutine, Runtime, SavedRegisters};
use std::collections::BTreeMap;
use xunwind_engine::unwind::CallStack;
use xunwind_model::sample::DwarfRegisters;
use xunwind_plugin_api::Registers;

/// Goroutines that have one state and one stack.
pub struct Goroutines {
    pub ids: Vec<u64>,
    pub state: String,
    /// The thread whose stack shows the goroutine's frames.
    pub tid: Option<u32>,
    /// Only a goroutine that is on no thread has one.
    pub stack: Option<CallStack>,
}

impl Inspection<'_> {
    /// In the order of their lowest ids. There are none unless all threads are looked at.
    pub fn goroutines(&self) -> Vec<Goroutines> {
        let is_unfiltered = self.threads.len() == self.snapshot.threads.len();
        let Some((thread, runtime)) = is_unfiltered.then(|| self.go_runtime()).flatten() else {
            return Vec::new();
        };
        let mut tid_by_sp = BTreeMap::new();
        for Thread { task, stack, .. } in &self.threads {
            tid_by_sp.extend(stack.frames.iter().map(|frame| (frame.sp, task.tid)));
        }
        let mut all = Vec::from_iter(runtime.goroutines());
        all.sort_by_key(|goroutine| goroutine.id);
        let (mut unwinder, mut frame_count) = (CountingUnwinder::default(), 0);
        let mut groups = IndexMap::new();
        for Goroutine { id, state, stack: bounds, saved } in all {
            let stack = saved.filter(|_| frame_count < MAX_TOTAL_FRAMES).map(|saved| {
                let registers = self.registers_of(saved);
                self.source.unwind_from(self.engine, &mut unwinder, &thread.task, &registers)
            });
            let first_on_stack = tid_by_sp.range(bounds.start..).next();
            let on_thread = first_on_stack.filter(|(sp, _)| **sp < bounds.end && saved.is_none());
            let tid = on_thread.map(|(_, tid)| *tid);
            let frames = stack.iter().flat_map(|stack| &stack.frames);
            let addresses = Vec::from_iter(frames.map(|frame| frame.address));
            frame_count += addresses.len();
            let key = (state.clone(), tid, addresses, stack.map(|stack| stack.stop));
            let new = || Goroutines { ids: Vec::new(), state, tid, stack: stack.cloned() };
            groups.entry(key).or_insert_with(new).ids.push(id);
        }
        groups.into_values().collect()
    }

    /// The runtime in the first Go binary that any thread is in, and that thread.
    fn go_runtime(&self) -> Option<(&Thread, Runtime<'_>)> {
        let (thread, binary, bias) = self.threads.iter().find_map(|thread| {
            thread.stack.frames.iter().find_map(|frame| {
                let (binary, stated) = self.engine.place(frame.site)?;
                binary.symbols().go_function_at(stated.0)?;
                Some((thread, binary, frame.address.0.wrapping_sub(stated.0)))
            })
        })?;
        let runtime = Runtime::find(self.memory(thread), binary, bias);
        // Memory that a live process's copy lacks is copied at its next stop.
        if runtime.is_none() && self.snapshot.memory.misses().is_empty() {
            let warning = "goroutines are left out, as the Go runtime's list of them was not found";
            self.engine.warnings().add(warning.to_owned());
        }
        Some((thread, runtime?))
    }

    fn registers_of(&self, saved: SavedRegisters) -> DwarfRegisters {
        let (sheet, mut values) = (&self.snapshot.abi.sheet, Registers::default());
        values.set(sheet.sp_column, Some(saved.sp));
        values.set(sheet.return_column, saved.link);
        DwarfRegisters { is_64: sheet.register_size == 8, pc: saved.pc, values }
    }
}

//! How far to copy a thread's stack, learnt from how its samples unwound.
//!
//! At first we copy past a few pages that do not exist. That is too little if a frame has a large
//! untouched array, and far too much if the stack lies in the heap, as a coroutine's may.

use super::pages::Pages;
use super::roots::{MAX_ROOT_DISTANCE, ROOT_FRAME_SIZE, Roots};
use foldhash::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use xunwind_capture::system::{Bounds, FIRST_DEPTH, MAX_DEPTH, PAGE_SIZE, StackCopy, System};
use xunwind_model::stop::Stop;

/// An ordinary user gets this much, so no one gets less.
const MIN_DEPTH: u64 = 64 << 10;
/// A copy that is longer than needed by more than this is worth avoiding.
const TOLERATED_WASTE: u64 = 64 << 10;
/// A first copy of this size is worth the search for the stack's mapping.
const LARGE_COPY_SIZE: u64 = 64 << 10;
/// Dumps end at a thread's root once this many of its stacks in a row have had that root.
const STEADY_COUNT: u64 = 64;

/// How one sample unwound.
#[derive(Clone, Copy)]
pub struct Walked {
    pub stop: Stop,
    pub innermost_sp: u64,
    pub outermost_sp: u64,
    /// How many bytes were copied beyond the kernel's dump.
    pub copied: u64,
    /// Whether it ends in frames that only the kernel's chain has, past `outermost_sp`.
    pub ends_in_chain: bool,
}

/// Tells the BPF program, if there is one, each thread's bounds, and the drainer its root.
pub struct StackBounds {
    system: Arc<dyn System>,
    program: Option<Arc<dyn StackCopy>>,
    roots: Arc<Roots>,
    threads: HashMap<u32, ThreadBounds>,
}

impl StackBounds {
    pub fn new(
        system: Arc<dyn System>,
        program: Option<Arc<dyn StackCopy>>,
        roots: Arc<Roots>,
    ) -> Self {
        Self { system, program, roots, threads: HashMap::default() }
    }

    /// Fits the copies of a thread's next samples to how its last one unwound from `dump`.
    /// A sample may come after its thread's exit, which is not to bring the thread back.
    /// `starts_thread` says whether the root is the thread's own. A coroutine's stack may lie within
    /// its thread's, whose frames must not be cut at the coroutine's root.
    pub fn learn(
        &mut self,
        tid: u32,
        walked: Walked,
        dump: &[u8],
        is_living: impl FnOnce() -> bool,
        starts_thread: impl FnOnce() -> bool,
    ) {
        let thread = match self.threads.entry(tid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) if is_living() => unknown.insert(ThreadBounds::default()),
            Entry::Vacant(_) => return self.forget(tid),
        };
        let (bounds_before, count_before) = (thread.bounds, thread.same_root_count);
        let program = self.program.as_ref();
        let end = || program.and_then(|_| mapping_end(&*self.system, tid, walked.outermost_sp));
        thread.learn(walked, end);
        if let Some(program) = program.filter(|_| thread.bounds != bounds_before) {
            program.set_bounds(tid, Some(thread.bounds));
        }
        let count = thread.same_root_count;
        if count > count_before && count.is_multiple_of(STEADY_COUNT) && starts_thread() {
            self.roots.add(tid, dump, (walked.innermost_sp, walked.outermost_sp));
        } else if count < count_before && count_before >= STEADY_COUNT {
            self.roots.forget(tid);
        }
    }

    /// The thread has exited, or has a new stack after an exec.
    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
        self.roots.forget(tid);
        if let Some(program) = &self.program {
            program.set_bounds(tid, None);
        }
    }
}

/// Ends a new thread's copies where its stack's mapping does. That cannot wait for the unwinder,
/// which may be busy opening a large binary while the copies fill its backlog.
pub fn limit_first_copies(system: &dyn System, program: &dyn StackCopy, tid: u32, pages: &Pages) {
    if pages.size() >= LARGE_COPY_SIZE && !program.has_bounds(tid) {
        let top = mapping_end(system, tid, pages.stack_pointer);
        program.set_bounds(tid, top.map(|top| Bounds { top, depth: MAX_DEPTH }));
    }
}

fn mapping_end(system: &dyn System, tid: u32, address: u64) -> Option<u64> {
    let mut regions = system.process(tid).ok()?.regions().ok()?.into_iter();
    Some(regions.find(|region| region.range.contains(&address))?.range.end)
}

struct ThreadBounds {
    bounds: Bounds,
    first_root: Option<u64>,
    has_many_stacks: bool,
    last_root: u64,
    /// How many stacks have ended there since a shallow one was cut, unless the thread has many.
    same_root_count: u64,
    deepest: u64,
    /// How many stacks were cut with no top known above them.
    cuts: u64,
}

impl Default for ThreadBounds {
    fn default() -> Self {
        let bounds = Bounds { top: 0, depth: FIRST_DEPTH };
        Self {
            bounds,
            first_root: None,
            has_many_stacks: false,
            last_root: 0,
            same_root_count: 0,
            deepest: 0,
            cuts: 0,
        }
    }
}

impl ThreadBounds {
    /// `mapping_end` gives the end of the mapping that the stack pointer is in.
    fn learn(&mut self, walked: Walked, mapping_end: impl FnOnce() -> Option<u64>) {
        let Walked { stop, innermost_sp, outermost_sp, copied, ends_in_chain } = walked;
        let (bounds, used) = (&mut self.bounds, outermost_sp.saturating_sub(innermost_sp));
        // A walk that crosses to another stack says nothing about depth.
        self.deepest = self.deepest.max(if used <= MAX_DEPTH { used } else { 0 });
        if stop == Stop::DumpExhausted {
            // Its dump may have been ended at what was not its root.
            if self.last_root.wrapping_sub(innermost_sp) <= MAX_ROOT_DISTANCE {
                self.same_root_count = 0;
            }
            bounds.depth = MAX_DEPTH;
            if !(outermost_sp..outermost_sp.saturating_add(MAX_DEPTH)).contains(&bounds.top) {
                // Finding the mapping is slow, so it is done ever more seldom where it does not help.
                self.cuts += 1;
                bounds.top =
                    self.cuts.is_power_of_two().then(mapping_end).flatten().unwrap_or(bounds.top);
            }
            return;
        }
        if stop == Stop::Root {
            // The loader's root and the program's lie close together.
            let first_root = *self.first_root.get_or_insert(outermost_sp);
            self.has_many_stacks |= first_root.abs_diff(outermost_sp) > PAGE_SIZE as u64;
            let top = first_root.max(outermost_sp).saturating_add(ROOT_FRAME_SIZE);
            bounds.top = if self.has_many_stacks { 0 } else { top };
            let is_same = std::mem::replace(&mut self.last_root, outermost_sp) == outermost_sp;
            let is_steady = is_same && !ends_in_chain && !self.has_many_stacks;
            self.same_root_count = if is_steady { self.same_root_count + 1 } else { 0 };
        }
        let is_bounded_by_top = stop == Stop::Root && !self.has_many_stacks;
        if !is_bounded_by_top && copied > used.saturating_add(TOLERATED_WASTE) {
            bounds.depth = (2 * self.deepest).clamp(MIN_DEPTH, MAX_DEPTH);
        } else if is_bounded_by_top {
            bounds.depth = MAX_DEPTH;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u64 = 0x7000_0000;

    fn after(walks: &[(Stop, u64, u64)]) -> Bounds {
        thread_after(walks).bounds
    }

    fn thread_after(walks: &[(Stop, u64, u64)]) -> ThreadBounds {
        let mut thread = ThreadBounds::default();
        for &(stop, innermost_sp, used) in walks {
            let walked = Walked {
                stop,
                innermost_sp,
                outermost_sp: innermost_sp + used,
                copied: 1 << 20,
                ends_in_chain: false,
            };
            thread.learn(walked, || Some(SP + 0x9_0000));
        }
        thread
    }

    #[test]
    fn a_root_is_steady_only_while_no_shallow_stack_is_cut_and_none_has_another() {
        let count = |other| {
            let usual = [(Stop::Root, SP, 0x800); 5];
            thread_after(&[&usual[..], &[other], &usual].concat()).same_root_count
        };
        assert_eq!(count((Stop::Root, SP + 0x100, 0x700)), 10);
        assert_eq!(count((Stop::DumpExhausted, SP, 0x400)), 5);
        assert_eq!(count((Stop::DumpExhausted, SP - 0x8000, 0x4000)), 9);
        assert_eq!(count((Stop::Root, SP + 0x4_0000, 0x800)), 0);
    }

    #[test]
    fn a_thread_is_copied_up_to_its_root() {
        let bounds = after(&[(Stop::Root, SP, 0x1000), (Stop::Root, SP - 0x8_0000, 0x8_1000)]);
        assert_eq!(bounds, Bounds { top: SP + 0x1000 + ROOT_FRAME_SIZE, depth: MAX_DEPTH });
    }

    #[test]
    fn a_hole_is_crossed_up_to_the_mapping_s_end() {
        let bounds = after(&[(Stop::NoUnwindInfo, SP, 64), (Stop::DumpExhausted, SP, 64)]);
        assert_eq!(bounds, Bounds { top: SP + 0x9_0000, depth: MAX_DEPTH });
    }

    #[test]
    fn stacks_in_the_heap_are_not_copied_to_its_end() {
        let bounds = after(&[(Stop::Root, SP, 0x800), (Stop::Root, SP + 0x4_0000, 0x800)]);
        assert_eq!(bounds, Bounds { top: 0, depth: MIN_DEPTH });
    }
}

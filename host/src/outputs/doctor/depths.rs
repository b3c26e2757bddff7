//! How large the stack dumps should have been.

use super::{DumpSize, add_counts};
use crate::pipeline::Unwound;
use foldhash::HashMap;
use std::collections::BTreeSet;
use xunwind_engine::unwind::Frame;
use xunwind_model::change::Change;
use xunwind_model::stop::Stop;

/// The most that perf asks for.
pub const LARGEST_DUMP: u64 = 65528;
/// A record holds 64 KiB, so the kernel trims dumps above about this size to fit the other fields.
const SURELY_GRANTED: u64 = 60 << 10;
/// Some ABIs have a callee save registers in its caller's frame, so the root's is read this far.
const ROOT_FRAME_SIZE: u64 = 256;
/// A top further away than this is another stack's.
const USUAL_STACK_LIMIT: u64 = 8 << 20;
/// How far up a chain of forks the stack's mapping is looked for.
const ANCESTORS_SEARCHED: usize = 16;

/// A stack that went on past the end of its dump.
#[derive(PartialEq, Eq, Hash)]
struct Exhausted {
    pid: u32,
    tid: u32,
    innermost_sp: u64,
    /// The dump that it is known to need, in bytes.
    at_least: u64,
}

#[derive(Default)]
pub struct Depths {
    /// Each thread, with a stack pointer that its root had.
    roots: BTreeSet<(u32, u64)>,
    /// Each process, with the end of a `[stack]` mapping.
    stack_ends: BTreeSet<(u32, u64)>,
    /// Each process, with its parent.
    parents: BTreeSet<(u32, u32)>,
    exhausted: HashMap<Exhausted, u64>,
    /// Stacks that go on past the largest dump, which they already have.
    pub past_largest: u64,
    /// Stacks of which the kernel copied less than it was asked for.
    pub cut_by_kernel: u64,
    /// Stacks that were cut when `record` or `inject` unwound them.
    pub cut_earlier: u64,
}

/// The dumps that the exhausted stacks need.
pub struct Needs {
    pub size: DumpSize,
    /// How many of them are known to be deeper than any dump.
    pub too_deep: u64,
}

impl Depths {
    /// `asked` is the size of dump that the recording asked the kernel for.
    pub fn note_stack(&mut self, unwound: &Unwound<'_>, asked: u32) {
        let Unwound { sample, task, stack, .. } = unwound;
        let dumped = sample.memory.unwrap_or_default().stack.len() as u64;
        let sp_of = |frame: Option<&Frame>| frame.map_or(0, |frame| frame.sp);
        let (innermost_sp, outermost_sp) =
            (sp_of(stack.user_frames().first()), sp_of(stack.frames.last()));
        match (stack.stop, stack.wanted_dump_size) {
            (Stop::Root, _) if outermost_sp != 0 => {
                self.roots.insert((task.tid, outermost_sp));
            }
            (Stop::DumpExhausted, _) if sample.memory.is_none() => self.cut_earlier += 1,
            (Stop::DumpExhausted, _) if dumped < SURELY_GRANTED.min(asked.into()) => {
                self.cut_by_kernel += 1;
            }
            (Stop::DumpExhausted, _) if u64::from(asked) >= LARGEST_DUMP => self.past_largest += 1,
            (Stop::DumpExhausted, Some(wanted)) => {
                let (pid, tid) = (task.pid, task.tid);
                let key = Exhausted { pid, tid, innermost_sp, at_least: wanted.max(dumped + 8) };
                *self.exhausted.entry(key).or_default() += 1;
            }

            _ => {}
        }
    }

    pub fn note_change(&mut self, change: &Change<'_>) {
        match change {
            Change::Mmap(mmap) if mmap.name == b"[stack]" => {
                self.stack_ends.insert((mmap.pid, mmap.start.saturating_add(mmap.size)));
            }
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.parents.insert((*pid, *parent_pid));
            }
            _ => {}
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.roots.extend(other.roots);
        self.stack_ends.extend(other.stack_ends);
        self.parents.extend(other.parents);
        add_counts(&mut self.exhausted, other.exhausted);
        self.past_largest += other.past_largest;
        self.cut_earlier += other.cut_earlier;
        self.cut_by_kernel += other.cut_by_kernel;
    }

    /// `None` if no larger dump would help.
    pub fn needs(&self) -> Option<Needs> {
        let (mut bytes, mut is_lower_bound, mut too_deep) = (None, false, 0);
        for (stack, count) in &self.exhausted {
            let depth = self.depth(stack);
            let needed = depth.unwrap_or(0).max(stack.at_least);
            bytes = bytes.max(Some(needed.min(LARGEST_DUMP)));
            is_lower_bound |= depth.is_none() || needed > LARGEST_DUMP;
            if needed > LARGEST_DUMP {
                too_deep += count;
            }
        }
        let bytes = bytes?.next_multiple_of(1024).min(LARGEST_DUMP);
        Some(Needs { size: DumpSize { bytes, is_lower_bound }, too_deep })
    }

    /// The distance in bytes from the stack pointer to the top of its stack. The top is known from
    /// a complete stack of the same thread, or else from a `[stack]` mapping.
    fn depth(&self, stack: &Exhausted) -> Option<u64> {
        let sp = stack.innermost_sp;
        let distance = |tops: &BTreeSet<(u32, u64)>, owner| {
            let near = (owner, sp)..=(owner, sp.saturating_add(USUAL_STACK_LIMIT));
            tops.range(near).next().map(|(_, top)| top - sp)
        };
        // A root inside the dump would have been reached, so such a one is a coroutine's.
        let by_root = distance(&self.roots, stack.tid).map(|depth| depth + ROOT_FRAME_SIZE);
        if let Some(depth) = by_root
            && depth >= stack.at_least
        {
            return Some(depth);
        }
        // Only the main thread runs on `[stack]`.
        if stack.pid != stack.tid {
            return None;
        }
        // A forked process keeps its parent's stack.
        let parent = |&pid: &u32| {
            let (_, parent) = self.parents.range((pid, 0)..=(pid, u32::MAX)).next()?;
            Some(*parent)
        };
        let mut family = std::iter::successors(Some(stack.pid), parent).take(ANCESTORS_SEARCHED);
        family.find_map(|pid| distance(&self.stack_ends, pid))
    }
}

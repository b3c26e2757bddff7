//! Where threads' stacks end, so that the rest of a dump can stay in its ring.
//!
//! The kernel dumps whatever lies above a shallow stack: the thread's own variables, the environment,
//! or the next mapping. Leaving that out halves the time of copying for a steady threaded program.

use foldhash::HashMap;
use parking_lot::RwLock;
use xunwind_formats::perf::sample::Sample;

/// Some ABIs have a callee save registers in its caller's frame, so the root's is copied this far.
pub const ROOT_FRAME_SIZE: u64 = 512;
/// A deeper stack gains little, since it fills most of its dump.
pub const MAX_ROOT_DISTANCE: u64 = 8 << 10;
const COMPARED_SIZE: usize = 32;

/// The outermost frame of a stack.
struct Root {
    sp: u64,
    /// What its callee has saved. If that differs, another stack has taken the place of this one.
    below: [u8; COMPARED_SIZE],
}

pub struct Roots {
    sp_slot: u8,
    by_tid: RwLock<HashMap<u32, Root>>,
}

impl Roots {
    pub fn new(sp_slot: u8) -> Self {
        Self { sp_slot, by_tid: RwLock::default() }
    }

    /// `dump` starts at `innermost_sp`, and was unwound to a root that has `root_sp`.
    pub fn add(&self, tid: u32, dump: &[u8], (innermost_sp, root_sp): (u64, u64)) {
        if let Some((_, &below)) = find(dump, innermost_sp, root_sp)
            && below != [0; COMPARED_SIZE]
        {
            self.by_tid.write().insert(tid, Root { sp: root_sp, below });
        }
    }

    pub fn forget(&self, tid: u32) {
        self.by_tid.write().remove(&tid);
    }

    /// A sample's dump, up to the end of its stack if that is known.
    #[inline]
    pub fn stack_of<'a>(&self, sample: &Sample<'a>) -> &'a [u8] {
        let size = self.stack_size(sample);
        size.and_then(|size| sample.stack.get(..size)).unwrap_or(sample.stack)
    }

    fn stack_size(&self, sample: &Sample<'_>) -> Option<usize> {
        let (registers, by_tid) = (sample.registers?, self.by_tid.read());
        let root = by_tid.get(&sample.tid)?;
        let index = (registers.mask & ((1 << self.sp_slot) - 1)).count_ones();
        let (depth, below) = find(sample.stack, registers.values.get(index as usize)?, root.sp)?;
        (*below == root.below).then_some(depth + ROOT_FRAME_SIZE as usize)
    }
}

/// A root's offset in a dump that starts at `sp`, and the bytes before it.
fn find(dump: &[u8], sp: u64, root_sp: u64) -> Option<(usize, &[u8; COMPARED_SIZE])> {
    let depth = root_sp.checked_sub(sp).filter(|&depth| depth <= MAX_ROOT_DISTANCE)? as usize;
    Some((depth, dump.get(..depth)?.last_chunk()?))
}

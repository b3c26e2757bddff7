//! Fetching a dump's words before the walk asks for them.
//!
//! A walk learns where the next frame is only from the last, so left alone it waits for main memory
//! once for each frame. But a thread's outer frames are mostly where they were in its last sample.

use super::state::Dump;

/// Stacks that share a slot only spoil each other's guesses.
const SLOTS: usize = 32;

/// Where the return addresses were in each stack's last walk.
#[derive(Default)]
pub struct Footprints([Vec<u64>; SLOTS]);

impl Footprints {
    #[inline]
    pub fn prefetch(&self, dump: &Dump<'_>, sp: u64) {
        for &address in &self.0[slot(sp)] {
            dump.prefetch(address);
        }
    }

    /// An empty list, for the walk to fill.
    #[inline]
    pub fn start(&mut self, sp: u64) -> &mut Vec<u64> {
        let footprint = &mut self.0[slot(sp)];
        footprint.clear();
        footprint
    }
}

#[inline]
fn slot(sp: u64) -> usize {
    ((sp >> 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize
}

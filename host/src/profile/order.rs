//! A fixed order for a profile's stacks, for the outputs that list them rather than sum them.

use super::{Cost, Profile, Stack};
use rayon::prelude::*;

impl Profile {
    /// Merges equal stacks, and orders them and the timeline by what the recordings alone say.
    pub fn sort(&mut self) {
        let contents = |key: &u128| {
            let stack = &self.stacks[index_in(*key)];
            (stack.stop, self.locations_of(stack))
        };
        let mut order: Vec<_> = (0..self.stacks.len()).map(|it| self.sort_key(it)).collect();
        order.sort_unstable();
        let is_tie = |a: &u128, b: &u128| a >> 32 == b >> 32;
        order.chunk_by_mut(is_tie).for_each(|ties| ties.sort_unstable_by_key(contents));

        let (mut merged, mut positions) = (Vec::new(), vec![0; order.len()]);
        for same in order.chunk_by(|a, b| is_tie(a, b) && contents(a) == contents(b)) {
            let first = &self.stacks[index_in(same[0])];
            let mut stack =
                Stack { cost: Cost::default(), locations: first.locations.clone(), ..*first };
            for index in same.iter().copied().map(index_in) {
                stack.cost += self.stacks[index].cost;
                positions[index] = merged.len() as u32;
            }
            merged.push(stack);
        }
        self.stacks = merged;
        self.timeline.iter_mut().for_each(|sample| sample.stack = positions[sample.stack as usize]);
        self.timeline.par_sort_unstable();
    }

    /// Plain numbers sort several times faster than stacks, and this one leaves few ties.
    fn sort_key(&self, index: usize) -> u128 {
        let stack = &self.stacks[index];
        let locations = self.locations_of(stack);
        let mix = |all: u32, it: &u32| (all.rotate_left(5) ^ it).wrapping_mul(0x9e37_79b9);
        let (innermost, hash) = (*locations.first().unwrap_or(&0), locations.iter().fold(0, mix));
        let parts = [stack.thread, innermost, hash, index as u32];
        parts.iter().fold(0, |key, &part| key << 32 | u128::from(part))
    }
}

fn index_in(key: u128) -> usize {
    key as u32 as usize
}

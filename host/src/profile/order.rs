//! A fixed order for a view's stacks, for the outputs that list them rather than sum them.

use super::{View, ViewStack};

impl View {
    /// With equal stacks merged, in an order that the recordings alone decide.
    pub fn sorted_stacks(&self) -> Vec<ViewStack> {
        let stack_of = |key: &u128| {
            let index = *key as u32;
            &self.stacks[index as usize]
        };
        let contents = |key: &u128| {
            let stack = stack_of(key);
            (stack.metric, stack.stop, self.runs_of(stack))
        };
        let mut order: Vec<_> = (0..self.stacks.len()).map(|index| self.sort_key(index)).collect();
        order.sort_unstable();
        let is_tie = |a: &u128, b: &u128| a >> 32 == b >> 32;
        for ties in order.chunk_by_mut(is_tie) {
            ties.sort_unstable_by_key(contents);
        }
        let merge = |equal: &[u128]| {
            let mut stack = *stack_of(&equal[0]);
            stack.cost = equal.iter().map(|key| stack_of(key).cost).sum();
            stack
        };
        order.chunk_by(|a, b| is_tie(a, b) && contents(a) == contents(b)).map(merge).collect()
    }

    /// Packs a stack's thread, its innermost run, a hash of all its runs and its `index` into one
    /// number, from the high bits down. Numbers sort several times faster than stacks, and few
    /// stacks have equal keys apart from the index.
    fn sort_key(&self, index: usize) -> u128 {
        let stack = &self.stacks[index];
        let runs = self.runs_of(stack);
        let mix = |hash: u32, run: &u32| (hash.rotate_left(5) ^ run).wrapping_mul(0x9e37_79b9);
        let innermost = runs.first().copied().unwrap_or(0);
        let hash = runs.iter().fold(0, mix);
        let parts = [stack.thread, innermost, hash, index as u32];
        parts.iter().fold(0, |key, &part| key << 32 | u128::from(part))
    }
}

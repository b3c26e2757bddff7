//! Merging the stacks that differ only in addresses within the same functions.
//!
//! A long recording keeps finding new addresses, but few new paths. A tree visits each stack once
//! for each of its frames, so it gains from having each path once. After ten minutes of threaded C++,
//! that makes the live view's refresh three times as fast.

use super::{StackTable, View, ViewStack};
use rayon::prelude::*;

/// If most of the first so many stacks differ, merging the rest would cost more than it saves.
const TRIAL_COUNT: usize = 16 << 10;

impl View {
    /// Stacks that stand for all of the view's, and have their costs. Two may be merged if they have
    /// the same keys for their runs, and for what stands outside those.
    pub(super) fn merged_stacks(
        &self,
        outer_keys: impl Fn(&ViewStack) -> [u32; 2] + Sync,
        key_of_run: &[u32],
    ) -> Vec<ViewStack> {
        let merge = |stacks: &[ViewStack]| {
            let (mut table, mut sequence) = (StackTable::default(), Vec::new());
            let mut merged = Vec::<ViewStack>::new();
            for (index, stack) in stacks.iter().enumerate() {
                if index == TRIAL_COUNT && merged.len() > TRIAL_COUNT / 2 {
                    merged.extend(&stacks[index..]);
                    break;
                }
                sequence.clear();
                sequence.extend(outer_keys(stack));
                sequence.extend(self.runs_of(stack).iter().map(|&run| key_of_run[run as usize]));
                match merged.get_mut(table.add(&sequence, stack.cost) as usize) {
                    Some(first) => first.cost += stack.cost,
                    None => merged.push(*stack),
                }
            }
            merged
        };
        self.par_chunks().map(merge).collect::<Vec<_>>().concat()
    }
}

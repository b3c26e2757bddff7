//! Queries about real functions and the calls between them, for annotating code.

use super::{Cost, IndexMap, View, ViewStack};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BTreeMap;

impl View {
    /// The function with the most self weight, where inlined code counts for the outermost function
    /// that is shown at its address.
    pub fn hottest_real_function(&self) -> Option<u32> {
        let mut costs = BTreeMap::<u32, Cost>::new();
        for stack in self.stacks.iter().filter(|stack| stack.stop.unsampled().is_none()) {
            let real_frame = self.runs_of(stack).iter().find_map(|&run| self.runs.of(run).last());
            if let Some(&frame) = real_frame {
                let function = self.profile.frames[frame as usize].function;
                *costs.entry(function).or_default() += stack.cost;
            }
        }
        costs.into_iter().min_by_key(|(_, cost)| Reverse(cost.weight)).map(|(function, _)| function)
    }

    /// For each of `locations`, the functions that it called and did not inline, the heaviest
    /// first. Hidden frames count too.
    pub fn callees_at(&self, locations: &[u32]) -> IndexMap<u32, Vec<u32>> {
        let profile = &*self.profile;
        let mut is_chosen = vec![false; profile.locations.len()];
        for &location in locations {
            is_chosen[location as usize] = true;
        }
        let sum_chunk = |chunk: &[ViewStack]| {
            let mut costs = foldhash::HashMap::<_, Cost>::default();
            for stack in chunk {
                for &[callee, caller] in self.locations_of(stack).array_windows() {
                    if is_chosen[caller as usize] {
                        *costs.entry((caller, callee)).or_default() += stack.cost;
                    }
                }
            }
            costs
        };
        let chunks: Vec<_> = self.par_chunks().map(sum_chunk).collect();
        let mut by_function = BTreeMap::<_, Cost>::new();
        for ((caller, callee), cost) in chunks.into_iter().flatten() {
            let real_frame = profile.locations[callee as usize].frames.end - 1;
            let function = profile.frames[real_frame as usize].function;
            *by_function.entry((caller, function)).or_default() += cost;
        }
        let mut sorted = Vec::from_iter(by_function);
        sorted.sort_by_key(|(_, cost)| Reverse(cost.weight));
        let mut callees = IndexMap::<_, Vec<_>>::default();
        for ((caller, function), _) in sorted {
            callees.entry(caller).or_default().push(function);
        }
        callees
    }
}

//! Queries about real functions and the calls between them, for annotating code.

use super::{Cost, IndexMap, View, ViewStack};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Calls {
    /// Of the stacks that pass through any of the locations.
    pub total: Cost,
    /// By location, the real functions that it called, the heaviest first.
    pub callees: IndexMap<u32, Vec<u32>>,
}

impl View {
    /// The function with the most self weight, where inlined code counts for the outermost function
    /// that is shown at its address.
    pub fn hottest_real_function(&self) -> Option<u32> {
        let mut costs = BTreeMap::<u32, Cost>::new();
        for stack in &self.stacks {
            if let Some(&frame) =
                self.runs_of(stack).iter().find_map(|&run| self.runs.of(run).last())
            {
                *costs.entry(self.profile.frames[frame as usize].function).or_default() +=
                    stack.cost;
            }
        }
        costs.into_iter().min_by_key(|(_, cost)| Reverse(cost.weight)).map(|(function, _)| function)
    }

    /// Hidden frames count too.
    pub fn calls_from(&self, locations: &[u32]) -> Calls {
        let profile = &*self.profile;
        let mut is_chosen = vec![false; profile.locations.len()];
        locations.iter().for_each(|&location| is_chosen[location as usize] = true);
        let sum_share = |share: &[ViewStack]| {
            let (mut total, mut weights) = (Cost::default(), foldhash::HashMap::default());
            for stack in share {
                let path = profile.locations_of(&profile.stacks[stack.number as usize]);
                let mut chosen =
                    (0..path.len()).filter(|&index| is_chosen[path[index] as usize]).peekable();
                if chosen.peek().is_some() {
                    total += stack.cost;
                }
                for index in chosen.filter(|&index| index > 0) {
                    *weights.entry((path[index], path[index - 1])).or_insert(Cost::default()) +=
                        stack.cost;
                }
            }
            (total, weights)
        };
        let (mut calls, mut by_function) = (Calls::default(), BTreeMap::<_, Cost>::new());
        for (total, weights) in self.par_shares().map(sum_share).collect::<Vec<_>>() {
            calls.total += total;
            for ((caller, callee), cost) in weights {
                let real_frame = profile.locations[callee as usize].frames.end - 1;
                *by_function
                    .entry((caller, profile.frames[real_frame as usize].function))
                    .or_default() += cost;
            }
        }
        let mut sorted = Vec::from_iter(by_function);
        sorted.sort_by_key(|(_, cost)| Reverse(cost.weight));
        for ((caller, function), _) in sorted {
            calls.callees.entry(caller).or_default().push(function);
        }
        calls
    }
}

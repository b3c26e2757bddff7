//! Self and total cost by key, where a key is whatever a view groups frames by.

use super::view::chunk_size;
use super::{Cost, Lists, View, ViewStack};
use rayon::prelude::*;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Of the samples whose innermost frame has the key.
    pub own: Cost,
    /// Of the samples that have the key in any frame, however often.
    pub total: Cost,
    /// The least distance from the innermost frame at which the key was seen. It orders a caller
    /// and a callee that have equal totals.
    pub height: u32,
}

/// The totals of one key in one group of stacks.
#[derive(Clone, Copy)]
pub struct GroupTotals {
    pub group: u32,
    pub key: u32,
    pub totals: Totals,
}

/// The key of each frame of a view's runs.
pub struct Keys {
    pub of_runs: Lists<u32>,
    pub count: u32,
    /// The key of the stacks that have no frame.
    pub no_frame: u32,
}

impl Keys {
    /// `count` keys for frames, and one more for the stacks that have none.
    pub fn new(of_runs: Lists<u32>, count: u32) -> Self {
        Self { of_runs, count: count + 1, no_frame: count }
    }

    /// The same keys, as if the frames of the others were hidden.
    pub fn only(&self, is_wanted: impl Fn(u32) -> bool) -> Self {
        let mut of_runs = Lists::default();
        for keys in self.of_runs.iter() {
            of_runs.push(keys.iter().copied().filter(|&key| is_wanted(key)));
        }
        Self { of_runs, ..*self }
    }

    /// The key of a stack's innermost frame.
    #[inline]
    pub fn innermost(&self, view: &View, stack: &ViewStack) -> Option<u32> {
        view.runs_of(stack).iter().find_map(|&run| self.of_runs.of(run).first().copied())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Callers,
    Callees,
}

/// Which of a stack's frames are counted.
#[derive(Clone, Copy)]
pub enum Counted<'a> {
    All,
    /// Those next to a frame of one of these functions, which are sorted. A call's self weight is
    /// that of the samples in which its callee is innermost.
    Neighbours(&'a [u32], Side),
}

impl View {
    pub fn function_keys(&self) -> Keys {
        let count = self.profile.functions.len() as u32;
        Keys::new(self.map_frames(|frame| frame.function), count)
    }

    /// The functions that have weight, in the order of their indices.
    pub fn functions(&self) -> Vec<(u32, Totals)> {
        self.by_key(&self.function_keys(), Counted::All)
    }

    /// The callers or callees of some functions, which are sorted.
    pub fn neighbours(&self, functions: &[u32], side: Side) -> Vec<(u32, Totals)> {
        self.by_key(&self.function_keys(), Counted::Neighbours(functions, side))
    }

    /// The totals of some sorted functions together.
    pub fn totals_of(&self, functions: &[u32]) -> Totals {
        const CHOSEN: u32 = 0;
        const OTHER: u32 = 1;
        let of_runs = self.map_frames(|frame| {
            if functions.binary_search(&frame.function).is_ok() { CHOSEN } else { OTHER }
        });
        let sums = self.tally(&Keys::new(of_runs, 2), Counted::All, |_| 0);
        sums.iter().find(|sum| sum.key == CHOSEN).map(|sum| sum.totals).unwrap_or_default()
    }

    /// The locations that have weight, whether or not their frames are shown.
    pub fn locations(&self) -> Vec<(u32, Totals)> {
        self.by_location(self.profile.locations.len(), |location, _| location)
    }

    /// The same for groups of locations, whose keys are below `key_count`. `key_of` is also told
    /// whether the location is that of a sample with skid, rather than exact or a caller's.
    pub fn by_location(
        &self,
        key_count: usize,
        key_of: impl Fn(u32, bool) -> u32 + Sync,
    ) -> Vec<(u32, Totals)> {
        let profile = &*self.profile;
        let add = |tally: &mut Tally, stack: &ViewStack| {
            let locations = self.locations_of(stack);
            let has_skid = profile.metrics[usize::from(stack.metric)].has_skid();
            for (height, &location) in (0..).zip(&*locations) {
                tally.add(key_of(location, has_skid && height == 0), height, stack.cost);
            }
        };
        let sums = self.sum(key_count, |_| 0, add);
        sums.into_iter().map(|sum| (sum.key, sum.totals)).collect()
    }

    fn by_key(&self, keys: &Keys, counted: Counted<'_>) -> Vec<(u32, Totals)> {
        let sums = self.tally(keys, counted, |_| 0).into_iter();
        sums.filter(|sum| sum.key != keys.no_frame).map(|sum| (sum.key, sum.totals)).collect()
    }

    /// The totals of each key in each group of stacks, sorted by group and key.
    pub fn tally(
        &self,
        keys: &Keys,
        counted: Counted<'_>,
        group_of: impl Fn(&ViewStack) -> u32 + Sync,
    ) -> Vec<GroupTotals> {
        match counted {
            Counted::All => self.tally_where(keys, |_| true, group_of),
            Counted::Neighbours(functions, side) => {
                self.tally_neighbours(keys, functions, side, group_of)
            }
        }
    }

    /// The same for all frames of some of the stacks.
    pub fn tally_where(
        &self,
        keys: &Keys,
        is_counted: impl Fn(&ViewStack) -> bool + Sync,
        group_of: impl Fn(&ViewStack) -> u32 + Sync,
    ) -> Vec<GroupTotals> {
        self.sum(keys.count as usize, group_of, |tally, stack| {
            if !is_counted(stack) {
                return;
            }
            let mut height = 0;
            for &run in self.runs_of(stack) {
                for &key in keys.of_runs.of(run) {
                    tally.add(key, height, stack.cost);
                    height += 1;
                }
            }
            if height == 0 {
                tally.add(keys.no_frame, 0, stack.cost);
            }
        })
    }

    fn tally_neighbours(
        &self,
        keys: &Keys,
        functions: &[u32],
        side: Side,
        group_of: impl Fn(&ViewStack) -> u32 + Sync,
    ) -> Vec<GroupTotals> {
        let is_chosen = self.map_frames(|frame| functions.binary_search(&frame.function).is_ok());
        let has_chosen: Vec<_> = is_chosen.iter().map(|run| run.contains(&true)).collect();
        self.sum(keys.count as usize, group_of, |tally, stack| {
            let runs = self.runs_of(stack);
            if !runs.iter().any(|&run| has_chosen[run as usize]) {
                return;
            }
            let mut frames =
                runs.iter().flat_map(|&run| keys.of_runs.of(run).iter().zip(is_chosen.of(run)));
            let Some(mut callee) = frames.next() else { return };
            for (height, caller) in (0..).zip(frames) {
                let (&caller_key, &is_caller_chosen) = caller;
                let (&callee_key, &is_callee_chosen) = callee;
                match side {
                    Side::Callers if is_callee_chosen => tally.add(caller_key, height, stack.cost),
                    Side::Callees if is_caller_chosen => tally.add(callee_key, height, stack.cost),
                    _ => {}
                }
                callee = caller;
            }
        })
    }

    /// Sums on every core. `add` adds a stack's frames to a tally.
    fn sum(
        &self,
        key_count: usize,
        group_of: impl Fn(&ViewStack) -> u32 + Sync,
        add: impl Fn(&mut Tally, &ViewStack) + Sync,
    ) -> Vec<GroupTotals> {
        // Each stack's group and index, sorted so that the stacks of a group lie together.
        let mut order: Vec<_> = self.stacks.iter().map(&group_of).zip(0u32..).collect();
        order.sort_unstable();
        let sum_chunk = |chunk: &[(u32, u32)]| {
            let (mut tally, mut sums) = (Tally::new(key_count), Vec::new());
            for members in chunk.chunk_by(|(one, _), (other, _)| one == other) {
                let (group, _) = members[0];
                for &(_, index) in members {
                    tally.stack_number += 1;
                    add(&mut tally, &self.stacks[index as usize]);
                }
                sums.extend(tally.take().map(|(key, totals)| GroupTotals { group, key, totals }));
            }
            sums
        };
        let chunks: Vec<_> = order.par_chunks(chunk_size(order.len())).map(sum_chunk).collect();
        let mut sums = chunks.concat();
        sums.sort_by_key(|sum| (sum.group, sum.key));
        // A group that was split among threads has several sums for a key.
        sums.dedup_by(|next, first| {
            let is_same = (next.group, next.key) == (first.group, first.key);
            if is_same {
                first.totals.own += next.totals.own;
                first.totals.total += next.totals.total;
                first.totals.height = first.totals.height.min(next.totals.height);
            }
            is_same
        });
        sums
    }
}

struct Tally {
    /// By key, with the number of the last stack that had the key, so that a recursive function
    /// counts once in each stack.
    totals: Vec<(Totals, u32)>,
    /// The keys that have totals.
    seen: Vec<u32>,
    /// The number of the stack that is being added, from 1.
    stack_number: u32,
}

impl Tally {
    fn new(key_count: usize) -> Self {
        Self { totals: vec![Default::default(); key_count], seen: Vec::new(), stack_number: 0 }
    }

    /// Call it for a stack's frames from the innermost, whose height is 0.
    #[inline]
    fn add(&mut self, key: u32, height: u32, cost: Cost) {
        let (totals, last_stack) = &mut self.totals[key as usize];
        if *last_stack == self.stack_number {
            return;
        }
        if *last_stack == 0 {
            self.seen.push(key);
            totals.height = height;
        }
        *last_stack = self.stack_number;
        totals.height = totals.height.min(height);
        totals.total += cost;
        if height == 0 {
            totals.own += cost;
        }
    }

    /// The keys that were seen, in order. It leaves the tally empty.
    fn take(&mut self) -> impl Iterator<Item = (u32, Totals)> {
        self.seen.sort_unstable();
        self.seen.drain(..).map(|key| (key, std::mem::take(&mut self.totals[key as usize]).0))
    }
}

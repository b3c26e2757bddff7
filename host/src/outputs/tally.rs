//! Self and total cost by key, where a key is whatever a view groups frames by.

use crate::profile::{Cost, PerLocation, Profile, Stack};

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Of the samples whose innermost frame has the key.
    pub own: Cost,
    /// Of the samples that have the key in any frame, however often.
    pub total: Cost,
    /// The fewest frames that it was seen to have under it. It tells a caller from its callee.
    pub height: u32,
}

pub struct Tally {
    /// By key, with the number of the last stack that had the key.
    totals: Vec<(Totals, u32)>,
    seen: Vec<u32>,
    stack_number: u32,
}

impl Tally {
    pub fn new(key_count: usize) -> Self {
        Self { totals: vec![Default::default(); key_count], seen: Vec::new(), stack_number: 0 }
    }

    /// A stack without frames counts under `no_frames`.
    pub fn add_stack(
        &mut self,
        profile: &Profile,
        stack: &Stack,
        keys: &PerLocation<u32>,
        no_frames: u32,
    ) {
        self.start_stack();
        let mut height = 0;
        for &location in profile.locations_of(stack) {
            for &key in keys.of(location) {
                self.add_frame(key, height, stack.cost);
                height += 1;
            }
        }
        if height == 0 {
            self.add_frame(no_frames, 0, stack.cost);
        }
    }

    pub fn start_stack(&mut self) {
        self.stack_number += 1;
    }

    /// Call it for a stack's frames from the innermost, whose height is 0.
    #[inline]
    pub fn add_frame(&mut self, key: u32, height: u32, cost: Cost) {
        let (totals, last_stack) = &mut self.totals[key as usize];
        if *last_stack == self.stack_number {
            return;
        }
        if std::mem::replace(last_stack, self.stack_number) == 0 {
            self.seen.push(key);
            totals.height = height;
        }
        totals.height = totals.height.min(height);
        totals.total += cost;
        if height == 0 {
            totals.own += cost;
        }
    }

    /// The keys that were seen, which leaves the tally empty.
    pub fn take(&mut self) -> impl Iterator<Item = (u32, Totals)> {
        self.seen.drain(..).map(|key| (key, std::mem::take(&mut self.totals[key as usize]).0))
    }
}

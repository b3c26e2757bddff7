//! Counting distinct stacks.

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use std::hash::BuildHasher;

/// The total of some samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The sum of their periods.
    pub weight: u64,
    pub samples: u64,
}

impl std::ops::AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples += other.samples;
    }
}

/// Sequences of ids, each stored once with its cost. They are numbered in the order of arrival.
#[derive(Default)]
pub struct StackTable {
    ids: Vec<u32>,
    /// Where each sequence ends in `ids`.
    ends: Vec<usize>,
    costs: Vec<Cost>,
    /// Each sequence's hash and number.
    index: HashTable<(u32, u32)>,
}

impl StackTable {
    /// Returns the sequence's number.
    #[inline]
    pub fn add(&mut self, sequence: &[u32], cost: Cost) -> u32 {
        let hash = FixedState::default().hash_one(sequence) as u32;
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let is_it = |&(other, number): &(u32, u32)| other == hash && self.get(number).0 == sequence;
        if let Some(&(_, number)) = self.index.find(spread(hash), is_it) {
            self.costs[number as usize] += cost;
            return number;
        }
        let number = self.ends.len() as u32;
        self.ids.extend(sequence);
        self.ends.push(self.ids.len());
        self.costs.push(cost);
        self.index.insert_unique(spread(hash), (hash, number), |&(hash, _)| spread(hash));
        number
    }

    #[inline]
    pub fn get(&self, number: u32) -> (&[u32], Cost) {
        let number = number as usize;
        let start = number.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        (&self.ids[start..self.ends[number]], self.costs[number])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u32], Cost)> {
        (0..self.ends.len() as u32).map(|number| self.get(number))
    }

    /// All the ids, and where each sequence lies among them.
    pub fn into_parts(self) -> (Vec<u32>, impl Iterator<Item = (std::ops::Range<usize>, Cost)>) {
        let mut start = 0;
        let ranges = self.ends.into_iter().map(move |end| std::mem::replace(&mut start, end)..end);
        (self.ids, ranges.zip(self.costs))
    }
}

//! Counting distinct stacks.

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use std::hash::BuildHasher;
use std::ops::Range;

/// The total of some samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The sum of their periods, or of their times off the CPU.
    pub weight: u64,
    pub samples: u64,
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut total = Self::default();
        for cost in costs {
            total += cost;
        }
        total
    }
}

impl std::ops::AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples += other.samples;
    }
}

/// Where a sequence lies among several lists of ids.
#[derive(Clone, Copy)]
pub(super) struct Span {
    part: u32,
    length: u32,
    start: usize,
}

impl Span {
    pub fn new(part: usize, range: Range<usize>) -> Self {
        Self { part: part as u32, length: range.len() as u32, start: range.start }
    }

    #[inline]
    pub fn of(self, parts: &[Vec<u32>]) -> &[u32] {
        &parts[self.part as usize][self.start..self.start + self.length as usize]
    }
}

/// Sequences of ids, each stored once with its cost. They are numbered in the order of arrival.
#[derive(Clone, Default)]
pub struct StackTable {
    /// Each sequence's length, then its ids.
    ids: Vec<u32>,
    costs: Vec<Cost>,
    index: HashTable<Slot>,
}

/// An item of the hash table. It points to both the ids and the cost of a sequence, so that the
/// processor can fetch the two at once.
#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    number: u32,
    start: usize,
}

impl StackTable {
    pub fn clear(&mut self) {
        self.ids.clear();
        self.costs.clear();
        self.index.clear();
    }

    /// Returns the sequence's number.
    #[inline]
    pub fn add(&mut self, sequence: &[u32], cost: Cost) -> u32 {
        let hash = hash_of(sequence);
        let is_equal = |entry: &Slot| {
            entry.hash == hash && self.ids[range_at(&self.ids, entry.start)] == *sequence
        };
        if let Some(&Slot { number, .. }) = self.index.find(spread(hash), is_equal) {
            self.costs[number as usize] += cost;
            return number;
        }
        let entry = Slot { hash, number: self.costs.len() as u32, start: self.ids.len() };
        self.ids.push(sequence.len() as u32);
        self.ids.extend_from_slice(sequence);
        self.costs.push(cost);
        self.index.insert_unique(spread(hash), entry, |entry| spread(entry.hash));
        entry.number
    }

    /// All the ids in one list, and each sequence's place in it.
    pub fn into_parts(self) -> (Vec<u32>, Vec<(Range<usize>, Cost)>) {
        let places = self.places().collect();
        (self.ids, places)
    }

    /// The total length of the sequences, plus one for each.
    pub fn id_count(&self) -> usize {
        self.ids.len()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u32], Cost)> {
        self.places().map(|(range, cost)| (&self.ids[range], cost))
    }

    fn places(&self) -> impl ExactSizeIterator<Item = (Range<usize>, Cost)> {
        let mut next = 0;
        self.costs.iter().map(move |&cost| {
            let range = range_at(&self.ids, next);
            next = range.end;
            (range, cost)
        })
    }
}

/// The ids of the sequence whose length is stored at `start`.
#[inline]
fn range_at(ids: &[u32], start: usize) -> Range<usize> {
    start + 1..start + 1 + ids[start] as usize
}

#[inline]
fn hash_of(sequence: &[u32]) -> u32 {
    FixedState::default().hash_one(sequence) as u32
}

/// hashbrown takes a bucket from the low bits of a hash, and a tag from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

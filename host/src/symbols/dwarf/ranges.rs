//! Looking up address ranges that may overlap.

use gimli::Range;

/// Linkers let the ranges of duplicate functions overlap, but never by the hundred.
const MAX_OVERLAP: usize = 256;

pub struct RangeMap<T> {
    /// By start. Each has the furthest end so far, which bounds the search backwards.
    entries: Vec<(Range, u64, T)>,
}

impl<T: Copy + Ord> RangeMap<T> {
    pub fn new(mut ranges: Vec<(Range, T)>) -> Self {
        // What a linker discards is left at address 0 or 1, or ends before it starts.
        ranges.retain(|(range, _)| range.begin > 1 && range.begin < range.end);
        ranges.sort_unstable_by_key(|&(range, value)| (range.begin, std::cmp::Reverse(value)));
        let mut reach = 0;
        let entries = ranges.into_iter().map(|(range, value)| {
            reach = reach.max(range.end);
            (range, reach, value)
        });
        Self { entries: entries.collect() }
    }

    /// The values whose ranges hold `address`: the latest start first, then the least value.
    pub fn at(&self, address: u64) -> impl Iterator<Item = T> {
        self.ranges_at(address).map(|(_, value)| value)
    }

    pub fn ranges_at(&self, address: u64) -> impl Iterator<Item = (Range, T)> {
        let before =
            &self.entries[..self.entries.partition_point(|entry| entry.0.begin <= address)];
        let near = before.iter().rev().take_while(move |entry| entry.1 > address).take(MAX_OVERLAP);
        near.filter(move |entry| entry.0.end > address).map(|entry| (entry.0, entry.2))
    }
}

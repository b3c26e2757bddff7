//! Looking up address ranges that may overlap.

use gimli::Range;
use std::cmp::Reverse;

/// Linkers let the ranges of duplicate functions overlap, but never by the hundred.
const MAX_OVERLAP: usize = 256;

pub struct RangeMap<T> {
    /// By start.
    spans: Vec<Span<T>>,
}

struct Span<T> {
    range: Range,
    /// The furthest end of this range and all before it, which bounds a search backwards.
    reach: u64,
    value: T,
}

impl<T: Copy + Ord> RangeMap<T> {
    pub fn new(mut ranges: Vec<(Range, T)>) -> Self {
        // What a linker discards is left at address 0 or 1, or ends before it starts.
        ranges.retain(|(range, _)| range.begin > 1 && range.begin < range.end);
        ranges.sort_unstable_by_key(|&(range, value)| (range.begin, Reverse(value)));
        let mut spans = Vec::with_capacity(ranges.len());
        let mut reach = 0;
        for (range, value) in ranges {
            reach = reach.max(range.end);
            spans.push(Span { range, reach, value });
        }
        Self { spans }
    }

    /// The values whose ranges hold `address`: the latest start first, then the least value.
    pub fn at(&self, address: u64) -> impl Iterator<Item = T> {
        self.ranges_at(address).map(|(_, value)| value)
    }

    pub fn ranges_at(&self, address: u64) -> impl Iterator<Item = (Range, T)> {
        let before = &self.spans[..self.spans.partition_point(|span| span.range.begin <= address)];
        let near = before.iter().rev().take_while(move |span| span.reach > address);
        let holding = near.take(MAX_OVERLAP).filter(move |span| span.range.end > address);
        holding.map(|span| (span.range, span.value))
    }
}

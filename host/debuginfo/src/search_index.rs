//! Narrowing the search for an address in a large, sorted table.
//!
//! A binary search there misses the cache at nearly every step, and each new site takes several.
//! Without this, `fold` takes 5% longer on a recording of Node.js.

use std::ops::Range;

/// A search among this many entries, which is the average, stays within a few cache lines.
const ENTRIES_PER_BUCKET: usize = 4;

/// Divides a table's addresses into buckets of one size.
#[derive(Default)]
pub struct SearchIndex {
    lowest: u64,
    /// The logarithm of a bucket's size.
    shift: u32,
    /// For each bucket, the number of entries before it; then the number of all.
    bounds: Vec<u32>,
}

impl SearchIndex {
    /// For a table that is out of order, searches give some entry or other, as they do without it.
    pub fn new<T>(table: &[T], address_of: impl Fn(&T) -> u64) -> Self {
        let (Some(first), Some(last)) = (table.first(), table.last()) else {
            return Self::default();
        };
        let (lowest, count) = (address_of(first), table.len().div_ceil(ENTRIES_PER_BUCKET));
        let bucket_size = address_of(last).saturating_sub(lowest) / count as u64;
        let shift = bucket_size.checked_ilog2().map_or(0, |power| power + 1).min(u64::BITS - 1);
        let mut index = Self { lowest, shift, bounds: vec![0; count + 1] };
        for entry in table {
            let bucket = index.bucket_of(address_of(entry));
            index.bounds[bucket + 1] += 1;
        }
        for bucket in 1..=count {
            index.bounds[bucket] += index.bounds[bucket - 1];
        }
        index
    }

    /// The entries of the table that start at or before `address`.
    pub fn up_to<'a, T>(
        &self,
        table: &'a [T],
        address: u64,
        address_of: impl Fn(&T) -> u64,
    ) -> &'a [T] {
        let Range { start, end } = self.candidates(address);
        &table[..start + table[start..end].partition_point(|entry| address_of(entry) <= address)]
    }

    fn candidates(&self, address: u64) -> Range<usize> {
        if self.bounds.is_empty() {
            return 0..0;
        }
        let bucket = self.bucket_of(address);
        self.bounds[bucket] as usize..self.bounds[bucket + 1] as usize
    }

    fn bucket_of(&self, address: u64) -> usize {
        let last = self.bounds.len() as u64 - 2;
        (address.saturating_sub(self.lowest) >> self.shift).min(last) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_binary_search_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let highest = u64::MAX >> random.u32(0..64);
            let mut table: Vec<_> =
                (0..random.usize(0..50)).map(|_| random.u64(..=highest)).collect();
            table.sort_unstable();
            let index = SearchIndex::new(&table, |&entry| entry);
            let near = table.iter().flat_map(|&at| [at.wrapping_sub(1), at, at.wrapping_add(1)]);
            for address in near.chain([0, u64::MAX]) {
                let expected = table.partition_point(|&entry| entry <= address);
                assert_eq!(index.up_to(&table, address, |&entry| entry).len(), expected);
            }
        }
    }
}

//! Named ranges of addresses, for code that has no binary.

use bytes::Bytes;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How many of the ranges that start before an address are tried.
const MAX_OVERLAPS: usize = 4096;

pub struct SymbolList {
    /// What sort of list it is.
    pub kind: &'static str,
    pub path: PathBuf,
    /// Added to an offset in the module to give the address in the list.
    pub bias: u64,
    /// By start.
    entries: Vec<ListedSymbol>,
    /// For a forked process, its parent's list, which has the code that was compiled before.
    pub inherited: Option<Arc<SymbolList>>,
}

struct ListedSymbol {
    range: Range<u64>,
    name: Bytes,
    /// Its number in the order in which the symbols were given.
    position: usize,
    /// The furthest end of this entry and all before it.
    reach: u64,
}

impl SymbolList {
    /// Each symbol is a start, a size and a name.
    pub fn new(
        kind: &'static str,
        path: &Path,
        bias: u64,
        symbols: impl Iterator<Item = (u64, u64, Bytes)>,
    ) -> Self {
        let entry = |(position, (start, size, name)): (usize, (u64, u64, Bytes))| ListedSymbol {
            range: start..start.saturating_add(size),
            name,
            position,
            reach: 0,
        };
        let mut entries: Vec<_> = symbols.enumerate().map(entry).collect();
        entries.sort_by_key(|entry| entry.range.start);
        let mut reach = 0;
        for entry in &mut entries {
            reach = entry.range.end.max(reach);
            entry.reach = reach;
        }
        Self { kind, path: path.into(), bias, entries, inherited: None }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether a symbol starts at one of these addresses.
    pub fn starts_in(&self, range: &Range<u64>) -> bool {
        let first = self.entries.partition_point(|entry| entry.range.start < range.start);
        self.entries.get(first).is_some_and(|entry| entry.range.start < range.end)
    }

    /// The name and the offsets of each range that holds an offset, the last listed first.
    pub fn at(&self, offset: u64) -> Vec<(&[u8], Range<u64>)> {
        let address = offset.wrapping_add(self.bias);
        let before =
            &self.entries[..self.entries.partition_point(|entry| entry.range.start <= address)];
        let near = before.iter().rev().take(MAX_OVERLAPS).take_while(|entry| entry.reach > address);
        let mut found: Vec<_> = near.filter(|entry| address < entry.range.end).collect();
        if found.is_empty()
            && let Some(inherited) = &self.inherited
        {
            return inherited.at(offset);
        }
        found.sort_by_key(|entry| std::cmp::Reverse(entry.position));
        let offsets = |range: &Range<u64>| {
            range.start.wrapping_sub(self.bias)..range.end.wrapping_sub(self.bias)
        };
        found.iter().map(|entry| (&entry.name[..], offsets(&entry.range))).collect()
    }
}

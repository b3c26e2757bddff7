//! The folded lines of the frames that are wide enough to draw.
//!
//! inferno works on text, and all the stacks of a large C++ profile would be gigabytes of it. So
//! narrow frames are left out here, by their numbers, and their weight stays with their callers.

use crate::outputs::fold::Folded;
use rayon::prelude::*;
use std::ops::Range;

/// A profile's stacks in the order in which they are drawn.
pub struct Sorted<'a> {
    folded: &'a Folded<'a>,
    stacks: Vec<&'a [u32]>,
    /// The weight of the stacks before each one, and then of all.
    weights_before: Vec<u64>,
    is_reversed: bool,
}

impl<'a> Sorted<'a> {
    pub fn new(folded: &'a Folded<'a>, is_reversed: bool) -> Self {
        let mut stacks: Vec<_> = folded.stacks.iter().collect();
        match is_reversed {
            true => stacks.par_sort_unstable_by(|a, b| a.0.iter().rev().cmp(b.0.iter().rev())),
            false => stacks.par_sort_unstable_by_key(|(words, _)| *words),
        }
        let mut weights_before = vec![0];
        for (index, (_, cost)) in stacks.iter().enumerate() {
            weights_before.push(cost.weight.saturating_add(weights_before[index]));
        }
        let stacks = stacks.into_iter().map(|(words, _)| words).collect();
        Self { folded, stacks, weights_before, is_reversed }
    }

    pub fn all(&self) -> Range<usize> {
        0..self.stacks.len()
    }

    pub fn weight(&self, range: &Range<usize>) -> u64 {
        self.weights_before[range.end] - self.weights_before[range.start]
    }

    fn word(&self, stack: &[u32], depth: usize) -> Option<u32> {
        let index = if self.is_reversed { stack.len().checked_sub(depth + 1)? } else { depth };
        stack.get(index).copied()
    }

    /// Of stacks that agree up to `depth`, those that have `word` there.
    fn having(&self, range: &Range<usize>, depth: usize, word: Option<u32>) -> Range<usize> {
        let stacks = &self.stacks[range.clone()];
        let start = stacks.partition_point(|stack| self.word(stack, depth) < word);
        let end = stacks.partition_point(|stack| self.word(stack, depth) <= word);
        range.start + start..range.start + end
    }

    /// `frame;frame WEIGHT`, or with an `old` profile `frame;frame OLD NEW`.
    pub fn lines(&self, old: Option<&Sorted<'_>>, least_weight: u64) -> Vec<String> {
        let words = &self.folded.words;
        let in_old = |old: &Sorted<'_>| {
            words.iter().map(|word| old.folded.words.binary_search(word).ok()).collect()
        };
        let old_words: Vec<_> = old.map(in_old).unwrap_or_default();
        let old_weight = |range: &Range<usize>| old.map_or(0, |old| old.weight(range));
        let (mut lines, mut path) = (Vec::new(), Vec::new());
        // A frame's depth and name, and the new and the old stacks that pass through it.
        let mut pending = vec![(0, "", self.all(), old.map_or(0..0, Sorted::all))];
        while let Some((depth, name, range, old_range)) = pending.pop() {
            path.truncate(depth);
            path.push(name);
            let (mut own, mut old_own) = (self.weight(&range), old_weight(&old_range));
            let mut rest = range;
            while !rest.is_empty() {
                let word = self.word(self.stacks[rest.end - 1], depth);
                let child = self.having(&rest, depth, word);
                rest.end = child.start;
                // The first level has no caller to take its weight.
                let is_drawn = depth == 0 || self.weight(&child) >= least_weight;
                let Some(word) = word.filter(|_| is_drawn) else { continue };
                let old_child = (old.zip(old_words.get(word as usize).copied().flatten()))
                    .map_or(0..0, |(old, word)| old.having(&old_range, depth, Some(word as u32)));
                own -= self.weight(&child);
                old_own -= old_weight(&old_child);
                pending.push((depth + 1, &words[word as usize], child, old_child));
            }
            if depth > 0 && (own, old_own) != (0, 0) {
                let old_own = old.map(|_| format!(" {old_own}")).unwrap_or_default();
                lines.push(path[1..].join(";") + &format!("{old_own} {own}"));
            }
        }
        lines
    }
}

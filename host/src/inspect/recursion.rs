//! Folding the frames of a deep recursion.

use foldhash::HashSet;
use std::hash::Hash;
use std::ops::Range;

/// A shorter recursion fits on a screen, and is more telling in full.
const MIN_FOLDED_FRAMES: usize = 24;

/// The long runs of frames each of which has already appeared. A recursion need not be regular to
/// be folded, and its first round is always shown.
pub fn folded_runs(frames: impl Iterator<Item = impl Hash + Eq>) -> Vec<Range<usize>> {
    let (mut seen, mut runs) = (HashSet::default(), Vec::<Range<usize>>::new());
    for (index, frame) in frames.enumerate() {
        if seen.insert(frame) {
            continue;
        }
        match runs.last_mut() {
            Some(run) if run.end == index => run.end += 1,
            _ => runs.push(index..index + 1),
        }
    }
    runs.retain(|run| run.len() >= MIN_FOLDED_FRAMES);
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_recursion_keeps_its_first_round_and_its_root() {
        let runs = |stack: String| {
            Vec::from_iter(folded_runs(stack.chars()).into_iter().map(|run| (run.start, run.end)))
        };
        assert_eq!(runs(format!("x{}m", "ab".repeat(50))), [(3, 101)]);
        assert_eq!(
            runs(format!("{}c{}m", "aab".repeat(20), "cab".repeat(20))),
            [(3, 60), (61, 121)]
        );
        assert_eq!(runs(format!("x{}m", "a".repeat(10))), []);
    }
}

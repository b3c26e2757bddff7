//! Compares printed stacks with true ones.

use crate::Outcome;
use crate::product::PrintedSample;
use std::collections::BTreeMap;
use std::fmt;

/// How the stacks of one run compare with the truth.
#[derive(Debug, Default)]
pub struct Score {
    pub exact: usize,
    /// Right as far as they go.
    pub short: usize,
    pub wrong: usize,
    /// For each kind of fault and the frame whose step failed: a count, and the first case.
    faults: BTreeMap<(&'static str, u64), (usize, String)>,
}

impl Score {
    /// Judges the output of `script --no-inline`, which must have one sample for each true stack.
    pub fn new(outcome: &Outcome, truths: &[Vec<u64>]) -> Self {
        let samples = outcome.samples();
        assert_eq!(samples.len(), truths.len(), "standard error: {}", outcome.stderr);
        let mut score = Self::default();
        for (sample, truth) in samples.iter().zip(truths) {
            score.add(sample, truth);
        }
        score
    }

    fn add(&mut self, sample: &PrintedSample, truth: &[u64]) {
        let printed = sample.addresses();
        let right = printed.iter().zip(truth).take_while(|(a, b)| a == b).count();
        let (kind, count) = match (right == printed.len(), right == truth.len()) {
            (true, true) => return self.exact += 1,
            (true, false) => ("short", &mut self.short),
            (false, _) => ("wrong", &mut self.wrong),
        };
        *count += 1;
        let case = || format!("{:?} {printed:x?}, not {truth:x?}", sample.functions());
        let last = truth[right.saturating_sub(1)];
        self.faults.entry((kind, last)).or_insert_with(|| (0, case())).0 += 1;
    }

    pub fn percent_exact(&self) -> f64 {
        100.0 * self.exact as f64 / (self.exact + self.short + self.wrong) as f64
    }
}

/// The alternate form lists faults, the wrong stacks first.
impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:.1}% exact, {} short, {} wrong",
            self.percent_exact(),
            self.short,
            self.wrong
        )?;
        let listed = if out.alternate() { 40 } else { 0 };
        for ((kind, last), (count, case)) in self.faults.iter().rev().take(listed) {
            write!(out, "\n    {count} {kind} after {last:x}: {case}")?;
        }
        Ok(())
    }
}

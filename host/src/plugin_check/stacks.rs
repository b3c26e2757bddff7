//! Compares folded stacks with the expected ones.

use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use xunwind_engine::plugins::one_line;

/// Each stack whose weight differs between two texts of folded stacks, in plain words.
pub fn differences(expected: &str, found: &str) -> Result<Vec<String>> {
    let (expected, found) = (weights(expected)?, weights(found)?);
    ensure!(!expected.is_empty(), "it has no stacks");
    let stacks: BTreeSet<_> = expected.keys().chain(found.keys()).collect();
    let difference = |stack: &&str| {
        let finding = match (expected.get(stack), found.get(stack)) {
            (Some(expected), Some(found)) if expected == found => return None,
            (Some(expected), Some(found)) => format!("a stack weighs {found}, not {expected}"),
            (Some(_), None) => "an expected stack is missing".to_owned(),
            (None, _) => "a stack is not expected".to_owned(),
        };
        Some(one_line(&format!("{finding}: {stack}")))
    };
    Ok(stacks.into_iter().filter_map(difference).collect())
}

fn weights(folded: &str) -> Result<BTreeMap<&str, u128>> {
    let mut weights = BTreeMap::new();
    let lines = folded.trim_start_matches('\u{feff}').lines().map(str::trim);
    for (line, number) in lines.zip(1..).filter(|(line, _)| !line.is_empty()) {
        let (stack, weight) = line
            .rsplit_once(char::is_whitespace)
            .and_then(|(stack, weight)| Some((stack, weight.parse::<u64>().ok()?)))
            .with_context(|| format!("line {number} is not a stack and its weight"))?;
        *weights.entry(stack.trim_end()).or_default() += u128::from(weight);
    }
    Ok(weights)
}

//! How much of some weight was counted but not sampled, and why.

use super::{View, percent};
use std::collections::BTreeMap;
use xunwind_model::stop::Unsampled;
use xunwind_model::text::STANDARD_INPUT;

#[derive(Clone, Debug, Default)]
pub struct UnsampledWeight {
    /// Sampled or not.
    pub total: u64,
    pub by_cause: BTreeMap<Unsampled, u64>,
}

impl UnsampledWeight {
    /// `cause` is `None` for weight that was sampled.
    #[inline]
    pub fn add(&mut self, cause: Option<Unsampled>, weight: u64) {
        self.total = self.total.saturating_add(weight);
        if let Some(cause) = cause {
            let sum = self.by_cause.entry(cause).or_default();
            *sum = sum.saturating_add(weight);
        }
    }

    pub fn merge(&mut self, other: Self) {
        let total = self.total.saturating_add(other.total);
        for (cause, weight) in other.by_cause {
            self.add(Some(cause), weight);
        }
        self.total = total;
    }

    /// The share and its main cause, unless it is negligible. The weight is that of `recordings`.
    pub fn warning(&self, recordings: &[&str]) -> Option<String> {
        let (cause, _) = self.by_cause.iter().max_by_key(|(_, weight)| **weight)?;
        let unsampled = self.by_cause.values().fold(0, |sum: u64, &part| sum.saturating_add(part));
        let share = percent(unsampled, self.total);
        if share <= cause.negligible_percent() as f64 {
            return None;
        }
        let input = match recordings {
            [name] if !["perf.data", STANDARD_INPUT].contains(name) => format!(" {name}"),
            _ => String::new(),
        };
        Some(format!(
            "{share:.1}% of the weight is [unsampled], mostly because {cause}; \
             `xunwind doctor{input}` says more"
        ))
    }
}

impl View {
    pub fn unsampled_warning(&self) -> Option<String> {
        let mut weight = UnsampledWeight::default();
        for stack in &self.stacks {
            weight.add(stack.stop.unsampled(), stack.cost.weight);
        }
        let recordings = self.profile.recordings.iter().map(|source| source.name.as_str());
        weight.warning(&Vec::from_iter(recordings))
    }
}

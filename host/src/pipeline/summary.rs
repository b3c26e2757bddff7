//! What the user is told once a recording has been read.

use super::worker::Tally;
use std::collections::BTreeMap;
use xunwind_engine::description::EventInfo;
use xunwind_engine::processes::Lost;
use xunwind_formats::filter::{Census, Filter};
use xunwind_model::switches::Switches;
use xunwind_model::text::STANDARD_INPUT;

/// Fewer incomplete stacks than this change no figure that matters. `doctor` still counts them.
const LEAST_INCOMPLETE_PERCENT: f64 = 0.1;

#[derive(Debug)]
pub struct Summary {
    pub tally: Tally,
    pub lost: Lost,
    pub census: Census,
    /// If the visitor asked for them, and the input has an event for context switches.
    pub switches: Option<Switches>,
    /// What was wrong with the file.
    pub damage: Option<String>,
}

impl Summary {
    /// Whether there were samples, but the filter let none through.
    pub fn is_all_filtered(&self) -> bool {
        self.tally.samples + self.tally.malformed_samples == 0
            && self.census.event_samples.iter().any(|&count| count > 0)
    }

    /// The share of incomplete stacks and their main reason, for the input called `name`, unless
    /// they are very few.
    pub fn incomplete_line(&self, name: &str) -> Option<String> {
        let Tally { samples, incomplete, .. } = &self.tally;
        let mut by_reason = BTreeMap::<_, u64>::new();
        for (stop, count) in incomplete {
            *by_reason.entry(stop.to_string()).or_default() += count;
        }
        let (reason, _) = by_reason.iter().max_by_key(|(_, count)| **count)?;
        let count: u64 = incomplete.values().sum();
        let share = 100.0 * count as f64 / *samples as f64;
        if share < LEAST_INCOMPLETE_PERCENT {
            return None;
        }
        let input =
            if ["perf.data", STANDARD_INPUT].contains(&name) { "" } else { &format!(" {name}") };
        Some(format!(
            "{share:.1}% of stacks ({count} of {samples}) are incomplete, mostly because {reason}; \
             `xunwind doctor{input}` says more"
        ))
    }

    /// What was wrong with the input called `name`, or with the filter for it.
    pub fn input_warnings(&self, name: &str, events: &[EventInfo], filter: &Filter) -> Vec<String> {
        let Self { tally, lost, census, damage, .. } = self;
        let mut lines = Vec::new();
        if let Some(damage) = damage {
            lines.push(format!("{name} is {damage}"));
        }
        if tally.malformed_samples > 0 {
            lines.push(format!("{name}: {} damaged samples were skipped", tally.malformed_samples));
        }
        if self.is_all_filtered() {
            let events = events.iter().map(|event| event.name.clone());
            lines.push(format!(
                "no sample of {name} passes the filter; {}",
                census.describe(filter, events)
            ));
        } else if tally.samples == 0 {
            lines.push(format!("{name} has no samples"));
        }
        // The kernel reports the same loss both ways.
        let count = lost.records.max(lost.samples);
        if count > 0 {
            lines.push(format!("{name}: the kernel dropped {count} records during the recording"));
        }
        lines
    }
}

//! What the user is told once a recording has been read.

use super::filter::Census;
use super::sequencer::Sequencer;
use super::{Analysis, Tally};
use crate::images::Missing;
use crate::processes::Lost;
use crate::unwind::Stop;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug)]
pub struct Summary {
    pub tally: Tally,
    pub lost: Lost,
    pub census: Census,
    /// What was wrong with the file.
    pub damage: Option<String>,
}

impl Summary {
    pub(super) fn new(sequencer: &mut Sequencer, mut tally: Tally) -> Self {
        tally.malformed_samples +=
            sequencer.malformed_samples + sequencer.records.unclaimed_samples();
        let (census, lost) = (std::mem::take(&mut sequencer.census), sequencer.processes.lost);
        Self { tally, lost, census, damage: sequencer.records.damage() }
    }

    /// Whether there were samples, but the filter let none through.
    pub fn is_all_filtered(&self) -> bool {
        self.tally.samples + self.tally.malformed_samples == 0
            && self.census.event_samples.iter().any(|&count| count > 0)
    }

    /// The share of incomplete stacks and their main reason.
    pub fn incomplete_line(&self) -> Option<String> {
        let Tally { samples, incomplete, .. } = &self.tally;
        let mut by_reason = BTreeMap::<_, u64>::new();
        for (stop, count) in incomplete {
            *by_reason.entry(stop.to_string()).or_default() += count;
        }
        let (reason, _) = by_reason.iter().max_by_key(|(_, count)| **count)?;
        let count: u64 = incomplete.values().sum();
        let share = 100.0 * count as f64 / *samples as f64;
        let share = if share < 0.05 { "under 0.1".into() } else { format!("{share:.1}") };
        Some(format!(
            "{share}% of stacks ({count} of {samples}) are incomplete, mostly because {reason}; \
             `xunwind doctor` says more"
        ))
    }
}

const LISTED_BINARIES: usize = 10;

impl Analysis {
    /// The warnings that the work has given rise to, one line each. Call it last.
    pub fn warnings(&self, summary: &Summary) -> Vec<String> {
        let Summary { tally, lost, census, damage } = summary;
        let name = &self.name;
        let mut lines: Vec<_> = damage.iter().map(|damage| format!("{name} is {damage}")).collect();
        if tally.malformed_samples > 0 {
            lines.push(format!("{name}: {} damaged samples were skipped", tally.malformed_samples));
        }
        if summary.is_all_filtered() {
            let events = self.metadata.events.iter().map(|event| event.name.clone());
            lines.push(format!(
                "no sample of {name} passes the filter; {}",
                census.describe(&self.filter, events)
            ));
        } else if tally.samples == 0 {
            lines.push(format!("{name} has no samples"));
        }
        // The kernel reports the same loss both ways.
        if let count @ 1.. = lost.records.max(lost.samples) {
            lines.push(format!(
                "{name}: the kernel dropped {count} records while perf was recording"
            ));
        }
        let machine = &self.unwinder.images.machine;
        if machine.is_unknown() && tally.incomplete.contains_key(&Stop::BinaryMissing) {
            lines.push(format!(
                "{name} does not name its architecture, and no binary of it was found: give --arch or --symfs"
            ));
        }
        lines.extend(self.warnings.take());
        let refused = self.refused_binaries();
        let more = refused.len().saturating_sub(LISTED_BINARIES);
        lines.extend(refused.into_iter().take(LISTED_BINARIES));
        lines.extend(
            (more > 0).then(|| format!("no binary for {more} more files: see `xunwind doctor`")),
        );
        for plugin in machine.plugins_in_use() {
            lines.extend(plugin.first_panic().map(ToString::to_string));
        }
        lines.extend(summary.incomplete_line());
        lines
    }

    /// Files that were there but could not be used, for modules that have frames.
    fn refused_binaries(&self) -> BTreeSet<String> {
        let modules = self.unwinder.sites.modules().iter().map(|(_, module)| module);
        let refused = modules.filter_map(|module| match self.unwinder.images.binary(module) {
            Ok(_) | Err(Missing::NotFound) => None,
            Err(problem) => {
                let id =
                    module.build_id().map(|id| format!(" (build id {id})")).unwrap_or_default();
                Some(format!("no binary for {}{id}: {problem}", module.name))
            }
        });
        refused.collect()
    }
}

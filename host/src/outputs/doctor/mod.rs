//! Why stacks are incomplete, and what to do about it.
//!
//! The field names here are those of the JSON output, so they do not change.

mod advice;
mod cures;
mod depths;
mod modules;
mod registers;
mod survey;
mod text;
mod unsampled;

pub use text::write as write_text;

use crate::pipeline::{Analysis, Summary};
use serde::Serialize;
use std::collections::BTreeMap;
use survey::Survey;

#[derive(Serialize)]
pub struct Diagnosis {
    pub recording: String,
    /// Whether `xunwind record` made it.
    #[serde(skip)]
    is_own_recording: bool,
    pub architecture: Option<String>,
    pub events: Vec<EventFacts>,
    pub samples: u64,
    /// Stacks that reach their root.
    pub complete: u64,
    /// Samples without a stack dump, of which it is not known whether they lack frames.
    pub as_recorded: u64,
    pub incomplete: u64,
    /// Samples that only stand for weight which was counted but not sampled.
    pub unsampled_samples: u64,
    /// Of the stacks that were unwound, from 0 to 1.
    pub complete_share: Option<f64>,
    /// The most frequent first.
    pub reasons: Vec<Reason>,
    /// The largest share first.
    pub unsampled: Vec<UnsampledFacts>,
    pub lost_records: u64,
    pub damaged_samples: u64,
    /// What was wrong with the file.
    pub damage: Option<String>,
    /// Those that have frames, the one with most first.
    pub modules: Vec<ModuleFacts>,
}

#[derive(Serialize)]
pub struct EventFacts {
    pub name: String,
    pub samples: u64,
    /// In the words of `perf record --call-graph`.
    pub call_graph: Option<String>,
}

#[derive(Serialize)]
pub struct Reason {
    pub reason: &'static str,
    pub description: String,
    pub count: u64,
    /// Where these stacks end, the most frequent first.
    pub modules: Vec<Culprit>,
    pub cures: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dump_size: Option<DumpSize>,
    /// The registers that were needed and not sampled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub registers: Vec<String>,
}

/// The weight of one event that has no samples for one cause.
#[derive(Serialize)]
pub struct UnsampledFacts {
    pub cause: &'static str,
    pub description: String,
    pub event: String,
    /// For context switches, the nanoseconds of their waits.
    pub weight: u64,
    pub event_weight: u64,
    /// Of the event's weight, from 0 to 1.
    pub share: f64,
    pub cures: Vec<String>,
}

#[derive(Serialize)]
pub struct Culprit {
    pub name: String,
    pub build_id: Option<String>,
    pub count: u64,
    /// The function, or else the address, at which most of them end.
    pub mostly_at: Option<String>,
}

/// The N of `--call-graph dwarf,N` to record with.
#[derive(Serialize, Clone, Copy)]
pub struct DumpSize {
    pub bytes: u64,
    /// Whether some stacks may need more.
    pub is_lower_bound: bool,
}

#[derive(Serialize)]
pub struct ModuleFacts {
    pub name: String,
    pub build_id: Option<String>,
    pub frames: u64,
    pub unnamed_frames: u64,
    pub binary: Option<String>,
    /// What shows that the binary is the recorded one.
    pub checked_by: Option<&'static str>,
    /// Why there is no binary, where there should be one.
    pub problem: Option<String>,
    pub cfi: Vec<Source>,
    pub symbols: Vec<Source>,
    /// How to get names for the frames that have none.
    pub cure: Option<String>,
    pub debug_info: Option<String>,
    /// How the callers of its frames were found.
    pub unwound_by: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub struct Source {
    /// A section's name, or a kind of list.
    pub kind: String,
    pub file: String,
}

/// Reads the whole recording.
pub fn diagnose(analysis: &Analysis) -> std::io::Result<(Diagnosis, Summary)> {
    let (surveys, mut summary) = analysis.run(&mut std::io::sink(), || Survey::new(analysis))?;
    let mut survey = surveys.into_iter().fold(Survey::new(analysis), Survey::merge);
    let unsampled_samples = survey.weights.unsampled_samples;
    let unsampled =
        std::mem::take(&mut survey.weights).into_facts(analysis, summary.switches.take());
    let (samples, complete) = (summary.tally.samples, survey.complete);
    let incomplete = summary.tally.incomplete.values().sum();
    let unwound = complete + incomplete;
    let mut plugins = analysis.engine.images().machine.plugins_in_use();
    let plugin_name = || Some(plugins.next()?.sheet().name.to_string());
    let diagnosis = Diagnosis {
        recording: analysis.name.clone(),
        is_own_recording: analysis.header.is_own_recording,
        architecture: analysis.uname.clone().or_else(plugin_name),
        events: events(analysis, &summary),
        samples,
        complete,
        as_recorded: samples - unwound - unsampled_samples,
        incomplete,
        unsampled_samples,
        complete_share: (unwound > 0).then(|| complete as f64 / unwound as f64),
        reasons: cures::reasons(&survey),
        unsampled,
        lost_records: summary.lost.records.max(summary.lost.samples),
        damaged_samples: summary.tally.malformed_samples,
        damage: summary.damage.clone(),
        modules: modules::facts(&survey),
    };
    Ok((diagnosis, summary))
}

fn events(analysis: &Analysis, summary: &Summary) -> Vec<EventFacts> {
    let counted = analysis.events.iter().zip(&summary.census.event_samples);
    let facts = counted.filter(|(_, samples)| **samples > 0).map(|(event, &samples)| {
        let call_graph = event.call_graph.as_ref().map(ToString::to_string);
        EventFacts { name: event.name.clone(), samples, call_graph }
    });
    facts.collect()
}

fn add_counts<K: std::hash::Hash + Eq>(
    total: &mut foldhash::HashMap<K, u64>,
    part: foldhash::HashMap<K, u64>,
) {
    for (key, count) in part {
        *total.entry(key).or_default() += count;
    }
}

//! What a recording says about how it was made.

use super::metadata::{Metadata, feature, sized_string};
use std::ops::RangeInclusive;
use xunwind_engine::description::header::Header;
use xunwind_model::sample::FIRST_FAKE_TIME;
use xunwind_model::text::printable;

/// The features that are one string, with the titles that `--header` gives them in perf.
const TEXT_FEATURES: [(&str, u64); 4] = [
    ("hostname", feature::HOSTNAME),
    ("os release", feature::OSRELEASE),
    ("perf version", feature::VERSION),
    ("arch", feature::ARCH),
];

pub fn header(metadata: &Metadata) -> Header {
    let arguments = arguments(metadata);
    let version = metadata.text_feature(feature::VERSION);
    Header {
        lines: lines(metadata, &arguments.join(" ")),
        arguments,
        is_own_recording: version.is_some_and(|version| version.starts_with("xunwind ")),
        reference_time: metadata.reference_time(),
        times: sample_times(metadata),
    }
}

/// perf leaves them 0 if it has not looked through its samples.
fn sample_times(metadata: &Metadata) -> Option<RangeInclusive<u64>> {
    let mut payload = metadata.feature(feature::SAMPLE_TIME)?;
    let (first, last) = (payload.u64()?, payload.u64()?);
    (0 < first && first <= last && last < FIRST_FAKE_TIME).then_some(first..=last)
}

/// The recorder's arguments, from its own name on.
fn arguments(metadata: &Metadata) -> Vec<String> {
    let Some(mut payload) = metadata.feature(feature::CMDLINE) else { return Vec::new() };
    let count = payload.u32().unwrap_or(0);
    let arguments = (0..count).map_while(|_| sized_string(&mut payload));
    arguments.map(|argument| printable(argument).into_owned()).collect()
}

fn lines(metadata: &Metadata, command_line: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (title, number) in TEXT_FEATURES {
        if let Some(text) = metadata.text_feature(number) {
            lines.push(format!("# {title} : {text}"));
        }
    }
    if let Some(count) = metadata.feature(feature::NRCPUS).and_then(|payload| payload.at(4).u32()) {
        lines.push(format!("# nrcpus online : {count}"));
    }
    if !command_line.is_empty() {
        lines.push(format!("# cmdline : {command_line}"));
    }
    for event in &metadata.events {
        lines.push(format!("# event : name = {}", event.name));
    }
    lines
}

//! The whole recorder on a canned machine, from its plan to the folded stacks of its file.

mod accounting;
mod canned;
mod events;
#[cfg(feature = "viewer")]
mod growing;
mod machines;
mod processes;
mod rotation;
mod waits;

use crate::outputs::fold;
use crate::pipeline::Analysis;
use crate::pipeline::Settings;
use crate::profile::{Keep, ProfileBuilder, Query, View};
use canned::{Canned, MILLISECOND};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use xunwind_capture::system::System;
use xunwind_capture::system::attr::Attr;
use xunwind_engine::plugins::Plugins;
use xunwind_formats::perf::Recording;
use xunwind_formats::perf::event::flag;
use xunwind_recorder::live::LiveSource;
use xunwind_recorder::live::Outcome;
use xunwind_recorder::record;
use xunwind_recorder::session::{Rate, Request, Sampling, Target};

/// The command's, or that of the process to attach to.
const PID: u32 = 10;
const PROGRAM: Range<u64> = 0x10_0000..0x20_0000;
const LIBRARY: Range<u64> = 0x30_0000..0x40_0000;

/// A `perf_event_paranoid` of 2, on a machine without counters.
fn refuse_ordinary_user(attr: &Attr, cpu: u32, tid: Option<u32>) -> Option<i32> {
    if attr.has_flag(flag::EXCLUDE_KERNEL) {
        canned::refuse_hardware(attr, cpu, tid)
    } else {
        Some(libc::EACCES)
    }
}

/// The main thread, once it has executed `/none/app`.
fn start_app(canned: &Canned) -> canned::Thread<'_> {
    canned.thread(PID, PID).exec("app").map(PROGRAM, "/none/app")
}

/// A canned thread has a sample each millisecond.
fn sampling() -> Sampling {
    Sampling { rate: Some(Rate::Frequency(1000)), ..Sampling::default() }
}

fn wall_time() -> Sampling {
    Sampling { has_wall_time: true, skips_wakers: true, ..sampling() }
}

/// The stacks, with their weights in millions.
type Folded = Vec<(String, f64)>;

struct Recorded {
    outcome: Outcome,
    folded: Folded,
    event_names: Vec<String>,
}

fn record(canned: &Arc<Canned>, target: Target, sampling: Sampling) -> Recorded {
    try_record(canned, target, sampling, |_| {}).unwrap()
}

/// `inspect` sees the source when the recording has ended.
fn try_record(
    canned: &Arc<Canned>,
    target: Target,
    sampling: Sampling,
    inspect: impl FnOnce(&LiveSource),
) -> anyhow::Result<Recorded> {
    let (path, plugins) = (canned.root().join("perf.data"), Arc::new(Plugins::built_in()?));
    let command = (target == Target::Command).then_some(PID);
    let request = Request { target, sampling, stop: Arc::default() };
    let options =
        record::Options { request, path: path.clone(), caches_binaries: false, rotation: None };
    let (mut source, mut writer) =
        record::begin(canned.clone(), options, plugins.clone(), || Ok(command))?;
    source.run(&mut [&mut writer])?;
    inspect(&source);
    let outcome = source.finish(&mut [&mut writer])?;

    let (folded, event_names) = read(&[path], &plugins)?;
    Ok(Recorded { outcome, folded, event_names })
}

/// The stacks of some files together, and the names of the events.
fn read(paths: &[PathBuf], plugins: &Arc<Plugins>) -> anyhow::Result<(Folded, Vec<String>)> {
    let (mut builder, mut event_names) = (ProfileBuilder::new(Keep::Totals), Vec::new());
    for path in paths {
        let analysis =
            Analysis::new(Recording::open(path)?, plugins.clone(), &Settings::default())?;
        builder.add(&analysis)?;
        event_names = analysis.events.iter().map(|event| event.name.clone()).collect();
    }
    let mut text = Vec::new();
    fold::write(&View::new(&builder.finish().into(), &Query::default()), &mut text)?;
    let line = |line: &str| {
        let (stack, weight) = line.rsplit_once(' ').unwrap();
        (stack.into(), weight.parse::<f64>().unwrap() / MILLISECOND as f64)
    };
    let folded = String::from_utf8(text)?.lines().map(line).collect();
    Ok((folded, event_names))
}

impl Recorded {
    /// Of the stacks that have all of these words.
    fn weight(&self, words: &[&str]) -> f64 {
        let matching =
            self.folded.iter().filter(|(stack, _)| words.iter().all(|word| stack.contains(word)));
        matching.map(|(_, weight)| weight).sum()
    }

    /// To within the two periods that may be left out, and the time that the records themselves take.
    #[track_caller]
    fn assert_weight(&self, words: &[&str], expected: u32) {
        let (weight, expected) = (self.weight(words), f64::from(expected));
        let tolerance = if expected == 0.0 { 0.0 } else { 2.1 + expected / 200.0 };
        assert!(
            (weight - expected).abs() <= tolerance,
            "{words:?} weigh {weight} in {:#?}",
            self.folded
        );
    }

    #[track_caller]
    fn assert_warns(&self, words: &str) {
        let warnings = self.outcome.warnings();
        assert!(warnings.iter().any(|warning| warning.contains(words)), "{warnings:#?}");
    }
}

//! Which files are read, and what `--time` means in each.
//!
//! The files of a rotation are one recording. Only their headers are read in order to choose among them.

use super::times::{Extent, Times};
use crate::outputs::clock::{WallClock, seconds};
use crate::pipeline::{Analysis, Summary};
use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use xunwind_engine::description::header::Header;
use xunwind_engine::description::rotated;
use xunwind_formats::core_file::is_core;
use xunwind_formats::perf::Recording;
use xunwind_model::text::printable_path;

pub struct Input {
    pub path: PathBuf,
    /// On the recording's clock. Empty for all times.
    pub times: Vec<RangeInclusive<u64>>,
    /// If it is one of several files of a rotation, the start of the first.
    pub run_start: Option<u64>,
    /// The times that its recording has, if `--time` chooses none of them in any file.
    missed_times: Option<RangeInclusive<u64>>,
    is_alone: bool,
}

struct File {
    path: PathBuf,
    header: Header,
}

pub fn inputs(paths: &[&Path], times: &[Times]) -> Result<Vec<Input>> {
    choose(paths.iter().flat_map(|path| files_in(path)).collect(), times)
}

pub fn single_input(path: &Path, times: &[Times]) -> Result<Input> {
    choose(vec![path.into()], times)?.pop().context("there is no input")
}

/// The path itself, unless it is a folder with the files of a rotation.
fn files_in(path: &Path) -> Vec<PathBuf> {
    let entries = path.read_dir().into_iter().flatten().flatten();
    let mut finished: Vec<_> = entries.map(|entry| entry.path()).collect();
    finished.retain(|file| file.file_name().and_then(rotated::stem_of).is_some());
    if finished.is_empty() {
        return vec![path.into()];
    }
    finished.sort();
    let mut current: Vec<_> = finished.iter().map(|file| file.with_extension("")).collect();
    current.dedup();
    current.retain(|file| file.is_file());
    [finished, current].concat()
}

fn choose(paths: Vec<PathBuf>, times: &[Times]) -> Result<Vec<Input>> {
    let is_alone = paths.len() == 1;
    let needs_extents = !times.iter().all(Times::is_fixed);
    let describe = |path: PathBuf| {
        let peeked = if is_alone && times.is_empty() { None } else { Recording::peek(&path) };
        let mut header = peeked.unwrap_or_default();
        // A share is of the samples, which may end well before the recording does.
        let needs_samples =
            header.times.is_none() || (is_alone && times.iter().any(Times::is_share));
        if needs_extents && needs_samples && !is_core(&path) {
            header = read_whole(&path)?;
        }
        Ok(File { path, header })
    };
    let mut files = paths.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
    let runs = runs_of(&files);
    let run_of = |file: &File| runs.get(&file.header.run_id()?).filter(|run| run.file_count > 1);
    // A shell puts the file that is being written first, since it has no timestamp yet.
    if files.iter().all(|file| run_of(file).is_some()) {
        files.sort_by_key(|file| {
            (file.header.run_id(), file.header.times.clone().map(|times| *times.start()))
        });
    }

    let wall_times = files.iter().filter_map(|File { header, .. }| {
        let (clock, times) = (WallClock::new(header.reference_time)?, header.times.as_ref()?);
        Some((clock.at(*times.start()), clock.at(*times.end())))
    });
    let wall_times = wall_times.reduce(|all, next| (all.0.min(next.0), all.1.max(next.1)));
    let times = times
        .iter()
        .map(|times| times.with_dates(wall_times.as_ref()))
        .collect::<Result<Vec<_>>>()?;
    let (mut chosen, mut first_missed) = (Vec::new(), None);
    for file in &files {
        let run = run_of(file);
        let all_times = run.map(|run| run.times.clone()).or(file.header.times.clone());
        let extent = Extent {
            times: all_times.clone().unwrap_or(0..=0),
            clock: WallClock::new(file.header.reference_time),
        };
        let name = || printable_path(&file.path).to_string();
        let ranges = times.iter().map(|times| times.ranges_in(&extent).with_context(name));
        let mut input = Input {
            path: file.path.clone(),
            times: if is_core(&file.path) {
                Vec::new()
            } else {
                ranges.collect::<Result<Vec<_>>>()?.concat()
            },
            run_start: run.map(|run| *run.times.start()),
            missed_times: None,
            is_alone,
        };
        if file.header.times.as_ref().is_none_or(|times| input.may_choose_from(times)) {
            chosen.push(input);
        } else if first_missed.is_none() {
            input.missed_times = all_times;
            first_missed = Some(input);
        }
    }
    Ok(if chosen.is_empty() { Vec::from_iter(first_missed) } else { chosen })
}

/// For a recording whose header does not have its times.
fn read_whole(path: &Path) -> Result<Header> {
    let is_pipe = path == Path::new("-") || (path.exists() && !path.is_file() && !path.is_dir());
    ensure!(!is_pipe, "{}: this form of --time needs a file, not a pipe", printable_path(path));
    let recording = Recording::open(path)?;
    let header = recording.header();
    Ok(Header { times: recording.sampled_span(), ..header })
}

/// What one run of a recorder has written.
struct Run {
    times: RangeInclusive<u64>,
    file_count: usize,
}

fn runs_of(files: &[File]) -> HashMap<u64, Run> {
    let mut runs = HashMap::<u64, Run>::default();
    for File { header, .. } in files {
        let Some((id, times)) = header.run_id().zip(header.times.as_ref()) else { continue };
        let run = runs.entry(id).or_insert(Run { times: times.clone(), file_count: 0 });
        run.times = *run.times.start().min(times.start())..=*run.times.end().max(times.end());
        run.file_count += 1;
    }
    runs
}

impl Input {
    fn may_choose_from(&self, times: &RangeInclusive<u64>) -> bool {
        let overlaps =
            |own: &RangeInclusive<u64>| own.start() <= times.end() && times.start() <= own.end();
        self.times.is_empty() || self.times.iter().any(overlaps)
    }

    /// The times that there are, in the forms that people use, if `--time` has chosen no sample.
    pub fn hint_on_times(&self, analysis: &Analysis, summary: &Summary) -> Option<String> {
        let is_in_gap = self.is_alone && !self.times.is_empty() && summary.is_all_filtered();
        let sampled = analysis.header.times.clone().or(summary.census.times.clone());
        let (first, last) =
            self.missed_times.clone().or(sampled.filter(|_| is_in_gap))?.into_inner();
        let of_day = WallClock::new(analysis.header.reference_time).map(|clock| {
            format!(", or from {} to {}", clock.text_at(first, 3), clock.text_at(last, 3))
        });
        Some(format!(
            "--time has chosen no sample; the recording goes from +0 to +{}, which is from {} to {}{}",
            seconds(last - first, 3),
            seconds(first, 6),
            seconds(last, 6),
            of_day.unwrap_or_default()
        ))
    }
}

//! A gzipped `perftools.profiles.Profile`, as pprof reads it.

use super::clock::WallClock;
use crate::profile::{self, Cost, IndexSet, MetricKind, Unit, View, ViewStack};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rayon::prelude::*;
use std::io::{self, Write};

const SAMPLES_PER_PART: usize = 2048;

/// Messages that follow each other merge, so a profile can be encoded in parts.
#[derive(Message)]
struct Part {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    /// Since 1970.
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
}

/// In all these, a name is an index into the strings.
#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Copy, Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(int64, tag = "5")]
    file: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_files: bool,
    #[prost(bool, tag = "9")]
    has_lines: bool,
    #[prost(bool, tag = "10")]
    has_inlined_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

/// The system name is left out on purpose. pprof takes a name that equals its system name for C++
/// and cuts out every `<...>`, which would merge all the implementations of a Rust trait's method.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

/// `common_labels` are keys with their values, and go on every sample.
pub fn write(
    view: &View,
    common_labels: &[(String, String)],
    out: &mut (dyn Write + Send),
) -> io::Result<()> {
    let profile = &*view.profile;
    let mut tables = Tables::default();
    // The format requires the first string to be empty.
    tables.string("");
    let unit = if view.measure.unit == Unit::Nanoseconds { "nanoseconds" } else { "count" };
    let event = if view.measure.name.is_empty() { "events" } else { &view.measure.name };
    let sample_types = [("samples", "count"), (event, unit)]
        .map(|(name, unit)| ValueType { name: tables.string(name), unit: tables.string(unit) });
    // The stores of profiles know time on the CPU by this name.
    let is_cpu = matches!(view.measure.metrics[..], [only] if profile.metrics[usize::from(only)].kind == MetricKind::Cpu);
    let period_name = tables.string(if is_cpu { "cpu" } else { event });
    let period_type = Some(ValueType { name: period_name, unit: tables.string(unit) });
    let common_labels: Vec<_> =
        common_labels.iter().map(|(key, text)| tables.label(key, text)).collect();
    // pprof takes the first mapping for the program.
    let mut modules: Vec<_> = profile.modules.iter().zip(1..).collect();
    modules.sort_by_key(|(module, _)| {
        (module.source.is_kernel() || module.name.starts_with('['), module.name.contains(".so"))
    });
    let mappings = modules.into_iter().map(|(module, id)| tables.mapping(module, id)).collect();
    let stacks = view.sorted_stacks();
    let locations = tables.add_runs(view);
    let stops = view.incomplete_stops();
    let markers: Vec<_> =
        stops.iter().filter_map(|stop| stop.marker()).map(|name| tables.marker(&name)).collect();
    let labels: Vec<_> = profile.threads.iter().map(|thread| tables.labels(thread)).collect();
    let state = |metric: &profile::Metric| {
        (view.measure.metrics.len() > 1).then(|| tables.state(metric.kind))
    };
    let states: Vec<_> = profile.metrics.iter().map(state).collect();
    let sample = |stack: &ViewStack| {
        let locations = view.runs_of(stack).iter().filter_map(|&run| locations[run as usize]);
        let marker = stops.binary_search(&stack.stop).ok().map(|index| markers[index]);
        let values = [stack.cost.samples, stack.cost.weight];
        let labels = labels[stack.thread as usize].into_iter().chain(common_labels.iter().copied());
        Sample {
            locations: locations.chain(marker).collect(),
            values: values.map(|value| value.try_into().unwrap_or(i64::MAX)).into(),
            labels: labels.chain(states[usize::from(stack.metric)]).collect(),
        }
    };
    let encode = |stacks: &[ViewStack]| {
        Part { samples: stacks.iter().map(sample).collect(), ..Part::default() }.encode_to_vec()
    };
    let (time_nanos, duration_nanos) = time_and_duration(profile);
    let head = Part {
        sample_types: sample_types.into(),
        mappings,
        time_nanos,
        duration_nanos,
        period_type,
        period: usual_period(view),
        ..tables.into_part()
    };
    let mut gzip = GzEncoder::new(out, Compression::fast());
    let (written, parts) = rayon::join(
        || gzip.write_all(&head.encode_to_vec()),
        || stacks.par_chunks(SAMPLES_PER_PART).map(encode).collect::<Vec<_>>(),
    );
    written?;
    for part in &parts {
        gzip.write_all(part)?;
    }
    gzip.try_finish()
}

/// The time is 0 if no recording knows the time of day.
fn time_and_duration(profile: &profile::Profile) -> (i64, i64) {
    let with_samples = profile.recordings.iter().filter(|source| source.times.end > 0);
    let starts = with_samples.filter_map(|source| {
        let start = source.chosen_times.first().unwrap_or(&source.times).start;
        Some(WallClock::new(source.reference_time)?.at(start).timestamp().as_nanosecond())
    });
    let times = profile.recordings.iter().flat_map(|source| &source.chosen_times);
    let duration: i128 = times.map(|times| i128::from(times.end - times.start)).sum();
    [starts.min().unwrap_or(0), duration].map(|value| value.try_into().unwrap_or(i64::MAX)).into()
}

/// The average weight of a sample on the CPU. Waits have no period, so it is 1 for them alone.
fn usual_period(view: &View) -> i64 {
    let is_periodic = |stack: &&ViewStack| {
        !view.profile.metrics[usize::from(stack.metric)].kind.is_off_cpu()
            && stack.stop.unsampled().is_none()
    };
    let Cost { weight, samples } =
        view.stacks.iter().filter(is_periodic).map(|stack| stack.cost).sum();
    weight.checked_div(samples).unwrap_or(1).try_into().unwrap_or(i64::MAX)
}

/// Ids count from 1.
#[derive(Default)]
struct Tables {
    strings: IndexSet<String>,
    /// The name and the file of each.
    functions: IndexSet<(i64, i64)>,
    locations: Vec<Location>,
}

impl Tables {
    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as i64
    }

    /// A mapping of all memory tells pprof that addresses are as the binary states them.
    fn mapping(&mut self, module: &profile::Module, id: u64) -> Mapping {
        let build_id = module.build_id.as_ref().map(ToString::to_string).unwrap_or_default();
        Mapping {
            id,
            limit: u64::MAX,
            file: self.string(&module.name),
            build_id: self.string(&build_id),
            // Otherwise pprof would look for names in this machine's files.
            has_functions: true,
            has_files: true,
            has_lines: true,
            has_inlined_frames: true,
        }
    }

    /// The location of each run that some stack has, unless all its frames are hidden.
    fn add_runs(&mut self, view: &View) -> Vec<Option<u64>> {
        let profile = &*view.profile;
        let mut is_used = vec![false; view.runs.iter().len()];
        for stack in &view.stacks {
            for &run in view.runs_of(stack) {
                is_used[run as usize] = true;
            }
        }
        let mut names = vec![None; profile.functions.len()];
        let add = |(run, is_used): (&[u32], bool)| {
            if !is_used {
                return None;
            }
            let innermost = &profile.frames[*run.first()? as usize];
            let lines = run.iter().map(|&frame| {
                let profile::Frame { function, line, .. } = &profile.frames[frame as usize];
                let function = *function as usize;
                let name = *names[function]
                    .get_or_insert_with(|| self.string(&profile.functions[function].label()));
                let (file, line) = line.as_ref().map_or(("", 0), |line| (&*line.file, line.line));
                self.line(name, file, line)
            });
            let lines = lines.collect();
            let location = &profile.locations[innermost.location as usize];
            Some(self.location(u64::from(location.module) + 1, location.address, lines))
        };
        view.runs.iter().zip(is_used).map(add).collect()
    }

    /// The label that tells the parts of wall time apart.
    fn state(&mut self, kind: MetricKind) -> Label {
        self.label("state", kind.state())
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), text: self.string(text) }
    }

    fn line(&mut self, name: i64, file: &str, line: u32) -> Line {
        let file = self.string(file);
        Line { function: self.functions.insert_full((name, file)).0 as u64 + 1, line: line.into() }
    }

    fn location(&mut self, mapping: u64, address: u64, lines: Vec<Line>) -> u64 {
        let id = self.locations.len() as u64 + 1;
        self.locations.push(Location { id, mapping, address, lines });
        id
    }

    /// A frame that has only a name.
    fn marker(&mut self, name: &str) -> u64 {
        let name = self.string(name);
        let line = self.line(name, "", 0);
        self.location(0, 0, vec![line])
    }

    /// Ids are text, since pprof would scale numbers and drop a 0.
    fn labels(&mut self, thread: &profile::Thread) -> [Label; 3] {
        let [pid, tid] = [thread.pid, thread.tid].map(|id| (id as i32).to_string());
        [("thread", &*thread.comm), ("pid", &pid), ("tid", &tid)]
            .map(|(key, text)| self.label(key, text))
    }

    fn into_part(self) -> Part {
        let function = |((name, file), id)| Function { id, name, file };
        Part {
            locations: self.locations,
            functions: self.functions.into_iter().zip(1..).map(function).collect(),
            strings: self.strings.into_iter().collect(),
            ..Part::default()
        }
    }
}

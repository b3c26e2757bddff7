//! A gzipped `perftools.profiles.Profile`, as pprof reads it.

use crate::profile::{self, Profile, Stack};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::io::{self, Write};

type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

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

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "3")]
    system_name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

pub fn write(profile: &Profile, out: &mut (dyn Write + Send)) -> io::Result<()> {
    let mut tables = Tables::default();
    tables.string("");
    let unit = if profile.measures_time() { "nanoseconds" } else { "count" };
    let event = if profile.event.is_empty() { "events" } else { &profile.event };
    let sample_types = [("samples", "count"), (event, unit)]
        .map(|(name, unit)| ValueType { name: tables.string(name), unit: tables.string(unit) });
    // pprof takes the first mapping for the program.
    let mut modules: Vec<_> = profile.modules.iter().zip(1..).collect();
    modules
        .sort_by_key(|(it, _)| (it.is_kernel || it.name.starts_with('['), it.name.contains(".so")));
    let mappings = modules.into_iter().map(|(module, id)| tables.mapping(module, id)).collect();
    let names: Vec<_> = profile.functions.iter().map(|it| tables.string(&it.name)).collect();
    for location in &profile.locations {
        let lines = location.scopes.iter().map(|scope| {
            let (file, line) = scope.line.as_ref().map_or(("", 0), |it| (&*it.file, it.line));
            tables.line(names[scope.function as usize], file, line)
        });
        let lines = lines.collect();
        tables.location(u64::from(location.module) + 1, location.address, lines);
    }
    let mut markers = BTreeMap::new();
    for stack in &profile.stacks {
        markers.entry(stack.stop).or_insert_with(|| Some(tables.marker(&stack.stop.marker()?)));
    }
    let labels: Vec<_> = profile.threads.iter().map(|thread| tables.labels(thread)).collect();
    let sample = |stack: &Stack| {
        let locations = profile.locations_of(stack).iter().map(|&index| u64::from(index) + 1);
        let values = [stack.cost.samples, stack.cost.weight];
        Sample {
            locations: locations.chain(markers[&stack.stop]).collect(),
            values: values.map(|value| value.try_into().unwrap_or(i64::MAX)).into(),
            labels: labels[stack.thread as usize].into(),
        }
    };
    let encode = |stacks: &[Stack]| {
        Part { samples: stacks.iter().map(sample).collect(), ..Part::default() }.encode_to_vec()
    };
    let head = Part { sample_types: sample_types.into(), mappings, ..tables.into_part() };
    let mut gzip = GzEncoder::new(out, Compression::fast());
    let (written, parts) = rayon::join(
        || gzip.write_all(&head.encode_to_vec()),
        || profile.stacks.par_chunks(SAMPLES_PER_PART).map(encode).collect::<Vec<_>>(),
    );
    written?;
    parts.iter().try_for_each(|part| gzip.write_all(part))?;
    gzip.try_finish()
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
            .map(|(key, text)| Label { key: self.string(key), text: self.string(text) })
    }

    fn into_part(self) -> Part {
        let function = |((name, file), id)| Function { id, name, system_name: name, file };
        Part {
            locations: self.locations,
            functions: self.functions.into_iter().zip(1..).map(function).collect(),
            strings: self.strings.into_iter().collect(),
            ..Part::default()
        }
    }
}

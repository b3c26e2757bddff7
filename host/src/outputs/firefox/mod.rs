//! The Firefox Profiler's processed format: each thread's samples in time, already symbolized.
//!
//! Each thread has tables of its own, so it is converted, written and dropped before the next.
//!
//! The crate `fxprof-processed-profile` (0.8.1) can express all of this, but it holds a copy of
//! every sample and the tables of every thread until the end. For a recording of rustc with 63,000
//! samples in 268 threads, that took 56 MiB, and it grows with the recording. This export's peak
//! for the same recording was 180 MiB in all, which is no more than that of `report`.

mod object;

use super::clock::WallClock;
use crate::profile::{
    FrameKind, IndexSet, Lists, MetricKind, Thread, TimedSample, Track, View, ViewStack,
};
use object::Object;
use rayon::prelude::*;
use serde_json::json;
use std::borrow::Cow;
use std::io::{self, Write};
use xunwind_model::stop::Stop;

const USUAL_INTERVAL_NS: u64 = 1_000_000;
/// The first is the one that the Firefox Profiler falls back on.
const CATEGORIES: [(&str, &str); 6] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Inlined", "lightblue"),
    ("Kernel", "orange"),
    ("Incomplete", "grey"),
    ("JIT", "green"),
];
// These are indices into `CATEGORIES`.
const USER: u32 = 1;
const INLINED: u32 = 2;
const KERNEL: u32 = 3;
const INCOMPLETE: u32 = 4;
const JIT: u32 = 5;

fn category_of(kind: FrameKind) -> u32 {
    match kind {
        FrameKind::Native | FrameKind::Interpreter => USER,
        FrameKind::Inlined | FrameKind::TailCall => INLINED,
        FrameKind::Kernel => KERNEL,
        FrameKind::Jit | FrameKind::Interpreted => JIT,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Frame {
    /// An index into the profile's functions. Past their end come the reasons for incomplete
    /// stacks.
    function: u32,
    category: u32,
}

/// A row of the format's stack table, which is a tree.
struct StackRow {
    /// The row of the caller.
    prefix: Option<u32>,
    frame: u32,
}

pub struct Export<'a> {
    view: &'a View,
    /// What weights are divided by, so that each fits the format's 31 bits. Nearly always it is 1.
    pub weight_divisor: u64,
    /// The threads that have samples in the view, with only those samples.
    tracks: Vec<Track>,
    /// The index in the view of each of the profile's stacks that it has.
    stack_of: Vec<Option<u32>>,
    frames: Lists<Frame>,
    stops: Vec<Stop>,
    interval: u64,
    /// By recording, the time of its first sample. Each recording's clock has its own origin.
    origins: Vec<u64>,
}

/// One thread's tables.
#[derive(Default)]
struct Tables {
    functions: IndexSet<u32>,
    /// With an index into `functions` in place of each function.
    frames: IndexSet<Frame>,
    stacks: Vec<StackRow>,
}

impl<'a> Export<'a> {
    /// The profile must have its timeline.
    pub fn new(view: &'a View) -> Self {
        let (profile, timeline) = (&*view.profile, &view.profile.timeline);
        let stack_of = view.indices_by_number();
        let mut tracks = profile.tracks();
        for track in &mut tracks {
            track
                .samples
                .retain(|&index| stack_of[timeline[index as usize].stack as usize].is_some());
        }
        tracks.retain(|track| !track.samples.is_empty());

        let mut origins = vec![u64::MAX; profile.recordings.len()];
        let mut heaviest = 0;
        for Track { threads, samples } in &tracks {
            let recording = profile.threads[threads.start as usize].recording as usize;
            origins[recording] = origins[recording].min(timeline[samples[0] as usize].time);
            for &index in samples {
                heaviest = heaviest.max(timeline[index as usize].weight);
            }
        }
        let mut powers = (0..=4).map(|power| 1000u64.pow(power));
        Self {
            view,
            weight_divisor: powers
                .find(|divisor| heaviest / divisor < i32::MAX as u64)
                .unwrap_or(u64::MAX),
            interval: usual_gap(&tracks, timeline).unwrap_or(USUAL_INTERVAL_NS),
            tracks,
            stack_of,
            frames: view.map_frames(|frame| Frame {
                function: frame.function,
                category: category_of(frame.kind),
            }),
            stops: view.incomplete_stops(),
            origins,
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let categories = CATEGORIES.map(
            |(name, colour)| json!({"name": name, "color": colour, "subcategories": ["Other"]}),
        );
        let meta = json!({
            "categories": categories, "debug": false, "interval": milliseconds(self.interval),
            "extensions": {"baseURL": [], "id": [], "length": 0, "name": []},
            "preprocessedProfileVersion": 55, "version": 24, "processType": 0,
            "product": self.view.measure.name, "startTime": self.start_time(), "symbolicated": true,
            "sampleUnits": {"eventDelay": "ms", "threadCPUDelta": "µs", "time": "ms"},
            "pausedRanges": [], "markerSchema": [],
            "usesOnlyOneStackType": true, "sourceCodeIsNotOnSearchfox": true,
        });
        write!(
            out,
            r#"{{"meta":{meta},"libs":[],"pages":[],"profilerOverhead":[],"counters":[],"threads":["#
        )?;
        let is_same_process =
            |a: &Track, b: &Track| self.last_thread(a).is_same_process(self.last_thread(b));
        let mut separator = "";
        for tracks in self.tracks.chunk_by(is_same_process) {
            let mut threads = tracks.iter().map(|track| self.last_thread(track));
            let main = threads
                .find(|thread| thread.tid == thread.pid)
                .unwrap_or(self.last_thread(&tracks[0]));
            for track in tracks {
                out.write_all(separator.as_bytes())?;
                separator = ",";
                self.write_thread(track, &main.comm, out)?;
            }
        }
        out.write_all(b"]}")
    }

    /// In milliseconds since 1970, the moment from which the first recording's samples count.
    fn start_time(&self) -> f64 {
        let mut origins = self.view.profile.recordings.iter().zip(&self.origins);
        let first = origins.find(|(_, origin)| **origin != u64::MAX);
        let start = first
            .and_then(|(source, &origin)| Some(WallClock::new(source.reference_time)?.at(origin)));
        start.map_or(0.0, |start| start.timestamp().as_microsecond() as f64 / 1000.0)
    }

    fn samples<'s>(&'s self, track: &'s Track) -> impl Iterator<Item = &'s TimedSample> + Clone {
        track.samples.iter().map(|&index| &self.view.profile.timeline[index as usize])
    }

    /// A thread has one track even if its name changes, and is known by its last.
    fn last_thread(&self, track: &Track) -> &Thread {
        let profile = &*self.view.profile;
        let last = &profile.timeline[track.samples[track.samples.len() - 1] as usize];
        &profile.threads[profile.stacks[last.stack as usize].thread as usize]
    }

    fn write_thread(
        &self,
        track: &Track,
        process_name: &str,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let profile = &*self.view.profile;
        let thread = self.last_thread(track);
        let samples = self.samples(track);
        let origin = self.origins[thread.recording as usize];
        let start = samples.clone().next().map_or(0, |first| first.time - origin);
        let mut object = Object::open(out)?;
        object.field("name", &*thread.comm)?.field("isMainThread", thread.tid == thread.pid)?;
        // Merged recordings may have used the same ids.
        let suffix =
            if thread.recording > 0 { format!(".{}", thread.recording) } else { String::new() };
        object.field("pid", format_args!("{}{suffix}", thread.pid))?;
        object.field("tid", format_args!("{}{suffix}", thread.tid))?;
        object.field("processName", process_name)?.field("registerTime", milliseconds(start))?;
        object.out.write_all(EMPTY_PARTS.as_bytes())?;

        let (tables, stack_indices) = self.tables(track);
        let stack = |sample: &TimedSample| {
            let position = stack_indices.binary_search_by_key(&sample.stack, |&(number, _)| number);
            let (_, row) = stack_indices[position.ok()?];
            row
        };
        let time_deltas = samples.clone().scan(origin, |last, sample| {
            let delta = sample.time - *last;
            *last = sample.time;
            Some(milliseconds(delta))
        });
        let weight = |sample: &TimedSample| {
            sample.weight.saturating_add(self.weight_divisor / 2) / self.weight_divisor
        };
        let busy_microseconds = |sample: &TimedSample| match profile.kind_of(sample) {
            MetricKind::Cpu => sample.weight / 1000,
            MetricKind::Count => self.interval / 1000,
            _ => 0,
        };
        let mut table = object.table("samples", track.samples.len())?;
        table.field("weightType", "samples")?.column("stack", samples.clone().map(stack))?;
        table.column("timeDeltas", time_deltas)?.column("weight", samples.clone().map(weight))?;
        table.column("threadCPUDelta", samples.map(busy_microseconds))?.close()?;
        self.write_tables(&tables, &mut object)?;
        object.close()
    }

    fn write_tables(&self, tables: &Tables, thread: &mut Object<'_, impl Write>) -> io::Result<()> {
        let Tables { functions, frames, stacks } = tables;
        let mut table = thread.table("stackTable", stacks.len())?;
        table.column("prefix", stacks.iter().map(|row| row.prefix))?;
        table.column("frame", stacks.iter().map(|row| row.frame))?.close()?;

        let mut table = thread.table("frameTable", frames.len())?;
        table.column("func", frames.iter().map(|frame| frame.function))?;
        table.column("category", frames.iter().map(|frame| frame.category))?;
        table
            .constant(&["address"], -1)?
            .constant(&["inlineDepth", "subcategory", "innerWindowID"], 0)?;
        table.constant(&["nativeSymbol", "line", "column"], ())?.close()?;

        let mut table = thread.table("funcTable", functions.len())?;
        table.column("name", 0..functions.len())?.constant(&["resource"], -1)?;
        table.constant(&["isJS", "relevantForJS"], false)?;
        table.constant(&["fileName", "lineNumber", "columnNumber"], ())?.close()?;

        let known = &self.view.profile.functions;
        let name = |&function: &u32| match known.get(function as usize) {
            Some(function) => function.label(),
            None => {
                Cow::from(self.stops[function as usize - known.len()].marker().unwrap_or_default())
            }
        };
        thread.column("stringArray", functions.iter().map(name))?;
        Ok(())
    }

    /// A track's tables, and a sorted list that gives each of its stacks' numbers in the profile
    /// with the row in the stack table. A stack without frames has no row.
    fn tables(&self, track: &Track) -> (Tables, Vec<(u32, Option<u32>)>) {
        let numbers: foldhash::HashSet<_> =
            self.samples(track).map(|sample| sample.stack).collect();
        let with_frames = |number: u32| {
            let stack = &self.view.stacks[self.stack_of[number as usize]? as usize];
            Some((self.outermost_first(stack), number))
        };
        let numbers = Vec::from_iter(numbers).into_par_iter().with_min_len(1024);
        let mut stacks: Vec<_> = numbers.filter_map(with_frames).collect();
        // Sorted stacks share long beginnings, and only the end of each is new.
        stacks.par_sort_unstable();
        let (mut tables, mut indices) = (Tables::default(), Vec::new());
        let (mut path, mut previous) = (Vec::new(), &[][..]);
        for (frames, number) in &stacks {
            let shared = frames.iter().zip(previous).take_while(|(a, b)| a == b).count();
            path.truncate(shared);
            for &Frame { function, category } in &frames[shared..] {
                let function = tables.functions.insert_full(function).0 as u32;
                let frame = tables.frames.insert_full(Frame { function, category }).0 as u32;
                tables.stacks.push(StackRow { prefix: path.last().copied(), frame });
                path.push(tables.stacks.len() as u32 - 1);
            }
            indices.push((*number, path.last().copied()));
            previous = frames;
        }
        indices.sort_unstable();
        (tables, indices)
    }

    fn outermost_first(&self, stack: &ViewStack) -> Vec<Frame> {
        let marker = self.stops.binary_search(&stack.stop).ok().map(|index| {
            let function = (self.view.profile.functions.len() + index) as u32;
            Frame { function, category: INCOMPLETE }
        });
        let frames = self.view.runs_of(stack).iter().flat_map(|&run| self.frames.of(run));
        marker.into_iter().chain(frames.rev().copied()).collect()
    }
}

/// The members that every thread must have, and that are the same for all.
const EMPTY_PARTS: &str = concat!(
    r#","markers":{"length":0,"category":[],"data":[],"endTime":[],"name":[],"phase":[],"startTime":[]}"#,
    r#","nativeSymbols":{"length":0,"address":[],"functionSize":[],"libIndex":[],"name":[]}"#,
    r#","resourceTable":{"length":0,"lib":[],"name":[],"host":[],"type":[]}"#,
    r#","pausedRanges":[],"processShutdownTime":null,"processStartupTime":0.0,"processType":"default""#,
    r#","unregisterTime":null,"showMarkersInTimeline":false"#,
);

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// The median time between two samples of a thread.
fn usual_gap(tracks: &[Track], timeline: &[TimedSample]) -> Option<u64> {
    const GAPS_LOOKED_AT: usize = 1 << 16;
    let gap = |[a, b]: &[u32; 2]| timeline[*b as usize].time - timeline[*a as usize].time;
    let gaps = tracks.iter().flat_map(|track| track.samples.array_windows().map(gap));
    let stride = 1 + timeline.len() / GAPS_LOOKED_AT;
    let mut gaps: Vec<_> = gaps.filter(|&gap| gap > 0).step_by(stride).collect();
    let middle = gaps.len().checked_sub(1)? / 2;
    let (_, median, _) = gaps.select_nth_unstable(middle);
    Some(*median)
}

//! The Firefox Profiler's processed format: each thread's samples in time, already symbolized.

use crate::profile::{PerLocation, Profile, TimedSample};
use crate::unwind::Stop;
use firefox::{
    CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, StackHandle, ThreadHandle, Timestamp,
};
use fxprof_processed_profile as firefox;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::io::{self, Write};

const USUAL_INTERVAL_NS: u64 = 1_000_000;

/// What weights are divided by, so that each fits the format's 31 bits. Nearly always it is 1.
pub fn weight_divisor(profile: &Profile) -> u64 {
    let heaviest = profile.timeline.iter().map(|sample| sample.weight).max().unwrap_or(0);
    let mut powers = (0..=4).map(|power| 1000u64.pow(power));
    powers.find(|divisor| heaviest / divisor < i32::MAX as u64).unwrap_or(u64::MAX)
}

/// The profile must have its timeline.
pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    let tracks = tracks(profile);
    let interval = usual_gap(&tracks).unwrap_or(USUAL_INTERVAL_NS);
    let mut result = firefox::Profile::new(
        &profile.event,
        firefox::ReferenceTimestamp::from_millis_since_unix_epoch(0.0),
        firefox::SamplingInterval::from_nanos(interval),
    );
    result.set_symbolicated(true);
    let mut converter = Converter::new(profile, result);
    // Each recording's clock has its own origin.
    let mut origins = BTreeMap::new();
    for (&(recording, ..), samples) in &tracks {
        let origin = origins.entry(recording).or_insert(u64::MAX);
        *origin = samples[0].time.min(*origin);
    }
    let (divisor, is_timed) = (weight_divisor(profile), profile.measures_time());
    let mut processes = BTreeMap::new();
    for (&(recording, pid, tid), samples) in &tracks {
        let time =
            |it: &TimedSample| Timestamp::from_nanos_since_reference(it.time - origins[&recording]);
        let (first, last) = (&samples[0], &samples[samples.len() - 1]);
        let name = &profile.threads[profile.stacks[last.stack as usize].thread as usize].comm;
        let result = &mut converter.result;
        let process = *processes.entry((recording, pid)).or_insert_with(|| {
            result.add_process(name, pid, Timestamp::from_nanos_since_reference(0))
        });
        let thread = result.add_thread(process, tid, time(first), tid == pid);
        result.set_thread_name(thread, name);
        if tid == pid {
            result.set_process_name(process, name);
        }
        converter.add_stacks(thread, samples);
        for sample in samples {
            let busy = CpuDelta::from_nanos(if is_timed { sample.weight } else { interval });
            let weight = (sample.weight.saturating_add(divisor / 2) / divisor) as i32;
            let stack = converter.stacks[sample.stack as usize];
            converter.result.add_sample(thread, time(sample), stack, busy, weight);
        }
    }
    Ok(serde_json::to_writer(out, &converter.result)?)
}

/// By recording, pid and tid. A thread has one track even if its name changes.
type Tracks = BTreeMap<(u32, u32, u32), Vec<TimedSample>>;

fn tracks(profile: &Profile) -> Tracks {
    let mut tracks = Tracks::new();
    for sample in &profile.timeline {
        let thread = &profile.threads[profile.stacks[sample.stack as usize].thread as usize];
        tracks.entry((thread.recording, thread.pid, thread.tid)).or_default().push(*sample);
    }
    tracks
}

/// The median time between two samples of a thread.
fn usual_gap(tracks: &Tracks) -> Option<u64> {
    let gaps = tracks.values().flat_map(|it| it.array_windows().map(|[a, b]| b.time - a.time));
    let mut gaps: Vec<_> = gaps.filter(|&gap| gap > 0).collect();
    let middle = gaps.len().checked_sub(1)? / 2;
    Some(*gaps.select_nth_unstable(middle).1)
}

struct Converter<'a> {
    profile: &'a Profile,
    result: firefox::Profile,
    frames: Vec<FrameInfo>,
    /// Indices into `frames`.
    by_location: PerLocation<u32>,
    markers: BTreeMap<Stop, Option<u32>>,
    /// Each frame's handle in the last thread that had it.
    handles: Vec<Option<(ThreadHandle, firefox::FrameHandle)>>,
    /// By the profile's stack.
    stacks: Vec<Option<StackHandle>>,
}

impl<'a> Converter<'a> {
    fn new(profile: &'a Profile, mut result: firefox::Profile) -> Self {
        let [user, inlined, kernel, incomplete] = [
            ("User", CategoryColor::Yellow),
            ("Inlined", CategoryColor::LightBlue),
            ("Kernel", CategoryColor::Orange),
            ("Incomplete", CategoryColor::Gray),
        ]
        .map(|(name, colour)| result.add_category(name, colour));
        let mut frames = Vec::new();
        let mut add_frame = |name: &str, category: firefox::CategoryHandle| {
            let frame = Frame::Label(result.intern_string(name));
            frames.push(FrameInfo {
                frame,
                category_pair: category.into(),
                flags: FrameFlags::empty(),
            });
            frames.len() as u32 - 1
        };
        let mut by_function = vec![[None; 2]; profile.functions.len()];
        let by_location = profile.per_scope(|scope, is_inlined| {
            *by_function[scope.function as usize][usize::from(is_inlined)].get_or_insert_with(
                || {
                    let function = &profile.functions[scope.function as usize];
                    let is_kernel = profile.modules[function.module as usize].is_kernel;
                    let category = if is_inlined { inlined } else { user };
                    add_frame(&function.name, if is_kernel { kernel } else { category })
                },
            )
        });
        let mut markers = BTreeMap::new();
        for stack in &profile.stacks {
            markers
                .entry(stack.stop)
                .or_insert_with(|| Some(add_frame(&stack.stop.marker()?, incomplete)));
        }
        let (handles, stacks) = (vec![None; frames.len()], vec![None; profile.stacks.len()]);
        Self { profile, result, frames, by_location, markers, handles, stacks }
    }

    /// Sorted stacks share long beginnings, so only the end of each is looked up.
    fn add_stacks(&mut self, thread: ThreadHandle, samples: &[TimedSample]) {
        let mut numbers: Vec<_> = samples.iter().map(|sample| sample.stack as usize).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut stacks: Vec<_> =
            numbers.par_iter().map(|&it| (self.outermost_first(it), it)).collect();
        stacks.par_sort_unstable();
        let (mut path, mut previous) = (Vec::new(), &[][..]);
        for (frames, number) in &stacks {
            path.truncate(frames.iter().zip(previous).take_while(|(a, b)| a == b).count());
            for &frame in &frames[path.len()..] {
                let frame = self.handle(thread, frame as usize);
                path.push(self.result.intern_stack(thread, path.last().copied(), frame));
            }
            (self.stacks[*number], previous) = (path.last().copied(), frames);
        }
    }

    fn outermost_first(&self, stack: usize) -> Vec<u32> {
        let stack = &self.profile.stacks[stack];
        let locations = self.profile.locations_of(stack);
        let mut frames = Vec::with_capacity(2 * locations.len());
        frames.extend(self.markers[&stack.stop]);
        locations.iter().rev().for_each(|&it| frames.extend(self.by_location.of(it).iter().rev()));
        frames
    }

    fn handle(&mut self, thread: ThreadHandle, frame: usize) -> firefox::FrameHandle {
        let known = self.handles[frame].filter(|(owner, _)| *owner == thread);
        let intern = || (thread, self.result.intern_frame(thread, self.frames[frame].clone()));
        self.handles[frame].insert(known.unwrap_or_else(intern)).1
    }
}

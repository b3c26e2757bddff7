//! The longest single waits, preemptions and stretches of running between two waits.

use super::{MetricKind, Profile, Stack, TimedSample, Track, View, ViewStack, Waker, WakerKind};
use foldhash::HashMap;
use std::cmp::Reverse;
use std::ops::Range;

/// A stretch's stack is followed inward for as long as a callee has one part in this many of it.
const DOMINANT_PARTS: u64 = 4;
/// In nanoseconds. Files that follow each other may be a few samples apart.
const SHORTEST_GAP: u64 = 20_000_000;

pub struct Stall<'a> {
    /// `Cpu` for a stretch of running.
    pub kind: MetricKind,
    /// An index into the profile's threads.
    pub thread: u32,
    pub times: Range<u64>,
    /// Innermost first.
    pub frames: Vec<u32>,
    pub waker: Option<&'a Waker>,
}

/// A stall whose stack has not been worked out.
struct Candidate {
    times: Range<u64>,
    /// An index into the tracks, and the range of that track's samples.
    track: u32,
    samples: Range<u32>,
    kind: MetricKind,
    /// Whether it is only a wait for work.
    is_idle: bool,
}

pub struct Stalls<'a> {
    view: &'a View,
    tracks: Vec<Track>,
    /// By each stack of the profile, its index in the view.
    view_indices: Vec<Option<u32>>,
    /// Longest first.
    candidates: Vec<Candidate>,
}

impl<'a> Stalls<'a> {
    /// The profile must have its timeline.
    pub fn new(view: &'a View) -> Self {
        let (tracks, view_indices) = (view.profile.tracks(), view.indices_by_number());
        let mut candidates = Vec::new();
        let mut gaps_by_run = HashMap::default();
        for (number, track) in (0..).zip(&tracks) {
            let run = view.profile.threads[track.threads.start as usize].recording;
            let gaps = gaps_by_run.entry(run).or_insert_with(|| gaps_of(&view.profile, run));
            find_in_track(&view.profile, (number, track), gaps, &mut candidates);
        }
        candidates.sort_unstable_by_key(|Candidate { times, track, .. }| {
            (Reverse(times.end - times.start), times.start, *track)
        });
        Self { view, tracks, view_indices, candidates }
    }

    /// Longest first. A thread's waits for work are among them only if `has_idle`.
    pub fn longest(&self, has_idle: bool) -> impl Iterator<Item = Stall<'a>> {
        let wanted = self.candidates.iter().filter(move |candidate| has_idle || !candidate.is_idle);
        wanted.filter_map(|candidate| self.complete(candidate))
    }

    /// The waits for work, longest first.
    pub fn idle(&self) -> impl Iterator<Item = Stall<'a>> {
        let idle = self.candidates.iter().filter(|candidate| candidate.is_idle);
        idle.filter_map(|candidate| self.complete(candidate))
    }

    /// `None` if the view leaves it out.
    fn complete(&self, candidate: &Candidate) -> Option<Stall<'a>> {
        let (view, profile) = (self.view, &*self.view.profile);
        let Candidate { times, track, samples, kind, .. } = candidate;
        let indices =
            &self.tracks[*track as usize].samples[samples.start as usize..samples.end as usize];
        let samples = indices.iter().map(|&index| &profile.timeline[index as usize]);
        let mut samples = samples.filter(|sample| profile.kind_of(sample) == *kind);
        let in_view = |sample: &TimedSample| {
            Some(&view.stacks[self.view_indices[sample.stack as usize]? as usize])
        };
        let (times, kind) = (times.clone(), *kind);
        if kind.is_off_cpu() {
            let stack = in_view(samples.next_back()?)?;
            let waker = profile.waker_of(&profile.stacks[stack.number as usize]);
            return Some(Stall {
                kind,
                thread: stack.thread,
                times,
                frames: view.own_frames(stack),
                waker,
            });
        }
        // Weight without samples is written down late, so it says nothing about this stretch.
        let sampled = samples.filter(|sample| stack_of(profile, sample).stop.unsampled().is_none());
        let (mut weights, mut all) = (HashMap::<_, u64>::default(), 0);
        for sample in sampled {
            all += sample.weight;
            if let Some(index) = self.view_indices[sample.stack as usize] {
                *weights.entry(index).or_default() += sample.weight;
            }
        }
        if all == 0 || weights.values().sum::<u64>() < all / 2 {
            return None;
        }
        let stacks =
            weights.into_iter().map(|(index, weight)| (&view.stacks[index as usize], weight));
        let stacks: Vec<_> = stacks.collect();
        let (heaviest, _) = stacks.iter().max_by_key(|(stack, weight)| (weight, stack.thread))?;
        let (thread, frames) = (heaviest.thread, dominant_frames(view, &stacks));
        Some(Stall { kind, thread, times, frames, waker: None })
    }
}

fn stack_of<'a>(profile: &'a Profile, sample: &TimedSample) -> &'a Stack {
    &profile.stacks[sample.stack as usize]
}

/// The times within a run of the recorder that were not chosen, or whose files are missing, in order.
fn gaps_of(profile: &Profile, first_file: u32) -> Vec<Range<u64>> {
    let run_id = &profile.recordings[first_file as usize].run_id;
    let files = (0..).zip(&profile.recordings).filter(|(index, file)| {
        *index == first_file || (run_id.is_some() && file.run_id == *run_id)
    });
    let mut covered: Vec<_> = files.flat_map(|(_, file)| &file.chosen_times).collect();
    covered.sort_by_key(|times| times.start);
    let between = covered.windows(2).map(|pair| pair[0].end..pair[1].start);
    between.filter(|gap| gap.end.saturating_sub(gap.start) >= SHORTEST_GAP).collect()
}

fn find_in_track(
    profile: &Profile,
    (number, track): (u32, &Track),
    gaps: &[Range<u64>],
    out: &mut Vec<Candidate>,
) {
    let samples =
        || (0..).zip(track.samples.iter().map(|&index| &profile.timeline[index as usize]));
    let thread = &profile.threads[track.threads.start as usize];
    // The kernel's idle task is one id on all CPUs, and weight without a thread has another.
    if [0, u32::MAX].contains(&thread.tid) {
        return;
    }
    let may_lack_waits = profile.recordings.iter().any(|recording| recording.may_lack_waits);
    let usual_wait = usual_wait(profile, samples().map(|(_, sample)| sample));
    let is_idle = |stack: &Stack| {
        let is_woken_by_thread = profile
            .waker_of(stack)
            .is_some_and(|waker| matches!(waker.kind, WakerKind::Thread { .. }));
        let is_event_loop = !is_woken_by_thread
            && Some(profile.user_functions_of(stack)) == usual_wait
            && profile.waits_for_events(stack);
        (profile.is_idle(stack.thread) || is_event_loop) && !profile.is_held_up(stack)
    };
    let mut idle_stacks = HashMap::default();
    let mut stretch: Option<Stretch> = None;
    let mut last_off_cpu: Option<usize> = None;
    for (position, sample) in samples() {
        let (kind, stack) = (profile.kind_of(sample), stack_of(profile, sample));
        let is_sampled = stack.stop.unsampled().is_none();
        if kind == MetricKind::Count || (kind == MetricKind::Cpu && !is_sampled) {
            continue;
        }
        // Nothing is known of what the thread did in a gap, so no stretch leads across one.
        let spans_gap = |stretch: &mut Stretch| {
            let next = gaps.get(gaps.partition_point(|gap| gap.end <= stretch.times.end));
            next.is_some_and(|gap| gap.end <= sample.time)
        };
        if let Some(ended) = stretch.take_if(spans_gap) {
            out.extend(ended.until(ended.times.end, number, may_lack_waits));
        }
        let end =
            if kind.is_off_cpu() { sample.time.saturating_add(sample.weight) } else { sample.time };
        if matches!(kind, MetricKind::Waiting | MetricKind::OffCpu) {
            let ended = stretch.replace(Stretch::starting(end, position + 1));
            out.extend(ended.and_then(|ended| ended.until(sample.time, number, may_lack_waits)));
        } else {
            let stretch = stretch.get_or_insert(Stretch::starting(sample.time, position));
            stretch.add(kind, sample.weight, (end, position + 1));
        }
        if !kind.is_off_cpu() {
            continue;
        }
        let is_idle = kind != MetricKind::Preempted
            && *idle_stacks.entry(sample.stack).or_insert_with(|| is_idle(stack));
        // A wait that spans files of a rotation has a sample in each.
        match last_off_cpu.map(|index| &mut out[index]) {
            Some(last) if last.kind == kind && last.times.end == sample.time => {
                (last.times.end, last.samples.end, last.is_idle) = (end, position + 1, is_idle);
            }
            _ => {
                last_off_cpu = Some(out.len());
                let (times, samples) = (sample.time..end, position..position + 1);
                out.push(Candidate { times, track: number, samples, kind, is_idle });
            }
        }
    }
    out.extend(stretch.and_then(|last| last.until(last.times.end, number, may_lack_waits)));
}

/// Where a thread waits most often. For an event loop, that is where it waits for work.
fn usual_wait<'a>(
    profile: &Profile,
    samples: impl Iterator<Item = &'a TimedSample>,
) -> Option<Vec<u32>> {
    let mut by_stack = HashMap::<_, u64>::default();
    for sample in samples.filter(|sample| profile.kind_of(sample) == MetricKind::Waiting) {
        *by_stack.entry(sample.stack).or_default() += 1;
    }
    let mut by_place = HashMap::<_, u64>::default();
    for (stack, count) in by_stack {
        *by_place.entry(profile.user_functions_of(&profile.stacks[stack as usize])).or_default() +=
            count;
    }
    by_place.into_iter().map(|(place, count)| (count, place)).max().map(|(_, place)| place)
}

/// A thread's time since its last wait. A preemption does not end it.
struct Stretch {
    times: Range<u64>,
    samples: Range<u32>,
    /// The weight of its samples and preemptions.
    accounted: u64,
    has_run: bool,
}

impl Stretch {
    fn starting(time: u64, position: u32) -> Self {
        Self { times: time..time, samples: position..position, accounted: 0, has_run: false }
    }

    fn add(&mut self, kind: MetricKind, weight: u64, (end, next_position): (u64, u32)) {
        (self.times.end, self.samples.end) = (end.max(self.times.end), next_position);
        self.accounted = self.accounted.saturating_add(weight);
        self.has_run |= kind == MetricKind::Cpu;
    }

    /// `None` if it is too short to have a sample, or may be a wait that the profile lacks.
    fn until(&self, end: u64, track: u32, may_lack_waits: bool) -> Option<Candidate> {
        let (times, samples) = (self.times.start..end, self.samples.clone());
        let is_doubtful = may_lack_waits && self.accounted < end.saturating_sub(times.start) / 2;
        if !self.has_run || times.is_empty() || is_doubtful {
            return None;
        }
        Some(Candidate { times, track, samples, kind: MetricKind::Cpu, is_idle: false })
    }
}

/// Follows the heaviest callee from the outermost function inward. Returns frames, innermost first.
fn dominant_frames(view: &View, stacks: &[(&ViewStack, u64)]) -> Vec<u32> {
    let all: u64 = stacks.iter().map(|(_, weight)| weight).sum();
    let mut paths: Vec<_> =
        stacks.iter().map(|&(stack, weight)| (view.own_frames(stack), weight)).collect();
    let function_of = |frame: u32| view.profile.frames[frame as usize].function;
    let heaviest = |paths: &[(Vec<u32>, u64)], key_of: &dyn Fn(u32) -> u32| {
        let mut weights = HashMap::<_, u64>::default();
        for (frames, weight) in paths {
            if let Some(&outermost) = frames.last() {
                *weights.entry(key_of(outermost)).or_default() += weight;
            }
        }
        weights.into_iter().max_by_key(|&(key, weight)| (weight, key))
    };
    let mut dominant = Vec::new();
    while let Some((function, weight)) = heaviest(&paths, &function_of)
        && (weight >= all / DOMINANT_PARTS || dominant.is_empty())
    {
        paths.retain(|(frames, _)| {
            frames.last().is_some_and(|&frame| function_of(frame) == function)
        });
        dominant.extend(heaviest(&paths, &|frame| frame).map(|(frame, _)| frame));
        for (frames, _) in &mut paths {
            frames.pop();
        }
    }
    dominant.reverse();
    dominant
}

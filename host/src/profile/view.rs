//! The part of a profile that a query selects. Making one reads nothing again.

use super::filter::Marks;
use super::recursion::{Collapser, FrameOfFunction};
use super::stacks::Span;
use super::{Cost, Frame, FrameFilter, FrameKind, IdleThreads, Lists, Measure, Profile, percent};
use rayon::prelude::*;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::stop::Stop;

/// Fewer stacks than this are not worth another thread.
const SMALLEST_CHUNK: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Query {
    /// `None` is the profile's default.
    pub measure: Option<Measure>,
    /// Indices into the profile's threads.
    pub threads: Option<Vec<u32>>,
    /// It matters only to a measure that has waits.
    pub idle: IdleThreads,
    /// In nanoseconds. The profile must have its timeline.
    pub times: Option<Range<u64>>,
    pub filter: FrameFilter,
}

/// A stack here is a sequence of *runs*, innermost first. A run is a list of frames. The first runs
/// are the profile's locations, without their hidden frames. Where recursion is collapsed, which
/// can split a location, a run for each single frame follows.
pub struct View {
    pub profile: Arc<Profile>,
    pub measure: Measure,
    pub stacks: Vec<ViewStack>,
    pub total: Cost,
    /// The total before the frame filter.
    pub unfiltered: Cost,
    /// Each run's frames, innermost first.
    pub runs: Lists<u32>,
    pub hides_frames: bool,
    query: Query,
    /// The runs of the stacks that were shortened, in one list for each chunk of stacks. The other
    /// stacks are read from the profile.
    rewritten: Vec<Vec<u32>>,
}

#[derive(Clone, Copy)]
pub struct ViewStack {
    /// Its index in the profile.
    pub number: u32,
    pub thread: u32,
    pub metric: u16,
    pub stop: Stop,
    pub cost: Cost,
    is_rewritten: bool,
    runs: Span,
}

impl View {
    pub fn new(profile: &Arc<Profile>, query: &Query) -> Self {
        let Query { filter, .. } = query;
        let measure = query.measure.clone().unwrap_or_else(|| profile.default_measure());
        let marks = filter.mark_frames(profile);
        let runs = shown_runs(profile, filter, &marks);
        let selector = Selector::new(profile, query, &measure, &marks, &runs);
        let count = profile.stacks.len();
        let size = chunk_size(count);
        let select = |part: usize| selector.select(part, part * size..count.min((part + 1) * size));
        let chunks: Vec<_> = (0..count.div_ceil(size)).into_par_iter().map(select).collect();
        let (mut stacks, mut rewritten, mut unfiltered) = (Vec::new(), Vec::new(), Cost::default());
        for mut selected in chunks {
            if stacks.is_empty() {
                stacks = selected.stacks;
            } else {
                stacks.append(&mut selected.stacks);
            }
            rewritten.push(selected.rewritten);
            unfiltered += selected.unfiltered;
        }
        let total = stacks.iter().map(|stack| stack.cost).sum();
        let (profile, hides_frames) = (profile.clone(), filter.hides_frames());
        Self {
            profile,
            measure,
            stacks,
            total,
            unfiltered,
            runs,
            hides_frames,
            query: query.clone(),
            rewritten,
        }
    }

    pub fn collapses_recursion(&self) -> bool {
        self.query.filter.collapses_recursion
    }

    /// `None` if that would change nothing.
    pub fn with_recursion_collapsed(&self) -> Option<Self> {
        if self.collapses_recursion() {
            return None;
        }
        let mut query = self.query.clone();
        query.filter.collapses_recursion = true;
        let collapsed = Self::new(&self.profile, &query);
        (collapsed.rewritten != self.rewritten).then_some(collapsed)
    }

    /// Innermost first. Some runs may be empty.
    #[inline]
    pub fn runs_of(&self, stack: &ViewStack) -> &[u32] {
        stack.runs.of(if stack.is_rewritten { &self.rewritten } else { &self.profile.parts })
    }

    /// Innermost first, whether or not their frames are shown. But an interpreter's are left out as
    /// its frames are, since their time is that of the language's function.
    pub fn locations_of(&self, stack: &ViewStack) -> Cow<'_, [u32]> {
        let (profile, filter) = (&*self.profile, &self.query.filter);
        let mut locations = profile.shown_locations(&profile.stacks[stack.number as usize], filter);
        let is_of = |location: u32, kind: FrameKind| {
            profile.frames_at(&profile.locations[location as usize])[0].kind == kind
        };
        if stack.is_rewritten
            && !filter.shows_interpreter
            && locations.iter().any(|&location| is_of(location, FrameKind::Interpreted))
        {
            locations.to_mut().retain(|&location| !is_of(location, FrameKind::Interpreter));
        }
        locations
    }

    /// The frames that are shown of a stack, innermost first, without those of its waker.
    pub fn own_frames(&self, stack: &ViewStack) -> Vec<u32> {
        let runs = self.runs_of(stack).iter();
        let mut frames: Vec<_> = runs.flat_map(|&run| self.runs.of(run)).copied().collect();
        let waker = self.profile.waker_of(&self.profile.stacks[stack.number as usize]);
        let is_mark = |frame: &u32| {
            waker.is_some_and(|waker| self.profile.frames[*frame as usize].location == waker.mark)
        };
        if let Some(mark) = frames.iter().position(is_mark) {
            frames.drain(..=mark);
        }
        frames
    }

    /// By each stack of the profile, its index among the view's.
    pub fn indices_by_number(&self) -> Vec<Option<u32>> {
        let mut indices = vec![None; self.profile.stacks.len()];
        for (index, stack) in (0..).zip(&self.stacks) {
            indices[stack.number as usize] = Some(index);
        }
        indices
    }

    /// The same view of the busy threads, and of those that only idled. `None` unless both have weight.
    pub fn split_by_idleness(&self) -> Option<[Self; 2]> {
        let is_idle = |stack: &ViewStack| self.profile.is_idle(stack.thread);
        let has_both = self.stacks.iter().any(is_idle) && !self.stacks.iter().all(is_idle);
        let part = |idle| Self::new(&self.profile, &Query { idle, ..self.query.clone() });
        (self.profile.has_waits_in(&self.measure) && has_both)
            .then(|| [IdleThreads::Excluded, IdleThreads::Only].map(part))
    }

    /// An item for each frame of each run.
    pub fn map_frames<'a, T>(&'a self, mut item: impl FnMut(&'a Frame) -> T) -> Lists<T> {
        self.runs.map(|&frame| item(&self.profile.frames[frame as usize]))
    }

    /// The stacks, in one chunk for each worker thread.
    pub fn par_chunks(&self) -> impl IndexedParallelIterator<Item = &[ViewStack]> {
        self.stacks.par_chunks(chunk_size(self.stacks.len()))
    }

    pub fn has_callers(&self) -> bool {
        self.stacks.iter().any(|stack| self.runs_of(stack).len() > 1)
    }

    /// The reasons why its stacks lack callers, sorted.
    pub fn incomplete_stops(&self) -> Vec<Stop> {
        let stops = self.stacks.iter().map(|stack| stack.stop).filter(|stop| stop.is_incomplete());
        let mut stops = Vec::from_iter(stops.collect::<foldhash::HashSet<_>>());
        stops.sort_unstable();
        stops
    }

    /// What stands in for the function of a stack that has no frame to show.
    pub fn no_frame_name(&self) -> &'static str {
        if self.hides_frames { "[hidden]" } else { "[unknown]" }
    }

    /// `cpu-clock: 1.250 s in 5000 samples`.
    pub fn describe(&self) -> String {
        let (Cost { weight, samples }, Measure { name, unit, .. }) = (self.total, &self.measure);
        let text = match samples {
            0 => return "no samples".into(),
            1 => format!("{name}: {} in 1 sample", unit.amount(weight)),
            _ => format!("{name}: {} in {samples} samples", unit.amount(weight)),
        };
        if self.total == self.unfiltered {
            return text;
        }
        format!("{text} ({:.1}% of all)", percent(weight, self.unfiltered.weight))
    }
}

/// The runs of a [`View`]. `marks` is by frame.
fn shown_runs(profile: &Profile, filter: &FrameFilter, marks: &[Marks]) -> Lists<u32> {
    let mut runs = Lists::default();
    for location in &profile.locations {
        let first_own = filter.charges_inlined_to.as_ref().and_then(|own| {
            let is_own =
                |frame: &Frame| frame.line.as_ref().is_some_and(|line| own.has_file(&line.file));
            profile.frames_at(location).iter().position(is_own)
        });
        let frames = location.frames.clone().skip(first_own.unwrap_or(0));
        runs.push(frames.filter(|&frame| filter.shows(marks[frame as usize])));
    }
    if filter.collapses_recursion {
        for frame in 0..profile.frames.len() as u32 {
            runs.push([frame]);
        }
    }
    runs
}

/// How many stacks each worker thread gets.
pub(super) fn chunk_size(stack_count: usize) -> usize {
    stack_count.div_ceil(rayon::current_num_threads()).max(SMALLEST_CHUNK)
}

/// A query, as tables that a stack is looked up in.
struct Selector<'a> {
    profile: &'a Profile,
    filter: &'a FrameFilter,
    has_metric: Vec<bool>,
    has_thread: Vec<bool>,
    /// By stack, if only some times are wanted.
    costs: Option<Vec<Cost>>,
    /// By location.
    marks: Vec<Marks>,
    /// By location, if an interpreter's frames are to be left out.
    is_interpreter: Option<Vec<bool>>,
    /// Each run's frames with their functions, if recursion is to be collapsed.
    functions: Option<Lists<FrameOfFunction>>,
}

#[derive(Default)]
struct Selected {
    stacks: Vec<ViewStack>,
    rewritten: Vec<u32>,
    unfiltered: Cost,
}

impl<'a> Selector<'a> {
    fn new(
        profile: &'a Profile,
        Query { threads, idle, times, filter, .. }: &'a Query,
        measure: &Measure,
        frame_marks: &[Marks],
        runs: &Lists<u32>,
    ) -> Self {
        let mut has_thread = vec![threads.is_none(); profile.threads.len()];
        for &thread in threads.iter().flatten() {
            has_thread[thread as usize] = true;
        }
        if profile.has_waits_in(measure) {
            for (thread, is_wanted) in (0..).zip(&mut has_thread) {
                *is_wanted &= idle.admits(|| profile.is_idle(thread));
            }
        }
        let locations = || profile.locations.iter();
        let marks: Vec<Marks> = locations()
            .map(|location| {
                location.frames.clone().map(|frame| frame_marks[frame as usize]).collect()
            })
            .collect();
        let hides_interpreter =
            !filter.shows_interpreter && marks.iter().any(|marks| marks.has(Marks::INTERPRETED));
        let is_interpreter =
            |location| profile.frames_at(location)[0].kind == FrameKind::Interpreter;
        let with_function = |&frame: &u32| FrameOfFunction {
            frame,
            function: profile.frames[frame as usize].function,
        };
        Self {
            profile,
            filter,
            has_metric: (0..)
                .zip(&profile.metrics)
                .map(|(index, _)| measure.metrics.contains(&index))
                .collect(),
            has_thread,
            costs: times.as_ref().map(|times| profile.costs_during(times)),
            marks,
            is_interpreter: hides_interpreter.then(|| locations().map(is_interpreter).collect()),
            functions: filter.collapses_recursion.then(|| runs.map(with_function)),
        }
    }

    fn select(&self, part: usize, numbers: Range<usize>) -> Selected {
        let Self { profile, filter, .. } = self;
        let mut selected = Selected::default();
        // The lists of the other chunks will be appended to that of the first.
        selected.stacks.reserve(if part == 0 { profile.stacks.len() } else { numbers.len() });
        let (mut kept, mut collapser) = (Vec::new(), Collapser::default());
        let looks_at_callers = filter.looks_at_callers() || self.is_interpreter.is_some();
        for (number, stack) in numbers.clone().zip(&profile.stacks[numbers]) {
            let cost = self.costs.as_ref().map_or(stack.cost, |costs| costs[number]);
            let is_wanted = self.has_metric[usize::from(stack.metric)]
                && self.has_thread[stack.thread as usize];
            if !is_wanted || cost.samples == 0 {
                continue;
            }
            selected.unfiltered += cost;
            let locations = profile.locations_of(stack);
            let shown = profile.shown_locations(stack, filter);
            let marks_at = |&location: &u32| self.marks[location as usize];
            let mut all = Marks::default();
            if looks_at_callers {
                all = locations.iter().map(marks_at).collect();
                if let Cow::Owned(with_waker) = &shown {
                    all = all | with_waker.iter().map(marks_at).collect();
                }
            }
            if !filter.admits(shown.first().map(marks_at).unwrap_or_default(), all) {
                continue;
            }
            let mut runs = &*shown;
            if let Some(is_interpreter) = &self.is_interpreter
                && all.has(Marks::INTERPRETED)
            {
                kept.clear();
                kept.extend(runs.iter().filter(|&&location| !is_interpreter[location as usize]));
                runs = &kept;
            }
            if let Some(functions) = &self.functions {
                runs = collapser.collapse(profile, runs, functions).unwrap_or(runs);
            }
            let is_rewritten = !std::ptr::eq(runs, locations);
            let span = if is_rewritten {
                let start = selected.rewritten.len();
                selected.rewritten.extend(runs);
                Span::new(part, start..selected.rewritten.len())
            } else {
                stack.locations
            };
            selected.stacks.push(ViewStack {
                number: number as u32,
                thread: stack.thread,
                metric: stack.metric,
                stop: stack.stop,
                cost,
                is_rewritten,
                runs: span,
            });
        }
        selected
    }
}

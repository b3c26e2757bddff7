//! Making a profile from recordings.

mod collect;
mod functions;
#[cfg(all(feature = "recorder", feature = "viewer"))]
mod growing;
mod jit;
mod locations;
mod metrics;
mod wakers;
mod wall_time;

#[cfg(all(feature = "recorder", feature = "viewer"))]
pub use growing::GrowingProfile;
pub use wall_time::WantedTimes;

use super::stacks::Span;
use super::{
    Cost, IndexSet, Metric, Profile, Source, Stack, StackTable, Thread, TimedSample, Waker,
};
use crate::pipeline::{Analysis, Summary};
use anyhow::Result;
use collect::{Collector, Label};
use locations::Locations;
use metrics::WaitMetrics;
use rayon::prelude::*;
use std::ops::Range;
use wakers::Wakeups;
use xunwind_engine::description::EventInfo;
use xunwind_engine::stacks::waits::Waits;
use xunwind_engine::unwind::SiteId;
use xunwind_formats::filter::Census;

/// The ids of all of a collector's stacks, and each stack's range in them with its cost. A stack's
/// first id is the index of its label, and the others are locations.
type Located = (Vec<u32>, Vec<(Range<usize>, Cost)>);

/// How much is kept of the samples.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Keep {
    /// The total of each distinct stack.
    #[default]
    Totals,
    /// The same, for a view of lines. A sample that is not precise counts for the instruction that
    /// took the time, and its own address is not kept.
    TotalsWithoutSkid,
    /// Also each sample's time.
    Timeline,
}

#[derive(Default)]
pub struct ProfileBuilder {
    keep: Keep,
    recordings: Vec<Source>,
    metrics: Vec<Metric>,
    /// In the order of arrival.
    threads: IndexSet<Thread>,
    locations: Locations,
    stacks: Vec<Stack>,
    wakers: IndexSet<Waker>,
    /// By the first file of a run of the recorder, and the thread's id.
    last_waits: foldhash::HashMap<(u32, u32), wall_time::LastWait>,
    parts: Vec<Vec<u32>>,
    timeline: Vec<TimedSample>,
}

impl ProfileBuilder {
    pub fn new(keep: Keep) -> Self {
        Self { keep, ..Self::default() }
    }

    /// Reads a recording and merges it in.
    pub fn add(&mut self, analysis: &Analysis) -> Result<Summary> {
        let is_timed = |event: &EventInfo| self.keep == Keep::Timeline || event.is_context_switch;
        let is_timed: Vec<_> = analysis.events.iter().map(is_timed).collect();
        let (mut collectors, mut summary) =
            analysis.run(&mut std::io::sink(), || Collector::new(&is_timed))?;
        let waits = summary.switches.take().and_then(Waits::new);
        let metrics = metrics::assign(
            &mut self.metrics,
            analysis,
            &sampled_events(&collectors),
            waits.as_ref(),
        );
        let (recording, first_sample) = (self.recordings.len() as u32, self.timeline.len());
        let first_of_run = self.add_source(describe(analysis, &summary.census, metrics.all));

        let locations = self.locations.add(analysis, recording, used_sites(analysis, &collectors));
        self.stacks.reserve(collectors.iter().map(|part| part.stacks.iter().len()).sum());
        self.timeline
            .reserve(collectors.iter().flat_map(|part| &part.timeline).map(Vec::len).sum());
        let has_skid = |label: &Label| {
            self.metrics[usize::from(metrics.by_event[usize::from(label.event)])].has_skid()
        };
        let previous = (self.keep == Keep::TotalsWithoutSkid).then(|| {
            let sampled = sampled_sites(&collectors, has_skid);
            self.locations.add_previous(&analysis.engine, sampled, &locations)
        });
        let mut located: Vec<_> = collectors
            .par_iter_mut()
            .map(|collector| locate_frames(std::mem::take(&mut collector.stacks), &locations))
            .collect();
        if let Some(previous) = previous {
            for (collector, located) in collectors.iter().zip(&mut located) {
                correct_skid(
                    located,
                    |label| has_skid(&collector.labels[label as usize]),
                    &previous,
                );
            }
        }
        let mut wakeups = Wakeups::default();
        for (collector, located) in collectors.into_iter().zip(located) {
            let first = self.stacks.len() as u32;
            let labels = collector.labels.into_iter().map(|label| (label, None));
            self.add_stacks(first_of_run, labels, &metrics.by_event, located);
            wakeups.add(collector.wakeups, &locations);
            let samples = collector.timeline.into_iter().flatten();
            self.timeline.extend(
                samples.map(|sample| TimedSample { stack: first + sample.stack, ..sample }),
            );
        }
        if let Some(waits) = waits
            && let Some(WaitMetrics { waiting, preempted }) = metrics.of_waits
        {
            let is_switch =
                |sample: &mut TimedSample| self.stacks[sample.stack as usize].metric == waiting;
            let samples = self.timeline.extract_if(first_sample.., is_switch).collect();
            self.weigh_waits(analysis, (waits, wakeups), preempted, samples);
        }
        if self.keep != Keep::Timeline {
            self.timeline = Vec::new();
        }
        Ok(summary)
    }

    /// Returns the index of the first file from the same run of the recorder. The threads of a later
    /// file are that one's.
    fn add_source(&mut self, source: Source) -> u32 {
        let is_same_run =
            |earlier: &Source| source.run_id.is_some() && earlier.run_id == source.run_id;
        let first = self.recordings.iter().position(is_same_run);
        if let Some(first) = first {
            let commands = &mut self.recordings[first].commands;
            for (&pid, command) in &source.commands {
                commands.entry(pid).or_insert_with(|| command.clone());
            }
        }
        self.recordings.push(source);
        first.unwrap_or(self.recordings.len() - 1) as u32
    }

    /// Each label comes with the waker of its stacks.
    fn add_stacks(
        &mut self,
        recording: u32,
        labels: impl IntoIterator<Item = (Label, Option<u32>)>,
        metrics: &[u16],
        (ids, places): Located,
    ) {
        let labels: Vec<_> = labels
            .into_iter()
            .map(|(label, waker)| {
                let thread = Thread { recording, pid: label.pid, tid: label.tid, comm: label.comm };
                let thread = self.threads.insert_full(thread).0 as u32;
                (thread, metrics[usize::from(label.event)], label.stop, waker)
            })
            .collect();
        let part = self.parts.len();
        self.stacks.extend(places.into_iter().map(|(place, cost)| {
            let (thread, metric, stop, waker) = labels[ids[place.start] as usize];
            let locations = Span::new(part, place.start + 1..place.end);
            Stack { thread, metric, stop, waker, cost, locations }
        }));
        self.parts.push(ids);
    }

    pub fn finish(self) -> Profile {
        let Self { recordings, metrics, mut stacks, parts, timeline, .. } = self;
        // The order of arrival depends on timing, so the threads are sorted and numbered anew.
        let mut threads: Vec<_> = self.threads.into_iter().zip(0usize..).collect();
        threads.sort_unstable();
        let mut new_numbers = vec![0; threads.len()];
        for (new_number, (_, old_number)) in (0..).zip(&threads) {
            new_numbers[*old_number] = new_number;
        }
        for stack in &mut stacks {
            stack.thread = new_numbers[stack.thread as usize];
        }
        let threads = threads.into_iter().map(|(thread, _)| thread).collect();
        let code = self.locations.finish();
        let wakers = self.wakers.into_iter().collect();
        let mut profile = Profile { recordings, metrics, threads, stacks, wakers, parts, ..code };
        profile.set_timeline(timeline);
        profile
    }
}

fn describe(analysis: &Analysis, census: &Census, metrics: Vec<u16>) -> Source {
    let mut commands = census.process_names.clone();
    if let Some(name) = census.first_to_exec.and_then(|pid| commands.get_mut(&pid))
        && let Some(line) = analysis.header.command_line_of(name)
    {
        *name = line.into();
    }
    let Analysis { header, filter, .. } = analysis;
    let times = header.times.clone().or(census.times.clone());
    let times = times.map_or(0..0, |times| *times.start()..*times.end());
    Source {
        name: analysis.name.clone(),
        header: header.lines.clone(),
        metrics,
        commands,
        run_id: header.run_id(),
        start: analysis.run_start.unwrap_or(times.start),
        chosen_times: WantedTimes::new(&filter.times).parts_of(times.clone()).collect(),
        times,
        reference_time: header.reference_time,
        may_lack_waits: !filter.cpus.is_empty() || filter.times.len() > 1,
    }
}

/// The events that have samples, in order.
fn sampled_events(collectors: &[Collector<'_>]) -> Vec<usize> {
    let labels = collectors.iter().flat_map(|collector| &collector.labels);
    let events: std::collections::BTreeSet<_> = labels.map(|label| label.event.into()).collect();
    events.into_iter().collect()
}

/// Puts locations in the place of sites.
fn locate_frames(stacks: StackTable, locations: &[u32]) -> Located {
    let (mut ids, places) = stacks.into_parts();
    for (place, _) in &places {
        // The first id is the label's.
        for id in &mut ids[place.start + 1..place.end] {
            *id = locations[*id as usize];
        }
    }
    (ids, places)
}

/// The distinct innermost sites of the stacks whose label is wanted.
fn sampled_sites(collectors: &[Collector<'_>], is_wanted: impl Fn(&Label) -> bool) -> Vec<SiteId> {
    let mut sites = foldhash::HashSet::default();
    for collector in collectors {
        for (ids, _) in collector.stacks.iter() {
            if let [label, site, ..] = *ids
                && is_wanted(&collector.labels[label as usize])
            {
                sites.insert(site);
            }
        }
    }
    sites.into_iter().collect()
}

/// Replaces the innermost location of each stack by the one that `previous` has for it.
fn correct_skid(
    (ids, places): &mut Located,
    has_skid: impl Fn(u32) -> bool,
    previous: &foldhash::HashMap<u32, u32>,
) {
    for (place, _) in places {
        if let [label, sampled, ..] = &mut ids[place.clone()]
            && has_skid(*label)
            && let Some(&location) = previous.get(sampled)
        {
            *sampled = location;
        }
    }
}

fn used_sites(analysis: &Analysis, collectors: &[Collector<'_>]) -> Vec<SiteId> {
    let count = analysis.engine.site_count();
    let mark = |collector: &Collector<'_>| {
        let mut is_used = vec![false; count];
        for (ids, _) in collector.stacks.iter().chain(collector.wakeups.stacks.iter()) {
            for &site in &ids[1..] {
                is_used[site as usize] = true;
            }
        }
        is_used
    };
    let marks: Vec<_> = collectors.par_iter().map(mark).collect();
    (0..count as SiteId)
        .filter(|&site| marks.iter().any(|is_used| is_used[site as usize]))
        .collect()
}

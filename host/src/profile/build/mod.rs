//! Making a profile from recordings.

mod collect;
mod functions;
mod locations;

use super::stacks::Span;
use super::{
    Cost, IndexSet, Metric, MetricKind, Profile, Source, Stack, StackTable, Thread, TimedSample,
    counts_same,
};
use crate::pipeline::{Analysis, Summary};
use crate::unwind::SiteId;
use anyhow::Result;
use collect::Collector;
use locations::Locations;
use rayon::prelude::*;
use std::ops::Range;

/// A collector's ids, and each stack's place among them.
type Located = (Vec<u32>, Vec<(Range<usize>, Cost)>);

/// How much is kept of the samples.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Keep {
    /// The total of each distinct stack.
    #[default]
    Totals,
    /// Also each sample's time.
    Timeline,
}

#[derive(Clone, Default)]
pub struct ProfileBuilder {
    keep: Keep,
    recordings: Vec<Source>,
    metrics: Vec<Metric>,
    /// In the order of arrival.
    threads: IndexSet<Thread>,
    locations: Locations,
    stacks: Vec<Stack>,
    parts: Vec<Vec<u32>>,
    timeline: Vec<TimedSample>,
}

impl ProfileBuilder {
    pub fn new(keep: Keep) -> Self {
        Self { keep, ..Self::default() }
    }

    /// Reads a recording and merges it in.
    pub fn add(&mut self, analysis: &Analysis) -> Result<Summary> {
        let (mut collectors, summary) =
            analysis.run(&mut std::io::sink(), || Collector::new(self.keep))?;
        let recording = self.recordings.len() as u32;
        let metrics = self.add_metrics(analysis, &collectors);
        let locations = self.locations.add(analysis, recording, used_sites(analysis, &collectors));
        self.stacks.reserve(collectors.iter().map(|part| part.stacks.iter().len()).sum());
        let located: Vec<_> = (collectors.par_iter_mut())
            .map(|collector| locate_frames(std::mem::take(&mut collector.stacks), &locations))
            .collect();
        for (collector, located) in collectors.into_iter().zip(located) {
            self.add_stacks(recording, collector, &metrics, located);
        }
        Ok(summary)
    }

    /// Lists the recording, and returns the metric of each event that has samples.
    fn add_metrics(&mut self, analysis: &Analysis, collectors: &[Collector]) -> Vec<u16> {
        let events = &analysis.events;
        let labels = collectors.iter().flat_map(|collector| &collector.labels);
        let mut sampled: Vec<_> = labels.map(|label| usize::from(label.event)).collect();
        sampled.sort_unstable();
        sampled.dedup();
        let names: Vec<_> = sampled.iter().map(|&event| events[event].name.as_str()).collect();
        let mut source = Source {
            name: analysis.name.clone(),
            metrics: Vec::new(),
            commands: Default::default(),
        };
        let mut by_event = vec![0; events.len()];
        for (&event, &name) in sampled.iter().zip(&names) {
            // Within one recording, two events are never one metric.
            let free = || {
                let all = (0..).zip(&self.metrics);
                all.filter(|(index, _)| !source.metrics.contains(index))
            };
            let is_alike = |other: &str| counts_same(other, name) && !names.contains(&other);
            let known = (free().find(|(_, metric)| metric.event == name))
                .or_else(|| free().find(|(_, metric)| is_alike(&metric.event)));
            if let Some((_, Metric { event, .. })) = known.filter(|(_, known)| known.event != name)
            {
                let recording = &source.name;
                analysis
                    .engine
                    .warnings
                    .add(format!("the {name} of {recording} is counted as {event}"));
            }
            by_event[event] = known.map(|(index, _)| index).unwrap_or_else(|| {
                self.metrics.push(Metric { event: name.into(), kind: MetricKind::of_event(name) });
                self.metrics.len() as u16 - 1
            });
            source.metrics.push(by_event[event]);
        }
        self.recordings.push(source);
        by_event
    }

    fn add_stacks(
        &mut self,
        recording: u32,
        collector: Collector,
        metrics: &[u16],
        (ids, places): Located,
    ) {
        let labels: Vec<_> = (collector.labels.into_iter())
            .map(|label| {
                let thread = Thread { recording, pid: label.pid, tid: label.tid, comm: label.comm };
                let thread = self.threads.insert_full(thread).0 as u32;
                (thread, metrics[usize::from(label.event)], label.stop)
            })
            .collect();
        let (part, first) = (self.parts.len(), self.stacks.len() as u32);
        self.stacks.extend(places.into_iter().map(|(place, cost)| {
            let (thread, metric, stop) = labels[ids[place.start] as usize];
            let locations = Span::new(part, place.start + 1..place.end);
            Stack { thread, metric, stop, cost, locations }
        }));
        self.parts.push(ids);
        let mut timeline = collector.timeline.unwrap_or_default();
        timeline.iter_mut().for_each(|sample| sample.stack += first);
        match self.timeline.is_empty() {
            true => self.timeline = timeline,
            false => self.timeline.extend(timeline),
        }
    }

    pub fn finish(self) -> Profile {
        let Self { recordings, metrics, mut stacks, parts, timeline, .. } = self;
        let mut threads: Vec<_> = self.threads.into_iter().zip(0..).collect();
        threads.sort_unstable();
        let mut ranks = vec![0; threads.len()];
        (0..)
            .zip(&threads)
            .for_each(|(rank, &(_, arrival)): (u32, &(_, usize))| ranks[arrival] = rank);
        stacks.iter_mut().for_each(|stack| stack.thread = ranks[stack.thread as usize]);
        let threads = threads.into_iter().map(|(thread, _)| thread).collect();
        let code = self.locations.finish();
        let mut profile = Profile { recordings, metrics, threads, stacks, parts, ..code };
        profile.set_timeline(timeline);
        profile
    }
}

/// Puts locations in the place of sites.
fn locate_frames(stacks: StackTable, locations: &[u32]) -> Located {
    let (mut ids, places) = stacks.into_parts();
    for (place, _) in &places {
        ids[place.clone()][1..].iter_mut().for_each(|id| *id = locations[*id as usize]);
    }
    (ids, places)
}

fn used_sites(analysis: &Analysis, collectors: &[Collector]) -> Vec<SiteId> {
    let count = analysis.engine.site_count();
    let mark = |collector: &Collector| {
        let mut is_used = vec![false; count];
        for (ids, _) in collector.stacks.iter() {
            ids[1..].iter().for_each(|&site| is_used[site as usize] = true);
        }
        is_used
    };
    let marks: Vec<_> = collectors.par_iter().map(mark).collect();
    (0..count as SiteId)
        .filter(|&site| marks.iter().any(|is_used| is_used[site as usize]))
        .collect()
}

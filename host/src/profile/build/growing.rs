//! The profile of a recording that is still being made.
//!
//! Each sample is counted once, and each site symbolized once. Giving out the profile copies the
//! distinct stacks, and leaves the timeline to be put together by whoever looks at it.

use super::collect::{Collector, Label};
use super::locations::Locations;
use super::metrics::{self, EventMetrics};
use super::wakers::{WakerMaker, Wakeups};
use super::wall_time::wait_warnings;
use super::{ProfileBuilder, WantedTimes, describe, locate_frames, sampled_events, used_sites};
use crate::pipeline::GrowingAnalysis;
use crate::profile::{Cost, IndexSet, Lazy, Profile, StackTable, TimedSample, Waker};
use anyhow::Result;
use std::collections::BTreeSet;
use std::sync::Arc;
use xunwind_engine::stacks::waits::{Wait, Waits};
use xunwind_model::switches::Switch;
use xunwind_recorder::record::Part;

/// In nanoseconds. The recorder holds a wait back for less than this while it reads the stack.
const LONGEST_DELAY: u64 = 2_000_000_000;

pub struct GrowingProfile {
    pub source: GrowingAnalysis,
    sampled_events: BTreeSet<usize>,
    locations: Locations,
    /// By site of the current engine, its location once it has been symbolized.
    site_locations: Vec<Option<u32>>,
    /// Time spent preempted counts as one more event, after the recording's own. Each label has
    /// the waker of its stacks.
    labels: IndexSet<(Label, Option<u32>)>,
    wakers: IndexSet<Waker>,
    /// Those whose waits may not have been counted yet.
    wakeups: Wakeups,
    /// The index of a label, then the locations.
    stacks: StackTable,
    /// A list for each update.
    timeline: Vec<Arc<[TimedSample]>>,
    /// The samples whose waits may not be over, and the switches that tell about those.
    open_waits: Vec<SwitchSample>,
    open_switches: Vec<Switch>,
    /// The last time that the recording knows of.
    end: u64,
    unmatched_waits: u64,
    has_unsampled_switches: bool,
}

struct SwitchSample {
    time: u64,
    /// As in [`GrowingProfile::stacks`].
    sequence: Arc<[u32]>,
}

/// The part of a wait that lies in one range of the time filter.
struct WaitPart {
    /// The stack that it counts for, as in [`GrowingProfile::stacks`].
    sequence: Arc<[u32]>,
    sample: TimedSample,
}

/// The waits that may not be over, as far as they have got.
#[derive(Default)]
struct OpenWaits {
    parts: Vec<WaitPart>,
    /// How many of them lack their switch records.
    unmatched: u64,
}

impl GrowingProfile {
    pub fn new(source: GrowingAnalysis) -> Self {
        Self {
            source,
            sampled_events: BTreeSet::new(),
            locations: Locations::default(),
            site_locations: Vec::new(),
            labels: IndexSet::default(),
            wakers: IndexSet::default(),
            wakeups: Wakeups::default(),
            stacks: StackTable::default(),
            timeline: Vec::new(),
            open_waits: Vec::new(),
            open_switches: Vec::new(),
            end: 0,
            unmatched_waits: 0,
            has_unsampled_switches: false,
        }
    }

    /// Adds the next parts. Returns the profile so far, with its timeline, and the warnings about it.
    pub fn update(&mut self, parts: Vec<Part>) -> Result<(Profile, Vec<String>)> {
        if self.source.load(parts)? {
            self.site_locations.clear();
        }
        let is_timed = vec![true; self.source.analysis.events.len()];
        let collectors = self.source.run(|| Collector::new(&is_timed))?;
        let waits = self.waits();
        self.sampled_events.extend(sampled_events(&collectors));
        let sampled = Vec::from_iter(self.sampled_events.iter().copied());
        let mut builder = ProfileBuilder::default();
        let metrics =
            metrics::assign(&mut builder.metrics, &self.source.analysis, &sampled, waits.as_ref());

        let locations = self.locate_sites(&collectors);
        let mut timeline = Vec::new();
        for collector in collectors {
            self.add_samples(collector, &locations, &metrics, &mut timeline);
        }
        let open = waits.map(|waits| self.settle_waits(waits, &mut timeline)).unwrap_or_default();
        if !timeline.is_empty() {
            self.timeline.push(timeline.into());
        }

        let profile = self.profile(builder, metrics, &open.parts);
        let mut warnings = self.source.warnings();
        let name = &self.source.analysis.name;
        let unmatched = self.unmatched_waits + open.unmatched;
        warnings.extend(wait_warnings(name, self.has_unsampled_switches, unmatched));
        Ok((profile, warnings))
    }

    #[cfg(test)]
    pub fn unsettled_count(&self) -> usize {
        self.open_waits.len() + self.open_switches.len()
    }

    fn waits(&mut self) -> Option<Waits> {
        let mut switches = self.source.summary.switches.take()?;
        switches.list.splice(..0, self.open_switches.drain(..));
        self.end = self.end.max(switches.end);
        switches.end = self.end;
        Waits::new(switches)
    }

    /// Returns the location of each site that the collectors have, by its id.
    fn locate_sites(&mut self, collectors: &[Collector<'_>]) -> Vec<u32> {
        let analysis = &self.source.analysis;
        self.site_locations.resize(analysis.engine.site_count(), None);
        let mut new_sites = used_sites(analysis, collectors);
        new_sites.retain(|&site| self.site_locations[site as usize].is_none());
        let new_locations = self.locations.add(analysis, 0, new_sites.clone());
        self.locations.release_binaries();
        for site in new_sites {
            self.site_locations[site as usize] = Some(new_locations[site as usize]);
        }
        self.site_locations.iter().map(|location| location.unwrap_or(0)).collect()
    }

    /// The samples of context switches are put aside, since their waits give them their weight.
    fn add_samples(
        &mut self,
        collector: Collector<'_>,
        locations: &[u32],
        metrics: &EventMetrics,
        timeline: &mut Vec<TimedSample>,
    ) {
        let (mut ids, places) = locate_frames(collector.stacks, locations);
        self.wakeups.add(collector.wakeups, locations);
        let waiting = metrics.of_waits.map(|metrics| metrics.waiting);
        let (mut numbers, mut switch_sequences) = (Vec::new(), Vec::new());
        for (place, cost) in places {
            let sequence = &mut ids[place];
            let label = &collector.labels[sequence[0] as usize];
            let is_switch = Some(metrics.by_event[usize::from(label.event)]) == waiting;
            sequence[0] = self.labels.insert_full((label.clone(), None)).0 as u32;
            numbers.push(self.stacks.add(sequence, if is_switch { Cost::default() } else { cost }));
            switch_sequences.push(is_switch.then(|| Arc::<[u32]>::from(&*sequence)));
        }
        for sample in collector.timeline.into_iter().flatten() {
            let index = sample.stack as usize;
            if let Some(sequence) = switch_sequences[index].clone() {
                self.has_unsampled_switches |= sample.weight > 1;
                self.open_waits.push(SwitchSample { time: sample.time, sequence });
            } else {
                timeline.push(TimedSample { stack: numbers[index], ..sample });
            }
        }
    }

    /// Counts the waits that are over, and returns the others.
    fn settle_waits(&mut self, mut waits: Waits, timeline: &mut Vec<TimedSample>) -> OpenWaits {
        let mut samples = std::mem::take(&mut self.open_waits);
        samples.sort_by_key(|sample| sample.time);
        let (settled, open): (Vec<_>, Vec<_>) = samples
            .into_iter()
            .partition(|sample| waits.is_settled(self.label_of(sample).tid, sample.time));
        for WaitPart { sequence, sample } in self.weigh(&settled, &mut waits) {
            self.stacks.add(&sequence, Cost { weight: sample.weight, samples: 1 });
            timeline.push(sample);
        }
        self.unmatched_waits += std::mem::take(&mut waits.unmatched);
        let parts = self.weigh(&open, &mut waits);
        let starts = open.iter().map(|sample| (self.label_of(sample).tid, sample.time));
        let starts: foldhash::HashMap<_, _> = starts.collect();
        self.wakeups.retain(|tid, time| {
            time + LONGEST_DELAY > starts.get(&tid).copied().unwrap_or(self.end)
        });
        self.open_waits = open;
        self.open_switches = waits.unsettled_switches();
        OpenWaits { parts, unmatched: waits.unmatched }
    }

    fn label_of(&self, sample: &SwitchSample) -> &Label {
        &self.labels[sample.sequence[0] as usize].0
    }

    /// Finds the wait that follows each sample. Their stacks get numbers in the table, but no cost
    /// yet.
    fn weigh(&mut self, samples: &[SwitchSample], waits: &mut Waits) -> Vec<WaitPart> {
        let analysis = &self.source.analysis;
        let wanted_times = WantedTimes::new(&analysis.filter.times);
        let mut parts = Vec::new();
        let (locations, wakers) = (&mut self.locations, &mut self.wakers);
        let mut maker = WakerMaker { engine: &analysis.engine, recording: 0, locations, wakers };
        for sample in samples {
            let (label, _) = &self.labels[sample.sequence[0] as usize];
            let Some(wait) = waits.take(label.tid, sample.time) else { continue };
            let waker = self.wakeups.waker_of(label.tid, &wait, &mut maker);
            let Wait { times, is_preempted, .. } = wait;
            let mut sequence = sample.sequence.clone();
            if is_preempted || waker.is_some() {
                let event = if is_preempted { analysis.events.len() as u16 } else { label.event };
                let label = (Label { event, ..label.clone() }, waker);
                Arc::make_mut(&mut sequence)[0] = self.labels.insert_full(label).0 as u32;
            }
            let stack = self.stacks.add(&sequence, Cost::default());
            for part in wanted_times.parts_of(times) {
                let timed = TimedSample { time: part.start, stack, weight: part.end - part.start };
                parts.push(WaitPart { sequence: sequence.clone(), sample: timed });
            }
        }
        parts
    }

    /// Copies what has been counted into a profile. `builder` must be empty apart from its metrics.
    fn profile(
        &self,
        mut builder: ProfileBuilder,
        metrics: EventMetrics,
        open_parts: &[WaitPart],
    ) -> Profile {
        let GrowingAnalysis { analysis, summary, .. } = &self.source;
        let mut stacks = self.stacks.clone();
        for WaitPart { sequence, sample } in open_parts {
            stacks.add(sequence, Cost { weight: sample.weight, samples: 1 });
        }
        let mut by_event = metrics.by_event;
        if let Some(of_waits) = metrics.of_waits {
            by_event.push(of_waits.preempted);
        }
        builder.recordings.push(describe(analysis, &summary.census, metrics.all));
        builder.wakers = self.wakers.clone();
        builder.locations = self.locations.clone();
        builder.locations.label_modules_together();
        builder.add_stacks(0, self.labels.iter().cloned(), &by_event, stacks.into_parts());

        let mut lists = self.timeline.clone();
        lists.push(open_parts.iter().map(|part| part.sample).collect());
        let timeline = Lazy::new(move || {
            let mut samples = lists.concat();
            samples.sort_by_key(|sample| sample.time);
            samples
        });
        Profile { timeline, ..builder.finish() }
    }
}

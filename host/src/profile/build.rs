//! Making a profile from recordings.

use super::collect::Collector;
use super::{
    Cost, Function, Location, Module, Profile, Scope, Stack, StackTable, Thread, TimedSample,
};
use crate::pipeline::{Analysis, Summary};
use crate::processes::{self, ModuleKind};
use crate::symbols::{self, Symbolized};
use crate::text::ShortNames;
use crate::unwind::{SiteId, Stop};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;
type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

/// A collector's ids, and each stack's place among them.
type Stacks = (Vec<u32>, Vec<(Range<usize>, Cost)>);

#[derive(Default)]
pub struct ProfileBuilder {
    keeps_timeline: bool,
    event: Option<String>,
    recordings: u32,
    labels: IndexSet<(Thread, Stop)>,
    modules: IndexSet<Module>,
    functions: IndexSet<Function>,
    locations: IndexMap<(u32, u64), Box<[Scope]>>,
    /// With a label in place of a thread.
    stacks: Vec<Stack>,
    stack_locations: Vec<Vec<u32>>,
    timeline: Vec<TimedSample>,
}

impl ProfileBuilder {
    pub fn new(keeps_timeline: bool) -> Self {
        Self { keeps_timeline, ..Self::default() }
    }

    /// Reads a recording and merges it in.
    pub fn add(&mut self, analysis: &Analysis) -> Result<Summary> {
        let (mut collectors, summary) =
            analysis.run(&mut std::io::sink(), || Collector::new(self.keeps_timeline))?;
        if let Some(event) = self.choose_event(analysis, &collectors)? {
            let locations = self.add_locations(analysis, used_sites(analysis, &collectors, event));
            self.stacks.reserve(collectors.iter().map(|it| it.stacks.iter().len()).sum());
            let located: Vec<_> = (collectors.par_iter_mut())
                .map(|it| locate_frames(std::mem::take(&mut it.stacks), &locations))
                .collect();
            for (collector, stacks) in collectors.into_iter().zip(located) {
                self.add_stacks(collector, event, stacks);
            }
        }
        self.recordings += 1;
        Ok(summary)
    }

    /// Different events are never summed: the first that has samples is taken.
    fn choose_event(
        &mut self,
        analysis: &Analysis,
        collectors: &[Collector],
    ) -> Result<Option<u16>> {
        let mut sampled: Vec<_> =
            collectors.iter().flat_map(|it| &it.labels).map(|it| it.event).collect();
        sampled.sort_unstable();
        sampled.dedup();
        let name = |event: &u16| analysis.events[usize::from(*event)].name.as_str();
        let Some(first) = sampled.first() else { return Ok(None) };
        let wanted = self.event.get_or_insert_with(|| name(first).into());
        let exact = sampled.iter().position(|event| name(event) == wanted);
        let chosen =
            exact.or_else(|| sampled.iter().position(|event| counts_same(name(event), wanted)));
        let chosen = chosen.map(|position| sampled.remove(position));
        let (recording, others) =
            (&analysis.name, sampled.iter().map(name).collect::<Vec<_>>().join(", "));
        ensure!(
            chosen.is_some(),
            "{recording} has no samples of {wanted} to merge, only of {others}: choose with --event"
        );
        if let Some(own) = chosen.as_ref().map(name).filter(|own| own != wanted) {
            analysis
                .engine
                .warnings
                .add(format!("the {own} of {recording} is counted as {wanted}"));
        }
        if !others.is_empty() {
            analysis.engine.warnings.add(format!(
                "showing {wanted}; {recording} also has {others}: choose with --event"
            ));
        }
        Ok(chosen)
    }

    /// Symbolizes the sites on every core. Returns the location of each, by its id.
    fn add_locations(&mut self, analysis: &Analysis, mut used: Vec<SiteId>) -> Vec<u32> {
        let (engine, images) = (&analysis.engine, &analysis.engine.images);
        used.sort_by_cached_key(|&id| engine.sort_key(id));
        let module_of = |id: &SiteId| &**engine.module_of(*id);
        let by_module: Vec<_> = used.chunk_by(|a, b| module_of(a).id == module_of(b).id).collect();
        let symbolized: Vec<Vec<Symbolized>> = (by_module.par_iter().with_max_len(1))
            .map(|ids| {
                analysis.engine.symbolizer.prepare(images, module_of(&ids[0]));
                ids.par_iter().with_max_len(64).map(|&id| analysis.engine.symbolize(id)).collect()
            })
            .collect();

        let labels = ShortNames::new(by_module.iter().map(|ids| module_of(&ids[0]).name.as_str()));
        let mut locations = vec![0; engine.site_count()];
        for (ids, symbolized) in by_module.into_iter().zip(symbolized) {
            let source = module_of(&ids[0]);
            let build_id =
                source.build_id().or_else(|| images.binary(source).ok()?.file.build_id.as_ref());
            let (name, is_kernel) = (source.name.as_str().into(), source.is_kernel());
            let (module, _) = self.modules.insert_full(Module {
                name,
                label: labels.of(&source.name).into(),
                build_id: build_id.cloned(),
                is_kernel,
            });
            for (&id, symbolized) in ids.iter().zip(symbolized) {
                locations[id as usize] = self.add_location(source, module as u32, symbolized);
            }
        }
        locations
    }

    fn add_location(
        &mut self,
        source: &processes::Module,
        module: u32,
        symbolized: Symbolized,
    ) -> u32 {
        let Symbolized { address, function_start, mut function, inlined } = symbolized;
        let entry = self.locations.entry((module, address));
        let index = entry.index() as u32;
        entry.or_insert_with(|| {
            function.name.get_or_insert_with(|| stand_in_name(source, function_start));
            let scope = |symbols::Scope { name, line }| {
                let name = name.unwrap_or_else(|| "[unknown]".into());
                Scope {
                    function: self.functions.insert_full(Function { name, module }).0 as u32,
                    line,
                }
            };
            inlined.into_iter().chain([function]).map(scope).collect()
        });
        index
    }

    fn add_stacks(&mut self, collector: Collector, event: u16, (ids, places): Stacks) {
        let labels: Vec<_> = (collector.labels.into_iter())
            .map(|it| {
                let thread =
                    Thread { recording: self.recordings, pid: it.pid, tid: it.tid, comm: it.comm };
                (it.event == event).then(|| self.labels.insert_full((thread, it.stop)).0 as u32)
            })
            .collect();
        let part = self.stack_locations.len();
        let numbers: Vec<_> = (places.into_iter())
            .map(|(place, cost)| {
                let thread = labels[ids[place.start] as usize]?;
                let (stop, locations) =
                    (self.labels[thread as usize].1, place.start + 1..place.end);
                self.stacks.push(Stack { thread, stop, cost, part, locations });
                Some(self.stacks.len() as u32 - 1)
            })
            .collect();
        self.stack_locations.push(ids);
        let timed = |(time, stack, weight)| {
            Some(TimedSample { time, stack: numbers[stack as usize]?, weight })
        };
        self.timeline.extend(collector.timeline.into_iter().flatten().filter_map(timed));
    }

    /// Puts the threads, which arrived in any order, in a fixed one.
    pub fn finish(self) -> Profile {
        let mut threads: Vec<_> = self.labels.iter().map(|(thread, _)| thread.clone()).collect();
        threads.sort_unstable();
        threads.dedup();
        let thread_index = |thread| threads.partition_point(|other| other < thread) as u32;
        let labels: Vec<_> = self.labels.iter().map(|(thread, _)| thread_index(thread)).collect();
        let Self { mut stacks, stack_locations, timeline, .. } = self;
        stacks.iter_mut().for_each(|stack| stack.thread = labels[stack.thread as usize]);
        let location = |((module, address), scopes)| Location { module, address, scopes };
        Profile {
            event: self.event.unwrap_or_default(),
            threads,
            modules: self.modules.into_iter().collect(),
            functions: self.functions.into_iter().collect(),
            locations: self.locations.into_iter().map(location).collect(),
            stacks,
            timeline,
            stack_locations,
        }
    }
}

/// Puts locations in the place of sites.
fn locate_frames(stacks: StackTable, locations: &[u32]) -> Stacks {
    let (mut ids, places) = stacks.into_parts();
    for (place, _) in &places {
        ids[place.clone()][1..].iter_mut().for_each(|id| *id = locations[*id as usize]);
    }
    (ids, places)
}

fn used_sites(analysis: &Analysis, collectors: &[Collector], event: u16) -> Vec<SiteId> {
    let mark = |Collector { labels, stacks, .. }: &Collector| {
        let mut is_used = vec![false; analysis.engine.site_count()];
        for (ids, _) in stacks.iter().filter(|(ids, _)| labels[ids[0] as usize].event == event) {
            ids[1..].iter().for_each(|&site| is_used[site as usize] = true);
        }
        is_used
    };
    let marks: Vec<_> = collectors.par_iter().map(mark).collect();
    let sites = 0..analysis.engine.site_count() as SiteId;
    sites.filter(|&site| marks.iter().any(|is_used| is_used[site as usize])).collect()
}

/// Whether two events differ only in modifiers and terms, or are both the clock.
pub fn counts_same(one: &str, other: &str) -> bool {
    fn counted(name: &str) -> &str {
        let is_modifiers = |text: &str| text.chars().all(|letter| "ukhIGHpPSDWeb".contains(letter));
        let name =
            name.rsplit_once(':').filter(|(_, end)| is_modifiers(end)).map_or(name, |it| it.0);
        let name = name
            .split_once('/')
            .filter(|(_, terms)| terms.starts_with("freq=") || terms.starts_with("period="))
            .map_or(name, |it| it.0);
        if name == "task-clock" { "cpu-clock" } else { name }
    }
    counted(one) == counted(other)
}

/// Groups the addresses of a stripped binary by function where its CFI allows.
fn stand_in_name(module: &processes::Module, function_start: Option<u64>) -> Arc<str> {
    let file = match module.kind {
        ModuleKind::Anonymous { .. } => "generated code",
        _ => module.short_name().trim_matches(['[', ']']),
    };
    match function_start {
        Some(start) => format!("[{file}+{start:#x}]").into(),
        None => format!("[{file}]").into(),
    }
}

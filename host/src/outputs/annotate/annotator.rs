//! Making an annotation from a view of a profile, and the binaries that it was read with.

use super::line_weights::{WeighedLine, weigh_lines};
use super::lister::{Lister, split_code};
use super::sampled::{Sampled, group_by, sampled_in};
use super::source_lines::{SourceFiles, WantedLine};
use super::{Annotation, Line};
use crate::profile::{FrameKind, Function, Location, Profile, View};
use std::cmp::Reverse;
use std::path::PathBuf;
use xunwind_debuginfo::dwarf::Detail;
use xunwind_engine::engine::Engine;
use xunwind_engine::images::Missing;
use xunwind_engine::processes::{Module, ModuleKind};
use xunwind_engine::symbols::{SymbolOptions, Symbolizer};

const UNKNOWN_LINES_NOTE: &str = "some of its own weight has no line. Java knows the lines of compiled code only at \
    calls, unless it is started with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

pub struct Annotator {
    /// For each of the profile's recordings, its engine and a second symbolizer. That one also
    /// opens the debug information about variables, which the profile did not need.
    engines: Vec<(Engine, Symbolizer)>,
    source_folders: Vec<PathBuf>,
}

pub struct Excerpt {
    pub lines: Vec<Line>,
    /// Which source files are missing or doubtful.
    pub notes: Vec<String>,
}

impl Annotator {
    pub fn new(engines: Vec<Engine>, source_folders: Vec<PathBuf>) -> Self {
        let with_symbolizer = |engine: Engine| {
            let options =
                SymbolOptions { detail: Detail::Variables, ..engine.symbolizer().options };
            let symbolizer = Symbolizer::new(options, engine.warnings().clone());
            (engine, symbolizer)
        };
        Self { engines: engines.into_iter().map(with_symbolizer).collect(), source_folders }
    }

    /// `view` must have source lines. At most `max_listings` copies of the code are listed.
    pub fn annotate(&self, view: &View, function: u32, max_listings: usize) -> Annotation {
        let profile = &*view.profile;
        let sampled = sampled_in(view, function);
        let copy_of = |place: &Sampled<'_>| self.copy_at(profile, place.location);
        let mut copies = Vec::from_iter(group_by(view, &sampled, copy_of).into_values());
        // A language's own frames have lines, and no instructions.
        let is_native = |place: &Sampled<'_>| {
            profile.modules[place.location.module as usize].source.language().is_none()
        };
        copies.retain(|(copy, _)| is_native(copy[0]));
        copies.sort_by_key(|(_, weights)| Reverse(weights.total()));

        let named = &profile.functions[function as usize];
        let numbers: Vec<_> = sampled.iter().map(|place| place.number).collect();
        let callees = view.callees_at(&numbers);
        let mut files = SourceFiles::new(&self.source_folders);
        let (mut listings, mut notes) = (Vec::new(), Vec::new());
        for &(ref copy, weights) in copies.iter().take(max_listings) {
            let module = &profile.modules[copy[0].location.module as usize];
            let (engine, symbolizer) = &self.engines[module.recording as usize];
            let lister = Lister { profile, symbolizer, module: &module.source, copy, weights };
            let mut listing = match engine.images().binary(&module.source) {
                Ok(binary) => {
                    let listing = lister.list(binary, &mut notes);
                    let debug_info = symbolizer.debug_info(lister.module, binary);
                    files.find_for(listing.wanted_lines(), engine, Some(binary), debug_info);
                    listing
                }
                Err(missing) => {
                    notes.push(why_no_code(&module.source, missing));
                    lister.listing_of(Vec::new())
                }
            };
            lister.name_callees(&mut listing, &callees);
            listings.push(listing);
        }
        let weighed = self.weigh_lines(view, function);
        let lines = if copies.is_empty() && !weighed.is_empty() {
            self.find_files(profile, &weighed, &mut files);
            files.with_context(weighed)
        } else {
            files.fill(&mut listings, weighed)
        };
        notes.extend(files.problems(&lines));
        notes.extend(lines.is_empty().then(|| self.missing_lines_note(profile, named)).flatten());
        notes.dedup();

        let weights = group_by(view, &sampled, |_| ()).get(&()).map(|(_, weights)| *weights);
        let weights = weights.unwrap_or_default();
        let own_in_lines = lines.iter().map(|line| line.weights.own).fold(0, u64::saturating_add);
        if copies.is_empty() && named.kind == FrameKind::Jit && own_in_lines < weights.own {
            notes.push(UNKNOWN_LINES_NOTE.into());
        }
        let is_precise = |&metric: &u16| profile.metrics[usize::from(metric)].is_precise;
        Annotation {
            function: named.label().into(),
            module: profile.module_of(named).label.clone(),
            event: view.measure.name.clone(),
            unit: view.measure.unit,
            profile_weight: view.total.weight,
            is_precise: view.measure.metrics.iter().all(is_precise),
            weights,
            weight_of_lines: own_in_lines.saturating_add(weights.callees).max(weights.total()),
            lines,
            omitted_listings: copies.len() - listings.len(),
            listings,
            sources: files.sources(),
            notes,
        }
    }

    /// A function's source around the lines that have weight, which is far quicker to get than its
    /// instructions. `view` must have source lines.
    pub fn excerpt(&self, view: &View, function: u32) -> Excerpt {
        let (weighed, mut files) =
            (self.weigh_lines(view, function), SourceFiles::new(&self.source_folders));
        self.find_files(&view.profile, &weighed, &mut files);
        let mut lines = files.with_context(weighed);
        lines.retain(|line| line.source.is_some());
        Excerpt { notes: files.problems(&lines), lines }
    }

    fn find_files(&self, profile: &Profile, weighed: &[WeighedLine], files: &mut SourceFiles<'_>) {
        let location_of = |line: &WeighedLine| &profile.locations[line.location as usize];
        for lines in weighed.chunk_by(|a, b| location_of(a).module == location_of(b).module) {
            let module = &profile.modules[location_of(&lines[0]).module as usize];
            let (engine, _) = &self.engines[module.recording as usize];
            let binary = engine.images().binary(&module.source).ok();
            if binary.is_none() && module.source.language().is_none() {
                continue;
            }
            let wanted = lines.iter().map(|weighed| WantedLine {
                file: &weighed.line.file,
                line: weighed.line.line,
                address: location_of(weighed).address,
            });
            let debug_info =
                binary.and_then(|binary| engine.symbolizer().debug_info(&module.source, binary));
            files.find_for(wanted, engine, binary, debug_info);
        }
    }

    fn weigh_lines(&self, view: &View, function: u32) -> Vec<WeighedLine> {
        weigh_lines(view, function, |recording| &self.engines[recording as usize].0)
    }

    /// Equal for the locations in one copy of a function's code: their module, and the entry of the
    /// real function. DWARF gives a cold part the entry of the function that it was split from.
    fn copy_at(&self, profile: &Profile, location: &Location) -> (u32, Option<u64>) {
        let module = &profile.modules[location.module as usize];
        let (engine, symbolizer) = &self.engines[module.recording as usize];
        let binary = engine.images().binary(&module.source).ok();
        let code =
            binary.and_then(|binary| split_code(symbolizer, &module.source, binary, location));
        (location.module, code.map(|code| code.entry).or(location.function_start))
    }

    /// How to get lines, if the function's binary is at hand and has none for it.
    fn missing_lines_note(&self, profile: &Profile, function: &Function) -> Option<String> {
        let module = profile.module_of(function);
        let (engine, _) = &self.engines[module.recording as usize];
        engine.images().binary(&module.source).ok()?;
        module.missing_lines_advice()
    }
}

fn why_no_code(module: &Module, missing: &Missing) -> String {
    let name = module.short_name();
    match (missing, &module.kind) {
        (_, ModuleKind::Unsampled) => {
            "this weight was counted but not sampled, so it has no code: see `xunwind doctor`"
                .into()
        }
        (_, ModuleKind::Wakers) => "this frame says who ended a wait, and has no code".into(),
        (Missing::NotFound, ModuleKind::Kernel { .. }) => {
            "the kernel's code is not at hand: give --vmlinux".into()
        }
        (Missing::NotFound, _) if module.is_jit || module.is_kernel() => {
            format!("the code of {name} is not in the recording or in a jitdump")
        }
        _ => format!("no code for {}: {missing}", module.name),
    }
}

//! Making an annotation from a view of a profile, and the binaries that it was read with.

use super::Annotation;
use super::lister::Lister;
use super::sampled::{Sampled, group_by, sampled_in};
use super::source_lines::SourceFiles;
use crate::profile::View;
use std::cmp::Reverse;
use std::path::PathBuf;
use xunwind_debuginfo::dwarf::Detail;
use xunwind_engine::engine::Engine;
use xunwind_engine::images::Missing;
use xunwind_engine::processes::{Module, ModuleKind};
use xunwind_engine::symbols::{SymbolOptions, Symbolizer};

pub struct Annotator {
    /// For each of the profile's recordings, its engine and a second symbolizer. That one also
    /// opens the debug information about variables, which the profile did not need.
    engines: Vec<(Engine, Symbolizer)>,
    source_folders: Vec<PathBuf>,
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
        let copy_of = |place: &Sampled<'_>| (place.location.module, place.location.function_start);
        let mut copies = Vec::from_iter(group_by(view, &sampled, copy_of).into_values());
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
                    files.find_for(&listing, engine, binary, debug_info);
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
        let lines = files.fill(&mut listings, view, &sampled);
        notes.extend(files.problems(&lines));
        notes.dedup();

        let weights = group_by(view, &sampled, |_| ()).get(&()).map(|(_, weights)| *weights);
        let is_precise = |&metric: &u16| profile.metrics[usize::from(metric)].is_precise;
        Annotation {
            function: named.label().into(),
            module: profile.module_of(named).label.clone(),
            event: view.measure.name.clone(),
            unit: view.measure.unit,
            profile_weight: view.total.weight,
            is_precise: view.measure.metrics.iter().all(is_precise),
            weights: weights.unwrap_or_default(),
            lines,
            omitted_listings: copies.len() - listings.len(),
            listings,
            sources: files.sources(),
            notes,
        }
    }
}

fn why_no_code(module: &Module, missing: &Missing) -> String {
    let name = module.short_name();
    match (missing, &module.kind) {
        (_, ModuleKind::Unsampled) => {
            "this weight was counted but not sampled, so it has no code: see `xunwind doctor`"
                .into()
        }
        (Missing::NotFound, ModuleKind::Kernel { .. }) => {
            "the kernel's code is not at hand: give --vmlinux".into()
        }
        (Missing::NotFound, _) if module.is_jit || module.is_kernel() => {
            format!("the code of {name} is not in the recording or in a jitdump")
        }
        _ => format!("no code for {}: {missing}", module.name),
    }
}

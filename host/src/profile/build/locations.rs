//! From the sites that stacks pass through to a profile's modules, locations and frames.

use super::functions::{Functions, Instance};
use super::jit;
use crate::pipeline::Analysis;
use crate::profile::names::without_cold_suffix;
use crate::profile::own_code::registry_crates;
use crate::profile::{Frame, FrameKind, IndexMap, Lazy, Location, Module, Profile};
use crate::skid;
use foldhash::HashMap;
use rayon::prelude::*;
use std::sync::Arc;
use xunwind_engine::engine::Engine;
use xunwind_engine::images::Binary;
use xunwind_engine::processes;
use xunwind_engine::processes::{ModuleId, ModuleKind};
use xunwind_engine::runtimes::{jit_runtime_in, language_numbered};
use xunwind_engine::symbols::Symbolized;
use xunwind_engine::unwind::SiteId;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::ShortNames;

/// How many sites are symbolized before they are entered, which bounds the memory for that.
const SITES_AT_ONCE: usize = 32 << 10;

/// Equal for modules in which an address is sure to mean the same.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ModuleKey {
    Build {
        name: Arc<str>,
        label: Arc<str>,
        build_id: BuildId,
    },
    /// A file without a build id may have been replaced, and a kernel moves with each boot.
    InRecording(u32, ModuleId),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct LocationKey {
    module: u32,
    address: u64,
    is_tail_call: bool,
    /// Which of the functions that were folded to this address it is in.
    folded_index: Option<u16>,
}

#[derive(Clone, Default)]
pub struct Locations {
    modules: IndexMap<ModuleKey, Module>,
    functions: Functions,
    locations: IndexMap<LocationKey, Location>,
    /// With an instance in place of each function.
    frames: Vec<Frame>,
}

impl Locations {
    /// Symbolizes the sites on every core. Returns the location of each, by its id.
    pub fn add(&mut self, analysis: &Analysis, recording: u32, mut used: Vec<SiteId>) -> Vec<u32> {
        let (engine, images) = (&analysis.engine, analysis.engine.images());
        used.sort_by_cached_key(|&id| engine.sort_key(id));
        let module_of = |id: &SiteId| engine.module_of(*id);
        let is_same_module = |a: &SiteId, b: &SiteId| module_of(a).id == module_of(b).id;
        let labels = ShortNames::new(
            used.chunk_by(is_same_module).map(|ids| module_of(&ids[0]).name.as_str()),
        );
        let mut locations = vec![0; engine.site_count()];
        // A table that grows by doubling would leave as much freed memory behind as it holds.
        self.locations.reserve(used.len());
        self.frames.reserve(used.len());
        self.functions.reserve(used.len());
        let parts = used.chunks(SITES_AT_ONCE).flat_map(|part| {
            let by_module: Vec<_> = part.chunk_by(is_same_module).collect();
            let symbolized: Vec<Vec<Symbolized>> = by_module
                .par_iter()
                .with_max_len(1)
                .map(|ids| {
                    engine.symbolizer().prepare(images, module_of(&ids[0]));
                    ids.par_iter().with_max_len(64).map(|&id| engine.symbolize(id)).collect()
                })
                .collect();
            by_module.into_iter().zip(symbolized)
        });
        for (ids, symbolized) in parts {
            let source = module_of(&ids[0]);
            let label = if source.is_jit { jit::MODULE_LABEL } else { labels.of(&source.name) };
            let module = self.add_module(engine, recording, source, label.into());
            for (&id, symbolized) in ids.iter().zip(symbolized) {
                locations[id as usize] = self.add_location(engine, id, module, symbolized);
            }
        }
        locations
    }

    /// Adds the instruction that ran before each of some sampled sites, where only one can have.
    /// `locations` has the location of each site. Returns the new locations by the sampled ones.
    pub fn add_previous(
        &mut self,
        engine: &Engine,
        mut sampled: Vec<SiteId>,
        locations: &[u32],
    ) -> HashMap<u32, u32> {
        // Only the caller tells which of some folded functions ran, and that would be lost here.
        sampled.retain(|&id| engine.folded_index(id).is_none());
        sampled.sort_by_cached_key(|&id| engine.sort_key(id));
        let mut previous_locations = HashMap::default();
        for ids in sampled.chunk_by(|&a, &b| engine.module_of(a).id == engine.module_of(b).id) {
            let source = engine.module_of(ids[0]);
            let addresses: Vec<_> = ids
                .iter()
                .map(|&id| self.locations[locations[id as usize] as usize].address)
                .collect();
            let previous = skid::resolve_previous(engine, source, &addresses);
            for (&id, symbolized) in ids.iter().zip(previous) {
                let Some(symbolized) = symbolized else { continue };
                let location = locations[id as usize];
                let module = self.locations[location as usize].module;
                previous_locations
                    .insert(location, self.add_location(engine, id, module, symbolized));
            }
        }
        previous_locations
    }

    /// Returns the location of a frame that has only a name, and says who ended a wait.
    pub fn add_mark(&mut self, engine: &Engine, recording: u32, name: &str) -> u32 {
        let source = engine.wakers_module();
        let module = self.add_module(engine, recording, source, source.name.as_str().into());
        let (name, kind) = (name.into(), FrameKind::Native);
        let function = self.functions.add(Instance { name, module, file: None, line: 0, kind });
        let address = function.into();
        let key = LocationKey { module, address, is_tail_call: false, folded_index: None };
        let entry = self.locations.entry(key);
        let location = entry.index() as u32;
        entry.or_insert_with(|| {
            let first = self.frames.len() as u32;
            self.frames.push(Frame { function, location, kind, line: None });
            let frames = first..first + 1;
            Location { module, address, function_start: None, function_size: None, frames }
        });
        location
    }

    /// Innermost first.
    pub fn names_at(&self, location: u32) -> impl Iterator<Item = &str> {
        let frames = self.locations[location as usize].frames.clone();
        frames.map(|frame| self.functions.name_of(self.frames[frame as usize].function))
    }

    /// Returns the module's index.
    fn add_module(
        &mut self,
        engine: &Engine,
        recording: u32,
        source: &Arc<processes::Module>,
        label: Arc<str>,
    ) -> u32 {
        let binary = || engine.images().binary(source).ok();
        let build_id = engine.images().build_id(source);
        let name: Arc<str> = source.name.as_str().into();
        let key = match build_id {
            Some(id) if !source.is_kernel() => {
                ModuleKey::Build { name: name.clone(), label: label.clone(), build_id: id.clone() }
            }
            _ => ModuleKey::InRecording(recording, source.id),
        };
        let entry = self.modules.entry(key);
        let index = entry.index() as u32;
        entry.or_insert_with(|| {
            let section = binary().and_then(|binary| binary.file.section(".rodata"));
            let constants = section.map(|section| section.bytes().clone()).unwrap_or_default();
            let registry_crates = Lazy::new(move || registry_crates(&constants));
            let build_id = build_id.cloned();
            Module { name, label, build_id, recording, source: source.clone(), registry_crates }
        });
        index
    }

    /// Returns the location's index.
    fn add_location(&mut self, engine: &Engine, id: SiteId, module: u32, site: Symbolized) -> u32 {
        let source = engine.module_of(id);
        let kind = kind_of(source);
        let is_tail_call = engine.is_tail_call(id);
        let Symbolized { address, function_start, function_size, mut function, inlined } = site;
        let folded_index = engine.folded_index(id);
        let entry =
            self.locations.entry(LocationKey { module, address, is_tail_call, folded_index });
        let location = entry.index() as u32;
        entry.or_insert_with(|| {
            let (kind, definition) = match kind {
                FrameKind::Jit if source.is_jit => jit::rename(&mut function),
                _ => (kind, None),
            };
            function.name = Some(match function.name.take() {
                Some(name) if may_be_cold_part(engine, id) => without_cold_suffix(name),
                Some(name) => name,
                None => stand_in_name(source, function_start),
            });
            let inlined_kind = if kind == FrameKind::Native { FrameKind::Inlined } else { kind };
            let own_kind = if is_tail_call { FrameKind::TailCall } else { kind };
            let inlined = inlined.into_iter().map(|scope| (scope, inlined_kind));
            let first = self.frames.len() as u32;
            for (scope, frame_kind) in inlined.chain([(function, own_kind)]) {
                let name = scope.name.unwrap_or_else(|| "[unknown]".into());
                let line = definition.as_ref().map_or(0, |definition| definition.line);
                let file = definition.as_ref().map(|definition| definition.file.clone());
                let file = file.or(scope
                    .declared_in
                    .filter(|file| source.language().is_some() || is_source_file(file)));
                let function = self.functions.add(Instance { name, module, file, line, kind });
                self.frames.push(Frame { function, location, kind: frame_kind, line: scope.line });
            }
            let frames = first..self.frames.len() as u32;
            Location { module, address, function_start, function_size, frames }
        });
        location
    }

    /// Reads now what the modules would read later, so that none keeps its file open.
    #[cfg(all(feature = "recorder", feature = "viewer"))]
    pub fn release_binaries(&self) {
        for module in self.modules.values() {
            module.registry_crates.force();
        }
    }

    /// Tells apart the modules of one file name that came in different calls of [`Self::add`].
    #[cfg(all(feature = "recorder", feature = "viewer"))]
    pub fn label_modules_together(&mut self) {
        let names: Vec<_> = self.modules.values().map(|module| module.name.clone()).collect();
        let labels = ShortNames::new(names.iter().map(|name| &**name));
        for (module, name) in self.modules.values_mut().zip(&names) {
            if !module.source.is_jit {
                module.label = labels.of(name).into();
            }
        }
    }

    /// A profile of this code, without samples.
    pub fn finish(self) -> Profile {
        let Self { modules, functions, locations, mut frames } = self;
        let modules: Vec<_> = modules.into_values().collect();
        let (functions, by_instance) = functions.merge(&modules);
        for frame in &mut frames {
            frame.function = by_instance[frame.function as usize];
        }
        let locations = locations.into_values().collect();
        Profile { modules, functions, locations, frames, ..Profile::default() }
    }
}

/// In Go's and in JIT compilers' names, `.cold` is a function of a package or a class.
fn may_be_cold_part(engine: &Engine, id: SiteId) -> bool {
    let module = engine.module_of(id);
    let is_go = |binary: &Binary| binary.symbols().go.is_some();
    !module.is_jit
        && module.language().is_none()
        && !engine.images().binary(module).is_ok_and(is_go)
}

fn kind_of(module: &processes::Module) -> FrameKind {
    if module.is_kernel() {
        FrameKind::Kernel
    } else if matches!(module.kind, ModuleKind::Bytecode) {
        FrameKind::Interpreted
    } else if let Some(language) = module.language().and_then(language_numbered) {
        if language.is_interpreted() { FrameKind::Interpreted } else { FrameKind::Jit }
    } else if module.is_jit {
        FrameKind::Jit
    } else if jit_runtime_in(module.short_name()).is_some_and(|runtime| runtime.is_interpreter) {
        FrameKind::Interpreter
    } else {
        FrameKind::Native
    }
}

/// A symbol table may name a codegen unit of rustc's or of the linker's in place of a file. Those
/// hold copies of one function.
fn is_source_file(name: &str) -> bool {
    name.contains('.') && !name.contains("-cgu.") && !name.ends_with(".o")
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

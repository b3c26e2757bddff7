//! Where each module's binary, CFI and symbols came from.

use super::advice;
use super::survey::Survey;
use super::{ModuleFacts, Source};
use crate::pipeline::Analysis;
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use xunwind_engine::images::{Binary, Proof};
use xunwind_engine::processes::{Module, ModuleKind};
use xunwind_model::text::printable_path;

pub fn facts(survey: &Survey<'_>) -> Vec<ModuleFacts> {
    let analysis = survey.analysis;
    let module_of = |site| &**analysis.engine.module_of(site);
    let mut frames: Vec<_> = (survey.frames.par_iter())
        .map(|(&(site, origin), &count)| {
            let is_named = analysis.engine.symbolize(site).function.name.is_some();
            (module_of(site), origin, count, is_named)
        })
        .collect();
    frames.sort_unstable_by_key(|(module, ..)| module.id);
    let mut all = BTreeMap::new();
    for (module, origin, count, is_named) in frames {
        let has_binary = analysis.engine.images().binary(module).is_ok();
        let key = (&module.name, module.build_id(), has_binary);
        let facts = all.entry(key).or_insert_with(|| describe(analysis, module));
        facts.frames += count;
        if !is_named {
            if facts.unnamed_frames == 0 {
                let runtime = match module.kind {
                    ModuleKind::Anonymous { pid, .. } => survey.jit_runtimes.get(&pid).copied(),
                    _ => None,
                };
                facts.cure = advice::for_names(analysis.engine.images(), module, runtime);
            }
            facts.unnamed_frames += count;
        }
        if let Some(origin) = origin {
            *facts.unwound_by.entry(origin.name()).or_default() += count;
        }
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|facts| Reverse(facts.frames));
    all
}

fn describe(analysis: &Analysis, module: &Module) -> ModuleFacts {
    let images = analysis.engine.images();
    let found = images.binary(module);
    let binary = found.ok();
    let needs_binary = matches!(module.kind, ModuleKind::File | ModuleKind::Vdso { .. });
    let id = module.build_id().or_else(|| binary?.file.build_id.as_ref());
    let symbols = analysis.engine.symbolizer().sources(images, module);
    ModuleFacts {
        name: module.name.clone(),
        build_id: id.map(ToString::to_string),
        frames: 0,
        unnamed_frames: 0,
        binary: binary.map(|binary| shown(&binary.file.path)),
        checked_by: binary.and_then(|binary| images.proof(module, binary)).map(Proof::name),
        problem: found.err().filter(|_| needs_binary).map(ToString::to_string),
        cfi: binary.filter(|_| !module.is_kernel()).map(cfi_sources).unwrap_or_default(),
        symbols: symbols.into_iter().map(|(kind, path)| source(kind, path)).collect(),
        cure: None,
        debug_info: binary
            .and_then(|binary| binary.file_with(".debug_info"))
            .map(|file| shown(&file.path)),
        unwound_by: BTreeMap::new(),
    }
}

fn cfi_sources(binary: &Binary) -> Vec<Source> {
    let of_plugin = binary.abi.iter().flat_map(|abi| &abi.facts.unwind_sections);
    let tables = of_plugin.filter(|name| binary.file.section(name).is_some());
    let tables = tables.map(|name| (name.as_str(), &*binary.file.path));
    binary.cfi_sources().into_iter().chain(tables).map(|(kind, path)| source(kind, path)).collect()
}

fn source(kind: &str, path: &Path) -> Source {
    Source { kind: xunwind_model::text::printable(kind.as_bytes()).into(), file: shown(path) }
}

fn shown(path: &Path) -> String {
    printable_path(path).into_owned()
}

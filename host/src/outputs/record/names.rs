//! Keeping the name of each sampled function in the recording, in the form of `symbols::kept`.

use super::cache::Cache;
use super::changed::has_changed;
use super::file::GrowingFile;
use crate::engine::Engine;
use crate::processes::{Module, ModuleId, ModuleKind};
use crate::runtimes::jit_runtime_in;
use crate::symbols::kept;
use crate::unwind::SiteId;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;

#[derive(Default)]
pub struct Names {
    cache: Option<Cache>,
    /// The runtimes with a JIT compiler that have had frames.
    pub runtimes: BTreeSet<&'static str>,
    /// The perf maps and jitdumps that frames need.
    pub jit_logs: BTreeSet<PathBuf>,
    lists: Vec<List>,
    by_name: BTreeMap<PathBuf, usize>,
    /// These two hold until the engine is renewed.
    by_module: HashMap<ModuleId, Option<usize>>,
    named_sites: usize,
}

#[derive(Default)]
struct List {
    /// By each listed function's start, its end.
    functions: HashMap<u64, u64>,
    unwritten: Vec<u8>,
    written_size: u64,
}

impl Names {
    pub fn new(cache: Option<Cache>) -> Self {
        Self { cache, ..Self::default() }
    }

    /// Call it when the ids of sites and modules start again.
    pub fn forget_sites(&mut self) {
        self.by_module.clear();
        self.named_sites = 0;
    }

    /// Lists the functions of the sites that are new since the last call.
    #[inline]
    pub fn add_new_sites(&mut self, engine: &Engine) {
        for site in
            std::mem::replace(&mut self.named_sites, engine.site_count())..engine.site_count()
        {
            self.add_site(engine, site as SiteId);
        }
    }

    fn add_site(&mut self, engine: &Engine, site: SiteId) -> Option<()> {
        let module = engine.module_of(site);
        if !self.by_module.contains_key(&module.id) {
            let list = self.add_module(engine, module);
            self.by_module.insert(module.id, list);
        }
        let list = &mut self.lists[self.by_module[&module.id]?];
        let adjustment = engine.lookup_adjustment(site);
        let offset = (engine.offset_of(site) - adjustment).0;
        let is_listed = |start| list.functions.get(&start).is_some_and(|&end| offset < end);
        // Where no symbol gives a size, the function is known to reach as far as this site.
        let function = engine.place(site).and_then(|(binary, address)| {
            let inside = address.0.wrapping_sub(adjustment);
            let symbol = binary.symbols().at(inside).filter(|symbol| !symbol.is_unsized)?;
            Some((offset.wrapping_sub(inside - symbol.function.start), symbol.function))
        });
        // Most sites are in a function that is listed, and then need no name.
        if function.is_some_and(|(start, _)| is_listed(start)) {
            return None;
        }
        let found = engine.symbolize(site);
        let (name, function_start) = (found.function.name?, found.function_start?);
        let start = offset.wrapping_sub(found.address.wrapping_sub(function_start));
        if is_listed(start) {
            return None;
        }
        let size = function
            .filter(|(_, function)| function.start == function_start)
            .map(|(_, function)| function.end - function.start);
        let size = size.unwrap_or(0).max(offset.wrapping_sub(start).saturating_add(1));
        let line = format!("{start:x} {size:x} {name}\n");
        if has_changed(engine, module) {
            return None;
        }
        list.functions.insert(start, start.saturating_add(size));
        // After a lost piece, a reader skips to the end of the line.
        if list.unwritten.is_empty() {
            list.unwritten.push(b'\n');
        }
        list.unwritten.write_all(line.as_bytes()).ok()
    }

    /// The index of the module's list, if it needs one.
    fn add_module(&mut self, engine: &Engine, module: &Module) -> Option<usize> {
        match module.kind {
            ModuleKind::File | ModuleKind::Vdso { .. } => {
                self.runtimes
                    .extend(jit_runtime_in(module.short_name()).map(|runtime| runtime.name));
                let file = &engine.images.binary(module).ok()?.file;
                if let Some(cache) = &mut self.cache {
                    cache.add(file);
                }
            }
            ModuleKind::Kernel { .. } | ModuleKind::KernelModule { .. } => {}
            _ => {
                self.jit_logs.extend(module.is_jit.then(|| module.path.clone()));
                return None;
            }
        }
        Some(*self.by_name.entry(kept::file_name(module)).or_insert_with(|| {
            self.lists.push(List::default());
            self.lists.len() - 1
        }))
    }

    pub fn write(&mut self, file: &mut GrowingFile) {
        for (name, &index) in &self.by_name {
            let list = &mut self.lists[index];
            let lines = std::mem::take(&mut list.unwritten);
            file.keep(name, list.written_size, &lines);
            list.written_size += lines.len() as u64;
        }
    }
}

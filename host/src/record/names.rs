//! Keeping the name of each sampled function in the recording, in the form of `symbols::kept`.

use super::cache::Cache;
use crate::engine::Engine;
use crate::live::has_changed;
use crate::processes::{Module, ModuleId, ModuleKind};
use crate::runtimes::jit_runtime_in;
use crate::symbols::kept;
use crate::unwind::SiteId;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Names {
    cache: Option<Cache>,
    /// The runtimes with a JIT compiler that have had frames.
    pub runtimes: BTreeSet<&'static str>,
    /// The processes whose perf maps and jitdumps frames need. Whoever passes them on clears it.
    pub jit_processes: BTreeSet<u32>,
    lists: Vec<List>,
    by_name: BTreeMap<PathBuf, usize>,
    /// How often lists have been dropped. A binary that comes back starts another part of its file.
    part: u64,
    /// These two hold until the engine is renewed.
    by_module: HashMap<ModuleId, Option<usize>>,
    named_sites: usize,
}

#[derive(Default)]
struct List {
    /// The file, or the part of it, that it is kept in.
    kept_as: PathBuf,
    /// By each listed function's start, its end.
    functions: HashMap<u64, u64>,
    unwritten: Vec<u8>,
    written_size: u64,
}

impl Names {
    pub fn new(cache: Option<Cache>) -> Self {
        Self { cache, ..Self::default() }
    }

    /// Call it when the ids of sites and modules start again. It drops the lists of the binaries
    /// that have had no frame since the last time.
    pub fn forget_sites(&mut self) {
        let used: BTreeSet<usize> = self.by_module.values().flatten().copied().collect();
        let mut old = std::mem::take(&mut self.lists);
        self.by_name.retain(|_, index| {
            let list = std::mem::take(&mut old[*index]);
            if !used.contains(index) && list.unwritten.is_empty() {
                return false;
            }
            *index = self.lists.len();
            self.lists.push(list);
            true
        });
        self.part += u64::from(self.lists.len() < old.len());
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
                let file = &engine.images().binary(module).ok()?.file;
                if let Some(cache) = &mut self.cache {
                    cache.add(file);
                }
            }
            ModuleKind::Kernel { .. } | ModuleKind::KernelModule { .. } => {}
            _ => {
                for module in module.with_parents(&engine.images().modules) {
                    if let ModuleKind::Anonymous { pid, .. } | ModuleKind::JitDump { pid, .. } =
                        module.kind
                    {
                        self.jit_processes.insert(pid);
                    }
                }
                return None;
            }
        }
        Some(self.list_of(kept::file_name(module)))
    }

    fn list_of(&mut self, name: PathBuf) -> usize {
        *self.by_name.entry(name).or_insert_with_key(|name| {
            let kept_as =
                if self.part == 0 { name.clone() } else { name.join(self.part.to_string()) };
            self.lists.push(List { kept_as, ..List::default() });
            self.lists.len() - 1
        })
    }

    /// Gives `keep` the name of each file that has grown, the offset and the new lines.
    pub fn write(&mut self, mut keep: impl FnMut(&Path, u64, &[u8])) {
        for list in self.lists.iter_mut().filter(|list| !list.unwritten.is_empty()) {
            let lines = std::mem::take(&mut list.unwritten);
            keep(&list.kept_as, list.written_size, &lines);
            list.written_size += lines.len() as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::description::KeptFiles;
    use crate::description::kept::Piece;

    #[test]
    fn lists_of_ended_binaries_are_dropped_and_their_names_stay_in_the_file() {
        let (mut names, mut files) = (Names::default(), KeptFiles::default());
        for round in 0..100 {
            let binary = if round % 40 == 0 { "again".into() } else { format!("once{round}") };
            let list = names.list_of(binary.into());
            names.by_module.insert(0, Some(list));
            writeln!(names.lists[list].unwritten, "in{round}").unwrap();
            names.write(|name, offset, bytes| {
                let packed = zstd::bulk::compress(bytes, 1).unwrap().into();
                files.add_piece(name.as_os_str().as_encoded_bytes(), Piece { offset, packed });
            });
            names.forget_sites();
            assert_eq!((names.lists.len(), names.by_name.len()), (1, 1));
        }
        let read = |name: &str| files.read(&files.find(name.as_ref()).unwrap()).unwrap();
        assert_eq!(read("again"), "in0\n\nin40\n\nin80\n");
        assert_eq!(read("once5"), "in5\n");
    }
}

//! Storing the name of each sampled function in the recording, in the form of `symbols::kept`.

use super::cache::Cache;
use crate::live::has_changed;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_engine::description::language_frames::LanguageFrame;
use xunwind_engine::engine::Engine;
use xunwind_engine::processes::{Module, ModuleId, ModuleKind};
use xunwind_engine::runtimes::jit_runtime_in;
use xunwind_engine::symbols::stored_list;
use xunwind_engine::unwind::SiteId;

#[derive(Default)]
pub struct Names {
    cache: Option<Cache>,
    /// The runtimes that have had frames, and that name their JIT code only when asked.
    pub runtimes: BTreeSet<&'static str>,
    /// The processes whose perf maps and jitdumps frames need. Whoever passes them on clears it.
    pub jit_processes: BTreeSet<u32>,
    lists: Vec<List>,
    by_name: BTreeMap<PathBuf, usize>,
    /// How often lists have been dropped. A binary that comes back starts another part of its file.
    part: u64,
    /// These two hold until the engine is reset.
    by_module: HashMap<ModuleId, Option<usize>>,
    named_sites: usize,
}

#[derive(Default)]
struct List {
    /// The file, or the part of it, that it is stored in.
    stored_as: PathBuf,
    /// By each listed function's start, its end. A language's frame has its id as both.
    functions: HashMap<u64, u64>,
    unwritten: Vec<u8>,
    written_size: u64,
}

/// A function, by offsets in its file.
struct Function {
    start: u64,
    size: u64,
    name: Arc<str>,
}

impl List {
    fn unlisted_function_at(&self, engine: &Engine, site: SiteId) -> Option<Function> {
        let adjustment = engine.lookup_adjustment(site);
        let offset = (engine.offset_of(site) - adjustment).0;
        let is_listed = |start| self.functions.get(&start).is_some_and(|&end| offset < end);
        let sized_symbol = engine.place(site).and_then(|(binary, address)| {
            let inside = address.0.wrapping_sub(adjustment);
            let symbol = binary.symbols().at(inside).filter(|symbol| !symbol.is_unsized)?;
            Some((offset.wrapping_sub(inside - symbol.function.start), symbol.function))
        });
        // Most sites are in a function that is listed, and then need no name.
        if sized_symbol.is_some_and(|(start, _)| is_listed(start)) {
            return None;
        }
        let found = engine.symbolize(site);
        let (name, function_start) = (found.function.name?, found.function_start?);
        let start = offset.wrapping_sub(found.address.wrapping_sub(function_start));
        if is_listed(start) {
            return None;
        }
        let symbol_size = match sized_symbol {
            Some((_, function)) if function.start == function_start => {
                function.end - function.start
            }
            _ => 0,
        };
        // Where no symbol gives a size, the function is known to reach as far as this site.
        let known_size = offset.wrapping_sub(start).saturating_add(1);
        Some(Function { start, size: symbol_size.max(known_size), name })
    }

    fn add(&mut self, Function { start, size, name }: &Function) {
        self.functions.insert(*start, start.saturating_add(*size));
        self.add_line(&format!("{start:x} {size:x} {name}\n"));
    }

    fn add_language_frame(&mut self, frame: &LanguageFrame) {
        if self.functions.insert(frame.id, frame.id).is_none() {
            self.add_line(&frame.to_line());
        }
    }

    fn add_line(&mut self, line: &str) {
        // After a lost piece, a reader skips to the end of the line.
        if self.unwritten.is_empty() {
            self.unwritten.push(b'\n');
        }
        self.unwritten.extend(line.bytes());
    }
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
        while self.named_sites < engine.site_count() {
            self.add_site(engine, self.named_sites as SiteId);
            self.named_sites += 1;
        }
    }

    fn add_site(&mut self, engine: &Engine, site: SiteId) {
        let module = engine.module_of(site);
        if !self.by_module.contains_key(&module.id) {
            let list = self.add_module(engine, module);
            self.by_module.insert(module.id, list);
        }
        let Some(index) = self.by_module[&module.id] else { return };
        let list = &mut self.lists[index];
        if let Some(frame) = engine.language_frame(site) {
            return list.add_language_frame(&frame);
        }
        let Some(function) = list.unlisted_function_at(engine, site) else { return };
        // The name may have come from the new contents of an overwritten file.
        if !has_changed(engine, module) {
            list.add(&function);
        }
    }

    /// The index of the module's list, if it needs one.
    fn add_module(&mut self, engine: &Engine, module: &Module) -> Option<usize> {
        match module.kind {
            ModuleKind::File | ModuleKind::Vdso { .. } => {
                let runtime = jit_runtime_in(module.short_name())
                    .filter(|runtime| runtime.language.is_none());
                self.runtimes.extend(runtime.map(|runtime| runtime.name));
                let file = &engine.images().binary(module).ok()?.file;
                if let Some(cache) = &mut self.cache {
                    cache.add(file);
                }
            }
            ModuleKind::Kernel { .. }
            | ModuleKind::KernelModule { .. }
            | ModuleKind::Language { .. } => {}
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
        Some(self.list_of(stored_list::file_name(module)))
    }

    fn list_of(&mut self, name: PathBuf) -> usize {
        *self.by_name.entry(name).or_insert_with_key(|name| {
            let stored_as =
                if self.part == 0 { name.clone() } else { name.join(self.part.to_string()) };
            self.lists.push(List { stored_as, ..List::default() });
            self.lists.len() - 1
        })
    }

    /// Gives `store` the name of each file that has grown, the offset and the new lines.
    pub fn write(&mut self, mut store: impl FnMut(&Path, u64, &[u8])) {
        for list in self.lists.iter_mut().filter(|list| !list.unwritten.is_empty()) {
            let lines = std::mem::take(&mut list.unwritten);
            store(&list.stored_as, list.written_size, &lines);
            list.written_size += lines.len() as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use xunwind_engine::description::StoredFiles;
    use xunwind_engine::description::stored::Piece;

    #[test]
    fn lists_of_ended_binaries_are_dropped_and_their_names_stay_in_the_file() {
        let (mut names, mut files) = (Names::default(), StoredFiles::default());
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

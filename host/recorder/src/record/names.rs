//! Storing the name of each sampled function in the recording, in the form of `symbols::stored_list`.

use super::cache::Cache;
use crate::live::has_changed;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_engine::engine::Engine;
use xunwind_engine::processes::{Module, ModuleId, ModuleKind};
use xunwind_engine::runtimes::jit_runtime_in;
use xunwind_engine::symbols::stored_list;
use xunwind_engine::unwind::{CallStack, SiteId};

#[derive(Default)]
pub struct Names {
    pub cache: Option<Cache>,
    /// The runtimes that have had frames, and that name their JIT code only when asked.
    pub runtimes: BTreeSet<&'static str>,
    /// The processes whose perf maps and jitdumps frames need. Whoever passes them on clears it.
    pub jit_processes: BTreeSet<u32>,
    lists: Vec<List>,
    by_name: BTreeMap<Arc<Path>, usize>,
    /// How often lists have been dropped. A binary that comes back starts another part of its file.
    part: u64,
    /// These two hold until the engine is reset.
    by_module: HashMap<ModuleId, Option<usize>>,
    by_site: Vec<SiteName>,
}

#[derive(Clone, Default)]
struct SiteName {
    /// Whether the file that is being written has had a frame at this site.
    is_in_file: bool,
    line: Option<Arc<Line>>,
}

/// One function's line in a list.
pub struct Line {
    list_name: Arc<Path>,
    /// Offsets in the function's file. A language's frame has its id as both.
    start: u64,
    end: u64,
    text: String,
}

struct List {
    name: Arc<Path>,
    /// The file, or the part of it, that it is stored in.
    stored_as: PathBuf,
    /// By their starts.
    lines: HashMap<u64, Arc<Line>>,
    unwritten: Vec<u8>,
    written_size: u64,
}

impl List {
    /// The line of the function that a site is in. It may not be in the list yet.
    fn line_for(&self, engine: &Engine, site: SiteId) -> Option<Arc<Line>> {
        let list_name = self.name.clone();
        if let Some(frame) = engine.language_frame(site) {
            let (start, end, text) = (frame.id, frame.id, frame.to_line());
            return Some(Line { list_name, start, end, text }.into());
        }
        let adjustment = engine.lookup_adjustment(site);
        let offset = (engine.offset_of(site) - adjustment).0;
        let listed = |start| self.lines.get(&start).filter(|line| offset < line.end).cloned();
        let sized_symbol = engine.place(site).and_then(|(binary, address)| {
            let inside = address.0.wrapping_sub(adjustment);
            let symbol = binary.symbols().at(inside).filter(|symbol| !symbol.is_unsized)?;
            Some((offset.wrapping_sub(inside - symbol.function.start), symbol.function))
        });
        // Most sites are in a function that is listed, and then need no name.
        if let Some(line) = sized_symbol.and_then(|(start, _)| listed(start)) {
            return Some(line);
        }
        let found = engine.symbolize(site);
        let (name, function_start) = (found.function.name?, found.function_start?);
        let start = start_of_line(offset, found.address, function_start);
        if let Some(line) = listed(start) {
            return Some(line);
        }
        // The name may have come from the new contents of an overwritten file.
        if has_changed(engine, engine.module_of(site)) {
            return None;
        }
        let symbol_size = match sized_symbol {
            Some((_, function)) if function.start == function_start => {
                function.end - function.start
            }
            _ => 0,
        };
        // Where no symbol gives a size, the function is known to reach as far as this site.
        let size = symbol_size.max(offset.wrapping_sub(start).saturating_add(1));
        let text = format!("{start:x} {size:x} {name}\n");
        Some(Line { list_name, start, end: start.saturating_add(size), text }.into())
    }

    fn add(&mut self, line: &Arc<Line>) {
        if self.lines.get(&line.start).is_some_and(|listed| listed.end >= line.end) {
            return;
        }
        self.lines.insert(line.start, line.clone());
        // After a lost piece, a reader skips to the end of the line.
        if self.unwritten.is_empty() {
            self.unwritten.push(b'\n');
        }
        self.unwritten.extend(line.text.bytes());
    }
}

/// Where the line starts for a site that has this offset and this address. A site in the padding
/// just before a kernel function has that function's name, and its line starts with the site.
fn start_of_line(offset: u64, address: u64, function_start: u64) -> u64 {
    offset.wrapping_sub(address.saturating_sub(function_start))
}

impl Names {
    pub fn new(cache: Option<Cache>) -> Self {
        Self { cache, ..Self::default() }
    }

    /// Call it when the ids of sites and modules start again. It drops the lists of the binaries
    /// that have had no frame since the last time.
    pub fn forget_sites(&mut self) {
        let used: BTreeSet<usize> = self.by_module.values().flatten().copied().collect();
        let count = self.lists.len();
        let lists = std::mem::take(&mut self.lists).into_iter().enumerate();
        let kept = lists.filter(|(index, list)| used.contains(index) || !list.unwritten.is_empty());
        self.lists = kept.map(|(_, list)| list).collect();
        self.by_name = self.lists.iter().map(|list| list.name.clone()).zip(0..).collect();
        self.part += u64::from(self.lists.len() < count);
        self.by_module.clear();
        self.by_site.clear();
    }

    /// From now on the names go into another file, which has none yet.
    pub fn begin_file(&mut self) {
        self.lists.clear();
        self.by_name.clear();
        self.by_module.clear();
        self.part = 0;
        for site in &mut self.by_site {
            site.is_in_file = false;
        }
    }

    /// Lists the functions of a stack that the file does not have yet.
    #[inline]
    pub fn add_stack(&mut self, engine: &Engine, stack: &CallStack) {
        if self.by_site.len() < engine.site_count() {
            self.by_site.resize(engine.site_count(), SiteName::default());
        }
        for frame in &stack.frames {
            if !self.by_site[frame.site as usize].is_in_file {
                self.add_site(engine, frame.site);
            }
        }
    }

    /// The lines of a stack that has been added. They outlast the engine and its sites.
    pub fn lines_of(&self, stack: &CallStack) -> impl Iterator<Item = Arc<Line>> {
        stack.frames.iter().filter_map(|frame| self.by_site[frame.site as usize].line.clone())
    }

    pub fn add_line(&mut self, line: &Arc<Line>) {
        let index = self.list_of(line.list_name.clone());
        self.lists[index].add(line);
    }

    #[cold]
    fn add_site(&mut self, engine: &Engine, site: SiteId) {
        let module = engine.module_of(site);
        if !self.by_module.contains_key(&module.id) {
            let list = self.add_module(engine, module);
            self.by_module.insert(module.id, list);
        }
        let name = &mut self.by_site[site as usize];
        name.is_in_file = true;
        let Some(index) = self.by_module[&module.id] else { return };
        let list = &mut self.lists[index];
        name.line = name.line.take().or_else(|| list.line_for(engine, site));
        if let Some(line) = &name.line {
            list.add(line);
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
        Some(self.list_of(stored_list::file_name(module).into()))
    }

    fn list_of(&mut self, name: Arc<Path>) -> usize {
        *self.by_name.entry(name).or_insert_with_key(|name| {
            let stored_as =
                if self.part == 0 { name.to_path_buf() } else { name.join(self.part.to_string()) };
            let (name, lines, unwritten) = (name.clone(), HashMap::default(), Vec::new());
            self.lists.push(List { name, stored_as, lines, unwritten, written_size: 0 });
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
    fn a_line_never_starts_after_its_site() {
        assert_eq!(start_of_line(0x123, 0x40_0123, 0x40_0100), 0x100);
        assert_eq!(start_of_line(0xff, 0x40_00ff, 0x40_0100), 0xff);
    }

    #[test]
    fn lists_of_ended_binaries_are_dropped_and_their_names_stay_in_the_file() {
        let (mut names, mut files) = (Names::default(), StoredFiles::default());
        for round in 0..100 {
            let binary = if round % 40 == 0 { "again".into() } else { format!("once{round}") };
            let list = names.list_of(PathBuf::from(binary).into());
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

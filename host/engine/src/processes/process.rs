//! One process's mappings, and what earlier ones say about later ones.
//!
//! The kernel records no `munmap`. A mapping is known to be gone only when another takes its place.

use super::files::Files;
use super::space::AddressSpace;
use super::tree::{Mapping, MappingTree};
use crate::images::module::{Module, ModuleKind};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::address::ProcessAddress;

/// Huge pages are at least this large on every architecture.
const HUGE_PAGE_ALIGNMENT: u64 = 1 << 20;

/// Tells a process from the others that have had its pid, and from itself before an exec.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcessKey {
    pub pid: u32,
    pub start_time: u64,
}

#[derive(Default)]
pub struct Process {
    pub space: Arc<AddressSpace>,
    /// The time of its fork or exec; 0 if that was before the recording.
    pub start_time: u64,
    /// Whether it has anonymous code.
    pub has_jit_code: bool,
    /// The code of files over which data has been mapped.
    covered: MappingTree,
    /// Libraries at addresses that others take turns at, as `dlopen` and `dlclose` make them.
    transient: MappingTree,
    /// The mappings that are known to come later, by their start.
    upcoming: BTreeMap<ProcessAddress, Upcoming>,
}

struct Upcoming {
    end: ProcessAddress,
    time: u64,
}

impl Process {
    pub fn started_at(start_time: u64) -> Self {
        Self { start_time, ..Self::default() }
    }

    pub fn fork(&self, start_time: u64) -> Self {
        Self {
            space: self.space.clone(),
            start_time,
            has_jit_code: self.has_jit_code,
            covered: self.covered.clone(),
            transient: self.transient.clone(),
            upcoming: BTreeMap::new(),
        }
    }

    /// Lets go of the modules that are no longer mapped.
    pub fn forget_history(&mut self) {
        self.covered = MappingTree::default();
        self.transient = MappingTree::default();
        self.upcoming.clear();
    }

    pub fn map_data(&mut self, range: &Range<ProcessAddress>) {
        let replaced: Vec<_> = self.space.within(range).collect();
        if replaced.is_empty() {
            return;
        }
        Arc::make_mut(&mut self.space).remove(range);
        for old in replaced {
            if !old.module.is_jit {
                self.covered.insert(old);
            }
        }
        self.transient.remove(range);
    }

    pub fn map_code(&mut self, mapping: Mapping, time: u64, files: Option<&dyn Files>) {
        let (range, module) = (&mapping.range, &mapping.module);
        let is_anonymous = matches!(module.kind, ModuleKind::Anonymous { .. });
        let moved_text = match files {
            Some(files) if is_anonymous => self.moved_text(range, files),
            _ => Vec::new(),
        };
        self.has_jit_code |= is_anonymous;
        let is_library = self.is_unloadable(module) && module.kind == ModuleKind::File;
        if is_library && self.is_contested(&mapping, time) {
            self.transient.insert(mapping.clone());
        } else if !is_library {
            self.transient.remove(range);
        }
        self.covered.remove(range);
        let space = Arc::make_mut(&mut self.space);
        // V8 maps part of its program a second time, and lists that in its jitdump.
        if is_library {
            space.jitdump_functions_mut().remove(range);
        }
        space.insert(mapping);
        for text in moved_text {
            space.insert(text);
        }
    }

    /// The text that new anonymous memory is a copy of. Programs move theirs onto huge pages that
    /// way. But a JIT compiler may also get the addresses of a library that has been unloaded.
    fn moved_text(&self, range: &Range<ProcessAddress>, files: &dyn Files) -> Vec<Mapping> {
        let is_huge = (range.start.0 | range.end.0).is_multiple_of(HUGE_PAGE_ALIGNMENT);
        let is_still_loaded = |old: &Mapping| {
            let is_needed = |program: &Arc<Module>| files.is_needed(program, &old.module);
            self.space.is_program(&old.module)
                || (is_huge && old.range == *range)
                || self.space.program.as_ref().is_some_and(is_needed)
        };
        let mut pieces = Vec::from_iter(self.space.within(range).chain(self.covered.within(range)));
        if pieces.is_empty() {
            // In a process that was found running, only the part before the copy is still the file's.
            if let Some(before) = self.space.last_starting_by(range.start)
                && before.range.end == range.start
            {
                pieces.push(before.over(range.clone()));
            }
        }
        pieces.retain(|old| {
            old.module.kind == ModuleKind::File
                && files.is_text(&old.module, old.offset)
                && is_still_loaded(old)
        });
        pieces
    }

    /// Whether `dlclose` could unload a module. The program and the loader stay, though the kernel
    /// maps them with gaps in which libraries may come and go.
    fn is_unloadable(&self, module: &Module) -> bool {
        matches!(module.kind, ModuleKind::File | ModuleKind::Unknown)
            && !module.is_jit
            && !self.space.is_program(module)
            && !module.is_loader()
    }

    /// Whether a library has had some of a mapping's addresses, or will have.
    fn is_contested(&mut self, new: &Mapping, time: u64) -> bool {
        let range = &new.range;
        if self.upcoming.get(&range.start).is_some_and(|upcoming| upcoming.time <= time) {
            self.upcoming.remove(&range.start);
        }
        let later = self.upcoming.range(..range.end).next_back();
        if later.is_some_and(|(_, later)| later.end > range.start && later.time > time) {
            return true;
        }
        // A change of protection maps the same file again, but with no data in between.
        let others = self.space.within(range).filter(|old| old.module.id != new.module.id);
        let mut earlier = others.chain(self.covered.within(range));
        earlier.any(|old| self.is_unloadable(&old.module))
    }

    /// Notes that a file's code will be mapped here at a later time.
    pub fn expect_mapping(&mut self, range: Range<ProcessAddress>, time: u64) {
        let present = self.space.within(&range).filter(|old| self.is_unloadable(&old.module));
        let wholes = present.filter_map(|part| self.space.last_starting_by(part.range.start));
        for whole in Vec::from_iter(wholes.cloned()) {
            self.transient.insert(whole);
        }
        self.upcoming.insert(range.start, Upcoming { end: range.end, time });
    }

    pub fn has_transient_libraries(&self) -> bool {
        !self.transient.is_empty()
    }

    /// Lost records may have put other libraries in place of the transient ones.
    pub fn replace_transient_libraries(&mut self, placeholder: &Arc<Module>) {
        for library in std::mem::take(&mut self.transient).iter() {
            let module = placeholder.clone();
            Arc::make_mut(&mut self.space).insert(Mapping { module, ..library.clone() });
        }
    }
}

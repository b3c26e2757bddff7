//! Images, unwind rules, symbols and warnings, put together once for every source of samples.

mod file_state;
mod jit_logs;
mod live;
mod retention;
mod settings;
#[cfg(test)]
mod tests;

pub use live::Live;
pub use settings::Settings;

use crate::description::Description;
use crate::description::language_frames::LanguageFrame;
use crate::images::{Binary, Images, Locator, Machine, Missing};
use crate::plugins::Plugins;
use crate::processes::{LocatedFiles, Module, Processes, Task};
use crate::stacks::tail_calls::{TailCallCache, TailCalls};
use crate::symbols::{Symbolized, Symbolizer, language, stored_list};
use crate::unwind::{CallStack, FrameRegisters, SiteId, SiteKind, SiteTable, Sites, Walker};
use anyhow::Result;
use settings::DEFAULT_MAX_DEPTH;
use std::collections::BTreeSet;
use std::sync::Arc;
use xunwind_model::address::{ElfAddress, FileOffset};
use xunwind_model::build_id::BuildId;
use xunwind_model::sample::Sample;
use xunwind_model::warnings::Warnings;

/// The threads that analyse need a large stack, since demangling and DWARF expressions recurse.
pub const THREAD_STACK_SIZE: usize = 16 << 20;

/// How many of the binaries that could not be used get a warning of their own.
const LISTED_BINARIES: usize = 10;

/// Everything that is worked out once about one machine's code. Any number of threads share it.
pub struct Engine {
    images: Images,
    symbolizer: Symbolizer,
    warnings: Arc<Warnings>,
    sites: SiteTable,
    max_depth: usize,
}

impl Engine {
    /// An engine for the samples of `processes`, to which the caller applies the source's changes.
    pub fn new(
        input: Description,
        processes: &mut Processes,
        plugins: Arc<Plugins>,
        settings: &Settings,
    ) -> Result<Self> {
        let warnings = Arc::<Warnings>::default();
        let mut machine = Machine::undeclared(plugins, warnings.clone());
        machine.declare(&input, settings.arch.as_deref())?;
        let (attachments, big_endian) = (input.attachments.clone(), input.big_endian);
        processes.modules.embedded = attachments.embedded.clone();
        let locator = Locator::for_recording(settings.paths.clone(), attachments, warnings.clone());
        let locator = Arc::new(locator);
        processes.files = Some(Box::new(LocatedFiles::new(locator.clone(), &input)));
        Ok(Self {
            images: Images::new(machine, locator, processes.modules.list.clone()),
            symbolizer: Symbolizer::new(settings.symbols, warnings.clone()),
            sites: SiteTable::new(&mut processes.modules, big_endian),
            max_depth: settings.max_depth.unwrap_or(DEFAULT_MAX_DEPTH),
            warnings,
        })
    }

    #[inline]
    pub fn images(&self) -> &Images {
        &self.images
    }

    pub fn symbolizer(&self) -> &Symbolizer {
        &self.symbolizer
    }

    /// See [`Symbolizer::later_stored_files`].
    pub fn later_stored_files(&mut self) -> &mut crate::description::StoredFiles {
        self.symbolizer.later_stored_files()
    }

    pub fn warnings(&self) -> &Arc<Warnings> {
        &self.warnings
    }

    /// A sample's frames. `walker` has one thread's caches, and serves one engine only.
    #[inline]
    pub fn unwind<'a>(
        &self,
        walker: &'a mut Walker,
        task: &Task,
        sample: &Sample<'_>,
    ) -> &'a CallStack {
        walker.unwind(self.sites(), task, sample, self.max_depth)
    }

    /// The registers of a sample's frames, innermost first. Restored tail calls are not among them.
    pub fn frame_registers(&self, task: &Task, sample: &Sample<'_>) -> Vec<FrameRegisters> {
        Walker::default().frame_registers(self.sites(), task, sample, self.max_depth)
    }

    /// The address in its binary that the call before a site goes to, if that is a direct one.
    pub fn call_target(&self, site: SiteId) -> Option<u64> {
        self.sites.get(site).call_target(&self.images)
    }

    /// Whether a root is known to be where its thread began. Any other may be a coroutine's.
    pub fn starts_thread(&self, site: SiteId) -> bool {
        self.sites().starts_thread(site)
    }

    /// Adds to the walker's last stack the tail calls that DWARF's call sites prove. It is on only
    /// when inlined frames are, since both need the same debug information. `cache` serves one engine only.
    #[inline]
    pub fn restore_tail_calls<'a>(
        &self,
        walker: &'a mut Walker,
        cache: &mut TailCallCache,
    ) -> &'a CallStack {
        if self.symbolizer.options.inline {
            let pass = TailCalls { sites: self.sites(), symbolizer: &self.symbolizer };
            pass.restore(&mut walker.stack, cache);
            walker.stack.limit_to(self.max_depth);
        }
        &walker.stack
    }

    /// Which of the functions that are folded at a site it stands for, if that is known.
    pub fn folded_index(&self, site: SiteId) -> Option<u16> {
        self.sites.get(site).folded_index
    }

    pub fn is_tail_call(&self, site: SiteId) -> bool {
        self.sites.get(site).kind == SiteKind::TailCall
    }

    #[inline]
    fn sites(&self) -> Sites<'_> {
        Sites { table: &self.sites, images: &self.images }
    }

    /// Sites have the ids below this.
    pub fn wakers_module(&self) -> &Arc<Module> {
        &self.sites.wakers
    }

    pub fn site_count(&self) -> usize {
        self.sites.count()
    }

    #[inline]
    pub fn module_of(&self, site: SiteId) -> &Arc<Module> {
        &self.sites.get(site).module
    }

    /// Where a site is in its module. For a caller, that is its return address.
    pub fn offset_of(&self, site: SiteId) -> FileOffset {
        self.sites.get(site).offset
    }

    /// A site's binary, and its address in that.
    pub fn place(&self, site: SiteId) -> Option<(&Binary, ElfAddress)> {
        self.images.place(self.module_of(site), self.offset_of(site))
    }

    pub fn build_id(&self, site: SiteId) -> Option<&BuildId> {
        self.images.build_id(self.module_of(site))
    }

    /// Orders sites by what the input alone says. Their ids depend on the threads' timing.
    pub fn sort_key(&self, site: SiteId) -> impl Ord + use<> {
        let site = self.sites.get(site);
        (site.module.id, site.offset, site.kind, site.folded_index)
    }

    /// How far before a site its function and line are looked up: 1 for a return address, else 0.
    pub fn lookup_adjustment(&self, site: SiteId) -> u64 {
        self.sites().lookup_adjustment(site)
    }

    /// Where in its module a site's function and line are looked up.
    pub fn lookup_offset(&self, site: SiteId) -> FileOffset {
        self.offset_of(site) - self.lookup_adjustment(site)
    }

    /// What is subtracted from a frame's address before it is shown. As in perf, a recorded address
    /// stays as it is, and an unwound one lies inside its call.
    pub fn shown_adjustment(&self, site: SiteId) -> u64 {
        match self.sites.get(site).kind {
            SiteKind::Recorded => 0,
            _ => self.lookup_adjustment(site),
        }
    }

    /// Whether a site is a return address that follows no call in a file without a build id.
    pub fn suggests_wrong_binary(&self, site: SiteId) -> bool {
        self.sites().suggests_wrong_binary(site)
    }

    /// What is at a site: for a caller, at its call.
    pub fn symbolize(&self, site: SiteId) -> Symbolized {
        if let Some(frame) = self.language_frame(site) {
            return language::symbolized(&frame, self.symbolizer.options.inline);
        }
        let offset = self.lookup_offset(site);
        let (module, folded_index) = (self.module_of(site), self.folded_index(site));
        let called = folded_index.and_then(|index| {
            let (binary, address) = self.images.place(module, offset)?;
            self.symbolizer.resolve_folded(module, binary, address.0, index.into())
        });
        called.unwrap_or_else(|| self.symbolizer.resolve(&self.images, module, offset))
    }

    /// What was read from a process for a site of a language's own.
    pub fn language_frame(&self, site: SiteId) -> Option<Arc<LanguageFrame>> {
        self.sites.language_frame(site)
    }

    /// The modules that have frames, in the order in which they got their first.
    pub fn modules_with_frames(&self) -> &boxcar::Vec<Arc<Module>> {
        &self.sites.modules
    }

    /// The warnings so far, then the binaries that were refused and the plugins that failed.
    pub fn take_warnings(&self) -> Vec<String> {
        let mut lines = self.warnings.take();
        let refused = self.refused_binaries();
        let more = refused.len().saturating_sub(LISTED_BINARIES);
        lines.extend(refused.into_iter().take(LISTED_BINARIES));
        if more > 0 {
            lines.push(format!("no binary for {more} more files: see `xunwind doctor`"));
        }
        for plugin in self.images.machine.plugins_in_use() {
            lines.extend(plugin.first_panic().map(ToString::to_string));
        }
        lines
    }

    /// Files that were there but could not be used, for modules that have frames.
    fn refused_binaries(&self) -> BTreeSet<String> {
        let mut lines = BTreeSet::new();
        for (_, module) in self.modules_with_frames() {
            let problem = match self.images.binary(module) {
                Ok(_) | Err(Missing::NotFound) => continue,
                Err(problem) => problem,
            };
            let id = module.build_id().map(|id| format!(" (build id {id})")).unwrap_or_default();
            let mut line = format!("no binary for {}{id}: {problem}", module.name);
            if self.images.stored_files().find(&stored_list::file_name(module)).is_some() {
                line.push_str("; the recording has its functions' names");
            }
            lines.insert(line);
        }
        lines
    }
}

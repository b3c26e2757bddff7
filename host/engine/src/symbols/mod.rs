//! From an address in a module to its function, its inlined frames and its source line.

mod binary;
pub mod dwarf;
mod embedded;
mod folded;
mod kallsyms;
mod kernel;
mod kernel_module;
pub mod language;
pub mod stored_list;

pub use kernel::KernelSymbols;
pub use xunwind_demangle::demangle;

use crate::description::language_frames::{self, LanguageFrame};
use crate::description::{Attachments, StoredFiles};
use crate::images::{Binary, Images};
use crate::processes::unsampled;
use crate::processes::{Module, ModuleId, ModuleKind};
use foldhash::HashMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use xunwind_debuginfo::dwarf::{DebugInfo, Detail, DieId};
use xunwind_debuginfo::symbol_list::SymbolList;
use xunwind_model::address::FileOffset;
use xunwind_model::memo::{DenseMemo, Memo};
use xunwind_model::text::printable;
use xunwind_model::warnings::Warnings;

/// A line of source code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct SourceLine {
    /// The path that the compiler saw.
    pub file: Arc<str>,
    /// From 1.
    pub line: u32,
}

impl SourceLine {
    #[doc(hidden)]
    pub fn new(file: Arc<str>, line: u32) -> Self {
        Self { file, line }
    }
}

/// One of the functions that are running at an address, and where in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scope {
    /// Its name, if a symbol or the debug information gives one.
    pub name: Option<Arc<str>>,
    /// The line that it is at, if lines were asked for.
    pub line: Option<SourceLine>,
    /// For a function with internal linkage, the file that tells it from others of its name.
    #[doc(hidden)]
    pub declared_in: Option<Arc<str>>,
}

/// All that is known of the code at one address.
#[derive(Clone, Debug)]
pub struct Symbolized {
    /// As the binary states it; without a binary, the offset in the module.
    pub address: u64,
    /// The start of the real function, in the same terms. CFI may give it where no symbol does.
    pub function_start: Option<u64>,
    /// The size of the real function's code, if its binary tells it.
    pub function_size: Option<NonZeroU32>,
    /// The real function.
    pub function: Scope,
    /// The functions that were inlined into it here, innermost first.
    pub inlined: Vec<Scope>,
}

#[derive(Clone, Copy, Debug)]
pub struct SymbolOptions {
    pub inline: bool,
    pub demangle: bool,
    /// Whether functions of the same name are told apart, which perf does not do. An inlined one
    /// without a linkage name then gets its scopes, and a static one its file.
    pub qualify: bool,
    /// How much of the debug information is opened.
    pub detail: Detail,
}

/// Names addresses, and caches the tables and names that this takes.
pub struct Symbolizer {
    pub options: SymbolOptions,
    warnings: Arc<Warnings>,
    debug_info: DenseMemo<Option<DebugInfo>>,
    kernel: OnceLock<Option<KernelSymbols>>,
    lists: DenseMemo<Option<Box<SymbolList>>>,
    /// By module, the stored list of a language's own frames.
    language_frames: DenseMemo<HashMap<u64, LanguageFrame>>,
    /// What a recording that is still being made has kept since it was opened.
    stored_later: StoredFiles,
    /// By the raw name's address and length. Binaries and lists stay in memory as long as this does.
    names: Memo<(usize, usize), Arc<str>>,
    /// The functions that DWARF describes, without lines.
    scopes: Memo<(ModuleId, DieId), Scope>,
    /// By their start, the names of the functions that share their code.
    folded_names: Memo<(ModuleId, u64), Option<Arc<str>>>,
}

impl Symbolizer {
    pub fn new(options: SymbolOptions, warnings: Arc<Warnings>) -> Self {
        let (debug_info, kernel, lists, names, scopes, folded_names) = Default::default();
        let stored_later = StoredFiles::default();
        Self {
            options,
            warnings,
            debug_info,
            kernel,
            lists,
            language_frames: DenseMemo::default(),
            stored_later,
            names,
            scopes,
            folded_names,
        }
    }

    /// For adding to them. The lists are read again when they are next needed.
    pub fn later_stored_files(&mut self) -> &mut StoredFiles {
        (self.lists, self.language_frames, self.names) = Default::default();
        &mut self.stored_later
    }

    /// For a caller, `offset` must already point into the call.
    pub fn resolve(&self, images: &Images, module: &Module, offset: FileOffset) -> Symbolized {
        if let Some(frame) = self.stored_language_frame(images, module, offset.0) {
            return language::symbolized(frame, self.options.inline);
        }
        let (place, offset) = (images.place(module, offset), offset.0);
        let mut symbolized = match place {
            Some((binary, address)) => self.resolve_in(module, binary, address.0),
            None => Symbolized {
                address: offset,
                function_start: None,
                function_size: None,
                function: Scope::default(),
                inlined: Vec::new(),
            },
        };
        if symbolized.function.name.is_none()
            && let Some((name, start)) = self.listed(images, module, offset)
        {
            let distance = offset.wrapping_sub(start);
            symbolized.function_start = Some(symbolized.address.wrapping_sub(distance));
            symbolized.function.name = Some(name);
        }
        symbolized
    }

    fn stored_language_frame(
        &self,
        images: &Images,
        module: &Module,
        id: u64,
    ) -> Option<&LanguageFrame> {
        module.language()?;
        let read = || {
            let files = [images.stored_files(), &self.stored_later];
            let text = files.into_iter().find_map(|files| stored_list::text(files, module));
            language_frames::parse_list(&text.unwrap_or_default())
        };
        self.language_frames.get(module.id, read).get(&id)
    }

    /// The name and the start of a function that no binary names.
    fn listed(&self, images: &Images, module: &Module, offset: u64) -> Option<(Arc<str>, u64)> {
        if module.language().is_some() {
            return None;
        }
        if module.is_unsampled() {
            return Some((unsampled::name_at(offset).into(), offset));
        }
        let in_kernel = match module.kind {
            ModuleKind::KernelFunction { start } => Some((module.name.as_bytes(), start)),
            _ if needs_kallsyms(images, module) => {
                self.kernel(images).and_then(|list| list.at(module, offset))
            }
            _ => None,
        };
        if let Some((name, start)) = in_kernel {
            return Some((self.name(name), start));
        }
        let found = self.list(images, module)?.at(offset);
        let (name, start) = found.first().map(|(name, range)| (*name, range.start))?;
        let is_perf_map = matches!(module.kind, ModuleKind::Anonymous { .. });
        let older = found.iter().map(|(other, _)| *other).find(|other| *other != name);
        let Some(older) = older.filter(|_| is_perf_map) else {
            return Some((self.name(name), start));
        };
        // A perf map has no times, so where code was replaced it cannot tell which was running.
        let has_more = found.iter().any(|(other, _)| *other != name && *other != older);
        let more = if has_more { " | ..." } else { "" };
        Some((format!("{} | {}{more}", self.name(name), self.name(older)).into(), start))
    }

    fn list<'a>(&'a self, images: &'a Images, module: &Module) -> Option<&'a SymbolList> {
        let locator = &images.locator;
        let from_file = || match module.kind {
            ModuleKind::KernelModule { start } => {
                kernel_module::list(&locator.kernel_module(module)?, start)
            }
            _ => None,
        };
        let Attachments { embedded, stored, .. } = &locator.attachments;
        let from_stored = || {
            stored_list::list(stored, module)
                .or_else(|| stored_list::list(&self.stored_later, module))
        };
        let embedded = || embedded::list(embedded, module).or_else(from_stored);
        let other =
            || self.lists.get(module.id, || from_file().or_else(embedded).map(Box::new)).as_deref();
        images.perf_map(module).or_else(other)
    }

    /// Does the slow part of a module's first lookup, so that several can be opened at once.
    pub fn prepare(&self, images: &Images, module: &Module) {
        match images.binary(module) {
            Ok(binary) => {
                if binary.symbols().go.is_none() {
                    self.wanted_debug_info(module, binary);
                }
            }
            Err(_) if needs_kallsyms(images, module) => _ = self.kernel(images),
            Err(_) => {}
        }
    }

    /// Each table that has been consulted for a module's functions, and the file that has it.
    pub fn sources<'a>(&'a self, images: &'a Images, module: &Module) -> Vec<(&'a str, &'a Path)> {
        let mut sources = Vec::new();
        if let Ok(binary) = images.binary(module) {
            let tables = binary.symbols().sources.iter();
            sources.extend(tables.map(|table| (table.section_name(), &*table.file().path)));
            if binary.symbols().go.is_some() {
                sources.push((".gopclntab", &*binary.file.path));
            }
            if binary.jit.is_some() {
                sources.push(("jitdump", &*binary.file.path));
            }
        }
        if module.is_kernel()
            && let Some(Some(kallsyms)) = self.kernel.get()
        {
            sources.push(("kallsyms", &*kallsyms.path));
        }
        let list = images.perf_map(module).or_else(|| self.lists.peek(module.id)?.as_deref());
        if let Some(list) = list {
            sources.push((list.kind, &*list.path));
        }
        sources
    }

    fn wanted_debug_info(&self, module: &Module, binary: &Binary) -> Option<&DebugInfo> {
        let is_wanted = self.options.inline || self.options.detail >= Detail::Lines;
        if is_wanted { self.debug_info(module, binary) } else { None }
    }

    /// `binary` must be the module's.
    pub fn debug_info(&self, module: &Module, binary: &Binary) -> Option<&DebugInfo> {
        if self.debug_info.peek(module.id).is_none() {
            dwarf::help_to_open(binary, self.options.detail);
        }
        self.debug_info.get(module.id, || dwarf::open(binary, self.options.detail)).as_ref()
    }

    /// The kernel's symbols, which are looked for on first use.
    pub fn kernel(&self, images: &Images) -> Option<&KernelSymbols> {
        let find = || match KernelSymbols::find(images) {
            Ok(symbols) => symbols,
            Err(error) => {
                self.warnings.add(format!("{error:#}"));
                None
            }
        };
        self.kernel.get_or_init(find).as_ref()
    }

    /// A symbol's name, as it is shown.
    pub fn name(&self, raw: &[u8]) -> Arc<str> {
        self.names.get((raw.as_ptr().addr(), raw.len()), || self.render(raw)).clone()
    }

    fn render(&self, raw: &[u8]) -> Arc<str> {
        if self.options.demangle { demangle(raw).into() } else { printable(raw).into() }
    }
}

fn needs_kallsyms(images: &Images, module: &Module) -> bool {
    module.is_kernel() && images.stored_files().find(&stored_list::file_name(module)).is_none()
}

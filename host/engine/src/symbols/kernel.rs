//! Naming kernel addresses from a kallsyms list.

use super::kallsyms::{Kallsyms, KernelSymbol};
use crate::description::Attachments;
use crate::images::Images;
use crate::processes::{Module, ModuleKind};
use anyhow::{Context, Result};
use bytes::Bytes;
use std::io::Read;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::mapped::{map_file, open_regular};
use xunwind_model::text::printable_path;

const MIN_PAGE_SIZE: u64 = 4096;

pub struct KernelSymbols {
    pub path: PathBuf,
    list: Kallsyms,
    /// How far the recorded kernel was from the list's addresses, which may be another boot's.
    slide: u64,
}

impl KernelSymbols {
    /// From `--kallsyms`, else the recording, else the cache, else this machine if it runs the
    /// recorded build.
    pub fn find(images: &Images) -> Result<Option<Self>> {
        let (kernel, locator) = (images.kernel(), &images.locator);
        let Attachments { kallsyms: kept, embedded, .. } = &locator.attachments;
        let given = locator.paths.kallsyms.as_ref().or(kept.as_ref());
        if let (None, Some(text)) = (given, &embedded.kallsyms) {
            // Without root, simpleperf copies a list of zeros.
            let symbols = Self::new(text.clone(), &embedded.origin, kernel);
            return Ok(usable(symbols, &embedded.origin));
        }
        // Another boot's list is of use only if the recording tells where the kernel lay.
        let placed = kernel.filter(|kernel| anchor_of(kernel).is_some());
        let cached = || locator.caches.find(placed?.build_id()?, "kallsyms");
        let running = || {
            let is_running = placed.is_some() && images.is_kernel_running();
            is_running.then(|| "/proc/kallsyms".into())
        };
        let Some(path) = given.cloned().or_else(cached).or_else(running) else {
            return Ok(placed.and_then(|kernel| Self::by_size(images, kernel)));
        };
        let symbols = Self::read(images, &path, kernel)
            .with_context(|| format!("no kernel symbols from {}", printable_path(&path)))?;
        Ok(Some(symbols))
    }

    /// Pipes and older compressed recordings have no build id for the kernel, but they map it from
    /// its anchor to the end of its text or data. That singles out a cached list.
    fn by_size(images: &Images, kernel: &Module) -> Option<Self> {
        let ModuleKind::Kernel { anchor_address, size, .. } = kernel.kind else { return None };
        // Some architectures round the size, and then other builds share it.
        let is_distinctive = size % MIN_PAGE_SIZE != 0 || images.has_chosen_cache();
        if kernel.build_id().is_some() || !is_distinctive {
            return None;
        }
        let has_size = |symbols: &Self| {
            let end = anchor_address.wrapping_add(size).wrapping_sub(symbols.slide);
            ["_etext", "_edata"]
                .iter()
                .any(|name| symbols.list.address_of(name.as_bytes()) == Some(end))
        };
        let paths = images.locator.caches.builds(&kernel.name, "kallsyms");
        let mut fitting = paths
            .iter()
            .filter_map(|path| usable(Self::read(images, path, Some(kernel)), path))
            .filter(has_size);
        let first = fitting.next()?;
        if fitting.next().is_some() {
            log::debug!("passed over the cached kallsyms lists: several fit the kernel's size");
            return None;
        }
        Some(first)
    }

    fn read(images: &Images, path: &Path, kernel: Option<&Module>) -> Result<Self> {
        let text = match images.locator.caches.member(path) {
            Some(text) => text,
            None => read_list(path)?,
        };
        Self::new(text, path, kernel)
    }

    fn new(text: Bytes, path: &Path, kernel: Option<&Module>) -> Result<Self> {
        let list = Kallsyms::parse(text)?;
        let mut slide = 0;
        if let Some((anchor, address)) = kernel.and_then(anchor_of) {
            let listed = list.address_of(anchor.as_bytes());
            slide = address.wrapping_sub(listed.with_context(|| format!("it lacks {anchor}"))?);
        }
        Ok(Self { path: path.into(), list, slide })
    }

    /// The name and the start of the function at a run-time address.
    pub fn at(&self, module: &Module, address: u64) -> Option<(&[u8], u64)> {
        if let ModuleKind::KernelModule { start } = module.kind {
            return self.in_module(module, start, address);
        }
        let symbol = self.list.at(address.wrapping_sub(self.slide))?;
        if symbol.module.is_some() {
            return None;
        }
        Some((symbol.name, symbol.address.wrapping_add(self.slide)))
    }

    /// As [`Self::at`], for a kernel module that was loaded at `start`.
    fn in_module(&self, module: &Module, start: u64, address: u64) -> Option<(&[u8], u64)> {
        let stem = module.short_name().trim_matches(['[', ']']).split(".ko").next()?;
        let name = stem.replace('-', "_");
        let is_in_module = |symbol: &KernelSymbol<'_>| symbol.module == Some(name.as_bytes());
        // Modules load elsewhere on each boot, so the list must have this one where the mapping is.
        let [first, before] = self.list.around(start);
        let starts_here = first
            .is_some_and(|symbol| is_in_module(&symbol) && symbol.address - start < MIN_PAGE_SIZE);
        let starts_earlier = before.is_some_and(|symbol| is_in_module(&symbol) && symbol.is_code);
        if self.slide != 0 || !starts_here || starts_earlier {
            return None;
        }
        let symbol = self.list.at(address)?;
        if !is_in_module(&symbol) || symbol.address < start {
            return None;
        }
        Some((symbol.name, symbol.address))
    }
}

/// For a list that the user did not ask for, and whose faults so deserve no warning.
fn usable(symbols: Result<KernelSymbols>, path: &Path) -> Option<KernelSymbols> {
    match symbols {
        Ok(symbols) => Some(symbols),
        Err(error) => {
            log::debug!("passed over the kernel's symbols in {}: {error:#}", printable_path(path));
            None
        }
    }
}

/// The symbol whose run-time address was recorded, and that address.
fn anchor_of(kernel: &Module) -> Option<(&str, u64)> {
    match &kernel.kind {
        ModuleKind::Kernel { anchor, anchor_address: address @ 1.., .. } if !anchor.is_empty() => {
            Some((anchor, *address))
        }
        _ => None,
    }
}

/// Files in /proc have no size and cannot be mapped.
fn read_list(path: &Path) -> std::io::Result<Bytes> {
    const MAX_SIZE: u64 = 256 << 20;
    /// Room that is not used costs nothing, and growing would copy the text again and again.
    const USUAL_SIZE: usize = 16 << 20;
    let file = open_regular(path)?;
    if file.metadata()?.len() > 0 {
        return map_file(path);
    }
    let mut text = Vec::with_capacity(USUAL_SIZE);
    file.take(MAX_SIZE).read_to_end(&mut text)?;
    Ok(text.into())
}

//! Naming kernel addresses from a kallsyms list.

use super::kallsyms::Kallsyms;
use crate::images::Images;
use crate::mapped::{map_file, open_regular};
use crate::processes::{Module, ModuleKind};
use crate::text::printable_path;
use anyhow::{Context, Result};
use bytes::Bytes;
use std::io::Read;
use std::path::{Path, PathBuf};

pub struct KernelSymbols {
    pub path: PathBuf,
    list: Kallsyms,
    /// How far the recorded kernel was from the list's addresses, which may be another boot's.
    slide: u64,
}

impl KernelSymbols {
    /// From `--kallsyms`, else the cache, else this machine if it runs the recorded build.
    pub fn find(images: &Images) -> Result<Option<Self>> {
        let kernel = images.kernel();
        let cached = || {
            let copies = images.locator.cached(kernel?.build_id()?, "kallsyms");
            copies.into_iter().find(|path| path.is_file())
        };
        let running = || images.is_kernel_running().then(|| "/proc/kallsyms".into());
        let Some(path) = images.locator.paths.kallsyms.clone().or_else(cached).or_else(running)
        else {
            return Ok(kernel.and_then(|kernel| Self::by_size(images, kernel)));
        };
        let symbols = Self::read(&path, kernel);
        symbols
            .map(Some)
            .with_context(|| format!("no kernel symbols from {}", printable_path(&path)))
    }

    /// Pipes and older compressed recordings have no build id for the kernel, but they map it from
    /// its anchor to the end of its text or data. That singles out a cached list.
    fn by_size(images: &Images, kernel: &Module) -> Option<Self> {
        let ModuleKind::Kernel { anchor_address, size, .. } = kernel.kind else { return None };
        // Some architectures round the size, and then other builds share it.
        let is_telling = size % 4096 != 0 || images.locator.paths.buildid_dir.is_some();
        if kernel.build_id().is_some() || !is_telling {
            return None;
        }
        let has_size = |symbols: &Self| {
            let end = anchor_address.wrapping_add(size).wrapping_sub(symbols.slide);
            ["_etext", "_edata"]
                .iter()
                .any(|name| symbols.list.address_of(name.as_bytes()) == Some(end))
        };
        let paths = images.locator.cached_builds(&kernel.name, "kallsyms");
        let mut fitting =
            paths.iter().filter_map(|path| Self::read(path, Some(kernel)).ok()).filter(has_size);
        fitting.next().filter(|_| fitting.next().is_none())
    }

    fn read(path: &Path, kernel: Option<&Module>) -> Result<Self> {
        let list = Kallsyms::parse(read_list(path)?)?;
        let slide = match kernel.map(|kernel| &kernel.kind) {
            Some(ModuleKind::Kernel { anchor, anchor_address: address @ 1.., .. })
                if !anchor.is_empty() =>
            {
                let listed = list.address_of(anchor.as_bytes());
                address.wrapping_sub(listed.with_context(|| format!("it lacks {anchor}"))?)
            }
            _ => 0,
        };
        Ok(Self { path: path.into(), list, slide })
    }

    /// The name and the start of the function at a run-time address.
    pub fn at(&self, module: &Module, address: u64) -> Option<(&[u8], u64)> {
        let ModuleKind::KernelModule { start } = module.kind else {
            let symbol = self.list.at(address.wrapping_sub(self.slide))?;
            return symbol
                .module
                .is_none()
                .then(|| (symbol.name, symbol.address.wrapping_add(self.slide)));
        };
        // Modules load elsewhere on each boot, so the list must agree with the mapping.
        let symbol =
            self.list.at(address).filter(|symbol| self.slide == 0 && symbol.address >= start)?;
        let stem =
            module.short_name().trim_matches(['[', ']']).split(".ko").next()?.replace('-', "_");
        (symbol.module? == stem.as_bytes()).then_some((symbol.name, symbol.address))
    }
}

/// Files in /proc have no size and cannot be mapped.
fn read_list(path: &Path) -> std::io::Result<Bytes> {
    const MAX_SIZE: u64 = 256 << 20;
    let file = open_regular(path)?;
    if file.metadata()?.len() > 0 {
        return map_file(path);
    }
    let mut text = Vec::new();
    file.take(MAX_SIZE).read_to_end(&mut text)?;
    Ok(text.into())
}

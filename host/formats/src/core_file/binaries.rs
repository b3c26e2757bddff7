//! Finding the files that a crashed process had mapped, and telling them from other builds.

use super::notes::{Notes, auxv};
use crate::snapshot::{SavedMemory, search};
use anyhow::{Context, Result};
use object::elf;
use std::path::Path;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_engine::images::{Locator, Mismatch, Missing};
use xunwind_model::text::{path_from, printable_path};

/// The program headers and the build id lie within this many bytes of a file's start.
const HEADERS_SIZE: u64 = 16 << 10;
/// Stripping changes the ELF header, which is at most this long, and nothing else that is loaded.
const ELF_HEADER_SIZE: usize = 64;
const SMALLEST_PAGE_SIZE: u64 = 4096;

pub struct Binaries<'a> {
    core: &'a Path,
    pub locator: &'a Locator,
    pub notes: &'a Notes<'a>,
    pub memory: &'a SavedMemory,
    /// What `--exe` names.
    pub program: Option<Arc<ElfFile>>,
}

impl<'a> Binaries<'a> {
    pub fn new(
        core: &'a Path,
        locator: &'a Locator,
        notes: &'a Notes<'a>,
        memory: &'a SavedMemory,
        program: Option<&Path>,
    ) -> Result<Self> {
        let open = |path: &Path| {
            let file = ElfFile::open(path);
            file.map(Arc::new).with_context(|| format!("--exe {}", printable_path(path)))
        };
        Ok(Self { core, locator, notes, memory, program: program.map(open).transpose()? })
    }

    pub fn page_size(&self) -> u64 {
        let stated = self.notes.auxv(auxv::PAGESZ).filter(|size| size.is_power_of_two());
        stated.unwrap_or(SMALLEST_PAGE_SIZE).max(SMALLEST_PAGE_SIZE)
    }

    /// The headers of the file that starts at `address`, if the core has its first page.
    pub fn headers_at(&self, address: u64) -> Option<ElfFile> {
        ElfFile::parse(self.memory.slice(address, HEADERS_SIZE), Path::new("")).ok()
    }

    /// The file of this name, unless the core's copy of its `headers` shows it to be another build.
    pub fn find(&self, name: &[u8], headers: Option<&ElfFile>) -> Result<Arc<ElfFile>, Missing> {
        // A relative name counts from the process's working folder, where cores are usually dumped.
        let path = path_from(name);
        let beside = if path.is_relative() { self.open_beside_core(&path) } else { None };
        let is_in_place = beside.is_some() || self.locator.paths.symfs.is_empty();
        let id = headers.and_then(|headers| headers.build_id.clone());
        let file = match beside.filter(|file| id.as_ref().is_none_or(|id| file.is_build(id))) {
            Some(file) => file,
            None => search(self.locator, name, id)?,
        };
        let modified = |path: &Path| path.metadata().and_then(|status| status.modified()).ok();
        let times = modified(&file.path).zip(modified(self.core));
        let is_newer_than_core = times.is_some_and(|(built, dumped)| built > dumped);
        let is_at_own_path =
            is_in_place && file.path.ends_with(path.strip_prefix(".").unwrap_or(&path));
        // Without headers to compare, only its time can show that the file was replaced.
        if headers.is_none() && is_at_own_path && is_newer_than_core {
            return Err(other_file(&file, Mismatch::Time));
        }
        check(file.into(), headers)
    }

    fn open_beside_core(&self, name: &Path) -> Option<ElfFile> {
        let path = self.core.with_file_name(name);
        match ElfFile::open(&path) {
            Ok(file) => Some(file),
            Err(error) => {
                log::debug!("passed over {}: {error}", printable_path(&path));
                None
            }
        }
    }
}

/// Compares a file with the core's copy of its first page, if there is one.
pub fn check(file: Arc<ElfFile>, headers: Option<&ElfFile>) -> Result<Arc<ElfFile>, Missing> {
    let Some(headers) = headers else { return Ok(file) };
    match &headers.build_id {
        Some(id) if file.is_build(id) => Ok(file),
        Some(_) => {
            Err(Missing::BuildIdDiffers { path: file.path.clone(), found: file.build_id.clone() })
        }
        None if starts_alike(&file, headers) => Ok(file),
        None => Err(other_file(&file, Mismatch::Contents)),
    }
}

pub fn other_file(file: &ElfFile, mismatch: Mismatch) -> Missing {
    Missing::AnotherFile { path: file.path.clone(), mismatch }
}

fn starts_alike(file: &ElfFile, headers: &ElfFile) -> bool {
    // The loader may write to the dynamic section, which some ABIs put in the first page.
    let first = headers.loaded().next().map_or(0, |segment| segment.file.end);
    let dynamic = headers.segment(elf::PT_DYNAMIC).map_or(u64::MAX, |segment| segment.file.start);
    let size = first.min(dynamic).min(SMALLEST_PAGE_SIZE) as usize;
    let mut pairs = file.bytes.iter().zip(&headers.bytes).take(size).skip(ELF_HEADER_SIZE);
    file.entry == headers.entry && pairs.all(|(ours, theirs)| ours == theirs)
}

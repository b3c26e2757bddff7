//! The files that hold a binary's debug information, and the sections of them that are read.

use super::Reader;
use crate::cache::Cache;
use crate::chunks::Chunks;
use crate::compression::crc32;
use crate::elf::{ElfFile, Section};
use gimli::{DwarfFileType, SectionId};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use xunwind_model::wire::gimli_endian;

/// What the debug information is opened for. Each level adds sections that may need decompressing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Functions,
    Lines,
    Variables,
}

impl Detail {
    fn needs(self, section: SectionId) -> bool {
        use SectionId::*;
        match section {
            DebugLine => self >= Self::Lines,
            DebugLoc | DebugLocLists | DebugTypes => self >= Self::Variables,
            DebugMacinfo | DebugMacro | DebugNames => false,
            _ => true,
        }
    }

    /// Decompresses or indexes the needed sections that no other thread has started on. Threads that
    /// all need one file can so share out its sections, rather than wait for the one that opens it.
    pub fn prepare_unclaimed(self, file: &ElfFile, cache: Option<&Cache>) {
        let Ok(_) = gimli::DwarfSections::load(|id| {
            if self.needs(id)
                && let Some(section) = file.section(id.name())
                && section.claim()
            {
                self.read(file, section, cache);
            }
            Ok::<_, Infallible>(())
        });
    }

    fn read<'a>(self, file: &ElfFile, section: &'a Section, cache: Option<&Cache>) -> Reader<'a> {
        let endian = gimli_endian(file.big_endian);
        let has_units = matches!(section.name.as_str(), ".debug_info" | ".debug_types");
        // Types are found by going through whole units, whose pages would crowd out the others.
        let keeps_pages = self < Self::Variables;
        match section.chunks(has_units.then_some(endian), cache, keeps_pages) {
            Some(chunks) => Reader::of_chunks(chunks, endian),
            None => Reader::new(section.bytes(), endian),
        }
    }
}

/// Knows where on this machine the files of a binary's split DWARF may be.
pub trait SplitFileFinder: Send + Sync {
    /// The paths to try for the binary's `.dwp` file.
    fn package_paths(&self) -> Vec<PathBuf>;

    /// The paths to try for the `.dwo` file that the compiler wrote to `compiled_path`.
    fn dwo_paths(&self, compiled_path: &Path) -> Vec<PathBuf>;

    /// Called for each skeleton unit whose split unit is in none of those files.
    fn report_missing(&self);
}

/// The files that a binary's units are read from.
pub struct Files {
    pub(super) debug: Arc<ElfFile>,
    pub(super) supplement: Option<Arc<ElfFile>>,
    /// Takes the place of the chunks of `.debug_info` that the file holds for as long as it is open.
    pub(super) own_chunks: Option<Chunks>,
    /// The `.dwp` and `.dwo` files that have been opened so far.
    pub(super) split: boxcar::Vec<ElfFile>,
    pub(super) finder: Arc<dyn SplitFileFinder>,
    detail: Detail,
    cache: Option<Cache>,
    checksums: OnceLock<Vec<u32>>,
}

impl Files {
    /// `debug` has the `.debug_info`, and `supplement` what dwz has moved out of that.
    pub fn new(
        debug: Arc<ElfFile>,
        supplement: Option<ElfFile>,
        finder: Box<dyn SplitFileFinder>,
        detail: Detail,
        cache: Option<Cache>,
    ) -> Self {
        let (supplement, finder) = (supplement.map(Arc::new), finder.into());
        let (split, checksums) = Default::default();
        Self { debug, supplement, own_chunks: None, split, finder, detail, cache, checksums }
    }

    /// `None` unless `.debug_info` is read in chunks.
    pub(super) fn with_own_chunks(&self) -> Option<Self> {
        Some(Self {
            own_chunks: Some(self.unit_chunks()?.unread_copy()),
            debug: self.debug.clone(),
            supplement: self.supplement.clone(),
            split: boxcar::Vec::new(),
            finder: self.finder.clone(),
            detail: self.detail,
            cache: self.cache.clone(),
            checksums: OnceLock::new(),
        })
    }

    /// The cache, and the checksums of the sections that names and addresses come from. `None` unless
    /// `.debug_info` is read in chunks, since only then is a checksum at hand without reading it.
    pub(super) fn cache_and_checksums(&self) -> Option<(&Cache, &[u32])> {
        use SectionId::*;
        self.unit_chunks()?;
        let ids = [
            DebugInfo,
            DebugTypes,
            DebugAbbrev,
            DebugStr,
            DebugStrOffsets,
            DebugAddr,
            DebugRanges,
            DebugRngLists,
        ];
        let checksum = |file, id: SectionId| {
            let section = self.section(file, Some(id.name()).filter(|_| self.detail.needs(id)));
            section.chunks().map_or_else(|| crc32(section.slice()), Chunks::checksum)
        };
        let files = [&self.debug].into_iter().chain(&self.supplement);
        let checksums = files.flat_map(|file| ids.map(|id| checksum(file, id)));
        Some((self.cache.as_ref()?, self.checksums.get_or_init(|| checksums.collect())))
    }

    fn unit_chunks(&self) -> Option<&Chunks> {
        self.section(&self.debug, Some(SectionId::DebugInfo.name())).chunks()
    }

    /// The sections that are not needed are left empty.
    pub(super) fn load<'a>(
        &self,
        file: &'a ElfFile,
        kind: DwarfFileType,
    ) -> gimli::Dwarf<Reader<'a>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| {
            let name = if kind == DwarfFileType::Dwo { id.dwo_name() } else { Some(id.name()) };
            Ok::<_, Infallible>(self.section(file, name.filter(|_| self.detail.needs(id))))
        });
        dwarf
    }

    /// Empty if the file lacks it.
    pub(super) fn section<'a>(&self, file: &'a ElfFile, name: Option<&str>) -> Reader<'a> {
        match name.and_then(|name| file.section(name)) {
            Some(section) => self.detail.read(file, section, self.cache.as_ref()),
            None => Reader::new(&[], gimli_endian(file.big_endian)),
        }
    }
}

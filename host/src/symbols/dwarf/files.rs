//! The files that hold a binary's debug information, and the sections of them that are read.

use super::Reader;
use crate::images::Locator;
use gimli::{DwarfFileType, SectionId};
use std::convert::Infallible;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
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
    pub(super) fn needs(self, section: SectionId) -> bool {
        use SectionId::*;
        match section {
            DebugLine => self >= Self::Lines,
            DebugLoc | DebugLocLists | DebugTypes => self >= Self::Variables,
            DebugMacinfo | DebugMacro | DebugNames => false,
            _ => true,
        }
    }
}

/// The files that the index borrows from.
pub struct Files {
    pub(super) binary: Arc<ElfFile>,
    pub(super) recorded_path: std::path::PathBuf,
    pub(super) debug: Arc<ElfFile>,
    pub(super) supplement: Option<ElfFile>,
    pub(super) split: boxcar::Vec<ElfFile>,
    pub(super) locator: Arc<Locator>,
    pub(super) detail: Detail,
}

impl Files {
    /// The sections that are not needed are left empty.
    pub(super) fn load<'a>(
        &self,
        file: &'a ElfFile,
        kind: DwarfFileType,
    ) -> gimli::Dwarf<Reader<'a>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| {
            let name = if kind == DwarfFileType::Dwo { id.dwo_name() } else { Some(id.name()) };
            Ok::<_, Infallible>(section(file, name.filter(|_| self.detail.needs(id))))
        });
        dwarf
    }
}

/// Empty if the file lacks it.
pub fn section<'a>(file: &'a ElfFile, name: Option<&str>) -> Reader<'a> {
    let section = name.and_then(|name| file.section(name));
    Reader::new(section.map_or(&[], |section| section.bytes()), gimli_endian(file.big_endian))
}

//! DWARF debug information, read one unit and one function at a time, as addresses ask for them.
//!
//! All threads share one index, and the line tables stay closed unless lines are wanted. The
//! `addr2line` crate offers neither, so the lookups are built here on gimli.

mod functions;
mod lines;
mod ranges;
mod scopes;
mod split;
mod units;

pub use functions::InlinedCall;
pub use scopes::Qualifier;
pub use units::{Index, UnitId};

use crate::images::elf::ElfFile;
use crate::images::{Binary, Locator};
use crate::wire::gimli_endian;
use gimli::SectionId;
use std::convert::Infallible;
use std::sync::Arc;

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;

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
}

/// The files that the index borrows from.
pub struct Files {
    binary: Arc<ElfFile>,
    recorded_path: std::path::PathBuf,
    debug: Arc<ElfFile>,
    supplement: Option<ElfFile>,
    split: boxcar::Vec<ElfFile>,
    locator: Arc<Locator>,
    detail: Detail,
}

impl Files {
    /// A section that is absent or not needed is empty.
    fn section<'a>(
        &self,
        file: &'a ElfFile,
        id: SectionId,
        is_split: bool,
    ) -> Result<Reader<'a>, Infallible> {
        let name = if is_split { id.dwo_name() } else { Some(id.name()) };
        let section = name.filter(|_| self.detail.needs(id)).and_then(|name| file.section(name));
        Ok(Reader::new(section.map_or(&[], |it| it.bytes()), gimli_endian(file.big_endian)))
    }

    fn load<'a>(&self, file: &'a ElfFile, is_split: bool) -> gimli::Dwarf<Reader<'a>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| self.section(file, id, is_split));
        dwarf
    }
}

self_cell::self_cell! {
    struct Cell {
        owner: Files,
        #[not_covariant]
        dependent: Index,
    }
}

pub struct DebugInfo(Cell);

impl DebugInfo {
    /// Lets threads that need the same file share out its sections, rather than wait for one of them.
    pub fn help_to_open(binary: &Binary, detail: Detail) {
        let Some(file) = binary.file_with(".debug_info") else { return };
        let inflate = |id: SectionId| {
            file.section(id.name())
                .filter(|_| detail.needs(id))
                .inspect(|it| it.inflate_if_unclaimed());
            Ok::<_, Infallible>(())
        };
        let Ok(_) = gimli::DwarfSections::load(inflate);
    }

    pub fn open(binary: &Binary, detail: Detail) -> Option<Self> {
        let debug = binary.file_with(".debug_info")?.clone();
        let files = Files {
            binary: binary.file.clone(),
            recorded_path: binary.recorded_path.clone(),
            supplement: binary.locator.supplement(&debug),
            debug,
            split: boxcar::Vec::new(),
            locator: binary.locator.clone(),
            detail,
        };
        Some(Self(Cell::new(files, |files| Index::new(files))))
    }

    /// An index of the caller's own, for work that keeps references into it.
    pub fn new_index(&self) -> Index<'_> {
        Index::new(self.0.borrow_owner())
    }

    pub fn with_index<T>(&self, use_index: impl for<'a> FnOnce(&Index<'a>) -> T) -> T {
        self.0.with_dependent(|_, index| use_index(index))
    }
}

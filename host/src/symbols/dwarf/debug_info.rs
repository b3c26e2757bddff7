//! An index together with the files that it borrows from.

use super::Index;
use super::files::{Detail, Files};
use crate::images::Binary;
use gimli::SectionId;
use std::convert::Infallible;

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
                .inspect(|section| section.inflate_if_unclaimed());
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

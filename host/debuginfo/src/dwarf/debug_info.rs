//! One binary's debug information: its files, and the units that have been opened in them.

use super::files::Files;
use super::lines::FileNames;
use super::units::{UnitCaches, UnitId, Units};
use super::{DieId, Reader, UnitRef};
use crate::cache::Cache;
use gimli::AttributeValue;

self_cell::self_cell! {
    struct FilesAndUnits {
        owner: Files,
        #[not_covariant]
        dependent: Units,
    }
}

/// The debug information of one binary. Each unit is opened on first use, once for all threads.
pub struct DebugInfo(FilesAndUnits);

// `Units` borrows from the files beside it, so it can be reached only in a closure. These methods
// hide that from the rest of the layer.
impl DebugInfo {
    pub fn new(files: Files) -> Self {
        Self(FilesAndUnits::new(files, |files| Units::new(files)))
    }

    /// A copy that frees the units which were read through it when it is dropped. `None` unless they
    /// are inflated as they are read. Ids are the same in both.
    pub(super) fn with_own_chunks(&self) -> Option<Self> {
        self.0.borrow_owner().with_own_chunks().map(Self::new)
    }

    pub(super) fn cache_and_checksums(&self) -> Option<(&Cache, &[u32])> {
        self.0.borrow_owner().cache_and_checksums()
    }

    /// Where a unit is in its section.
    pub(super) fn offset_of(&self, id: UnitId) -> usize {
        self.0.with_dependent(|_, units| units.offset_of(id))
    }

    /// Every unit of the debug file.
    pub fn units(&self) -> impl Iterator<Item = UnitId> + use<> {
        (0..self.0.with_dependent(|_, units| units.own_count)).map(UnitId::at)
    }

    /// The units that claim to hold `address`.
    pub fn units_at(&self, address: u64) -> impl Iterator<Item = UnitId> {
        let listed = self.0.with_dependent(|_, units| &units.listed).at(address);
        // This opens every unit that `.debug_aranges` leaves out, so it waits until it is needed.
        let unlisted = move || self.0.with_dependent(|_, units| units.unlisted()).at(address);
        listed.chain(std::iter::once_with(unlisted).flatten())
    }

    /// The unit's entries: those of its `.dwo` file, if it has one. Its line program is not loaded.
    pub(super) fn unit(&self, id: UnitId) -> Option<UnitRef<'_>> {
        self.0.with_dependent(|_, units| {
            let unit = units.unit(id)?;
            // The references can be given a shorter lifetime, but gimli's pair of them cannot.
            Some(UnitRef::new(unit.dwarf, unit.unit))
        })
    }

    /// The entry that an attribute of an entry in `from` refers to.
    pub(super) fn follow(&self, from: UnitId, value: AttributeValue<Reader<'_>>) -> Option<DieId> {
        if let AttributeValue::UnitRef(offset) = value {
            return Some(DieId { unit: from, offset });
        }
        self.0.with_dependent(|_, units| units.follow_outside(from, value))
    }

    pub(super) fn caches(&self, id: UnitId) -> Option<&UnitCaches> {
        self.0.with_dependent(|_, units| units.caches(id))
    }

    pub(super) fn file_names(&self, id: UnitId) -> Option<&FileNames<'_>> {
        self.0.with_dependent(|_, units| units.file_names(id))
    }

    /// The unit as the debug file or the supplement has it. For split DWARF, that is the skeleton.
    pub(super) fn unsplit_unit(&self, id: UnitId) -> Option<UnitRef<'_>> {
        self.0.with_dependent(|_, units| {
            let unit = units.unsplit_unit(id)?;
            Some(UnitRef::new(unit.dwarf, unit.unit))
        })
    }
}

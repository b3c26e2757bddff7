//! DWARF debug information, read one unit and one function at a time, as addresses ask for them.
//!
//! All threads share one index, and the line tables stay closed unless lines are wanted. The
//! `addr2line` crate offers neither, so the lookups are built here on gimli.

mod call_sites;
mod debug_info;
mod entries;
mod files;
mod functions;
mod identity;
mod inlined;
mod lines;
mod qualifiers;
mod ranges;
mod scopes;
mod split;
mod unit;

pub use call_sites::{CallSite, Definition};
pub use debug_info::DebugInfo;
pub use entries::MAX_RANGES;
pub use files::Detail;
pub use identity::{Identity, MAX_REFERENCES};
pub use qualifiers::Qualifier;
pub use scopes::is_record;

use files::Files;
use foldhash::HashMap;
use functions::Functions;
use gimli::{AttributeValue, Dwarf, DwarfFileType, Unit, UnitHeader, UnitOffset, UnitRef};
use lines::{FileNames, LineTable};
use ranges::RangeMap;
use std::ops::Range;
use std::sync::OnceLock;
use unit::{open_unit, signed_type};

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;

/// A unit of the debug file or of its supplement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct UnitId {
    slot: u32,
    /// From 1, a type unit in the split file that the slot's unit stands for.
    part: u32,
}

/// A debugging information entry.
pub type EntryId = (UnitId, UnitOffset);

impl UnitId {
    fn at(slot: usize) -> Self {
        Self { slot: slot as u32, part: 0 }
    }

    fn slot(self) -> usize {
        self.slot as usize
    }
}

pub struct Index<'a> {
    files: &'a Files,
    dwarf: Dwarf<Reader<'a>>,
    package: OnceLock<Option<split::Package<'a>>>,
    /// The debug file's units, then the supplement's, then those of `.debug_types`; each by offset.
    slots: Vec<Slot<'a>>,
    own_count: usize,
    supplement: Range<usize>,
    /// The types that have a unit of their own.
    signatures: OnceLock<HashMap<gimli::DebugTypeSignature, EntryId>>,
    /// From `.debug_aranges`.
    listed: RangeMap<UnitId>,
    /// From the units that it leaves out, which must each be opened for that.
    unlisted: OnceLock<RangeMap<UnitId>>,
}

struct Slot<'a> {
    header: UnitHeader<Reader<'a>>,
    is_listed: bool,
    opened: OnceLock<Option<Box<Opened<'a>>>>,
}

struct Opened<'a> {
    /// In the debug file. For split DWARF, a skeleton.
    unit: Unit<Reader<'a>>,
    line_program: Option<gimli::DebugLineOffset>,
    split: OnceLock<Option<Box<split::SplitUnit<'a>>>>,
    functions: OnceLock<Functions>,
    file_names: OnceLock<Option<FileNames<'a>>>,
    lines: OnceLock<Option<LineTable>>,
}

impl<'a> Index<'a> {
    fn new(files: &'a Files) -> Self {
        let mut dwarf = files.load(&files.debug, DwarfFileType::Main);
        if let Some(supplement) = &files.supplement {
            dwarf.set_sup(files.load(supplement, DwarfFileType::Main));
        }
        let slot = |header| Slot { header, is_listed: false, opened: OnceLock::new() };
        let slots_of = |dwarf: &Dwarf<Reader<'a>>| dwarf.units().map_while(Result::ok).map(slot);
        let mut slots: Vec<_> = slots_of(&dwarf).collect();
        let mut ranges = Vec::new();
        for list in dwarf.debug_aranges.headers().map_while(Result::ok) {
            let offset = list.debug_info_offset().0;
            if let Ok(index) = slots.binary_search_by_key(&offset, |slot| slot.header.offset().0) {
                let entries = list.entries().map_while(Result::ok);
                ranges.extend(entries.map(|entry| (entry.range(), UnitId::at(index))));
                slots[index].is_listed = true;
            }
        }
        let own_count = slots.len();
        slots.extend(dwarf.sup().into_iter().flat_map(slots_of));
        let supplement = own_count..slots.len();
        slots.extend(dwarf.type_units().map_while(Result::ok).map(slot));
        let (package, signatures, unlisted) = Default::default();
        let listed = RangeMap::new(ranges);
        Self { files, dwarf, package, slots, own_count, supplement, signatures, listed, unlisted }
    }

    /// Every unit of the debug file.
    pub fn units(&self) -> impl Iterator<Item = UnitId> + use<> {
        (0..self.own_count).map(UnitId::at)
    }

    /// The units that claim to hold `address`.
    pub fn units_at(&self, address: u64) -> impl Iterator<Item = UnitId> {
        let unlisted = std::iter::once_with(move || self.unlisted().at(address));
        self.listed.at(address).chain(unlisted.flatten())
    }

    fn unlisted(&self) -> &RangeMap<UnitId> {
        self.unlisted.get_or_init(|| {
            let mut ranges = Vec::new();
            for id in self.units().filter(|id| !self.slots[id.slot()].is_listed) {
                let opened = open_unit(&self.dwarf, self.slots[id.slot()].header);
                let found = opened.and_then(|(unit, _)| self.dwarf.unit_ranges(&unit).ok());
                ranges.extend(
                    found.into_iter().flatten().map_while(Result::ok).map(|range| (range, id)),
                );
            }
            RangeMap::new(ranges)
        })
    }

    fn file_of(&self, id: UnitId) -> &Dwarf<Reader<'a>> {
        self.dwarf.sup().filter(|_| self.supplement.contains(&id.slot())).unwrap_or(&self.dwarf)
    }

    fn opened(&self, id: UnitId) -> Option<&Opened<'a>> {
        let slot = &self.slots[id.slot()];
        let open = || {
            let (unit, line_program) = open_unit(self.file_of(id), slot.header)?;
            let (split, functions, file_names, lines) = Default::default();
            Some(Box::new(Opened { unit, line_program, split, functions, file_names, lines }))
        };
        slot.opened.get_or_init(open).as_deref()
    }

    /// The unit's entries: those of its `.dwo` file, if it has one. Its line program is not loaded.
    pub fn unit(&self, id: UnitId) -> Option<UnitRef<'_, Reader<'a>>> {
        Some(match self.split(id) {
            Some(split) => split.part(self, id.part)?,
            None => UnitRef::new(self.file_of(id), &self.opened(id)?.unit),
        })
    }

    fn split(&self, id: UnitId) -> Option<&split::SplitUnit<'a>> {
        let opened = self.opened(id)?;
        opened.split.get_or_init(|| split::open(self, &opened.unit).map(Box::new)).as_deref()
    }

    fn signatures(&self) -> &HashMap<gimli::DebugTypeSignature, EntryId> {
        let signed = |(n, slot): (usize, &Slot<'a>)| {
            let (signature, offset) = signed_type(&slot.header)?;
            Some((signature, (UnitId::at(n), offset)))
        };
        self.signatures.get_or_init(|| self.slots.iter().enumerate().filter_map(signed).collect())
    }

    /// The entry that an attribute of an entry in `from` refers to.
    pub fn follow(&self, from: UnitId, reference: AttributeValue<Reader<'a>>) -> Option<EntryId> {
        let (offset, in_supplement) = match reference {
            AttributeValue::UnitRef(offset) => return Some((from, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                (offset, self.supplement.contains(&from.slot()))
            }
            AttributeValue::DebugInfoRefSup(offset) => (offset, true),
            AttributeValue::DebugTypesRef(signature) => {
                let in_split = || {
                    let (part, offset) = self.split(from)?.find_type(self, signature)?;
                    Some((UnitId { part, ..from }, offset))
                };
                return in_split().or_else(|| self.signatures().get(&signature).copied());
            }
            _ => return None,
        };
        let unit = self.unit(from)?;
        if unit.dwarf.file_type == DwarfFileType::Dwo {
            return Some((from, offset.to_unit_offset(&unit.header)?));
        }
        let ids = if in_supplement { self.supplement.clone() } else { 0..self.own_count };
        let before =
            self.slots[ids.clone()].partition_point(|slot| slot.header.offset().0 <= offset.0);
        let id = ids.start + before.checked_sub(1)?;
        Some((UnitId::at(id), offset.to_unit_offset(&self.slots[id].header)?))
    }
}

//! The units of a debug file and of its supplement, and the references between them.

use super::files::Files;
use super::functions::Functions;
use super::header::{open_unit, open_without_names, signed_type};
use super::lines::{FileNames, LineTable};
use super::ranges::RangeMap;
use super::split::{self, Package, SplitUnit};
use super::{DieId, Reader};
use foldhash::HashMap;
use gimli::{
    AttributeValue, DebugInfoOffset, DebugLine, DebugLineOffset, DebugTypeSignature, Dwarf,
    DwarfFileType, SectionId, Unit, UnitHeader, UnitRef,
};
use std::ops::Range;
use std::sync::OnceLock;
use xunwind_model::wire::gimli_endian;

/// A unit of the debug file, of its supplement or of a split file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct UnitId {
    slot: u32,
    /// 0 for the slot's own unit. From 1, a type unit in the split file which that unit stands for.
    part: u32,
}

impl UnitId {
    pub(super) fn at(slot: usize) -> Self {
        Self { slot: slot as u32, part: 0 }
    }

    pub(super) fn slot(self) -> usize {
        self.slot as usize
    }
}

pub struct Units<'a> {
    pub files: &'a Files,
    pub dwarf: Dwarf<Reader<'a>>,
    pub package: OnceLock<Option<Package<'a>>>,
    /// The debug file's units, then the supplement's, then those of `.debug_types`; each by offset.
    slots: Vec<Slot<'a>>,
    /// How many of the slots are the debug file's.
    pub own_count: usize,
    /// The slots that are the supplement's.
    supplement: Range<usize>,
    /// The types that have a unit of their own.
    signatures: OnceLock<HashMap<DebugTypeSignature, DieId>>,
    /// The addresses of the units that `.debug_aranges` lists.
    pub listed: RangeMap<UnitId>,
    /// The addresses of the other units.
    unlisted: OnceLock<RangeMap<UnitId>>,
}

struct Slot<'a> {
    header: UnitHeader<Reader<'a>>,
    is_listed: bool,
    opened: OnceLock<Option<Box<OpenedUnit<'a>>>>,
}

struct OpenedUnit<'a> {
    /// For split DWARF, this is the skeleton.
    unit: Unit<Reader<'a>>,
    line_program: Option<DebugLineOffset>,
    split: OnceLock<Option<Box<SplitUnit<'a>>>>,
    file_names: OnceLock<Option<FileNames<'a>>>,
    caches: UnitCaches,
}

/// What is worked out from a unit on first use.
#[derive(Default)]
pub struct UnitCaches {
    pub functions: OnceLock<Functions>,
    pub lines: OnceLock<Option<LineTable>>,
}

impl<'a> Units<'a> {
    pub fn new(files: &'a Files) -> Self {
        let mut dwarf = files.load(&files.debug, DwarfFileType::Main);
        if let Some(chunks) = &files.own_chunks {
            dwarf.debug_info =
                Reader::of_chunks(chunks, gimli_endian(files.debug.big_endian)).into();
        }
        if let Some(supplement) = &files.supplement {
            dwarf.set_sup(files.load(supplement, DwarfFileType::Main));
        }
        let slot = |header| Slot { header, is_listed: false, opened: OnceLock::new() };
        let mut slots: Vec<_> = dwarf.units().map_while(Result::ok).map(slot).collect();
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
        if let Some(supplement) = dwarf.sup() {
            slots.extend(supplement.units().map_while(Result::ok).map(slot));
        }
        let supplement = own_count..slots.len();
        slots.extend(dwarf.type_units().map_while(Result::ok).map(slot));
        Self {
            files,
            dwarf,
            package: OnceLock::new(),
            slots,
            own_count,
            supplement,
            signatures: OnceLock::new(),
            listed: RangeMap::new(ranges),
            unlisted: OnceLock::new(),
        }
    }

    pub fn unlisted(&self) -> &RangeMap<UnitId> {
        self.unlisted.get_or_init(|| {
            let mut ranges = Vec::new();
            for (index, slot) in self.slots[..self.own_count].iter().enumerate() {
                // The unit is closed again, since most units are never asked about.
                if !slot.is_listed
                    && let Some((unit, _)) = open_without_names(&self.dwarf, slot.header)
                    && let Ok(own) = self.dwarf.unit_ranges(&unit)
                {
                    ranges
                        .extend(own.map_while(Result::ok).map(|range| (range, UnitId::at(index))));
                }
            }
            RangeMap::new(ranges)
        })
    }

    pub fn unit(&self, id: UnitId) -> Option<UnitRef<'_, Reader<'a>>> {
        match self.split(id) {
            Some(split) => split.part(self, id.part),
            None => self.unsplit_unit(id),
        }
    }

    pub fn unsplit_unit(&self, id: UnitId) -> Option<UnitRef<'_, Reader<'a>>> {
        Some(UnitRef::new(self.sections_of(id), &self.opened(id)?.unit))
    }

    pub fn offset_of(&self, id: UnitId) -> usize {
        self.slots[id.slot()].header.offset().0
    }

    /// A type unit in a split file has none, since it has no code.
    pub fn caches(&self, id: UnitId) -> Option<&UnitCaches> {
        if id.part != 0 {
            return None;
        }
        Some(&self.opened(id)?.caches)
    }

    pub fn file_names(&self, id: UnitId) -> Option<&FileNames<'a>> {
        let opened = self.opened(id)?;
        let read = || {
            let file = match &self.files.supplement {
                Some(supplement) if self.is_in_supplement(id) => supplement,
                _ => &self.files.debug,
            };
            // Names need the section's headers even when it was not loaded for its lines.
            let lines =
                DebugLine::from(self.files.section(file, Some(SectionId::DebugLine.name())));
            let (unit, offset) = (&opened.unit, opened.line_program?);
            let program = lines.program(offset, unit.address_size(), unit.comp_dir, unit.name);
            Some(FileNames::new(program.ok()?))
        };
        opened.file_names.get_or_init(read).as_ref()
    }

    /// Follows the forms of reference that can lead out of the unit `from`.
    pub fn follow_outside(&self, from: UnitId, value: AttributeValue<Reader<'_>>) -> Option<DieId> {
        match value {
            AttributeValue::DebugInfoRef(offset) => {
                self.at_offset(from, offset, self.is_in_supplement(from))
            }
            AttributeValue::DebugInfoRefSup(offset) => self.at_offset(from, offset, true),
            AttributeValue::DebugTypesRef(signature) => self.with_signature(from, signature),
            _ => None,
        }
    }

    fn at_offset(
        &self,
        from: UnitId,
        offset: DebugInfoOffset,
        is_in_supplement: bool,
    ) -> Option<DieId> {
        let unit = self.unit(from)?;
        if unit.dwarf.file_type == DwarfFileType::Dwo {
            return Some(DieId { unit: from, offset: offset.to_unit_offset(&unit.header)? });
        }
        let indices = if is_in_supplement { self.supplement.clone() } else { 0..self.own_count };
        let slots = &self.slots[indices.clone()];
        let before = slots.partition_point(|slot| slot.header.offset().0 <= offset.0);
        let index = indices.start + before.checked_sub(1)?;
        let offset = offset.to_unit_offset(&self.slots[index].header)?;
        Some(DieId { unit: UnitId::at(index), offset })
    }

    fn with_signature(&self, from: UnitId, signature: DebugTypeSignature) -> Option<DieId> {
        if let Some(split) = self.split(from)
            && let Some((part, offset)) = split.find_type(self, signature)
        {
            return Some(DieId { unit: UnitId { part, ..from }, offset });
        }
        let signatures = self.signatures.get_or_init(|| {
            let mut signatures = HashMap::default();
            for (index, slot) in self.slots.iter().enumerate() {
                if let Some((signature, offset)) = signed_type(&slot.header) {
                    signatures.insert(signature, DieId { unit: UnitId::at(index), offset });
                }
            }
            signatures
        });
        signatures.get(&signature).copied()
    }

    fn is_in_supplement(&self, id: UnitId) -> bool {
        self.supplement.contains(&id.slot())
    }

    fn sections_of(&self, id: UnitId) -> &Dwarf<Reader<'a>> {
        match self.dwarf.sup() {
            Some(supplement) if self.is_in_supplement(id) => supplement,
            _ => &self.dwarf,
        }
    }

    fn opened(&self, id: UnitId) -> Option<&OpenedUnit<'a>> {
        let slot = self.slots.get(id.slot())?;
        let open = || {
            let (unit, line_program) = open_unit(self.sections_of(id), slot.header)?;
            Some(Box::new(OpenedUnit {
                unit,
                line_program,
                split: OnceLock::new(),
                file_names: OnceLock::new(),
                caches: UnitCaches::default(),
            }))
        };
        slot.opened.get_or_init(open).as_deref()
    }

    fn split(&self, id: UnitId) -> Option<&SplitUnit<'a>> {
        let opened = self.opened(id)?;
        opened.split.get_or_init(|| split::open(self, &opened.unit).map(Box::new)).as_deref()
    }
}

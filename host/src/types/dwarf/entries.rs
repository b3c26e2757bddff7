//! Entries of the debug information, whichever unit or file each lies in.

use crate::symbols::dwarf::{Index, MAX_RANGES, MAX_REFERENCES, UnitId};
use gimli::constants as dw;
use gimli::{
    AttributeValue, DebuggingInformationEntry, Expression, Operation, UnitOffset, UnitRef,
};
use std::ops::Range;

pub use crate::symbols::dwarf::Reader;
pub type Unit<'a> = UnitRef<'a, Reader<'a>>;

/// Where an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Die {
    pub unit: UnitId,
    pub offset: UnitOffset,
}

pub struct Entry<'a> {
    pub die: Die,
    pub unit: Unit<'a>,
    entries: Entries<'a>,
    raw: DebuggingInformationEntry<Reader<'a>>,
}

#[derive(Clone, Copy)]
pub struct Entries<'a>(pub &'a Index<'a>);

impl<'a> Entries<'a> {
    pub fn get(self, die: Die) -> Option<Entry<'a>> {
        let unit = self.0.unit(die.unit)?;
        Some(Entry { die, unit, entries: self, raw: unit.entry(die.offset).ok()? })
    }

    pub fn root(self, unit: UnitId) -> Option<Entry<'a>> {
        self.get(Die { unit, offset: self.0.unit(unit)?.header.root_offset() })
    }

    /// The subprogram at an address.
    pub fn function_at(self, address: u64) -> Option<Die> {
        self.0.functions_at(address, None).next().map(|(unit, offset)| Die { unit, offset })
    }

    /// The entry itself, or the one that it is an instance or the definition of, that has an attribute.
    pub fn inherited(self, entry: &Entry<'a>, name: dw::DwAt) -> Option<Entry<'a>> {
        let origin = |entry: &Entry<'a>| {
            self.get(
                entry
                    .reference(dw::DW_AT_abstract_origin)
                    .or_else(|| entry.reference(dw::DW_AT_specification))?,
            )
        };
        let own = Entry { raw: entry.raw.clone(), ..*entry };
        std::iter::successors(Some(own), |entry| origin(entry).filter(|_| !entry.has(name)))
            .take(MAX_REFERENCES)
            .find(|entry| entry.has(name))
    }

    pub fn children(self, parent: &Entry<'a>) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let (id, unit) = (parent.die.unit, parent.unit);
        let mut cursor = unit
            .unit
            .entries_at_offset(parent.die.offset)
            .ok()
            .filter(|_| parent.raw.has_children());
        let mut is_first = true;
        std::iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            let raw = match std::mem::take(&mut is_first) {
                true => (cursor.next_entry().ok()? && cursor.next_entry().ok()?)
                    .then(|| cursor.current())??,
                false => cursor.next_sibling().ok()??,
            };
            Some(Entry {
                die: Die { unit: id, offset: raw.offset() },
                unit,
                entries: self,
                raw: raw.clone(),
            })
        })
        .fuse()
    }

    /// Visits the entries below `top` in order, with their offsets and depths; its children's depth
    /// is 1. Only those whose tag is wanted are read. What comes before any damage is still seen.
    pub fn scan(
        self,
        top: &Entry<'a>,
        is_wanted: impl Fn(dw::DwTag) -> bool,
        mut visit: impl FnMut(UnitOffset, usize, Option<&Entry<'a>>),
    ) -> Option<()> {
        let mut raw = top.unit.unit.entries_raw(Some(top.die.offset)).ok()?;
        let mut entry = Entry { raw: DebuggingInformationEntry::null(), ..*top };
        let abbreviation = raw.read_abbreviation().ok()??;
        raw.skip_attributes(abbreviation.attributes()).ok()?;
        while let Ok(depth @ 1..) = usize::try_from(raw.next_depth()) {
            let offset = raw.next_offset();
            let Some(abbreviation) = raw.read_abbreviation().ok()? else { continue };
            if is_wanted(abbreviation.tag()) {
                raw.read_attributes(abbreviation.attributes(), &mut entry.raw.attrs).ok()?;
                (entry.raw.tag, entry.raw.has_children) =
                    (abbreviation.tag(), abbreviation.has_children());
                entry.die.offset = offset;
                visit(offset, depth, Some(&entry));
            } else {
                raw.skip_attributes(abbreviation.attributes()).ok()?;
                visit(offset, depth, None);
            }
        }
        Some(())
    }
}

impl<'a> Entry<'a> {
    pub fn tag(&self) -> dw::DwTag {
        self.raw.tag()
    }

    pub fn has(&self, name: dw::DwAt) -> bool {
        self.raw.has_attr(name)
    }

    pub fn value(&self, name: dw::DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.raw.attr_value(name)
    }

    pub fn number(&self, name: dw::DwAt) -> Option<u64> {
        self.raw.attr_value_raw(name)?.udata_value()
    }

    pub fn signed(&self, name: dw::DwAt) -> Option<i64> {
        self.number(name)
            .map(|number| number as i64)
            .or_else(|| self.raw.attr_value_raw(name)?.sdata_value())
    }

    pub fn address(&self, name: dw::DwAt) -> Option<u64> {
        self.unit.attr_address(self.value(name)?).ok()?
    }

    pub fn string(&self, name: dw::DwAt) -> Option<&'a [u8]> {
        Some(self.unit.attr_string(self.value(name)?).ok()?.slice())
    }

    pub fn name(&self) -> Option<&'a [u8]> {
        self.string(dw::DW_AT_name)
    }

    pub fn reference(&self, name: dw::DwAt) -> Option<Die> {
        let (unit, offset) = self.entries.0.follow(self.die.unit, self.value(name)?)?;
        Some(Die { unit, offset })
    }

    /// Its code, in the order given. The linker leaves 0 for a part that it dropped.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let ranges = self.unit.die_ranges(&self.raw).into_iter().flatten().map_while(Result::ok);
        ranges
            .take(MAX_RANGES)
            .map(|range| range.begin..range.end)
            .filter(|range| range.start != 0 && !range.is_empty())
            .collect()
    }

    /// A location that is one expression, rather than a list.
    pub fn expression(&self, name: dw::DwAt) -> Option<Expression<Reader<'a>>> {
        self.value(name)?.exprloc_value()
    }

    /// DWARF 2 gives it as an expression.
    pub fn member_offset(&self) -> Option<u64> {
        self.number(dw::DW_AT_data_member_location).or_else(|| {
            let mut operations =
                self.expression(dw::DW_AT_data_member_location)?.operations(self.unit.encoding());
            match (operations.next(), operations.next()) {
                (Ok(Some(Operation::PlusConstant { value })), Ok(None)) => Some(value),
                _ => None,
            }
        })
    }

    pub fn is_big_endian(&self) -> bool {
        use gimli::{Endianity, Reader, Section};
        self.unit.dwarf.debug_info.reader().endian().is_big_endian()
    }

    fn language(&self) -> dw::DwLang {
        dw::DwLang(
            self.entries
                .root(self.die.unit)
                .and_then(|root| root.number(dw::DW_AT_language))
                .unwrap_or(0) as u16,
        )
    }

    pub fn is_c(&self) -> bool {
        matches!(
            self.language(),
            dw::DW_LANG_C | dw::DW_LANG_C89 | dw::DW_LANG_C99 | dw::DW_LANG_C11 | dw::DW_LANG_C17
        )
    }

    pub fn is_go(&self) -> bool {
        self.language() == dw::DW_LANG_Go
    }

    pub fn is_rust(&self) -> bool {
        self.language() == dw::DW_LANG_Rust
    }

    /// Whether an array's first index is 1 unless it says otherwise.
    pub fn counts_from_one(&self) -> bool {
        !self.has(dw::DW_AT_count) && self.language().default_lower_bound() == Some(1)
    }
}

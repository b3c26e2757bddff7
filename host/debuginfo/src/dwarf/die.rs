//! A debugging information entry (DIE) and its attributes.

use super::{DebugInfo, Reader, UnitId, UnitRef};
use gimli::{
    AttributeValue, DebuggingInformationEntry, Expression, Operation, UnitOffset, constants as dw,
};
use std::ops::Range;

/// A function lies in a few thousand pieces at most.
const MAX_RANGES: usize = 1 << 16;
/// Real chains of origins and specifications are two or three entries long.
pub(super) const MAX_ORIGINS: usize = 16;

/// Where an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DieId {
    pub unit: UnitId,
    pub offset: UnitOffset,
}

/// Where a function's instructions are.
pub struct FunctionCode {
    /// In order. A function has several if the compiler split off a cold part.
    pub ranges: Vec<Range<u64>>,
    /// Where callers enter it.
    pub entry: u64,
}

/// An entry whose attributes have been read.
#[derive(Clone)]
pub struct Die<'a> {
    pub id: DieId,
    pub unit: UnitRef<'a>,
    pub(super) debug_info: &'a DebugInfo,
    pub(super) raw: DebuggingInformationEntry<Reader<'a>>,
}

impl DebugInfo {
    pub fn die(&self, id: DieId) -> Option<Die<'_>> {
        let unit = self.unit(id.unit)?;
        Some(Die { id, unit, debug_info: self, raw: unit.entry(id.offset).ok()? })
    }

    /// The entry of the unit itself.
    pub fn root(&self, unit: UnitId) -> Option<Die<'_>> {
        self.die(DieId { unit, offset: self.unit(unit)?.header.root_offset() })
    }
}

impl<'a> Die<'a> {
    pub fn tag(&self) -> dw::DwTag {
        self.raw.tag()
    }

    pub fn has(&self, name: dw::DwAt) -> bool {
        self.raw.has_attr(name)
    }

    pub fn value(&self, name: dw::DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.raw.attr_value(name)
    }

    /// Whether it has a flag, and that is not false.
    pub fn flag(&self, name: dw::DwAt) -> bool {
        self.value(name).is_some_and(|value| !matches!(value, AttributeValue::Flag(false)))
    }

    pub fn number(&self, name: dw::DwAt) -> Option<u64> {
        self.raw.attr(name)?.udata_value()
    }

    pub fn signed(&self, name: dw::DwAt) -> Option<i64> {
        match self.number(name) {
            Some(number) => Some(number as i64),
            None => self.raw.attr(name)?.sdata_value(),
        }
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

    pub fn linkage_name(&self) -> Option<&'a [u8]> {
        self.string(dw::DW_AT_linkage_name).or_else(|| self.string(dw::DW_AT_MIPS_linkage_name))
    }

    pub fn reference(&self, name: dw::DwAt) -> Option<DieId> {
        self.debug_info.follow(self.id.unit, self.value(name)?)
    }

    /// The entry that this one is an instance or the definition of.
    pub fn origin(&self) -> Option<Self> {
        let origin = self.reference(dw::DW_AT_abstract_origin);
        self.debug_info.die(origin.or_else(|| self.reference(dw::DW_AT_specification))?)
    }

    /// The first entry that has an attribute, of this one and its chain of origins.
    pub fn owner_of(&self, name: dw::DwAt) -> Option<Self> {
        let mut entry = self.clone();
        for _ in 0..MAX_ORIGINS {
            if entry.has(name) {
                return Some(entry);
            }
            entry = entry.origin()?;
        }
        None
    }

    /// The type of a variable or the result of a function, which its origin may state for it.
    pub fn declared_type(&self) -> Option<DieId> {
        self.owner_of(dw::DW_AT_type)?.reference(dw::DW_AT_type)
    }

    /// The ranges of its code as they are stated, with those that the linker has discarded.
    pub fn stated_ranges(&self) -> impl Iterator<Item = gimli::Range> + use<'a> {
        let ranges = self.unit.die_ranges(&self.raw).into_iter().flatten();
        ranges.map_while(Result::ok).take(MAX_RANGES)
    }

    /// Its code, in the order given. The linker leaves 0 for a part that it dropped.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let ranges = self.stated_ranges().map(|range| range.begin..range.end);
        ranges.filter(|range| range.start != 0 && !range.is_empty()).collect()
    }

    /// The code of a subprogram, unless it has none.
    pub fn code(&self) -> Option<FunctionCode> {
        let mut ranges = self.ranges();
        let entry = self.address(dw::DW_AT_entry_pc).or(ranges.first().map(|range| range.start))?;
        ranges.sort_by_key(|range| range.start);
        Some(FunctionCode { ranges, entry })
    }

    /// A location that is one expression, rather than a list.
    pub fn expression(&self, name: dw::DwAt) -> Option<Expression<Reader<'a>>> {
        self.value(name)?.exprloc_value()
    }

    /// The offset of a member in its record.
    pub fn member_offset(&self) -> Option<u64> {
        if let Some(offset) = self.number(dw::DW_AT_data_member_location) {
            return Some(offset);
        }
        // DWARF 2 gives it as an expression.
        let expression = self.expression(dw::DW_AT_data_member_location)?;
        let mut operations = expression.operations(self.unit.encoding());
        match (operations.next(), operations.next()) {
            (Ok(Some(Operation::PlusConstant { value })), Ok(None)) => Some(value),
            _ => None,
        }
    }

    pub fn is_big_endian(&self) -> bool {
        use gimli::{Endianity, Reader, Section};
        self.unit.dwarf.debug_info.reader().endian().is_big_endian()
    }

    fn language(&self) -> dw::DwLang {
        let root = self.debug_info.root(self.id.unit);
        let language = root.and_then(|root| root.number(dw::DW_AT_language));
        dw::DwLang(language.unwrap_or(0) as u16)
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

    pub fn is_assembly(&self) -> bool {
        self.language() == dw::DW_LANG_Mips_Assembler
    }

    pub fn is_from_gcc(&self) -> bool {
        let root = self.debug_info.root(self.id.unit);
        let producer = root.and_then(|root| root.string(dw::DW_AT_producer));
        producer.is_some_and(|producer| producer.starts_with(b"GNU "))
    }

    /// Whether an array's first index is 1 unless it says otherwise.
    pub fn counts_from_one(&self) -> bool {
        !self.has(dw::DW_AT_count) && self.language().default_lower_bound() == Some(1)
    }
}

/// Whether it is a struct, a class or a union.
pub(super) fn is_record(tag: dw::DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

//! The attributes that say where an entry's code is.

use super::Reader;
use gimli::{Abbreviation, AttributeValue, EntriesRaw, Range, UnitRef, constants as dw};

/// A function lies in a few thousand pieces at most.
pub const MAX_RANGES: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub file: u64,
    pub line: u64,
    pub column: u64,
}

/// The attributes of an entry that has code.
#[derive(Default)]
pub struct CodeEntry<'a> {
    low: Option<AttributeValue<Reader<'a>>>,
    high: Option<AttributeValue<Reader<'a>>>,
    ranges: Option<AttributeValue<Reader<'a>>>,
    pub origin: Option<AttributeValue<Reader<'a>>>,
    pub call_site: Position,
}

impl<'a> CodeEntry<'a> {
    pub fn read(
        entries: &mut EntriesRaw<'_, Reader<'a>>,
        abbreviation: &Abbreviation,
    ) -> Option<Self> {
        let mut entry = Self::default();
        for &specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(specification).ok()?;
            let number = || attribute.udata_value().unwrap_or(0);
            match attribute.name() {
                dw::DW_AT_low_pc => entry.low = Some(attribute.value()),
                dw::DW_AT_high_pc => entry.high = Some(attribute.value()),
                dw::DW_AT_ranges => entry.ranges = Some(attribute.value()),
                dw::DW_AT_abstract_origin => entry.origin = Some(attribute.value()),
                dw::DW_AT_call_file => entry.call_site.file = number(),
                dw::DW_AT_call_line => entry.call_site.line = number(),
                dw::DW_AT_call_column => entry.call_site.column = number(),
                _ => {}
            }
        }
        Some(entry)
    }

    pub fn for_each_range(
        &self,
        unit: UnitRef<'_, Reader<'a>>,
        mut each: impl FnMut(Range),
    ) -> Option<()> {
        if let Some(list) = self.ranges {
            unit.attr_ranges(list).ok()??.map_while(Result::ok).take(MAX_RANGES).for_each(each);
            return Some(());
        }
        let begin = unit.attr_address(self.low?).ok()??;
        let end = match self.high? {
            AttributeValue::Udata(size) => begin.checked_add(size)?,
            address => unit.attr_address(address).ok()??,
        };
        each(Range { begin, end });
        Some(())
    }
}

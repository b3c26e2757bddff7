//! Reading a unit's header and its root entry.

use super::Reader;
use gimli::{
    AttributeValue, DebugTypeSignature, Dwarf, Unit, UnitHeader, UnitOffset, UnitType,
    constants as dw,
};

/// As `Unit::new` does, but with the line program's offset in place of its parsed header.
pub(super) fn open_unit<'a>(
    dwarf: &Dwarf<Reader<'a>>,
    header: UnitHeader<Reader<'a>>,
) -> Option<(Unit<Reader<'a>>, Option<gimli::DebugLineOffset>)> {
    let (mut unit, line_program) = open_without_names(dwarf, header)?;
    let root = unit.entry(header.root_offset()).ok()?;
    let text = |name| dwarf.attr_string(&unit, root.attr_value(name)?).ok();
    (unit.name, unit.comp_dir) = (text(dw::DW_AT_name), text(dw::DW_AT_comp_dir));
    Some((unit, line_program))
}

/// For going through all units, whose names lie all over `.debug_str`.
pub(super) fn open_without_names<'a>(
    dwarf: &Dwarf<Reader<'a>>,
    header: UnitHeader<Reader<'a>>,
) -> Option<(Unit<Reader<'a>>, Option<gimli::DebugLineOffset>)> {
    let (encoding, file) = (header.encoding(), dwarf.file_type);
    let mut unit = Unit {
        abbreviations: dwarf.abbreviations(&header).ok()?,
        name: None,
        comp_dir: None,
        low_pc: 0,
        str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(encoding, file),
        addr_base: gimli::DebugAddrBase(0),
        loclists_base: gimli::DebugLocListsBase::default_for_encoding_and_file(encoding, file),
        rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(encoding, file),
        line_program: None,
        dwo_id: match header.type_() {
            UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
            _ => None,
        },
        header,
    };
    let root = unit.entry(header.root_offset()).ok()?;
    let mut line_program = None;
    for attribute in root.attrs() {
        match attribute.value() {
            AttributeValue::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
            AttributeValue::DebugAddrBase(base) => unit.addr_base = base,
            AttributeValue::DebugLocListsBase(base) => unit.loclists_base = base,
            AttributeValue::DebugRngListsBase(base) => unit.rnglists_base = base,
            AttributeValue::DebugLineRef(offset) => line_program = Some(offset),
            AttributeValue::DwoId(id) => unit.dwo_id = Some(id),
            _ => {}
        }
    }
    // This may be an index into a table whose base was just read.
    let low_pc = root.attr_value(dw::DW_AT_low_pc);
    let low_pc = low_pc.and_then(|value| dwarf.attr_address(&unit, value).ok().flatten());
    unit.low_pc = low_pc.unwrap_or(0);
    Some((unit, line_program))
}

/// A type unit's signature, and the offset of its type.
pub(super) fn signed_type(
    header: &UnitHeader<Reader<'_>>,
) -> Option<(DebugTypeSignature, UnitOffset)> {
    match header.type_() {
        UnitType::Type { type_signature, type_offset }
        | UnitType::SplitType { type_signature, type_offset } => {
            Some((type_signature, type_offset))
        }
        _ => None,
    }
}

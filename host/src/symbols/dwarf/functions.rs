//! The functions of a unit, and the calls that were inlined into each.

use super::ranges::RangeMap;
use super::scopes::Scopes;
use super::{Index, Reader, UnitId};
use gimli::{
    Abbreviation, AttributeValue, EntriesRaw, Range, UnitOffset, UnitRef, constants as dw,
};
use std::sync::OnceLock;

/// Real chains of origins and specifications are two or three entries long.
const MAX_REFERENCES: usize = 16;
/// Code is inlined some dozens deep at most, and a function lies in a few thousand pieces at most.
const MAX_INLINE_DEPTH: usize = 1024;
const MAX_RANGES: usize = 1 << 16;

/// A unit's functions that have code, by the offset of their entries.
pub struct Functions {
    by_address: RangeMap<UnitOffset>,
    calls: Vec<(UnitOffset, OnceLock<Box<Calls>>)>,
    pub(super) scopes: Scopes,
}

/// The calls inlined into one function.
#[derive(Default)]
struct Calls {
    calls: Vec<Call>,
    /// Each range's depth and the index of its call, by depth and then by start.
    ranges: Vec<(u32, Range, u32)>,
}

struct Call {
    parent: Option<u32>,
    callee: Option<(UnitId, UnitOffset)>,
    site: Position,
}

#[derive(Clone, Copy, Default)]
struct Position {
    file: u64,
    line: u64,
    column: u64,
}

/// A function that was inlined, and where in its caller.
pub struct InlinedCall<'a> {
    pub name: Option<&'a [u8]>,
    /// Its declaration, if the name is no linkage name and so lacks its scopes.
    pub unqualified: Option<(UnitId, UnitOffset)>,
    pub file: u64,
    pub line: u64,
}

/// What an entry and those that it refers to say about a function.
#[derive(Default)]
pub(super) struct Identity<'a> {
    pub name: Option<&'a [u8]>,
    pub unqualified: Option<(UnitId, UnitOffset)>,
    line: Option<u64>,
    column: Option<u64>,
}

impl<'a> Index<'a> {
    /// The unit and the `DW_TAG_subprogram` entry of the function at `address`.
    pub fn function_at(&self, address: u64) -> Option<(UnitId, UnitOffset)> {
        let in_unit = |id| Some((id, self.functions(id)?.by_address.at(address).next()?));
        self.units_at(address).find_map(in_unit)
    }

    /// The linkage name of a function, or else its plain name.
    pub fn name_of(&self, unit: UnitId, entry: UnitOffset) -> Option<&'a [u8]> {
        self.identify((unit, entry)).name
    }

    /// The inlined calls that hold `address`, outermost first.
    pub fn inlined_at(
        &self,
        unit: UnitId,
        function: UnitOffset,
        address: u64,
    ) -> Vec<InlinedCall<'a>> {
        let mut found = Vec::new();
        let Some(Calls { calls, ranges }) = self.calls(unit, function) else { return found };
        let (mut parent, mut caller) = (None, None);
        for depth in 0.. {
            let before =
                ranges.partition_point(|(own, range, _)| (*own, range.begin) <= (depth, address));
            let holds = |(own, range, _): &&(u32, Range, u32)| *own == depth && address < range.end;
            let Some(&(_, _, index)) = ranges[..before].last().filter(holds) else { break };
            let call = &calls[index as usize];
            if call.parent != parent {
                break;
            }
            let callee = call.callee.map(|entry| self.identify(entry)).unwrap_or_default();
            // GCC splits a function in two, and may inline the second part back at its declaration.
            let Position { file, line, column } = call.site;
            let is_at_declaration =
                callee.line == Some(line) && callee.column.unwrap_or(0) == column;
            let is_own_part = (line == 0 || is_at_declaration)
                && callee.name == caller.or_else(|| self.name_of(unit, function));
            if !is_own_part {
                found.push(InlinedCall {
                    name: callee.name,
                    unqualified: callee.unqualified,
                    file,
                    line,
                });
            }
            (parent, caller) = (Some(index), callee.name);
        }
        found
    }

    pub(super) fn functions(&self, id: UnitId) -> Option<&Functions> {
        let unit = self.unit(id)?;
        Some(self.opened(id)?.functions.get_or_init(|| {
            let (mut ranges, mut calls, mut scopes) = (Vec::new(), Vec::new(), Scopes::default());
            // What was read before any damage still holds.
            let _ = read_functions(unit, &mut ranges, &mut scopes);
            calls.extend(
                ranges.chunk_by(|a, b| a.1 == b.1).map(|same| (same[0].1, OnceLock::new())),
            );
            Functions { by_address: RangeMap::new(ranges), calls, scopes }
        }))
    }

    fn calls(&self, id: UnitId, function: UnitOffset) -> Option<&Calls> {
        let all = &self.functions(id)?.calls;
        let (_, calls) = &all[all.binary_search_by_key(&function, |(offset, _)| *offset).ok()?];
        Some(calls.get_or_init(|| {
            let mut calls = Box::<Calls>::default();
            self.read_calls(id, function, &mut calls);
            calls.ranges.retain(|(_, range, _)| range.begin < range.end);
            calls.ranges.sort_unstable_by_key(|&(depth, range, index)| (depth, range.begin, index));
            calls
        }))
    }

    fn read_calls(&self, id: UnitId, function: UnitOffset, found: &mut Calls) -> Option<()> {
        let unit = self.unit(id)?;
        let mut entries = unit.entries_raw(Some(function)).ok()?;
        // The entries around this one that are inlined calls, or `None` for a nested function.
        let mut open: Vec<(isize, Option<u32>)> = Vec::new();
        loop {
            let depth = entries.next_depth();
            let abbreviation = entries.read_abbreviation().ok()?;
            while open.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {}
            let is_nested =
                matches!(open.last(), Some((_, None))) || open.len() >= MAX_INLINE_DEPTH;
            match abbreviation {
                Some(call) if call.tag() == dw::DW_TAG_inlined_subroutine && !is_nested => {
                    let code = CodeEntry::read(&mut entries, call)?;
                    let (index, level) = (found.calls.len() as u32, open.len() as u32);
                    code.for_each_range(unit, |range| found.ranges.push((level, range, index)));
                    let callee = code.origin.and_then(|origin| self.follow(id, origin));
                    let parent = open.last().and_then(|(_, call)| *call);
                    found.calls.push(Call { parent, callee, site: code.call_site });
                    open.push((depth, Some(index)));
                }
                Some(other) => {
                    entries.skip_attributes(other.attributes()).ok()?;
                    if other.tag() == dw::DW_TAG_subprogram && depth > 0 && !is_nested {
                        open.push((depth, None));
                    }
                }
                None => {}
            }
            if entries.next_depth() <= 0 {
                return Some(());
            }
        }
    }

    pub(super) fn identify(&self, entry: (UnitId, UnitOffset)) -> Identity<'a> {
        let mut identity = Identity::default();
        let mut next = Some(entry);
        for _ in 0..MAX_REFERENCES {
            let Some(entry) = next else { break };
            next = self.read_identity(entry, &mut identity);
        }
        identity
    }

    /// Returns the entry to go on with, if the linkage name is still to be found.
    fn read_identity(
        &self,
        (id, offset): (UnitId, UnitOffset),
        identity: &mut Identity<'a>,
    ) -> Option<(UnitId, UnitOffset)> {
        let unit = self.unit(id)?;
        let mut entries = unit.entries_raw(Some(offset)).ok()?;
        let (mut linkage_name, mut reference) = (None, None);
        for &specification in entries.read_abbreviation().ok()??.attributes() {
            let attribute = entries.read_attribute(specification).ok()?;
            let text = || Some(unit.attr_string(attribute.value()).ok()?.slice());
            match attribute.name() {
                dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name => linkage_name = text(),
                dw::DW_AT_name => identity.name = identity.name.or_else(text),
                dw::DW_AT_decl_line => identity.line = identity.line.or(attribute.udata_value()),
                dw::DW_AT_decl_column => {
                    identity.column = identity.column.or(attribute.udata_value())
                }
                dw::DW_AT_abstract_origin | dw::DW_AT_specification => {
                    reference = Some(attribute.value())
                }
                _ => {}
            }
        }
        identity.unqualified = linkage_name.is_none().then_some((id, offset));
        if linkage_name.is_some() {
            identity.name = linkage_name;
            return None;
        }
        self.follow(id, reference?)
    }
}

fn read_functions(
    unit: UnitRef<'_, Reader<'_>>,
    ranges: &mut Vec<(Range, UnitOffset)>,
    scopes: &mut Scopes,
) -> Option<()> {
    let mut entries = unit.entries_raw(None).ok()?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        scopes.note(offset, depth, abbreviation.has_children().then(|| abbreviation.tag()));
        let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
        if abbreviation.tag() == dw::DW_TAG_subprogram
            && names.any(|name| matches!(name, dw::DW_AT_low_pc | dw::DW_AT_ranges))
        {
            let code = CodeEntry::read(&mut entries, abbreviation)?;
            code.for_each_range(unit, |range| ranges.push((range, offset)));
        } else {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
        }
    }
    Some(())
}

/// The attributes of an entry that has code.
#[derive(Default)]
struct CodeEntry<'a> {
    low: Option<AttributeValue<Reader<'a>>>,
    high: Option<AttributeValue<Reader<'a>>>,
    ranges: Option<AttributeValue<Reader<'a>>>,
    origin: Option<AttributeValue<Reader<'a>>>,
    call_site: Position,
}

impl<'a> CodeEntry<'a> {
    fn read(entries: &mut EntriesRaw<'_, Reader<'a>>, abbreviation: &Abbreviation) -> Option<Self> {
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

    fn for_each_range(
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

//! Which of a unit's functions holds an address.

use super::call_sites::CallSites;
use super::entries::CodeEntry;
use super::inlined::Calls;
use super::ranges::RangeMap;
use super::scopes::Scopes;
use super::{EntryId, Index, Reader, UnitId};
use gimli::{Range, UnitOffset, UnitRef, constants as dw};
use std::sync::OnceLock;
use xunwind_plugin_api::Function;

/// A unit's functions that have code, by the offset of their entries.
pub struct Functions {
    by_address: RangeMap<UnitOffset>,
    /// gold moves a section that it discards to address 0, so the functions in it seem to lie at
    /// their offsets, where there may be other code. Only the symbols tell those from real ones.
    has_discarded: bool,
    contents: Vec<(UnitOffset, Contents)>,
    pub scopes: Scopes,
}

/// What is read from a function's children on first use.
#[derive(Default)]
pub struct Contents {
    pub inlined: OnceLock<Box<Calls>>,
    pub call_sites: OnceLock<Box<CallSites>>,
}

impl Index<'_> {
    /// The `DW_TAG_subprogram` entries at `address`: several, if the linker folded functions there.
    /// `symbol` is the one at that address.
    pub fn functions_at(
        &self,
        address: u64,
        symbol: Option<Function<'_>>,
    ) -> impl Iterator<Item = EntryId> {
        let units = self.units_at(address).filter_map(|id| Some((id, self.functions(id)?)));
        units.flat_map(move |(id, functions)| {
            let is_kept = move |&(range, entry): &(Range, UnitOffset)| {
                !functions.has_discarded
                    || symbol.is_none_or(|symbol| {
                        (symbol.start, symbol.end) == (range.begin, range.end)
                            || self.identify((id, entry)).has_symbol(&symbol.name)
                    })
            };
            functions
                .by_address
                .ranges_at(address)
                .filter(is_kept)
                .map(move |(_, entry)| (id, entry))
        })
    }

    pub(super) fn contents(&self, (id, function): EntryId) -> Option<&Contents> {
        let all = &self.functions(id)?.contents;
        Some(&all[all.binary_search_by_key(&function, |(offset, _)| *offset).ok()?].1)
    }

    pub(super) fn functions(&self, id: UnitId) -> Option<&Functions> {
        let (unit, opened) = (self.unit(id)?, self.opened(id)?);
        Some(opened.functions.get_or_init(|| {
            let (mut ranges, mut scopes) = (Vec::new(), Scopes::default());
            // What was read before any damage still holds.
            let _ = read_functions(unit, &mut ranges, &mut scopes);
            let entries = ranges.chunk_by(|a, b| a.1 == b.1);
            let contents = entries.map(|same| (same[0].1, Contents::default())).collect();
            let has_discarded = ranges.iter().any(|(range, _)| range.begin == 0);
            Functions { by_address: RangeMap::new(ranges), has_discarded, contents, scopes }
        }))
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

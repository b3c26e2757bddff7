//! Which of a unit's functions holds an address.

use super::call_sites::CallSites;
use super::inlined::InlinedCalls;
use super::ranges::RangeMap;
use super::scopes::Scopes;
use super::unit_scan::UnitScan;
use super::{DebugInfo, DieId, UnitId};
use gimli::{Range, UnitOffset};
use std::sync::OnceLock;
use xunwind_plugin_api::Function;

/// A unit's functions that have code.
pub struct Functions {
    by_address: RangeMap<UnitOffset>,
    /// gold moves a section that it discards to address 0, so the functions in it seem to lie at
    /// their offsets, where there may be other code. Only the symbols tell those from real ones.
    has_discarded: bool,
    /// In the order of their entries.
    caches: Vec<FunctionCaches>,
    pub scopes: Scopes,
}

/// What is read from a function's children on first use.
pub struct FunctionCaches {
    offset: UnitOffset,
    pub inlined: OnceLock<Box<InlinedCalls>>,
    pub call_sites: OnceLock<Box<CallSites>>,
}

impl DebugInfo {
    /// The `DW_TAG_subprogram` entries at `address`: several, if the linker folded functions there.
    /// `symbol` is the one at that address.
    pub fn functions_at(
        &self,
        address: u64,
        symbol: Option<Function<'_>>,
    ) -> impl Iterator<Item = DieId> {
        let units = self.units_at(address).filter_map(|unit| Some((unit, self.functions(unit)?)));
        units.flat_map(move |(unit, functions)| {
            functions.by_address.ranges_at(address).filter_map(move |(range, offset)| {
                let function = DieId { unit, offset };
                let is_discarded = functions.has_discarded
                    && symbol.is_some_and(|symbol| !self.describes(function, range, symbol));
                if is_discarded { None } else { Some(function) }
            })
        })
    }

    /// The first of those, for a caller that has no symbol.
    pub fn function_at(&self, address: u64) -> Option<DieId> {
        self.functions_at(address, None).next()
    }

    fn describes(&self, function: DieId, range: Range, symbol: Function<'_>) -> bool {
        (symbol.start, symbol.end) == (range.begin, range.end)
            || self.identify(function).has_symbol(&symbol.name)
    }

    pub(super) fn function_caches(&self, function: DieId) -> Option<&FunctionCaches> {
        let all = &self.functions(function.unit)?.caches;
        let index = all.binary_search_by_key(&function.offset, |caches| caches.offset).ok()?;
        Some(&all[index])
    }

    pub(super) fn functions(&self, unit: UnitId) -> Option<&Functions> {
        let functions = &self.caches(unit)?.functions;
        if let Some(functions) = functions.get() {
            return Some(functions);
        }
        let root = self.root(unit)?;
        Some(functions.get_or_init(|| Functions::new(UnitScan::of(&root))))
    }
}

impl Functions {
    fn new(UnitScan { ranges, scopes }: UnitScan) -> Self {
        let by_function = ranges.chunk_by(|(_, one), (_, next)| one == next);
        let caches = by_function.map(|ranges| {
            let (_, offset) = ranges[0];
            FunctionCaches { offset, inlined: OnceLock::new(), call_sites: OnceLock::new() }
        });
        let caches = caches.collect();
        let has_discarded = ranges.iter().any(|(range, _)| range.begin == 0);
        Self { by_address: RangeMap::new(ranges), has_discarded, caches, scopes }
    }
}

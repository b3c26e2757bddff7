//! The fields that given instructions access, whether or not they were sampled.

use super::binary::TypedBinary;
use super::dwarf::Entries;
use super::namer::Namer;
use super::{Place, Selection, tracker};
use crate::code::Decoder;
use crate::engine::Engine;
use crate::processes::Module;
use std::collections::{BTreeMap, BTreeSet};

/// What the instructions at these addresses of a module's binary load or store, where that is known.
/// The engine must have been opened with `Detail::Variables`.
#[allow(dead_code)]
pub fn accessed_fields(
    engine: &Engine,
    module: &Module,
    addresses: &BTreeSet<u64>,
) -> BTreeMap<u64, Place> {
    let opened = engine.images.binary(module).ok().and_then(|binary| {
        Some((Decoder::of(binary)?, engine.symbolizer.debug_info(module, binary)?.new_index()))
    });
    let Some((decoder, index)) = opened else { return BTreeMap::new() };
    let (typed, everything) = (TypedBinary::new(decoder, Entries(&index)), Selection::default());
    let namer = Namer::new(&typed.types, &everything);
    let functions: BTreeSet<_> =
        addresses.iter().filter_map(|&address| typed.types.entries.function_at(address)).collect();
    let tracked = functions.into_iter().filter_map(|die| {
        tracker::accesses(&typed, &typed.types.function(die)?, &|at| addresses.contains(&at))
    });
    let named = tracked.flatten().filter_map(|access| {
        let target = access.target.ok()?;
        Some((access.address, namer.place(&target.field, target.storage)))
    });
    named.collect()
}

//! The fields that given instructions access, whether or not they were sampled.

use super::binary::TypedBinary;
use super::namer::Namer;
use super::{Place, Selection, tracker};
use std::collections::{BTreeMap, BTreeSet};
use xunwind_debuginfo::dwarf::DebugInfo;
use xunwind_engine::code::Decoder;

/// What the instructions at these addresses of a binary load or store, where that is known. Its
/// debug information must have been opened with `Detail::Variables`.
pub fn accessed_fields(
    decoder: Decoder<'_>,
    debug_info: &DebugInfo,
    addresses: &BTreeSet<u64>,
) -> BTreeMap<u64, Place> {
    let (typed, everything) = (TypedBinary::new(decoder, debug_info), Selection::default());
    let namer = Namer::new(&typed.types, &everything);
    let functions: BTreeSet<_> = addresses
        .iter()
        .filter_map(|&address| typed.types.debug_info.function_at(address))
        .collect();
    let mut places = BTreeMap::new();
    for function in functions.into_iter().filter_map(|die| typed.types.function(die)) {
        let accesses = tracker::accesses(&typed, &function, &|at| addresses.contains(&at));
        for access in accesses.unwrap_or_default() {
            if let Ok(target) = access.target {
                places.insert(access.address, namer.place(&target.field, target.storage));
            }
        }
    }
    places
}

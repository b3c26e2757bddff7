//! Which instruction a sample is charged to.
//!
//! An interrupt is taken between two instructions, and reports the one that has not run yet. The
//! time went to the one before, which is most often a load that waited for memory.

use super::Reason;
use super::binary::TypedBinary;
use foldhash::HashMap;
use rayon::prelude::*;
use std::collections::BTreeMap;

/// The instruction that bears a sample's cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Charge {
    /// The one at the sampled address.
    #[default]
    Sampled,
    /// The one that ran just before it.
    Previous,
}

/// For each sampled address in a function with debug information, the instruction that ran last.
pub fn previous_instructions(
    binary: &TypedBinary<'_>,
    addresses: impl Iterator<Item = u64>,
) -> HashMap<u64, Result<u64, Reason>> {
    let mut by_function: BTreeMap<_, Vec<u64>> = BTreeMap::new();
    for address in addresses {
        if let Some(die) = binary.types.debug_info.function_at(address) {
            by_function.entry(die).or_default().push(address);
        }
    }
    let in_function = |(die, addresses): (_, Vec<u64>)| {
        let graph = binary.types.function(die).and_then(|function| binary.graph(&function));
        let previous = |address| {
            let graph = graph.as_ref().ok_or(Reason::TooComplex)?;
            let previous = graph.sole_predecessor(address).ok_or(Reason::UnknownPrevious)?;
            Ok(previous.address)
        };
        addresses.into_iter().map(|address| (address, previous(address))).collect::<Vec<_>>()
    };
    by_function.into_par_iter().flat_map_iter(in_function).collect()
}

//! Which instruction took the time of a sample that is not precise.
//!
//! An interrupt is taken between two instructions, and reports the one that has not run yet. The
//! time went to the one before, which is most often a load that waited for memory.

use foldhash::HashMap;
use rayon::prelude::*;
use std::collections::BTreeMap;
use xunwind_debuginfo::dwarf::{DebugInfo, DieId};
use xunwind_engine::code::{Decoder, Graph};
use xunwind_engine::engine::Engine;
use xunwind_engine::processes::Module;
use xunwind_engine::symbols::Symbolized;

/// The instruction that ran just before a sampled one.
#[derive(Clone, Copy)]
pub enum Previous {
    At(u64),
    /// Several can have run, or a callee did.
    Unknown,
    /// The function is too large for a control-flow graph.
    NotAnalysed,
}

/// For each of some addresses that lie in a function with debug information, what ran before it.
pub fn previous_instructions(
    debug_info: &DebugInfo,
    addresses: impl Iterator<Item = u64>,
    graph_of: impl Fn(DieId) -> Option<Graph> + Sync,
) -> HashMap<u64, Previous> {
    let mut by_function: BTreeMap<_, Vec<u64>> = BTreeMap::new();
    for address in addresses {
        if let Some(die) = debug_info.function_at(address) {
            by_function.entry(die).or_default().push(address);
        }
    }
    let in_function = |(die, addresses): (_, Vec<u64>)| {
        let graph = graph_of(die);
        let previous = |address| match graph.as_ref().map(|graph| graph.sole_predecessor(address)) {
            Some(Some(instruction)) => Previous::At(instruction.address),
            Some(None) => Previous::Unknown,
            None => Previous::NotAnalysed,
        };
        addresses.into_iter().map(|address| (address, previous(address))).collect::<Vec<_>>()
    };
    by_function.into_par_iter().flat_map_iter(in_function).collect()
}

/// For each of some addresses in a module's binary, the functions and lines of the instruction that
/// ran before it, if only one can have.
pub fn resolve_previous(
    engine: &Engine,
    module: &Module,
    addresses: &[u64],
) -> Vec<Option<Symbolized>> {
    let resolve_all = || {
        let binary = engine.images().binary(module).ok()?;
        let decoder = Decoder::of(binary)?;
        let debug_info = engine.symbolizer().debug_info(module, binary)?;
        let graph_of = |die| {
            let code = debug_info.die(die)?.code()?;
            // Taking every call to return can only add a predecessor, which leaves a sample in place.
            Graph::new(decoder, &code.ranges, code.entry, |_| false)
        };
        let previous = previous_instructions(debug_info, addresses.iter().copied(), graph_of);
        let resolve = |address| match previous.get(address)? {
            &Previous::At(start) => Some(engine.symbolizer().resolve_in(module, binary, start)),
            Previous::Unknown | Previous::NotAnalysed => None,
        };
        Some(addresses.par_iter().map(resolve).collect())
    };
    resolve_all().unwrap_or_else(|| vec![None; addresses.len()])
}

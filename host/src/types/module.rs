//! The types and fields behind the sampled instructions and data addresses of one module.

use super::binary::TypedBinary;
use super::namer::Namer;
use super::{Access, Charge, Place, Reason, Selection, Storage, TypeName, tracker};
use crate::skid::{self, Previous};
use foldhash::HashMap;
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use xunwind_debuginfo::dwarf::DieId;
use xunwind_debuginfo::dwarf::types::{Precision, Space, TypeLayout};
use xunwind_engine::code::Decoder;
use xunwind_engine::engine::Engine;
use xunwind_engine::images::Binary;
use xunwind_engine::processes::{Module, ModuleKind};
use xunwind_engine::symbols::demangle;
use xunwind_model::address::FileOffset;

/// What was sampled in a module.
#[derive(Default)]
pub struct Sampled {
    pub instructions: BTreeSet<(FileOffset, Charge)>,
    /// Data addresses, as the binary states them.
    pub data: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Resolved {
    /// Instructions outside the selected function are left out.
    pub instructions: HashMap<(FileOffset, Charge), Access>,
    /// Every memory instruction of the selected function.
    pub listed: Vec<Access>,
    /// The place is `None` if it is not of the selected type.
    pub data: HashMap<u64, (Option<Place>, Precision)>,
    pub layouts: BTreeMap<TypeName, TypeLayout>,
    /// Why the whole module has no types, if the user can remedy that.
    pub problem: Option<Reason>,
}

/// What the tracker has found for one instruction.
struct Finding {
    /// Whether it loads and whether it stores, or `None` if the tracker gave up on its function.
    directions: Option<(bool, bool)>,
    place: Result<Place, Reason>,
}

pub struct Resolver<'a> {
    engine: &'a Engine,
    selection: &'a Selection,
    module: &'a Module,
    name: Arc<str>,
}

impl<'a> Resolver<'a> {
    pub fn new(engine: &'a Engine, module: &'a Module, selection: &'a Selection) -> Self {
        Self { engine, selection, module, name: module.name.as_str().into() }
    }

    pub fn resolve(&self, sampled: &Sampled) -> Resolved {
        let (images, symbolizer) = (self.engine.images(), self.engine.symbolizer());
        let binary = images.binary(self.module).ok();
        let debug_info = binary.and_then(|binary| symbolizer.debug_info(self.module, binary));
        let decoder = binary.and_then(Decoder::of);
        let typed = decoder.zip(debug_info);
        let typed = typed.map(|(decoder, debug_info)| TypedBinary::new(decoder, debug_info));

        let instructions = self.charged_instructions(sampled, typed.as_ref());
        let mut resolved = Resolved { instructions, ..Resolved::default() };
        let is_file = matches!(self.module.kind, ModuleKind::File | ModuleKind::Kernel { .. });
        if is_file && !resolved.instructions.is_empty() {
            let is_universal = |&reason: &Reason| {
                resolved.instructions.values().all(|access| access.place == Err(reason))
            };
            let universal =
                [Reason::BinaryMissing, Reason::NoDecoder].into_iter().find(is_universal);
            resolved.problem = match universal {
                None if debug_info.is_none() => Some(Reason::NoDebugInfo),
                reason => reason,
            };
        }
        if let Some(typed) = &typed {
            let namer = Namer::new(&typed.types, self.selection);
            self.add_fields(typed, &namer, &mut resolved);
            resolved.data = self.data_fields(typed, &namer, &sampled.data);
            resolved.layouts = namer.into_layouts();
        }
        resolved
    }

    /// The instruction that each sample is charged to. Its field is added later.
    fn charged_instructions(
        &self,
        sampled: &Sampled,
        typed: Option<&TypedBinary<'_>>,
    ) -> HashMap<(FileOffset, Charge), Access> {
        let place = |offset| self.engine.images().place(self.module, offset);
        let skidded = sampled.instructions.iter().filter(|(_, charge)| *charge == Charge::Previous);
        let skidded =
            skidded.filter_map(|&(offset, _)| place(offset).map(|(_, address)| address.0));
        let previous = typed.map(|typed| {
            let graph_of = |die| typed.graph(&typed.types.function(die)?);
            skid::previous_instructions(typed.types.debug_info, skidded, graph_of)
        });
        let previous = previous.unwrap_or_default();
        let charged = |offset: FileOffset, charge| {
            let Some((binary, address)) = place(offset) else {
                let missing = || Access::unresolved(&self.name, offset.0, Reason::BinaryMissing);
                return self.selection.function.is_none().then(missing);
            };
            let reason = match (charge, previous.get(&address.0)) {
                (Charge::Sampled, _) => return self.decoded(binary, address.0),
                (Charge::Previous, Some(&Previous::At(previous))) => {
                    return self.decoded(binary, previous);
                }
                (Charge::Previous, Some(Previous::Unknown)) => Reason::UnknownPrevious,
                (Charge::Previous, Some(Previous::NotAnalysed)) => Reason::TooComplex,
                (Charge::Previous, None) => Reason::NoDebugInfo,
            };
            let access = self.decoded(binary, address.0)?;
            let reason =
                if access.place == Err(Reason::NoDecoder) { Reason::NoDecoder } else { reason };
            Some(Access { loads: false, stores: false, place: Err(reason), ..access })
        };
        let all = sampled.instructions.par_iter();
        all.filter_map(|&(offset, charge)| Some(((offset, charge), charged(offset, charge)?)))
            .collect()
    }

    /// What an instruction says by itself, unless it is outside the selected function.
    fn decoded(&self, binary: &Binary, address: u64) -> Option<Access> {
        let symbolizer = self.engine.symbolizer();
        let mut access = Access::unresolved(&self.name, address, Reason::NoDecoder);
        if self.selection.function.is_some() {
            let found = symbolizer.resolve_in(self.module, binary, address);
            let scopes = || found.inlined.iter().chain([&found.function]);
            let mut names = scopes().filter_map(|scope| scope.name.as_ref());
            if !names.any(|name| self.selection.has_function(name)) {
                return None;
            }
            access.line = scopes().next().and_then(|scope| scope.line.clone());
        }
        let symbol = binary.symbols().at(address);
        access.function = symbol.map(|symbol| symbolizer.name(symbol.function.name.as_slice()));
        if let Some(decoded) = Decoder::of(binary).and_then(|decoder| decoder.at(address)) {
            (access.loads, access.stores) = (decoded.loads(), decoded.stores());
            let reason =
                if access.is_of_memory() { Reason::NoDebugInfo } else { Reason::NoMemoryAccess };
            access.place = Err(reason);
        }
        Some(access)
    }

    /// Runs the tracker over the functions that have a sampled access, or are selected.
    fn add_fields(&self, typed: &TypedBinary<'_>, namer: &Namer<'_, '_>, resolved: &mut Resolved) {
        let (binary, lists_all) = (typed.decoder.binary, self.selection.function.is_some());
        let wanted =
            resolved.instructions.values().filter(|access| lists_all || access.is_of_memory());
        let mut addresses: Vec<_> = wanted.map(|access| access.address).collect();
        addresses.sort_unstable();
        let is_unsampled = lists_all && addresses.is_empty();
        let starts = if is_unsampled { self.selected_symbols(binary) } else { Vec::new() };
        let functions: BTreeSet<DieId> = addresses
            .par_iter()
            .chain(&starts)
            .filter_map(|&address| typed.types.debug_info.function_at(address))
            .collect();

        let is_wanted = |address| lists_all || addresses.binary_search(&address).is_ok();
        let track = |&die: &DieId| {
            let Some(function) = typed.types.function(die) else { return Vec::new() };
            let Some(tracked) = tracker::accesses(typed, &function, &is_wanted) else {
                let inside = addresses
                    .iter()
                    .filter(|address| function.ranges.iter().any(|range| range.contains(address)));
                let given_up = || Finding { directions: None, place: Err(Reason::TooComplex) };
                return inside.map(|&address| (address, given_up())).collect();
            };
            let named = tracked.into_iter().map(|access| {
                let place = access.target.map(|target| namer.place(&target.field, target.storage));
                (access.address, Finding { directions: Some((access.loads, access.stores)), place })
            });
            named.collect()
        };
        let found: BTreeMap<_, _> = functions.par_iter().flat_map_iter(track).collect();
        if lists_all {
            resolved.listed = found.keys().filter_map(|&at| self.decoded(binary, at)).collect();
        }
        for access in resolved.instructions.values_mut().chain(&mut resolved.listed) {
            if access.is_of_memory()
                && let Some(finding) = found.get(&access.address)
            {
                if let Some((loads, stores)) = finding.directions {
                    (access.loads, access.stores) = (loads, stores);
                }
                access.place = finding.place.clone();
            }
        }
    }

    fn data_fields(
        &self,
        typed: &TypedBinary<'_>,
        namer: &Namer<'_, '_>,
        addresses: &BTreeSet<u64>,
    ) -> HashMap<u64, (Option<Place>, Precision)> {
        let field_at = |&address: &u64| {
            let (variable, offset) = typed.variable_at(None, Space::File, address)?;
            let field = typed.types.field_of_any_element(variable, offset)?;
            let place = namer.place(&field, Storage::Global);
            let is_selected =
                self.selection.type_name.is_none() || self.selection.has_type(&place.owner.name);
            Some((address, (is_selected.then_some(place), field.precision)))
        };
        addresses.par_iter().filter_map(field_at).collect()
    }

    /// Where the selected function starts, for when it has no samples.
    fn selected_symbols(&self, binary: &Binary) -> Vec<u64> {
        let wanted = self.selection.function.as_deref().unwrap_or_default();
        // Demangling is slow, and a mangled name holds each word as it is.
        let word = wanted
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .find(|word| !word.is_empty())
            .unwrap_or_default();
        let is_selected = |name: &[u8]| {
            memchr::memmem::find(name, word.as_bytes()).is_some()
                && self.selection.has_function(&demangle(name))
        };
        binary.symbols().starts_of(is_selected).collect()
    }
}

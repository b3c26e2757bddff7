//! Making an annotation from a view of a profile, and the binaries that it was read with.

use super::source_lines::SourceFiles;
use super::{Annotation, Branch, BranchKind, Frame, Instruction, Listing, Weights, instructions};
use crate::code::Decoder;
use crate::engine::Engine;
use crate::images::{Binary, Missing};
use crate::plugins::Feature;
use crate::processes::{Module, ModuleKind};
use crate::profile::{IndexMap, Location, Profile, View};
use crate::symbols::dwarf::Detail;
use crate::symbols::{Scope, SymbolOptions, Symbolizer};
use crate::types;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

/// Of a larger function, only the sampled instructions are listed.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;

pub struct Annotator {
    /// For each of the profile's recordings. The symbolizer opens the parts of the debug
    /// information that describe variables, which the profile was made without.
    engines: Vec<(Engine, Symbolizer)>,
    source_folders: Vec<PathBuf>,
}

/// A location that has the function among its frames.
pub(super) struct Sampled<'a> {
    number: u32,
    pub location: &'a Location,
    /// The function's frame; of several, the outermost.
    pub frame: usize,
    pub weights: Weights,
}

impl Annotator {
    pub fn new(engines: Vec<Engine>, source_folders: Vec<PathBuf>) -> Self {
        let with_symbolizer = |engine: Engine| {
            let options = SymbolOptions { detail: Detail::Variables, ..engine.symbolizer.options };
            let symbolizer = Symbolizer::new(options, engine.warnings.clone());
            (engine, symbolizer)
        };
        Self { engines: engines.into_iter().map(with_symbolizer).collect(), source_folders }
    }

    /// `view` must have source lines. At most `max_listings` copies of the code are listed.
    pub fn annotate(&self, view: &View, function: u32, max_listings: usize) -> Annotation {
        let profile = &*view.profile;
        let sampled = sampled_in(view, function);
        let mut copies = IndexMap::<_, Vec<&Sampled<'_>>>::default();
        for place @ Sampled { location, .. } in &sampled {
            copies.entry((location.module, location.function_start)).or_default().push(place);
        }
        let mut copies: Vec<_> = copies.into_values().collect();
        copies.sort_by_cached_key(|copy| Reverse(sum(copy.iter().copied()).total()));

        let named = &profile.functions[function as usize];
        let numbers: Vec<_> = sampled.iter().map(|place| place.number).collect();
        let calls = view.calls_from(&numbers);
        let mut files = SourceFiles::new(&self.source_folders);
        let (mut listings, mut notes) = (Vec::new(), Vec::new());
        for copy in copies.iter().take(max_listings) {
            let module = &profile.modules[copy[0].location.module as usize];
            let (engine, symbolizer) = &self.engines[module.recording as usize];
            let lister = Lister { profile, symbolizer, module: &module.source, copy };
            let mut listing = match engine.images.binary(&module.source) {
                Ok(binary) => {
                    let listing = lister.list(binary, &mut notes);
                    files.note(
                        &listing,
                        engine,
                        binary,
                        symbolizer.debug_info(lister.module, binary),
                    );
                    listing
                }
                Err(missing) => {
                    notes.push(why_no_code(&module.source, missing));
                    lister.listing_of(Vec::new())
                }
            };
            lister.name_callees(&mut listing, &calls.callees);
            listings.push(listing);
        }
        let lines = files.fill(&mut listings, profile, &sampled);
        notes.extend(files.problems(&lines));
        notes.dedup();

        // In a recursion, one sample counts at several calls.
        let mut weights = sum(&sampled);
        weights.callees = calls.total.weight.saturating_sub(weights.own);
        Annotation {
            function: named.label().into(),
            module: profile.module_of(named).label.clone(),
            event: view.measure.name.clone(),
            unit: view.measure.unit,
            profile_weight: view.total.weight,
            weights,
            lines,
            omitted_listings: copies.len() - listings.len(),
            listings,
            sources: files.sources(),
            notes,
        }
    }
}

fn sampled_in(view: &View, function: u32) -> Vec<Sampled<'_>> {
    let with_function = |(number, totals): (u32, _)| {
        let location = &view.profile.locations[number as usize];
        let frames = view.profile.frames_at(location);
        let frame = frames.iter().rposition(|frame| frame.function == function)?;
        Some(Sampled { number, location, frame, weights: Weights::of(&totals) })
    };
    view.locations().into_iter().filter_map(with_function).collect()
}

fn sum<'a>(places: impl IntoIterator<Item = &'a Sampled<'a>>) -> Weights {
    let mut weights = Weights::default();
    places.into_iter().for_each(|place| weights += place.weights);
    weights
}

fn why_no_code(module: &Module, missing: &Missing) -> String {
    let name = module.short_name();
    match (missing, &module.kind) {
        (Missing::NotFound, ModuleKind::Kernel { .. }) => {
            "the kernel's code is not at hand: give --vmlinux".into()
        }
        (Missing::NotFound, _) if module.is_jit || module.is_kernel() => {
            format!("the code of {name} is not in the recording or in a jitdump")
        }
        _ => format!("no code for {}: {missing}", module.name),
    }
}

/// Lists one copy of the function's code.
struct Lister<'a> {
    profile: &'a Profile,
    symbolizer: &'a Symbolizer,
    module: &'a Module,
    /// Never empty. All are in one real function.
    copy: &'a [&'a Sampled<'a>],
}

impl Lister<'_> {
    fn list(&self, binary: &Binary, notes: &mut Vec<String>) -> Listing {
        let Some(decoder) = Decoder::of(binary) else {
            notes.push(format!("no plugin reads the code of {}", self.module.name));
            return self.listing_of(Vec::new());
        };
        let interrupted = self.copy.iter().filter(|place| place.weights.self_samples > 0);
        let starts: BTreeSet<_> = interrupted.map(|place| place.location.address).collect();
        let mut code = match self.bounds(binary) {
            Some(range) => instructions::in_range(decoder, range, &starts),
            None => starts.iter().filter_map(|&start| instructions::at(decoder, start)).collect(),
        };
        if !code.is_empty() && code.iter().all(|instruction| instruction.text.is_none()) {
            notes.push(decoder.abi.plugin.lacks(Feature::Disassembly).to_string());
        }
        code.iter_mut().for_each(|instruction| self.symbolize(binary, instruction));

        let mut listing = self.listing_of(code);
        let addresses =
            listing.instructions.iter().map(|instruction| instruction.address).collect();
        if let Some(debug_info) = self.symbolizer.debug_info(self.module, binary) {
            let fields = types::accessed_fields(decoder, debug_info, &addresses);
            for instruction in &mut listing.instructions {
                instruction.field = fields.get(&instruction.address).map(ToString::to_string);
            }
        }
        listing
    }

    fn bounds(&self, binary: &Binary) -> Option<std::ops::Range<u64>> {
        let Location { address, function_start, .. } = *self.copy[0].location;
        let of_stub = binary.stub_at(address).map(|stub| stub.start..stub.end);
        let of_function = binary.function_at(address).map(|function| function.start..function.end);
        let is_fit = |range: &std::ops::Range<u64>| {
            Some(range.start) == function_start && range.end - range.start <= MAX_FUNCTION_SIZE
        };
        of_stub.into_iter().chain(of_function).find(is_fit)
    }

    fn is_inlined(&self) -> bool {
        self.copy.iter().all(|place| place.frame + 1 < place.location.frames.len())
    }

    fn function_name(&self, place: &Sampled<'_>, frame: usize) -> &Arc<str> {
        &self.profile.functions[self.profile.frames_at(place.location)[frame].function as usize]
            .name
    }

    /// Leaves an instruction without frames if it is not the annotated function's.
    fn symbolize(&self, binary: &Binary, instruction: &mut Instruction) {
        let resolve = |address| self.symbolizer.resolve_in(self.module, binary, address);
        let (here, name) =
            (resolve(instruction.address), self.function_name(self.copy[0], self.copy[0].frame));
        let mut scopes = vec![here.function];
        scopes.extend(here.inlined.into_iter().rev());
        let first = match self.is_inlined() {
            true => scopes.iter().position(|scope| scope.name.as_ref() == Some(name)),
            false => Some(0),
        };
        let frame = |Scope { name: own_name, line, .. }| Frame {
            function: own_name.unwrap_or_else(|| name.clone()),
            line: line.as_ref().map(|line| line.line),
            file: line.map(|line| line.file),
            source: None,
        };
        instruction.frames =
            scopes.into_iter().skip(first.unwrap_or(usize::MAX)).map(frame).collect();

        if let Some(Branch { kind, target: Some(target), functions }) = &mut instruction.branch {
            let there = resolve(*target);
            let leaves = *kind == BranchKind::Call || there.function_start != here.function_start;
            functions.extend(there.function.name.filter(|_| leaves).map(|name| name.to_string()));
        }
    }

    /// Puts the weights on the code. A sampled address that it lacks gets a row of its own.
    fn listing_of(&self, mut code: Vec<Instruction>) -> Listing {
        let mut unlisted = Vec::new();
        for &&Sampled { location, weights, .. } in self.copy {
            let Some(index) = index_at(&code, location.address) else {
                unlisted.push(Instruction {
                    address: location.address,
                    weights,
                    ..Instruction::default()
                });
                continue;
            };
            code[index].weights += Weights { callees: 0, ..weights };
            let call = call_at(&code, index);
            code[call].weights += Weights { callees: weights.callees, ..Weights::default() };
        }
        code.retain(|instruction| {
            !instruction.frames.is_empty() || instruction.weights.total() > 0
        });
        code.append(&mut unlisted);
        code.sort_by_key(|instruction| instruction.address);
        let first = self.copy[0];
        let outermost = self.function_name(first, first.location.frames.len() - 1);
        Listing {
            module: self.profile.modules[first.location.module as usize].label.clone(),
            inlined_into: self.is_inlined().then(|| outermost.to_string()),
            weights: sum(self.copy.iter().copied()),
            instructions: code,
        }
    }

    /// Only the samples tell where an indirect call went. `callees` is by location.
    fn name_callees(&self, listing: &mut Listing, callees: &IndexMap<u32, Vec<u32>>) {
        let code = &mut listing.instructions;
        for place in self.copy {
            let Some(index) = index_at(code, place.location.address) else { continue };
            let index = call_at(code, index);
            if let Some(Branch { kind: BranchKind::Call, functions, .. }) = &mut code[index].branch
                && functions.is_empty()
            {
                let sampled = callees.get(&place.number).into_iter().flatten();
                let name = |&callee: &u32| self.profile.functions[callee as usize].label().into();
                functions.extend(sampled.map(name));
            }
        }
    }
}

fn index_at(code: &[Instruction], address: u64) -> Option<usize> {
    let index =
        code.partition_point(|instruction| instruction.address <= address).checked_sub(1)?;
    (address < code[index].end()).then_some(index)
}

/// A caller's address is just before its return address, which may be in the call's delay slot.
fn call_at(code: &[Instruction], index: usize) -> usize {
    let before = index.checked_sub(1).map(|before| &code[before]);
    let is_call = |before: &Instruction| {
        before.has_delay_slot
            && before.end() == code[index].address
            && before.branch.as_ref().is_some_and(|branch| branch.kind == BranchKind::Call)
    };
    index - usize::from(before.is_some_and(is_call))
}

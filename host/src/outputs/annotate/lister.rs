//! Listing one copy of a function's code.

use super::sampled::Sampled;
use super::{Branch, BranchKind, Frame, Instruction, Listing, Weights, instructions};
use crate::profile::{IndexMap, Location, Profile};
use crate::types;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use xunwind_debuginfo::dwarf::FunctionCode;
use xunwind_engine::code::Decoder;
use xunwind_engine::images::Binary;
use xunwind_engine::plugins::Feature;
use xunwind_engine::processes::Module;
use xunwind_engine::symbols::{Scope, Symbolizer};

/// Of a larger function, only the sampled instructions are listed.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;

pub struct Lister<'a> {
    pub profile: &'a Profile,
    pub symbolizer: &'a Symbolizer,
    pub module: &'a Module,
    /// The sampled locations of one copy of the code. There is at least one, and all lie in one
    /// real function.
    pub copy: &'a [&'a Sampled<'a>],
    /// The weights of the whole copy.
    pub weights: Weights,
}

impl Lister<'_> {
    pub fn list(&self, binary: &Binary, notes: &mut Vec<String>) -> Listing {
        let Some(decoder) = Decoder::of(binary) else {
            notes.push(format!("no plugin reads the code of {}", self.module.name));
            return self.listing_of(Vec::new());
        };
        let interrupted = self.copy.iter().filter(|place| place.weights.self_samples > 0);
        let mut starts: BTreeSet<_> = interrupted.map(|place| place.location.address).collect();
        let ranges = self.ranges(binary);
        let mut code: Vec<_> = if ranges.is_empty() {
            starts.iter().filter_map(|&start| instructions::at(decoder, start)).collect()
        } else {
            starts.extend(ranges.iter().map(|range| range.start));
            starts.extend(self.line_starts(binary, &ranges));
            instructions::in_ranges(decoder, &ranges, starts)
        };
        if !code.is_empty() && code.iter().all(|instruction| instruction.text.is_none()) {
            notes.push(decoder.abi.plugin.lacks(Feature::Disassembly).to_string());
        }
        for instruction in &mut code {
            self.symbolize(binary, instruction);
        }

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

    /// Where the real function's code is. It is empty if that is unknown or too much.
    fn ranges(&self, binary: &Binary) -> Vec<Range<u64>> {
        let location = self.copy[0].location;
        let ranges = match split_code(self.symbolizer, self.module, binary, location) {
            Some(code) => code.ranges,
            None => {
                let of_stub = binary.stub_at(location.address).map(|stub| stub.start..stub.end);
                let of_symbol = binary.function_at(location.address).map(|it| it.start..it.end);
                let is_own = |range: &Range<u64>| Some(range.start) == location.function_start;
                of_stub.into_iter().chain(of_symbol).find(is_own).into_iter().collect()
            }
        };
        let size = ranges.iter().map(|range| range.end - range.start).fold(0, u64::saturating_add);
        if size <= MAX_FUNCTION_SIZE { ranges } else { Vec::new() }
    }

    fn line_starts(&self, binary: &Binary, ranges: &[Range<u64>]) -> Vec<u64> {
        let mut starts = Vec::new();
        if let Some(debug_info) = self.symbolizer.debug_info(self.module, binary) {
            for range in ranges {
                for unit in debug_info.units_at(range.start) {
                    starts.extend(debug_info.line_starts(unit, range.clone()));
                }
            }
        }
        starts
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
        let here = resolve(instruction.address);
        let name = self.function_name(self.copy[0], self.copy[0].frame);
        let mut scopes = vec![here.function];
        if !self.is_inlined() {
            // The symbol here may be that of a cold part.
            scopes[0].name = Some(name.clone());
        }
        scopes.extend(here.inlined.into_iter().rev());
        let first = if self.is_inlined() {
            let position = scopes.iter().position(|scope| scope.name.as_ref() == Some(name));
            position.unwrap_or(scopes.len())
        } else {
            0
        };
        let frame = |Scope { name: own_name, line, .. }| Frame {
            function: own_name.unwrap_or_else(|| name.clone()),
            line: line.as_ref().map(|line| line.line),
            file: line.map(|line| line.file),
            source: None,
        };
        instruction.frames = scopes.into_iter().skip(first).map(frame).collect();

        if let Some(Branch { kind, target: Some(target), functions }) = &mut instruction.branch {
            let there = resolve(*target);
            let leaves = *kind == BranchKind::Call || there.function_start != here.function_start;
            if leaves && let Some(name) = there.function.name {
                functions.push(name.to_string());
            }
        }
    }

    /// Adds the weights to the instructions. A sampled address that `code` lacks gets a row of its
    /// own.
    pub fn listing_of(&self, mut code: Vec<Instruction>) -> Listing {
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
            weights: self.weights,
            instructions: code,
        }
    }

    /// Only the samples tell where an indirect call went. `callees` is by location.
    pub fn name_callees(&self, listing: &mut Listing, callees: &IndexMap<u32, Vec<u32>>) {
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

/// The code of the real function at a location, if DWARF says that it lies in several parts.
pub fn split_code(
    symbolizer: &Symbolizer,
    module: &Module,
    binary: &Binary,
    location: &Location,
) -> Option<FunctionCode> {
    let debug_info = symbolizer.debug_info(module, binary)?;
    let symbol = binary.function_at(location.address);
    let function = debug_info.functions_at(location.address, symbol).next()?;
    debug_info.die(function)?.code().filter(|code| code.ranges.len() > 1)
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
    if before.is_some_and(is_call) { index - 1 } else { index }
}

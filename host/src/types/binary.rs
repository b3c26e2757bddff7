//! One binary, as the tracker asks about it: its code, its variables and its linker's tables.

use super::linkage::Linkage;
use crate::code::{Decoded, Decoder, Flow, Graph};
use crate::symbols::demangle;
use object::elf;
use std::ops::Range;
use xunwind_debuginfo::dwarf::types::{Callee, Catalog, Function, Space, TypeId};
use xunwind_debuginfo::dwarf::{DebugInfo, UnitId};
use xunwind_model::memo::Memo;
use xunwind_plugin_api::{Abi, Column, Operation, RSome};

/// How far outside its variables code may point, with the rest in a displacement.
const DISPLACEMENT_REACH: u64 = 0x1_0000;
/// Numbers below this are taken for sizes and counts, wherever the variables lie.
const LOWEST_ADDRESS: u64 = 0x1000;
/// A callee is read this far, its own callees included, to learn which registers it spares.
const MAX_CALLEE_INSTRUCTIONS: usize = 2000;

pub struct TypedBinary<'a> {
    pub abi: &'a Abi,
    pub types: Catalog<'a>,
    pub linkage: Linkage<'a>,
    /// The register, and the address that it holds.
    pub global_pointer: Option<(Column, u64)>,
    pub has_fixed_addresses: bool,
    pub decoder: Decoder<'a>,
    loaded: Range<u64>,
    unplaced: Memo<(UnitId, u64), Option<TypeId>>,
    callees: Memo<u64, Callee>,
    written: Memo<u64, Option<Vec<Column>>>,
}

impl<'a> TypedBinary<'a> {
    pub fn new(decoder: Decoder<'a>, debug_info: &'a DebugInfo) -> Self {
        let (file, sheet) = (&decoder.binary.file, &decoder.abi.sheet);
        let global_pointer = sheet.data.global_pointer.as_ref().into_option().and_then(|pointer| {
            Some((
                pointer.column,
                file.section(&pointer.section)?.address.wrapping_add_signed(pointer.offset),
            ))
        });
        // A kernel may state its per-CPU variables from 0, far from the rest.
        let segments = || {
            file.segments.iter().filter(|segment| {
                segment.kind == elf::PT_LOAD && segment.address != 0 || segment.is_code
            })
        };
        let start = segments()
            .map(|segment| segment.address)
            .min()
            .unwrap_or(0)
            .saturating_sub(DISPLACEMENT_REACH);
        let end = segments()
            .map(|segment| segment.address.saturating_add(segment.memory_size))
            .max()
            .unwrap_or(0);
        Self {
            abi: sheet,
            types: Catalog::new(debug_info, file.pointer_size(), rayon::current_num_threads()),
            linkage: Linkage::new(decoder.binary, sheet),
            global_pointer,
            has_fixed_addresses: file.kind == elf::ET_EXEC,
            decoder,
            loaded: start.max(LOWEST_ADDRESS)..end.saturating_add(DISPLACEMENT_REACH),
            unplaced: Memo::default(),
            callees: Memo::default(),
            written: Memo::default(),
        }
    }

    /// `None` if the function is too large.
    pub fn graph(&self, function: &Function) -> Option<Graph> {
        let never_returns = |call: &Decoded| self.callee(function, call).never_returns;
        Graph::new(self.decoder, &function.ranges, function.entry, never_returns)
    }

    /// A number, cut to the width of a pointer.
    pub fn address(&self, number: i64) -> u64 {
        number as u64 & self.decoder.abi.pointer_mask()
    }

    pub fn is_near_data(&self, address: u64) -> bool {
        self.loaded.contains(&address)
    }

    /// The registers that a sample has.
    pub fn columns(&self) -> impl Iterator<Item = Column> {
        let registers = self.abi.layouts.first().into_iter().flat_map(|layout| &layout.registers);
        registers.filter_map(|register| register.column.into_option())
    }

    pub fn survives_calls(&self, column: Column) -> bool {
        self.abi.calls.preserved.contains(&column)
            || self.abi.data.thread_locals.map(|locals| locals.pointer_column) == RSome(column)
            || self.global_pointer.is_some_and(|pointer| pointer.0 == column)
    }

    /// What the debug information says of the function that `call` goes to.
    pub fn callee(&self, caller: &Function, call: &Decoded) -> Callee {
        let defined = |target| {
            // A library calls even its own functions through stubs.
            let behind_stub = || {
                let name = self.decoder.binary.stub_at(target)?.name.strip_suffix("@plt")?;
                self.types.debug_info.function_at(self.linkage.exported(name.as_bytes())?)
            };
            let read = || {
                self.types
                    .debug_info
                    .function_at(target)
                    .or_else(behind_stub)
                    .map(|die| self.types.callee(die))
            };
            *self.callees.get(target, || read().unwrap_or_default())
        };
        let described = caller.callees.get(&call.end()).copied();
        described.or_else(|| call.flow.target().map(defined)).unwrap_or_default()
    }

    /// The registers that a call to an address may write, if all its code can be seen.
    pub fn registers_written(&self, function: u64) -> Option<&[Column]> {
        self.written.get(function, || self.scan_callee(function)).as_deref()
    }

    fn scan_callee(&self, function: u64) -> Option<Vec<Column>> {
        let (mut pending, mut seen, mut written) =
            (vec![function], foldhash::HashSet::default(), Vec::new());
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let decoded = self.decoder.at(address)?;
            if decoded.instruction.has_delay_slot
                || matches!(decoded.flow, Flow::Call(None) | Flow::IndirectJump)
                || seen.len() > MAX_CALLEE_INSTRUCTIONS
            {
                return None;
            }
            for operation in &decoded.instruction.operations {
                match *operation {
                    Operation::Set { to, .. }
                    | Operation::Combine { to, .. }
                    | Operation::Clobber { register: to }
                    | Operation::Load { to: RSome(to), .. } => written.push(to),
                    Operation::Unknown => return None,
                    _ => {}
                }
            }
            pending.extend(decoded.flow.target());
            pending.extend((!decoded.always_leaves()).then(|| decoded.end()));
        }
        written.sort_unstable();
        written.dedup();
        Some(written)
    }

    /// The variable at an address, and the offset into it. The unit of the function that uses it is
    /// asked first, and the whole binary only if a symbol says that there is one.
    pub fn variable_at(
        &self,
        user: Option<&Function>,
        space: Space,
        address: u64,
    ) -> Option<(TypeId, i64)> {
        if let Some(found) = user.and_then(|user| self.types.variable_nearby(user, space, address))
        {
            return Some(found);
        }
        let symbols = self.linkage.symbols_at(space, address);
        let named = symbols.iter().flat_map(|symbols| symbols.iter()).find_map(|symbol| {
            let unit = user?.source_unit;
            // For arm64, compilers give thread-local variables no location.
            let unplaced = || {
                let find =
                    || self.types.unplaced_variable(unit, &demangle(symbol.name), symbol.size);
                (space == Space::ThreadBlock)
                    .then(|| *self.unplaced.get((unit, symbol.place.1), find))?
            };
            let id = self.types.declared_variable(user?, symbol.name).or_else(unplaced)?;
            Some((id, (address - symbol.place.1) as i64))
        });
        let may_exist = symbols.is_none_or(|symbols| !symbols.is_empty());
        named.or_else(|| may_exist.then(|| self.types.variable_anywhere(space, address))?)
    }
}

//! One binary, as the tracker asks about it: its code, its variables and its linker's tables.

use super::linkage::{DataSymbol, Linkage};
use object::elf;
use std::ops::Range;
use xunwind_debuginfo::dwarf::types::{Callee, Catalog, Function, Space, TypeId};
use xunwind_debuginfo::dwarf::{DebugInfo, DieId, UnitId};
use xunwind_engine::code::{Decoded, Decoder, Flow, Graph};
use xunwind_engine::symbols::demangle;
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
    /// The numbers that are taken for addresses in the binary.
    loaded: Range<u64>,
    /// The types of thread-local variables without a location, by the unit that uses one and its offset.
    unplaced: Memo<(UnitId, u64), Option<TypeId>>,
    /// By the address that is called.
    callees: Memo<u64, Callee>,
    /// The registers that a call may write, by the address that is called.
    written: Memo<u64, Option<Vec<Column>>>,
}

impl<'a> TypedBinary<'a> {
    pub fn new(decoder: Decoder<'a>, debug_info: &'a DebugInfo) -> Self {
        let (file, sheet) = (&decoder.binary.file, &decoder.abi.sheet);
        let global_pointer = sheet.data.global_pointer.as_ref().into_option().and_then(|pointer| {
            let section = file.section(&pointer.section)?;
            Some((pointer.column, section.address.wrapping_add_signed(pointer.offset)))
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
            || self.global_pointer.is_some_and(|(own, _)| own == column)
    }

    /// What the debug information says of the function that `call` goes to.
    pub fn callee(&self, caller: &Function, call: &Decoded) -> Callee {
        if let Some(&described) = caller.callees.get(&call.end()) {
            return described;
        }
        let Some(target) = call.flow.target() else { return Callee::default() };
        *self.callees.get(target, || match self.function_called_at(target) {
            Some(function) => self.types.callee(function),
            None => Callee::default(),
        })
    }

    fn function_called_at(&self, target: u64) -> Option<DieId> {
        let debug_info = self.types.debug_info;
        if let Some(function) = debug_info.function_at(target) {
            return Some(function);
        }
        // A library calls even its own functions through stubs.
        let name = self.decoder.binary.stub_at(target)?.name.strip_suffix("@plt")?;
        debug_info.function_at(self.linkage.exported(name.as_bytes())?)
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
            if !decoded.always_leaves() {
                pending.push(decoded.end());
            }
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
        if let Some(user) = user {
            for symbol in symbols.unwrap_or_default() {
                if let Some(id) = self.type_of_symbol(user, symbol) {
                    return Some((id, (address - symbol.address) as i64));
                }
            }
        }
        if symbols.is_some_and(|symbols| symbols.is_empty()) {
            return None;
        }
        self.types.variable_anywhere(space, address)
    }

    fn type_of_symbol(&self, user: &Function, symbol: &DataSymbol<'_>) -> Option<TypeId> {
        let declared = self.types.declared_variable(user, symbol.name);
        if declared.is_some() || symbol.space != Space::ThreadBlock {
            return declared;
        }
        // For arm64, compilers give thread-local variables no location.
        let unit = user.source_unit;
        let find = || {
            self.types.unplaced_variable(unit, &demangle(symbol.name), symbol.address, symbol.size)
        };
        *self.unplaced.get((unit, symbol.address), find)
    }
}

//! One binary, as the tracker asks about it: its code, its variables and its linker's tables.

use super::dwarf::{Callee, Catalog, Entries, Function, Space, TypeId};
use super::linkage::Linkage;
use crate::cfi::CfaRule;
use crate::images::Binary;
use crate::images::PluginAbi;
use crate::memo::Memo;
use crate::plugins::Plugin;
use crate::symbols::dwarf::UnitId;
use object::elf;
use std::ops::Range;
use xunwind_plugin_api::{Abi, Column, Instruction, Operation, RSome};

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
    binary: &'a Binary,
    plugin: &'a Plugin,
    loaded: Range<u64>,
    unplaced: Memo<(UnitId, u64), Option<TypeId>>,
    callees: Memo<u64, Callee>,
    written: Memo<u64, Option<Vec<Column>>>,
}

impl<'a> TypedBinary<'a> {
    pub fn new(binary: &'a Binary, abi: &'a PluginAbi, entries: Entries<'a>) -> Self {
        let (file, sheet) = (&binary.file, &abi.sheet);
        let global_pointer = sheet.data.global_pointer.as_ref().into_option().and_then(|pointer| {
            Some((
                pointer.column,
                file.section(&pointer.section)?.address.wrapping_add_signed(pointer.offset),
            ))
        });
        // A kernel may state its per-CPU variables from 0, far from the rest.
        let segments = || {
            file.segments
                .iter()
                .filter(|it| it.kind == elf::PT_LOAD && it.address != 0 || it.is_code)
        };
        let start =
            segments().map(|it| it.address).min().unwrap_or(0).saturating_sub(DISPLACEMENT_REACH);
        let end = segments().map(|it| it.address.saturating_add(it.memory_size)).max().unwrap_or(0);
        Self {
            abi: sheet,
            types: Catalog::new(entries, file.pointer_size()),
            linkage: Linkage::new(binary, sheet),
            global_pointer,
            has_fixed_addresses: file.kind == elf::ET_EXEC,
            binary,
            plugin: &abi.plugin,
            loaded: start.max(LOWEST_ADDRESS)..end.saturating_add(DISPLACEMENT_REACH),
            unplaced: Memo::default(),
            callees: Memo::default(),
            written: Memo::default(),
        }
    }

    pub fn decode(&self, address: u64) -> Option<Instruction> {
        self.plugin.decode(self.abi, &self.binary.image(), address).ok()?
    }

    pub fn has_bytes(&self, address: u64) -> bool {
        !self.binary.file.bytes_at(address).is_empty()
    }

    /// The register that the CFA is an offset from, and that offset.
    pub fn cfa(&self, address: u64) -> Option<(Column, i64)> {
        match self.binary.row_at(address, self.abi).ok()??.cfa {
            CfaRule::Offset { column, offset } => Some((column, offset)),
            CfaRule::Expression(_) => None,
        }
    }

    /// A number, cut to the width of a pointer.
    pub fn address(&self, number: i64) -> u64 {
        if self.binary.file.is_64 { number as u64 } else { (number as u32).into() }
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

    /// What the call that returns to an address calls.
    pub fn callee(&self, caller: &Function, returns_to: u64, target: Option<u64>) -> Callee {
        let defined = |target| {
            // A library calls even its own functions through stubs.
            let behind_stub = || {
                let name = self.binary.stub_at(target)?.name.strip_suffix("@plt")?;
                self.types.entries.function_at(self.linkage.exported(name.as_bytes())?)
            };
            let read = || {
                self.types
                    .entries
                    .function_at(target)
                    .or_else(behind_stub)
                    .map(|die| self.types.callee(die))
            };
            *self.callees.get(target, || read().unwrap_or_default())
        };
        caller.callees.get(&returns_to).copied().or_else(|| target.map(defined)).unwrap_or_default()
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
            let instruction = self
                .decode(address)
                .filter(|it| !it.has_delay_slot && seen.len() <= MAX_CALLEE_INSTRUCTIONS)?;
            let mut goes_on = true;
            for operation in instruction.operations {
                match operation {
                    Operation::Set { to, .. }
                    | Operation::Combine { to, .. }
                    | Operation::Clobber { register: to }
                    | Operation::Load { to: RSome(to), .. } => written.push(to),
                    Operation::Load { .. }
                    | Operation::Store { .. }
                    | Operation::SystemCall { .. } => {}
                    Operation::Call { target: RSome(target) } if target.base.is_none() => {
                        pending.push(self.address(target.offset))
                    }
                    Operation::Branch { target: RSome(target) } => {
                        goes_on = instruction.conditional;
                        match target.base {
                            RSome(column) => (column == self.abi.return_column).then_some(())?,
                            _ => pending.push(self.address(target.offset)),
                        }
                    }
                    Operation::Stop => goes_on = instruction.conditional,
                    _ => return None,
                }
            }
            pending.extend(goes_on.then_some(address.wrapping_add(instruction.length.into())));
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
                let find = || self.types.unplaced_variable(unit, symbol.name, symbol.size);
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

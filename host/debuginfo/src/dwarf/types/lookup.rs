//! Finding entries by address and by name. A unit is scanned when it is first asked about, and all
//! of them only when something is not in the unit that uses it.

use super::catalog::{Catalog, hash};
use super::function::Function;
use super::kinds::{Link, TypeId};
use super::tables::{Parts, Place, Space, UnitIndex, Variable};
use crate::dwarf::die::is_record;
use crate::dwarf::location::{Start, pieces};
use crate::dwarf::scopes::Scopes;
use crate::dwarf::{Die, DieId, UnitId};
use foldhash::HashSet;
use gimli::constants as dw;
use std::sync::OnceLock;

/// The hash of no member's name.
const EMPTY_PREFIX: u64 = 0;

impl<'a> Catalog<'a> {
    /// The variable that the unit of `function` defines at an address, and the offset into it.
    pub fn variable_nearby(
        &self,
        function: &Function,
        space: Space,
        address: u64,
    ) -> Option<(TypeId, i64)> {
        self.variable_in(function.die.unit, Place { space, address })
    }

    /// The same for any unit.
    pub fn variable_anywhere(&self, space: Space, address: u64) -> Option<(TypeId, i64)> {
        let (all, wanted) = (&self.whole().variables, Place { space, address });
        let before = &all[..all.partition_point(|&(place, _)| place <= wanted)];
        let &(nearest, _) = before.last()?;
        let mut candidates = before.iter().rev().take_while(|&&(place, _)| place == nearest);
        candidates.find_map(|&(_, unit)| self.variable_in(unit, wanted))
    }

    /// The type with which the unit of `function` declares the variable of a symbol.
    pub fn declared_variable(&self, function: &Function, symbol: &[u8]) -> Option<TypeId> {
        let own = self.unit(function.source_unit);
        let mut units = [own].into_iter().chain(own.imports.iter().map(|&unit| self.unit(unit)));
        let declaration = *units.find_map(|unit| unit.declared.get(&hash(symbol)))?;
        let entry = self.debug_info.die(declaration)?;
        (symbol_of(&entry) == Some(symbol)).then(|| self.type_of(&entry))
    }

    /// The type of a thread-local variable that has no usable location, by its symbol's demangled
    /// name, offset and size. Unless `unit` has such a variable, it is sought in all units.
    pub fn unplaced_variable(
        &self,
        unit: UnitId,
        symbol: &str,
        offset: u64,
        size: u64,
    ) -> Option<TypeId> {
        // A function's own variable is `name.1` to GCC and `function.name` to clang.
        let name = symbol.rsplit(['.', ':']).find(|word| word.parse::<u64>().is_err())?;
        let of_size = |variables: &[DieId]| -> Vec<_> {
            let entries = variables.iter().filter_map(|&variable| self.debug_info.die(variable));
            entries
                .map(|entry| self.type_of(&entry))
                .filter(|&id| self.get(id).size == size)
                .collect()
        };
        let mut found = of_size(&self.thread_locals(&[unit], name));
        if found.is_empty() {
            // Its definition may have a location after all, and the cache has those.
            if let Some((id, 0)) = self.variable_anywhere(Space::ThreadBlock, offset)
                && self.get(id).size == size
            {
                return Some(id);
            }
            let anywhere =
                || self.in_batches(|own, units| own.thread_locals(units, name)).collect();
            found = of_size(self.thread_locals_anywhere.get(name.into(), anywhere));
        }
        let first = *found.first()?;
        found.iter().all(|&other| self.same(first, other)).then_some(first)
    }

    /// The variables of this name that may be thread-local.
    fn thread_locals(&self, units: &[UnitId], name: &str) -> Vec<DieId> {
        let mut found = Vec::new();
        for root in units.iter().filter_map(|&unit| self.debug_info.root(unit)) {
            let mut walk = root.descendants();
            while let Some(step) = walk.step() {
                if step.tag() == dw::DW_TAG_variable
                    && let Some(variable) = walk.read(step)
                    && may_be_thread_local(variable)
                    && variable.name() == Some(name.as_bytes())
                {
                    found.push(variable.id);
                }
            }
        }
        found
    }

    fn variable_in(&self, unit: UnitId, place: Place) -> Option<(TypeId, i64)> {
        let all = &self.unit(unit).variables;
        let before = &all[..all.partition_point(|variable| variable.place <= place)];
        let nearest = before.last().filter(|variable| variable.place.space == place.space)?.place;
        let offset = place.address - nearest.address;
        for variable in before.iter().rev().take_while(|variable| variable.place == nearest) {
            let declared_type = || self.debug_info.die(variable.die)?.declared_type();
            let id = self.follow(variable.link.get_or_init(|| Link::new(declared_type())));
            if offset < variable.size.unwrap_or(self.get(id).size) {
                return Some((id, offset.wrapping_add(variable.position) as i64));
            }
        }
        None
    }

    /// The definition of a struct that a unit only declares. C cannot look into such a struct, but
    /// C++ compilers leave definitions to the unit that has the class's constructor or vtable.
    pub(super) fn definition(&self, declaration: &Die<'a>) -> Option<DieId> {
        if declaration.is_c() {
            return None;
        }
        let name = hash(declaration.name()?);
        let qualified = self.qualified_name(declaration);
        let is_definition = |&die: &DieId| {
            self.debug_info.die(die).is_some_and(|entry| self.qualified_name(&entry) == qualified)
        };
        let records = self.unit(declaration.id.unit).records.iter();
        let mut nearby = records.filter(|&&(own, _)| own == name).map(|&(_, die)| die);
        let anywhere = || self.record_anywhere(declaration.id, name).filter(is_definition);
        nearby.find(is_definition).or_else(anywhere)
    }

    /// The namespaces and types that an entry is declared in, innermost first.
    pub(super) fn scopes_around(&self, die: DieId) -> Vec<DieId> {
        let scopes = self.unit(die.unit).scopes.around(die.offset);
        scopes.map(|scope| DieId { offset: scope.start, ..die }).collect()
    }

    /// Whether a pointer to this type may be cast to one that holds it, as far as can be told.
    pub fn is_embedded(&self, function: &Function, id: TypeId) -> bool {
        let found = self.get(id);
        if !found.is_aggregate() {
            return false;
        }
        let Some(entry) = found.die.and_then(|die| self.debug_info.die(die)) else { return false };
        // A type that has a unit of its own, or is shared between units, is cut off from its users.
        let root = self.debug_info.root(entry.id.unit);
        if root.is_none_or(|root| root.tag() != dw::DW_TAG_compile_unit) {
            return true;
        }
        let members = entry.children().filter(|child| child.tag() == dw::DW_TAG_member);
        let all_names = members.fold(EMPTY_PREFIX, |prefix, member| longer_prefix(prefix, &member));
        let name = entry.name().unwrap_or_default();
        [entry.id.unit, function.die.unit].into_iter().any(|unit| {
            let parts = self.unit(unit).parts.get_or_init(|| self.read_parts(unit));
            parts.embedded.contains(name) || parts.prefixes.contains(&all_names)
        })
    }

    fn read_parts(&self, unit: UnitId) -> Parts<'a> {
        let mut parts = Parts::default();
        let Some(root) = self.debug_info.root(unit) else { return parts };
        let mut member_types = HashSet::default();
        // C stands in for inheritance by starting several structs with the same members.
        let is_c = root.is_c();
        // For each entry around the current one, the hash of its members so far.
        let mut prefixes = Vec::new();
        let mut walk = root.descendants();
        while let Some(step) = walk.step() {
            prefixes.resize(step.depth as usize, EMPTY_PREFIX);
            if !matches!(step.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance) {
                continue;
            }
            let Some(member) = walk.read(step) else { break };
            member_types.extend(member.reference(dw::DW_AT_type));
            if is_c && let Some(prefix) = prefixes.last_mut() {
                if *prefix != EMPTY_PREFIX {
                    parts.prefixes.insert(*prefix);
                }
                *prefix = longer_prefix(*prefix, member);
            }
        }
        for die in member_types {
            if let Some((entry, _)) = self.strip(die)
                && is_record(entry.tag())
            {
                parts.embedded.insert(entry.name().unwrap_or_default());
            }
        }
        parts
    }

    pub(super) fn unit(&self, unit: UnitId) -> &UnitIndex<'a> {
        let scan = || Some(self.debug_info.root(unit)?.read_from_copy(UnitIndex::scan));
        self.units.get(unit, || scan().unwrap_or_default())
    }
}

impl UnitIndex<'_> {
    fn scan(root: &Die<'_>) -> Self {
        let mut index = Self { scopes: Scopes::without_functions(), ..Self::default() };
        let mut walk = root.descendants();
        while let Some(step) = walk.step() {
            index.scopes.note(step);
            let tag = step.tag();
            let is_definition =
                is_record(tag) && step.has(dw::DW_AT_byte_size) && !step.has(dw::DW_AT_declaration);
            if !is_definition && !matches!(tag, dw::DW_TAG_variable | dw::DW_TAG_imported_unit) {
                continue;
            }
            let Some(entry) = walk.read(step) else { break };
            if tag == dw::DW_TAG_variable {
                index.add_variable(entry);
            } else if tag == dw::DW_TAG_imported_unit {
                index.imports.extend(entry.reference(dw::DW_AT_import).map(|die| die.unit));
            } else if let Some(name) = entry.name() {
                index.records.push((hash(name), entry.id));
            }
        }
        index.variables.sort_by_key(|variable| variable.place);
        index
    }

    fn add_variable(&mut self, entry: &Die<'_>) {
        if entry.has(dw::DW_AT_declaration)
            && entry.has(dw::DW_AT_external)
            && let Some(symbol) = symbol_of(entry)
        {
            self.declared.insert(hash(symbol), entry.id);
        }
        let Some(expression) = entry.expression(dw::DW_AT_location) else { return };
        for piece in pieces(entry.unit, expression) {
            if !piece.is_address || piece.loaded.is_some() {
                continue;
            }
            let space = match piece.start {
                // The linker leaves 0 for a variable that it dropped.
                Start::Zero if piece.offset != 0 => Space::File,
                Start::ThreadBlock => Space::ThreadBlock,
                _ => continue,
            };
            self.variables.push(Variable {
                place: Place { space, address: piece.offset as u64 },
                position: piece.position,
                size: piece.size,
                die: entry.id,
                link: OnceLock::new(),
            });
        }
    }
}

fn symbol_of<'a>(variable: &Die<'a>) -> Option<&'a [u8]> {
    variable.linkage_name().or_else(|| variable.name())
}

/// Adds a member's name to the hash of the names before it.
fn longer_prefix(prefix: u64, member: &Die<'_>) -> u64 {
    hash((prefix, member.name()))
}

fn may_be_thread_local(variable: &Die<'_>) -> bool {
    if !variable.has(dw::DW_AT_location) {
        return true;
    }
    let Some(location) = variable.expression(dw::DW_AT_location) else { return false };
    pieces(variable.unit, location).iter().any(|piece| piece.start == Start::ThreadBlock)
}

//! Finding entries by address and by name. A unit is scanned when it is first asked about, and all
//! of them only when something is not in the unit that uses it.

use super::catalog::Catalog;
use super::entries::{Die, Entry};
use super::function::Function;
use super::kinds::{Link, TypeId};
use super::location::{Start, pieces};
use super::tables::{Parts, Scope, Space, UnitIndex, Variable, WholeIndex};
use crate::symbols::demangle;
use crate::symbols::dwarf::{UnitId, is_record};
use foldhash::HashSet;
use foldhash::fast::FixedState;
use gimli::UnitOffset;
use gimli::constants as dw;
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

impl<'a> Catalog<'a> {
    /// The variable that the unit of `function` defines at an address, and the offset into it.
    pub fn variable_nearby(
        &self,
        function: &Function,
        space: Space,
        address: u64,
    ) -> Option<(TypeId, i64)> {
        self.variable_in(function.die.unit, (space, address))
    }

    /// The same for any unit.
    pub fn variable_anywhere(&self, space: Space, address: u64) -> Option<(TypeId, i64)> {
        let all = &self.whole().variables;
        let before = &all[..all.partition_point(|variable| variable.0 <= (space, address))];
        let nearest = before.last()?.0;
        let mut units = before.iter().rev().take_while(|variable| variable.0 == nearest);
        units.find_map(|&(_, unit)| self.variable_in(unit, (space, address)))
    }

    /// The type with which the unit of `function` declares the variable of a symbol.
    pub fn declared_variable(&self, function: &Function, symbol: &[u8]) -> Option<TypeId> {
        let own = self.unit(function.source_unit);
        let mut units = [own].into_iter().chain(own.imports.iter().map(|&unit| self.unit(unit)));
        Some(self.type_of(&self.entries.get(*units.find_map(|unit| unit.declared.get(symbol))?)?))
    }

    /// The type of a thread-local variable that has no usable location, by its symbol's name and size. Unless `unit`
    /// has one, it is sought in all.
    pub fn unplaced_variable(&self, unit: UnitId, symbol: &[u8], size: u64) -> Option<TypeId> {
        // A function's own variable is `name.1` to GCC and `function.name` to clang.
        let demangled = demangle(symbol);
        let name =
            demangled.rsplit(['.', ':']).find(|word| word.parse::<u64>().is_err())?.as_bytes();
        let in_unit = |unit| {
            let mut found = Vec::new();
            self.entries.scan(
                &self.entries.root(unit)?,
                |tag| tag == dw::DW_TAG_variable,
                |_, _, entry| {
                    let entry = entry
                        .filter(|entry| entry.name() == Some(name) && may_be_thread_local(entry));
                    found.extend(
                        entry
                            .map(|entry| self.type_of(entry))
                            .filter(|&id| self.get(id).size == size),
                    );
                },
            );
            Some(found).filter(|found| !found.is_empty())
        };
        let found = in_unit(unit)
            .unwrap_or_else(|| self.entries.0.units().filter_map(in_unit).flatten().collect());
        found.first().copied().filter(|&first| found.iter().all(|&other| self.same(first, other)))
    }

    fn variable_in(&self, unit: UnitId, place: (Space, u64)) -> Option<(TypeId, i64)> {
        let all = &self.unit(unit).variables;
        let before = &all[..all.partition_point(|variable| variable.place <= place)];
        let nearest = before.last().filter(|variable| variable.place.0 == place.0)?.place;
        let into = place.1 - nearest.1;
        before.iter().rev().take_while(|variable| variable.place == nearest).find_map(|variable| {
            let declared = || {
                self.entries
                    .inherited(&self.entries.get(variable.die)?, dw::DW_AT_type)?
                    .reference(dw::DW_AT_type)
            };
            let id = self.follow(variable.link.get_or_init(|| Link::new(declared())));
            let is_inside = into < variable.size.unwrap_or(self.get(id).size);
            is_inside.then_some((id, into.wrapping_add(variable.position) as i64))
        })
    }

    /// The definition of a struct that a unit only declares. C cannot look into such a struct, but
    /// C++ compilers leave definitions to the unit that has the class's constructor or vtable.
    pub(super) fn definition(&self, declaration: &Entry<'a>) -> Option<Die> {
        let name = declaration.name().filter(|_| !declaration.is_c())?;
        let qualified = self.qualified_name(declaration);
        let is_definition = |die: &Die| {
            self.entries.get(*die).is_some_and(|entry| self.qualified_name(&entry) == qualified)
        };
        let nearby =
            self.unit(declaration.die.unit).records.iter().filter(|record| record.0 == name);
        nearby
            .map(|record| record.1)
            .find(is_definition)
            .or_else(|| self.whole().records.get(name)?.iter().copied().find(is_definition))
    }

    /// The namespaces and types that an entry is declared in, innermost first.
    pub(super) fn scopes_around(&self, die: Die) -> Vec<Die> {
        let scopes = &self.unit(die.unit).scopes;
        let last = scopes.partition_point(|scope| scope.die < die).checked_sub(1);
        let outwards = std::iter::successors(last, |&n| scopes[n].parent).map(|n| &scopes[n]);
        outwards.filter(|scope| die.offset < scope.end).map(|scope| scope.die).collect()
    }

    /// Whether a pointer to this type may be cast to one that holds it, as far as can be told.
    pub fn is_embedded(&self, function: &Function, id: TypeId) -> bool {
        let found = self.get(id);
        let entry =
            found.die.filter(|_| found.is_aggregate()).and_then(|die| self.entries.get(die));
        let Some(entry @ Entry { die, .. }) = entry else { return false };
        // A type that has a unit of its own, or is shared between units, is cut off from its users.
        let is_alone =
            self.entries.root(die.unit).is_none_or(|root| root.tag() != dw::DW_TAG_compile_unit);
        let members =
            self.entries.children(&entry).filter(|child| child.tag() == dw::DW_TAG_member);
        let head = members.fold(0, |head, member| longer_head(head, &member));
        let is_part = |parts: &Parts<'_>| {
            parts.embedded.contains(entry.name().unwrap_or_default()) || parts.heads.contains(&head)
        };
        is_alone || [die, function.die].iter().any(|die| is_part(self.parts_in(die.unit)))
    }

    fn parts_in(&self, unit: UnitId) -> &Parts<'a> {
        self.unit(unit).parts.get_or_init(|| {
            let (mut types, mut heads) = (HashSet::default(), HashSet::default());
            let Some(root) = self.entries.root(unit) else { return Parts::default() };
            // C stands in for inheritance by starting several structs with the same members.
            let (is_c, mut open) = (root.is_c(), Vec::new());
            let is_part = |tag| tag == dw::DW_TAG_member || tag == dw::DW_TAG_inheritance;
            self.entries.scan(&root, is_part, |_, depth, entry| {
                open.resize(depth, 0);
                let Some(entry) = entry else { return };
                types.extend(entry.reference(dw::DW_AT_type));
                if let Some(head) = open.last_mut().filter(|_| is_c) {
                    heads.extend((*head != 0).then_some(*head));
                    *head = longer_head(*head, entry);
                }
            });
            let records = types
                .into_iter()
                .filter_map(|die| Some(self.strip(die)?.0))
                .filter(|entry| is_record(entry.tag()));
            Parts {
                embedded: records.map(|record| record.name().unwrap_or_default()).collect(),
                heads,
            }
        })
    }

    fn unit(&self, unit: UnitId) -> &UnitIndex<'a> {
        self.index.units.get(unit, || self.scan_unit(unit))
    }

    fn scan_unit(&self, unit: UnitId) -> UnitIndex<'a> {
        let mut index = UnitIndex::default();
        // The scopes that are open, and their depths.
        let mut open: Vec<(usize, usize)> = Vec::new();
        let is_wanted = |tag| {
            is_record(tag)
                || matches!(
                    tag,
                    dw::DW_TAG_namespace | dw::DW_TAG_variable | dw::DW_TAG_imported_unit
                )
        };
        let Some(root) = self.entries.root(unit) else { return index };
        self.entries.scan(&root, is_wanted, |offset, depth, entry| {
            while let Some((scope, _)) = open.pop_if(|open| open.1 >= depth) {
                index.scopes[scope].end = offset;
            }
            let Some(entry) = entry else { return };
            match entry.tag() {
                dw::DW_TAG_variable => self.index_variable(entry, &mut index),
                dw::DW_TAG_imported_unit => {
                    index.imports.extend(entry.reference(dw::DW_AT_import).map(|die| die.unit))
                }
                tag => {
                    if tag != dw::DW_TAG_namespace
                        && entry.has(dw::DW_AT_byte_size)
                        && !entry.has(dw::DW_AT_declaration)
                    {
                        index.records.extend(entry.name().map(|name| (name, entry.die)));
                    }
                    let parent = open.last().map(|open| open.0);
                    open.push((index.scopes.len(), depth));
                    index.scopes.push(Scope {
                        die: entry.die,
                        end: UnitOffset(usize::MAX),
                        parent,
                    });
                }
            }
        });
        index.variables.sort_by_key(|variable| variable.place);
        index
    }

    fn index_variable(&self, entry: &Entry<'a>, index: &mut UnitIndex<'a>) {
        if entry.has(dw::DW_AT_declaration) && entry.has(dw::DW_AT_external) {
            index.declared.extend(
                entry
                    .string(dw::DW_AT_linkage_name)
                    .or_else(|| entry.name())
                    .map(|name| (name, entry.die)),
            );
        }
        let Some(expression) = entry.expression(dw::DW_AT_location) else { return };
        for piece in pieces(entry.unit, expression)
            .into_iter()
            .filter(|piece| piece.is_address && piece.loaded.is_none())
        {
            let space = match piece.start {
                // The linker leaves 0 for a variable that it dropped.
                Start::Zero if piece.offset != 0 => Space::File,
                Start::ThreadBlock => Space::ThreadBlock,
                _ => continue,
            };
            let (position, size) = (piece.position, piece.size);
            index.variables.push(Variable {
                place: (space, piece.offset as u64),
                position,
                size,
                die: entry.die,
                link: OnceLock::new(),
            });
        }
    }

    fn whole(&self) -> &WholeIndex<'a> {
        self.index.whole.get_or_init(|| {
            // Not on the shared pool: its threads may all be waiting for this very index.
            let mut pending: Vec<_> = self.entries.0.units().collect();
            let next = AtomicUsize::new(0);
            let claim = || pending.get(next.fetch_add(1, Ordering::Relaxed));
            let work = || std::iter::from_fn(claim).for_each(|&unit| _ = self.unit(unit));
            std::thread::scope(|scope| {
                (0..rayon::current_num_threads().min(pending.len()))
                    .for_each(|_| _ = scope.spawn(work))
            });

            let mut whole = WholeIndex::default();
            let mut seen: HashSet<_> = pending.iter().copied().collect();
            while let Some(root) = pending.pop() {
                let unit = self.unit(root);
                whole
                    .variables
                    .extend(unit.variables.iter().map(|variable| (variable.place, root)));
                unit.records
                    .iter()
                    .for_each(|&(name, die)| whole.records.entry(name).or_default().push(die));
                pending.extend(unit.imports.iter().copied().filter(|&import| seen.insert(import)));
            }
            whole.variables.sort_by_key(|variable| variable.0);
            whole
        })
    }
}

fn longer_head(head: u64, member: &Entry<'_>) -> u64 {
    FixedState::default().hash_one((head, member.name()))
}

fn may_be_thread_local(variable: &Entry<'_>) -> bool {
    let pieces =
        variable.expression(dw::DW_AT_location).map(|location| pieces(variable.unit, location));
    !variable.has(dw::DW_AT_location)
        || pieces.iter().flatten().any(|piece| piece.start == Start::ThreadBlock)
}

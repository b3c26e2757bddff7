//! What a function's entry and its children say of its registers, stack slots and calls.

use super::catalog::Catalog;
use super::entries::{Die, Entry};
use super::kinds::TypeId;
use super::location::{Piece, Start, pieces};
use crate::symbols::dwarf::UnitId;
use foldhash::HashMap;
use gimli::AttributeValue;
use gimli::constants as dw;
use std::ops::Range;
use std::rc::Rc;
use xunwind_plugin_api::Column;

/// Bindings past this many are not read.
const MAX_BINDINGS: usize = 500_000;
/// An entry of a location list counts in this many parts of its scope at most.
const MAX_PARTS: usize = 64;

type Ranges = Rc<[Range<u64>]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    Register(Column),
    Cfa,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Direct(Anchor),
    /// The word at an offset from the anchor.
    Slot(Anchor, i64),
}

/// Within `ranges`, a value of type `target` starts `offset` bytes past the holder's value.
pub struct Binding {
    pub ranges: Ranges,
    pub holder: Holder,
    pub offset: i64,
    pub target: TypeId,
    /// The part of the value that is there.
    pub bytes: Range<u64>,
    /// Whether the value is a variable itself, rather than what one points to.
    pub is_variable: bool,
    /// Whether the variable stays there throughout its scope.
    pub fills_scope: bool,
}

pub struct Function {
    pub die: Die,
    /// The unit that declares what it uses. Link-time optimization moves the code to another.
    pub source_unit: UnitId,
    pub entry: u64,
    pub frame_base: Anchor,
    /// Go has a calling convention of its own, in which no register survives a call.
    pub follows_abi: bool,
    /// In order.
    pub ranges: Vec<Range<u64>>,
    /// Outer scopes come first.
    pub bindings: Vec<Binding>,
    /// By the address that a call returns to.
    pub callees: HashMap<u64, Callee>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Callee {
    pub result_pointee: Option<TypeId>,
    pub never_returns: bool,
}

impl<'a> Catalog<'a> {
    /// The function of a subprogram's entry, with those inlined into it.
    pub fn function(&self, die: Die) -> Option<Function> {
        let root = self.entries.get(die)?;
        let mut ranges = root.ranges();
        let entry = root.address(dw::DW_AT_entry_pc).or(ranges.first().map(|range| range.start))?;
        ranges.sort_by_key(|range| range.start);
        let frame_base = root.expression(dw::DW_AT_frame_base);
        let frame_base = frame_base.and_then(|expression| pieces(root.unit, expression).pop());
        let mut scopes: Vec<Option<Ranges>> = vec![Some(ranges[..].into())];
        let source_unit = root.reference(dw::DW_AT_abstract_origin).unwrap_or(die).unit;
        let anchor = frame_base.and_then(|base| anchor(base.start)).unwrap_or(Anchor::Cfa);
        let mut function = Function {
            die,
            source_unit,
            entry,
            frame_base: anchor,
            follows_abi: !root.is_go(),
            ranges,
            bindings: Vec::new(),
            callees: HashMap::default(),
        };
        let is_wanted = |tag| {
            !matches!(tag, dw::DW_TAG_call_site_parameter | dw::DW_TAG_GNU_call_site_parameter)
        };
        self.entries.scan(&root, is_wanted, |_, depth, child| {
            // What is no scope, such as a nested function, leaves `None` for its children.
            scopes.resize(depth, None);
            let (Some(Some(scope)), Some(child)) = (scopes.last().cloned(), child) else { return };
            match child.tag() {
                dw::DW_TAG_lexical_block
                | dw::DW_TAG_inlined_subroutine
                | dw::DW_TAG_GNU_formal_parameter_pack => {
                    let mut own = child.ranges();
                    own.sort_by_key(|range| range.start);
                    scopes.push(Some(if own.is_empty() { scope } else { own.into() }));
                }
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter
                    if function.bindings.len() < MAX_BINDINGS =>
                {
                    self.add_bindings(child, scope, frame_base, &mut function.bindings);
                }
                dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site => {
                    let returns_to = child
                        .address(dw::DW_AT_call_return_pc)
                        .or_else(|| child.address(dw::DW_AT_low_pc));
                    let origin = child
                        .reference(dw::DW_AT_call_origin)
                        .or_else(|| child.reference(dw::DW_AT_abstract_origin));
                    function
                        .callees
                        .extend(returns_to.zip(origin.map(|origin| self.callee(origin))));
                }
                _ => {}
            }
        });
        Some(function)
    }

    pub fn callee(&self, subprogram: Die) -> Callee {
        let Some(entry) = self.entries.get(subprogram) else { return Callee::default() };
        let result = self.type_of(&entry);
        // C++ returns even a small class through memory, if it has a destructor.
        let is_in_register = self.get(result).size == self.pointer_size
            && (entry.is_rust() || !self.get(result).is_aggregate());
        Callee {
            result_pointee: is_in_register.then(|| self.pointee_at(result, 0)).flatten(),
            never_returns: self.entries.inherited(&entry, dw::DW_AT_noreturn).is_some(),
        }
    }

    fn add_bindings(
        &self,
        variable: &Entry<'a>,
        scope: Ranges,
        frame_base: Option<Piece>,
        bindings: &mut Vec<Binding>,
    ) -> Option<()> {
        let location = variable.value(dw::DW_AT_location)?;
        let id = self.type_of(variable);
        let mut add = |ranges: Ranges, expression, fills_scope: bool| {
            for piece in pieces(variable.unit, expression) {
                // clang's lists keep a variable in its slot while another scope's has taken that.
                let is_clipped = piece.is_address && !fills_scope;
                let ranges = if is_clipped { within(&scope, &ranges[0]) } else { ranges.clone() };
                let binding = self.binding(id, piece, frame_base, ranges);
                bindings.extend(binding.map(|binding| Binding { fills_scope, ..binding }));
            }
        };
        if let AttributeValue::Exprloc(expression) = location {
            add(scope.clone(), expression, true);
            return Some(());
        }
        let list = variable.unit.attr_locations(location).ok()??;
        for entry in list.map_while(Result::ok).take(MAX_BINDINGS) {
            add(Rc::new([entry.range.begin..entry.range.end; 1]), entry.data, false);
        }
        Some(())
    }

    fn binding(
        &self,
        id: TypeId,
        piece: Piece,
        frame_base: Option<Piece>,
        ranges: Ranges,
    ) -> Option<Binding> {
        let (start, offset) = match piece.start {
            Start::FrameBase => {
                let base = frame_base.filter(|base| base.loaded.is_none())?;
                (base.start, base.offset.wrapping_add(piece.offset))
            }
            start => (start, piece.offset),
        };
        let anchor = anchor(start)?;
        let (holder, offset) = piece.loaded.map_or((Holder::Direct(anchor), offset), |added| {
            (Holder::Slot(anchor, offset), added)
        });
        let size = |id| match (self.get(id).size, self.is_open_ended(id)) {
            // Nothing but a variable-length array has its address loaded or in a register.
            (0, true) => u64::MAX,
            (size, _) => size,
        };
        let (target, offset, bytes) = if piece.is_address {
            let end = piece.size.map_or(size(id), |size| piece.position.saturating_add(size));
            (id, offset.wrapping_sub(piece.position as i64), piece.position..end)
        } else {
            let is_word = piece.size.unwrap_or(self.get(id).size) == self.pointer_size;
            let target = is_word.then(|| self.pointee_at(id, piece.position))??;
            (target, offset, 0..size(target))
        };
        let is_variable = piece.is_address;
        (target != TypeId::VOID).then_some(Binding {
            ranges,
            holder,
            offset,
            target,
            bytes,
            is_variable,
            fills_scope: false,
        })
    }
}

fn anchor(start: Start) -> Option<Anchor> {
    match start {
        Start::Register(column) => Some(Anchor::Register(column)),
        Start::Cfa => Some(Anchor::Cfa),
        _ => None,
    }
}

/// The parts of `range` that lie in a scope, whose ranges are in order.
fn within(scope: &[Range<u64>], range: &Range<u64>) -> Ranges {
    let near = scope[scope.partition_point(|part| part.end <= range.start)..].iter();
    let near = near.take_while(|part| part.start < range.end).take(MAX_PARTS);
    near.map(|part| part.start.max(range.start)..part.end.min(range.end)).collect()
}

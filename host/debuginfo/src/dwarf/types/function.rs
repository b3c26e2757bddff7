//! What a function's entry and its children say of its registers, stack slots and calls.

use super::catalog::Catalog;
use super::kinds::TypeId;
use crate::dwarf::UnitId;
use crate::dwarf::call_sites::is_call_site;
use crate::dwarf::location::{Piece, Start, pieces};
use crate::dwarf::{Die, DieId, FunctionCode};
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

/// What the location of a local variable counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    Register(Column),
    Cfa,
}

/// What holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The anchor itself.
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
    pub die: DieId,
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
    pub fn function(&self, die: DieId) -> Option<Function> {
        let root = self.debug_info.die(die)?;
        let FunctionCode { ranges, entry } = root.code()?;
        let frame_base = root.expression(dw::DW_AT_frame_base);
        let frame_base = frame_base.and_then(|expression| pieces(root.unit, expression).pop());
        // The code of each entry around the current one. It is `None` for what is no scope of this
        // function, such as a nested function.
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
        let mut walk = root.descendants();
        while let Some(step) = walk.step() {
            scopes.resize(step.depth as usize, None);
            let Some(Some(scope)) = scopes.last().cloned() else { continue };
            match step.tag() {
                dw::DW_TAG_lexical_block
                | dw::DW_TAG_inlined_subroutine
                | dw::DW_TAG_GNU_formal_parameter_pack => {
                    let Some(block) = walk.read(step) else { break };
                    let mut own = block.ranges();
                    own.sort_by_key(|range| range.start);
                    scopes.push(Some(if own.is_empty() { scope } else { own.into() }));
                }
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter
                    if function.bindings.len() < MAX_BINDINGS =>
                {
                    let Some(variable) = walk.read(step) else { break };
                    self.add_bindings(variable, scope, frame_base, &mut function.bindings);
                }
                tag if is_call_site(tag) => {
                    let Some(call) = walk.read(step) else { break };
                    if let (Some(return_address), Some(callee)) =
                        (call.return_address(), call.callee())
                    {
                        function.callees.insert(return_address, self.callee(callee));
                    }
                }
                _ => {}
            }
        }
        Some(function)
    }

    pub fn callee(&self, subprogram: DieId) -> Callee {
        let Some(entry) = self.debug_info.die(subprogram) else { return Callee::default() };
        let result = self.type_of(&entry);
        // C++ returns even a small class through memory, if it has a destructor.
        let is_in_register = self.get(result).size == self.pointer_size
            && (entry.is_rust() || !self.get(result).is_aggregate());
        Callee {
            result_pointee: if is_in_register { self.pointee_at(result, 0) } else { None },
            never_returns: entry.owner_of(dw::DW_AT_noreturn).is_some(),
        }
    }

    fn add_bindings(
        &self,
        variable: &Die<'a>,
        scope: Ranges,
        frame_base: Option<Piece>,
        bindings: &mut Vec<Binding>,
    ) {
        let Some(location) = variable.value(dw::DW_AT_location) else { return };
        let id = self.type_of(variable);
        let mut add = |ranges: Ranges, expression, fills_scope: bool| {
            for piece in pieces(variable.unit, expression) {
                // clang's lists keep a variable in its slot while another scope's has taken that.
                let is_clipped = piece.is_address && !fills_scope;
                let ranges = if is_clipped { within(&scope, &ranges[0]) } else { ranges.clone() };
                if let Some(binding) = self.binding(id, piece, frame_base, ranges) {
                    bindings.push(Binding { fills_scope, ..binding });
                }
            }
        };
        if let AttributeValue::Exprloc(expression) = location {
            add(scope.clone(), expression, true);
        } else if let Ok(Some(list)) = variable.unit.attr_locations(location) {
            for entry in list.map_while(Result::ok).take(MAX_BINDINGS) {
                add(Rc::new([entry.range.begin..entry.range.end; 1]), entry.data, false);
            }
        }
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
        let (holder, offset) = match piece.loaded {
            Some(added) => (Holder::Slot(anchor, offset), added),
            None => (Holder::Direct(anchor), offset),
        };
        // A variable-length array has no stated size, so it may reach anywhere.
        let size = |id| match self.get(id).size {
            0 if self.is_open_ended(id) => u64::MAX,
            size => size,
        };
        let (target, offset, bytes) = if piece.is_address {
            let end = piece.size.map_or(size(id), |size| piece.position.saturating_add(size));
            (id, offset.wrapping_sub(piece.position as i64), piece.position..end)
        } else {
            let is_word = piece.size.unwrap_or(self.get(id).size) == self.pointer_size;
            if !is_word {
                return None;
            }
            let target = self.pointee_at(id, piece.position)?;
            (target, offset, 0..size(target))
        };
        if target == TypeId::VOID {
            return None;
        }
        let is_variable = piece.is_address;
        Some(Binding { ranges, holder, offset, target, bytes, is_variable, fills_scope: false })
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

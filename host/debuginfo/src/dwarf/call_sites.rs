//! The calls that a function makes, as `DW_TAG_call_site` and its GNU forerunner describe them.

use super::{DebugInfo, Die, DieId};
use gimli::constants as dw;

/// With any of these, a function says that all its tail calls are described.
const ALL_TAIL_CALLS: [dw::DwAt; 4] = [
    dw::DW_AT_call_all_calls,
    dw::DW_AT_call_all_tail_calls,
    dw::DW_AT_GNU_all_call_sites,
    dw::DW_AT_GNU_all_tail_call_sites,
];

#[derive(Default)]
pub struct CallSites {
    /// By return address.
    calls: Vec<CallSite>,
    pub tail_calls: Vec<CallSite>,
    /// Whether the function says that it makes no other tail call.
    pub has_all_tail_calls: bool,
}

#[derive(Clone, Copy)]
pub struct CallSite {
    pub entry: DieId,
    /// Just past the call. For a tail call, at least past its first byte.
    pub return_address: u64,
    /// `None` for an indirect call.
    pub callee: Option<DieId>,
}

/// What the entry of a call's callee says about its code.
pub enum Definition {
    At(u64),
    /// It is in another unit, or the linker has put another copy in its place.
    Elsewhere,
    /// An abstract instance does not say which of its concrete ones is meant.
    Unknown,
}

pub(super) fn is_call_site(tag: dw::DwTag) -> bool {
    matches!(tag, dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site)
}

impl Die<'_> {
    /// The return address that a call site states.
    pub(super) fn return_address(&self) -> Option<u64> {
        self.address(dw::DW_AT_call_return_pc).or_else(|| self.address(dw::DW_AT_low_pc))
    }

    /// The function that a call site calls.
    pub(super) fn callee(&self) -> Option<DieId> {
        self.reference(dw::DW_AT_call_origin).or_else(|| self.reference(dw::DW_AT_abstract_origin))
    }
}

impl CallSite {
    fn read(entry: &Die<'_>) -> Option<Self> {
        let past_first_byte = || entry.address(dw::DW_AT_call_pc)?.checked_add(1);
        let return_address = entry.return_address().or_else(past_first_byte)?;
        Some(Self { entry: entry.id, return_address, callee: entry.callee() })
    }
}

impl CallSites {
    pub fn returning_to(&self, address: u64) -> Option<CallSite> {
        let index = self.calls.binary_search_by_key(&address, |call| call.return_address).ok()?;
        Some(self.calls[index])
    }

    fn read(function: &Die<'_>) -> Self {
        let (mut calls, mut tail_calls) = (Vec::new(), Vec::new());
        let mut has_all_tail_calls = ALL_TAIL_CALLS.iter().any(|&name| function.has(name));
        let mut nested_function_depth = None;
        let mut walk = function.descendants();
        while let Some(step) = walk.step() {
            if nested_function_depth.is_some_and(|depth| step.depth > depth) {
                continue;
            }
            nested_function_depth = (step.tag() == dw::DW_TAG_subprogram).then_some(step.depth);
            if !is_call_site(step.tag()) {
                continue;
            }
            let Some(entry) = walk.read(step) else { break };
            let Some(call) = CallSite::read(entry) else {
                has_all_tail_calls = false;
                break;
            };
            if entry.flag(dw::DW_AT_call_tail_call) || entry.flag(dw::DW_AT_GNU_tail_call) {
                tail_calls.push(call);
            } else {
                calls.push(call);
            }
        }
        calls.sort_by_key(|call| call.return_address);
        Self { calls, tail_calls, has_all_tail_calls: has_all_tail_calls && !walk.has_met_damage() }
    }
}

impl DebugInfo {
    pub fn call_sites(&self, function: DieId) -> Option<&CallSites> {
        let read = || self.die(function).map(|function| CallSites::read(&function));
        let cache = &self.function_caches(function)?.call_sites;
        Some(cache.get_or_init(|| Box::new(read().unwrap_or_default())))
    }

    pub fn definition(&self, function: DieId) -> Option<Definition> {
        let function = self.die(function)?;
        // A linker leaves 0 or 1 as the address of code that it has discarded.
        if let Some(first) = function.stated_ranges().next()
            && first.begin > 1
        {
            return Some(Definition::At(first.begin));
        }
        // Link-time optimisation refers to the declarations that it had at first.
        let is_origin_declaration = || {
            let origin = function.reference(dw::DW_AT_abstract_origin).and_then(|id| self.die(id));
            origin.is_some_and(|origin| origin.has(dw::DW_AT_declaration))
        };
        let is_elsewhere = function.has(dw::DW_AT_declaration)
            || function.has(dw::DW_AT_low_pc)
            || is_origin_declaration();
        Some(if is_elsewhere { Definition::Elsewhere } else { Definition::Unknown })
    }

    /// LLVM leaves out the indirect tail calls that it cannot describe, yet says that it has them all.
    pub fn may_omit_indirect_calls(&self, function: DieId) -> bool {
        let producer = self.root(function.unit).and_then(|root| root.string(dw::DW_AT_producer));
        !producer.is_some_and(|producer| producer.starts_with(b"GNU "))
    }
}

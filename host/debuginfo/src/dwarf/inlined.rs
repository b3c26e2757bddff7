//! The calls that were inlined into a function.

use super::{DebugInfo, Die, DieId};
use gimli::{Range, constants as dw};
use std::sync::OnceLock;

/// Code is inlined some dozens deep at most.
const MAX_INLINE_DEPTH: usize = 1024;

#[derive(Default)]
pub struct InlinedCalls {
    calls: Vec<InlinedCall>,
    /// By level, and then by start.
    ranges: Vec<CallRange>,
}

/// A function that was inlined, and where in its caller.
pub struct InlinedCall {
    /// The index of the inlined call that this one lies in.
    parent: Option<u32>,
    /// Its `DW_TAG_inlined_subroutine`.
    pub entry: DieId,
    pub callee: Option<DieId>,
    pub site: SourcePosition,
    is_own_part: OnceLock<bool>,
}

/// A place in the source. What is not stated is 0.
#[derive(Clone, Copy)]
pub struct SourcePosition {
    /// The file's number in the unit.
    pub file: u64,
    pub line: u64,
    pub column: u64,
}

/// A piece of an inlined call's code.
struct CallRange {
    /// How many inlined calls lie around the call.
    level: u32,
    range: Range,
    /// The call's index.
    call: u32,
}

/// An inlined call or a nested function whose children the walk is among.
struct Ancestor {
    depth: isize,
    /// The call's index, or `None` for a nested function.
    call: Option<u32>,
}

impl DebugInfo {
    /// The inlined calls that hold `address`, outermost first.
    pub fn inlined_at(&self, function: DieId, address: u64) -> Vec<&InlinedCall> {
        let mut found = Vec::new();
        let Some(inlined) = self.inlined_calls(function) else { return found };
        let (mut parent, mut caller) = (None, Some(function));
        for level in 0.. {
            let Some(index) = inlined.call_at(level, address) else { break };
            let call = &inlined.calls[index as usize];
            if call.parent != parent {
                break;
            }
            if !call.is_own_part.get_or_init(|| self.is_own_part(call, caller)) {
                found.push(call);
            }
            (parent, caller) = (Some(index), call.callee);
        }
        found
    }

    /// GCC splits a function in two, and may inline the second part back at its declaration.
    fn is_own_part(&self, call: &InlinedCall, caller: Option<DieId>) -> bool {
        let (Some(callee), Some(caller)) = (call.callee, caller) else { return false };
        let callee = self.identify(callee);
        let SourcePosition { line, column, .. } = call.site;
        let is_at_declaration = callee.line == Some(line) && callee.column.unwrap_or(0) == column;
        (line == 0 || is_at_declaration) && callee.name == self.identify(caller).name
    }

    fn inlined_calls(&self, function: DieId) -> Option<&InlinedCalls> {
        let read = || self.die(function).map(|function| InlinedCalls::read(&function));
        let cache = &self.function_caches(function)?.inlined;
        Some(cache.get_or_init(|| Box::new(read().unwrap_or_default())))
    }
}

impl InlinedCalls {
    fn read(function: &Die<'_>) -> Self {
        let mut found = Self::default();
        let mut ancestors: Vec<Ancestor> = Vec::new();
        let mut walk = function.descendants();
        while let Some(step) = walk.step() {
            while ancestors.pop_if(|ancestor| ancestor.depth >= step.depth).is_some() {}
            let is_in_nested_function = ancestors.last().is_some_and(|last| last.call.is_none());
            if is_in_nested_function || ancestors.len() >= MAX_INLINE_DEPTH {
                continue;
            }
            if step.tag() == dw::DW_TAG_subprogram {
                ancestors.push(Ancestor { depth: step.depth, call: None });
            } else if step.tag() == dw::DW_TAG_inlined_subroutine
                && let Some(entry) = walk.read(step)
            {
                let call = found.add(entry, &ancestors);
                ancestors.push(Ancestor { depth: step.depth, call: Some(call) });
            }
        }
        found.ranges.sort_unstable_by_key(|piece| (piece.level, piece.range.begin, piece.call));
        found
    }

    /// Returns the call's index.
    fn add(&mut self, entry: &Die<'_>, ancestors: &[Ancestor]) -> u32 {
        let (call, level) = (self.calls.len() as u32, ancestors.len() as u32);
        for range in entry.stated_ranges() {
            if range.begin < range.end {
                self.ranges.push(CallRange { level, range, call });
            }
        }
        let number = |name| entry.number(name).unwrap_or(0);
        self.calls.push(InlinedCall {
            parent: ancestors.last().and_then(|parent| parent.call),
            entry: entry.id,
            callee: entry.reference(dw::DW_AT_abstract_origin),
            site: SourcePosition {
                file: number(dw::DW_AT_call_file),
                line: number(dw::DW_AT_call_line),
                column: number(dw::DW_AT_call_column),
            },
            is_own_part: OnceLock::new(),
        });
        call
    }

    /// The index of the call at one level that holds `address`.
    fn call_at(&self, level: u32, address: u64) -> Option<u32> {
        let starts_before =
            |piece: &CallRange| (piece.level, piece.range.begin) <= (level, address);
        let nearest = self.ranges[..self.ranges.partition_point(starts_before)].last()?;
        (nearest.level == level && address < nearest.range.end).then_some(nearest.call)
    }
}

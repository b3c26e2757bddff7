//! The calls that were inlined into a function.

use super::entries::{CodeEntry, Position};
use super::{EntryId, Index, UnitId};
use gimli::{Range, UnitOffset, constants as dw};
use std::sync::OnceLock;

/// Code is inlined some dozens deep at most.
const MAX_INLINE_DEPTH: usize = 1024;

#[derive(Default)]
pub struct Calls {
    calls: Vec<Call>,
    /// Each range's depth and the index of its call, by depth and then by start.
    ranges: Vec<(u32, Range, u32)>,
}

/// A function that was inlined, and where in its caller.
pub struct Call {
    parent: Option<u32>,
    pub callee: Option<EntryId>,
    pub site: Position,
    is_own_part: OnceLock<bool>,
}

impl Index<'_> {
    /// The inlined calls that hold `address`, outermost first.
    pub fn inlined_at(&self, function: EntryId, address: u64) -> Vec<&Call> {
        let mut found = Vec::new();
        let Some(Calls { calls, ranges }) = self.calls(function) else { return found };
        let (mut parent, mut caller) = (None, Some(function));
        for depth in 0.. {
            let before =
                ranges.partition_point(|(own, range, _)| (*own, range.begin) <= (depth, address));
            let holds = |(own, range, _): &&(u32, Range, u32)| *own == depth && address < range.end;
            let Some(&(_, _, index)) = ranges[..before].last().filter(holds) else { break };
            let call = &calls[index as usize];
            if call.parent != parent {
                break;
            }
            if !call.is_own_part.get_or_init(|| self.is_own_part(call, caller) == Some(true)) {
                found.push(call);
            }
            (parent, caller) = (Some(index), call.callee);
        }
        found
    }

    /// GCC splits a function in two, and may inline the second part back at its declaration.
    fn is_own_part(&self, call: &Call, caller: Option<EntryId>) -> Option<bool> {
        let (callee, Position { line, column, .. }) = (self.identify(call.callee?), call.site);
        let is_at_declaration = callee.line == Some(line) && callee.column.unwrap_or(0) == column;
        Some((line == 0 || is_at_declaration) && callee.name == self.identify(caller?).name)
    }

    fn calls(&self, (id, function): EntryId) -> Option<&Calls> {
        Some(self.contents((id, function))?.inlined.get_or_init(|| {
            let mut calls = Box::<Calls>::default();
            self.read_calls(id, function, &mut calls);
            calls.ranges.retain(|(_, range, _)| range.begin < range.end);
            calls.ranges.sort_unstable_by_key(|&(depth, range, index)| (depth, range.begin, index));
            calls
        }))
    }

    fn read_calls(&self, id: UnitId, function: UnitOffset, found: &mut Calls) -> Option<()> {
        let unit = self.unit(id)?;
        let mut entries = unit.entries_raw(Some(function)).ok()?;
        // The entries around this one that are inlined calls, or `None` for a nested function.
        let mut open: Vec<(isize, Option<u32>)> = Vec::new();
        loop {
            let depth = entries.next_depth();
            let abbreviation = entries.read_abbreviation().ok()?;
            while open.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {}
            let is_nested =
                matches!(open.last(), Some((_, None))) || open.len() >= MAX_INLINE_DEPTH;
            match abbreviation {
                Some(call) if call.tag() == dw::DW_TAG_inlined_subroutine && !is_nested => {
                    let code = CodeEntry::read(&mut entries, call)?;
                    let (index, level) = (found.calls.len() as u32, open.len() as u32);
                    code.for_each_range(unit, |range| found.ranges.push((level, range, index)));
                    let callee = code.origin.and_then(|origin| self.follow(id, origin));
                    let parent = open.last().and_then(|(_, call)| *call);
                    let is_own_part = OnceLock::new();
                    found.calls.push(Call { parent, callee, site: code.call_site, is_own_part });
                    open.push((depth, Some(index)));
                }
                Some(other) => {
                    entries.skip_attributes(other.attributes()).ok()?;
                    if other.tag() == dw::DW_TAG_subprogram && depth > 0 && !is_nested {
                        open.push((depth, None));
                    }
                }
                None => {}
            }
            if entries.next_depth() <= 0 {
                return Some(());
            }
        }
    }
}

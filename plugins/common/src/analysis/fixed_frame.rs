//! Leaving a frame by the stack pointer, where its function keeps a frame pointer that is unknown.
//!
//! Such a function is free to move its stack pointer on some paths only, so one path to the site
//! proves nothing. All of its code is accounted for, including what only a jump table or an
//! exception leads to.

use super::from_entry::FunctionFlow;
use crate::Program;
use crate::symbolic::{Base, Flow, State, Term};
use std::collections::BTreeSet;
use std::ops::Range;
use xunwind_plugin_api::{Rule, Site};

/// A function and the code that it jumps to are read for at most this many bytes.
const MAX_SIZE: u64 = 256 << 10;

/// What a range of code may do, when each instruction is looked at by itself.
#[derive(Default)]
struct Sweep {
    may_lower_stack: bool,
    /// Where its direct jumps go, outside it.
    exits: BTreeSet<u64>,
}

impl Program<'_, '_> {
    /// The rule that counts from the stack pointer in a function that has set up a frame pointer,
    /// if the distance between the two is fixed: there is no `alloca` and no realignment.
    pub fn in_fixed_frame(&self, site: &Site) -> Option<Rule> {
        let function = self.image.function_at(site.inside()).into_option()?;
        let bounds = function.start..function.end;
        let sp = self.abi.sp_column;
        if super::is_cold_part(&function) || self.in_conditional_exit(site) {
            return None;
        }
        let flow = self.flow_from(function.start, bounds.clone(), site)?;
        let state = flow.state_at(site)?;
        let rule = self.rule_in(state).filter(|rule| rule.cfa.base() == sp)?;
        let is_fixed = self.has_set_frame_pointer(state) && self.is_fixed(&flow, bounds, state);
        is_fixed.then_some(rule)
    }

    /// Whether every path to a site leaves the stack pointer where `state` has it.
    pub(super) fn is_fixed(&self, flow: &FunctionFlow, bounds: Range<u64>, state: &State) -> bool {
        self.is_fixed_where_reached(flow, state.get(self.abi.sp_column))
            && self.is_fixed_elsewhere(flow, bounds, state)
    }

    /// Whether a preserved register was saved and now points into the frame. This also tells a
    /// function from a cold part that has lost its name.
    pub(super) fn has_set_frame_pointer(&self, state: &State) -> bool {
        self.abi.calls.preserved.iter().any(|&column| {
            let initial = Term::of(Base::Initial(column));
            let is_saved = state.slots.iter().any(|slot| slot.value == initial)
                || state.registers().any(|(_, term)| term == initial);
            is_saved && state.get(column).base == Base::Initial(self.abi.sp_column)
        })
    }

    fn is_fixed_where_reached(&self, flow: &FunctionFlow, at_site: Term) -> bool {
        let at_entry = Term::of(Base::Initial(self.abi.sp_column));
        // A computed jump without a frame is a tail call. Any other may lead to the site.
        flow.steps.iter().all(|(_, sp)| sp.base == at_entry.base)
            && flow.stack_at_jumps.iter().all(|sp| [at_site, at_entry].contains(sp))
    }

    /// Whether neither the code that was not reached nor a cold part can lower the stack pointer.
    fn is_fixed_elsewhere(&self, flow: &FunctionFlow, bounds: Range<u64>, at_site: &State) -> bool {
        let mut body = at_site.clone();
        body.return_from_call(self);
        let reached = BTreeSet::from_iter(flow.steps.iter().map(|(address, _)| *address));
        let mut bytes_left = MAX_SIZE;
        let Some(own) = self.sweep(&bounds, &reached, &body, &mut bytes_left) else { return false };
        if own.may_lower_stack {
            return false;
        }
        let others = own.exits.iter().filter_map(|&to| self.image.function_at(to).into_option());
        let others = BTreeSet::from_iter(others.map(|other| (other.start, other.end)));
        // A cold part jumps back into the function's body, which the callee of a tail call does not.
        let comes_back = |to: &u64| bounds.start < *to && *to < bounds.end;
        others.into_iter().all(|(start, end)| {
            let other = self.sweep(&(start..end), &BTreeSet::new(), &body, &mut bytes_left);
            other.is_some_and(|other| !other.may_lower_stack || !other.exits.iter().any(comes_back))
        })
    }

    /// Runs each instruction by itself in the state `body`. `None` if the code is longer than
    /// `bytes_left`, which is reduced by its size.
    fn sweep(
        &self,
        code: &Range<u64>,
        reached: &BTreeSet<u64>,
        body: &State,
        bytes_left: &mut u64,
    ) -> Option<Sweep> {
        *bytes_left = bytes_left.checked_sub(code.end.saturating_sub(code.start))?;
        let sp = self.abi.sp_column;
        let mut sweep = Sweep::default();
        let mut address = code.start;
        while address < code.end {
            let Some(instruction) = self.decode(address) else {
                address = address.checked_add(self.alignment())?;
                continue;
            };
            let mut after = body.clone();
            if let Flow::Jump(target) = after.run(self, address, &instruction)
                && let Some(target) = target.as_number().map(|target| self.address(target))
                && !code.contains(&target)
            {
                sweep.exits.insert(target);
            }
            let is_lower = after.get(sp).above(body.get(sp)).is_none_or(|height| height < 0);
            sweep.may_lower_stack |= is_lower && !reached.contains(&address);
            address = address.checked_add(instruction.length.into())?;
        }
        Some(sweep)
    }
}

//! What a function's callees mean for its frame, where code does not follow a compiler's habits.

use super::walk::{Edge, Edges};
use crate::Program;
use crate::symbolic::{Base, Term};
use std::collections::BTreeSet;
use std::ops::Range;
use xunwind_plugin_api::{Column, Instruction, Operation, RSome, Rule, Site};

/// How deeply a helper's own calls are followed.
const MAX_CALL_DEPTH: usize = 3;
/// A function whose callee builds its frame uses that frame within so many instructions.
const MAX_PROLOGUE_STEPS: usize = 64;

impl Program<'_, '_> {
    /// The frame pointer's rule, in a function that leaves its prologue to a shared routine, as
    /// V8's baseline code does. It calls before it has touched the stack, and then addresses its
    /// frame through a frame pointer that it has not set.
    pub fn frame_built_by_callee(&self, site: &Site) -> Option<Rule> {
        let rule = self.abi.frame_pointer.as_ref().into_option()?;
        let (sp, frame_pointer) = (self.abi.sp_column, rule.cfa.base());
        let start = self.image.function_at(site.inside()).into_option()?.start;
        let mut code = self.straight_from(start).take(MAX_PROLOGUE_STEPS);
        let is_call = |operation: &Operation| matches!(operation, Operation::Call { .. });
        let (address, first) = code.find(|(_, code)| {
            code.operations.iter().any(|operation| {
                is_call(operation)
                    || matches!(operation, Operation::Branch { .. })
                    || writes(operation, sp)
                    || writes(operation, frame_pointer)
            })
        })?;
        let is_past_call = first.operations.iter().any(is_call)
            && site.inside().checked_sub(address)? >= first.length.into();
        let mut operations =
            code.take_while(|_| is_past_call).flat_map(|(_, code)| code.operations);
        let first_use = operations.find(|operation| {
            writes(operation, frame_pointer) || is_based_on(operation, frame_pointer)
        })?;
        (!writes(&first_use, frame_pointer)).then(|| rule.clone())
    }

    /// The instructions from `start` on, up to the first that never goes on to the next.
    pub(super) fn straight_from(&self, start: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let at = |address| Some((address, self.decode(address)?));
        std::iter::successors(at(start), move |(address, code)| {
            at(address
                .checked_add(code.length.into())
                .filter(|_| !super::search::ends_flow(code))?)
        })
    }

    /// Whether the call that ends at `resume` goes to a function that is seen to return. Each
    /// instruction that is run for that takes one of `steps`.
    pub(super) fn callee_returns(&self, resume: u64, steps: &mut Range<usize>) -> bool {
        let mut targets =
            self.calls_resuming_at(resume).into_iter().filter_map(|(_, target)| {
                Some(self.address(
                    target.filter(|sum| sum.base.is_none() && sum.index.is_none())?.offset,
                ))
            });
        targets.any(|callee| self.returns(callee, MAX_CALL_DEPTH, steps))
    }

    fn returns(&self, entry: u64, depth: usize, steps: &mut Range<usize>) -> bool {
        let return_address = Term::of(Base::Initial(self.abi.return_column));
        let (mut paths, mut seen) = (vec![(entry, self.entry_state())], BTreeSet::from([entry]));
        let mut edges = Edges::new();
        while let Some((address, state)) = paths.pop().filter(|_| steps.next().is_some()) {
            self.step(address, state, &mut edges, &mut |_, _| {});
            for (edge, state) in edges.drain(..) {
                let next = match edge {
                    Edge::Computed { target, .. } if target == return_address => return true,
                    Edge::To(next) => next,
                    Edge::AfterCall { resume, callee }
                        if depth > 0
                            && let Some(callee) = callee.as_number()
                            && self.returns(self.address(callee), depth - 1, steps) =>
                    {
                        resume
                    }
                    _ => continue,
                };
                paths.extend(seen.insert(next).then_some((next, state)));
            }
        }
        false
    }
}

fn writes(operation: &Operation, column: Column) -> bool {
    matches!(*operation,
        Operation::Set { to, .. }
        | Operation::Combine { to, .. }
        | Operation::Clobber { register: to }
        | Operation::Load { to: RSome(to), .. } if to == column)
}

fn is_based_on(operation: &Operation, column: Column) -> bool {
    matches!(operation, Operation::Load { address, .. } | Operation::Store { address, .. }
        if address.base == RSome(column))
}

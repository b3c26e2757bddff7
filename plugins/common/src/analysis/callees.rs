//! Whether a call comes back, where the caller's own code does not show it.

use super::budget::Budget;
use super::walk::{Edge, Edges};
use crate::Program;
use crate::symbolic::{Base, Term};
use std::collections::BTreeSet;

/// How deeply a helper's own calls are followed.
const MAX_CALL_DEPTH: usize = 3;

impl Program<'_, '_> {
    /// Whether the call that ends at `resume` goes to a function that is seen to return. Each
    /// instruction that is run for that is paid from `budget`.
    pub(super) fn callee_returns(&self, resume: u64, budget: &mut Budget) -> bool {
        let targets = self.call_targets_before(resume).into_iter().flatten();
        let mut direct = targets.filter(|target| target.base.is_none() && target.index.is_none());
        direct.any(|target| self.returns(self.address(target.offset), MAX_CALL_DEPTH, budget))
    }

    fn returns(&self, entry: u64, depth: usize, budget: &mut Budget) -> bool {
        let return_address = Term::of(Base::Initial(self.abi.return_column));
        let mut paths = vec![(entry, self.entry_state())];
        let mut seen = BTreeSet::from([entry]);
        let mut edges = Edges::new();
        while let Some((address, state)) = paths.pop()
            && budget.spend()
        {
            self.step(address, state, &mut edges, &mut |_, _| {});
            for (edge, state) in edges.drain(..) {
                let next = match edge {
                    Edge::Computed { target, .. } if target == return_address => return true,
                    Edge::To(next) => next,
                    Edge::AfterCall { resume, callee }
                        if depth > 0
                            && let Some(callee) = callee.as_number()
                            && self.returns(self.address(callee), depth - 1, budget) =>
                    {
                        resume
                    }
                    _ => continue,
                };
                if seen.insert(next) {
                    paths.push((next, state));
                }
            }
        }
        false
    }
}

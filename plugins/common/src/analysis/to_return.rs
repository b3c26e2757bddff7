//! Runs on from the site until the function returns, which shows where everything was saved.

use super::walk::Edge;
use crate::Program;
use crate::symbolic::{Base, State, Term};
use std::collections::{HashSet, VecDeque};
use xunwind_plugin_api::{Evidence, Recovery, Rule, Site};

const MAX_STEPS: usize = 4000;

impl Program<'_, '_> {
    pub(super) fn rule_by_return(&self, site: &Site) -> Option<Rule> {
        let mut state = State::new();
        if !site.interrupted {
            state.return_from_call(self);
        }
        let mut queue = VecDeque::from([(site.address, state)]);
        let (mut seen, mut edges) = (HashSet::new(), Vec::new());
        while let Some((address, state)) = queue.pop_front().filter(|_| seen.len() < MAX_STEPS) {
            if !seen.insert(address) {
                continue;
            }
            self.step(address, state, &mut edges, &mut |_, _| {});
            for (edge, state) in edges.drain(..) {
                match edge {
                    Edge::To(next) | Edge::AfterClone(next) => queue.push_front((next, state)),
                    Edge::AfterCall { resume, .. } => queue.push_back((resume, state)),
                    Edge::Computed(target) => {
                        if let Some(rule) = self.rule_at_return(target, &state) {
                            return Some(rule);
                        }
                    }
                }
            }
        }
        None
    }

    fn rule_at_return(&self, target: Term, state: &State) -> Option<Rule> {
        let abi = self.abi;
        let sp = state.get(abi.sp_column);
        let stored = target.plus(-abi.return_offset);
        let is_return = match stored.base {
            Base::Initial(column) => column == abi.return_column,
            Base::Loaded(column, _) => sp.base == Base::Initial(column),
            _ => false,
        };
        let cfa =
            sp.plus(-abi.sp_from_cfa).as_value().filter(|_| is_return && stored.offset == 0)?;
        let mut rule = Rule::new(Evidence::ANALYSIS, cfa, stored.as_value()?);
        for &column in &abi.calls.preserved {
            let value = state.get(column);
            if value != Term::of(Base::Initial(column)) {
                rule.recoveries.push(Recovery { column, value: value.as_value().into() });
            }
        }
        Some(rule)
    }
}

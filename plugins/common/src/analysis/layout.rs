//! Turns what is known at a site, in terms of the function's entry, into a rule.

use crate::Program;
use crate::symbolic::{Base, State, Term};
use xunwind_plugin_api::{Column, Evidence, Recovery, Rule, Value};

impl Program<'_, '_> {
    pub(super) fn rule_in(&self, state: &State) -> Option<Rule> {
        let abi = self.abi;
        let entry_cfa = self.balanced_exit().sp.plus(-abi.sp_from_cfa);
        let cfa = self.through_register(state, entry_cfa).or_else(|| {
            // A frame that was realigned keeps the old stack pointer in a slot.
            state.slots.iter().find_map(|slot| {
                let distance = entry_cfa.above(slot.value)?;
                Some(self.through_register(state, slot.address)?.load().plus(distance))
            })
        })?;
        let saved = |column: Column| {
            let top = state.get(abi.sp_column).plus(abi.stack_bias);
            let mut slots = state.slots.iter().filter(|slot| {
                slot.value == Term::of(Base::Initial(column))
                    && slot.address.above(top).is_none_or(|height| height >= 0)
            });
            let in_slot = slots.find_map(|slot| match slot.address.above(entry_cfa) {
                Some(offset) => Some(Value::at_cfa(offset)),
                None if matches!(slot.address.base, Base::Moved(_)) => {
                    Some(self.through_register(state, slot.address)?.load())
                }
                None => None,
            });
            in_slot.or_else(|| self.through_register(state, Term::of(Base::Initial(column))))
        };
        let mut rule = Rule::new(Evidence::ANALYSIS, cfa, saved(abi.return_column)?);
        for &column in &abi.calls.preserved {
            if state.get(column) != Term::of(Base::Initial(column)) {
                rule.recoveries.push(Recovery { column, value: saved(column).into() });
            }
        }
        Some(rule)
    }

    /// A term as a distance from the register that is likeliest to be known in a sample.
    fn through_register(&self, state: &State, term: Term) -> Option<Value> {
        let abi = self.abi;
        let likely = [&abi.sp_column, &abi.return_column].into_iter().chain(&abi.calls.preserved);
        let mut columns = likely.copied().chain(state.registers().map(|(column, _)| column));
        columns
            .find_map(|column| Some(Value::register(column).plus(term.above(state.get(column))?)))
    }
}

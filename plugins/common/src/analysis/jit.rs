//! JIT functions whose first instructions show that they keep a frame pointer.
//!
//! Such functions are large, have many sites, and call others that pop their own arguments. Running
//! one as a whole for each site is slow, and shows no more than its prologue does.

use crate::Program;
use crate::symbolic::{Base, Flow, Term};
use xunwind_plugin_api::{Column, Evidence, Operation, RSome, Rule, Site};

/// A function has built and used its frame within this many instructions.
const MAX_PROLOGUE_STEPS: usize = 64;

impl Program<'_, '_> {
    /// The frame pointer's rule at a site in JIT code, if the function's prologue shows that it
    /// holds.
    pub fn by_jit_prologue(&self, site: &Site) -> Option<Rule> {
        self.frame_built_by_callee(site).or_else(|| self.frame_built_at_entry(site))
    }

    /// For a caller whose function starts by pushing a frame record and pointing the frame pointer at
    /// it. A sample may stand in an epilogue, and so is left to the analysis. So is a function that
    /// saves other registers, which its own caller may need.
    fn frame_built_at_entry(&self, site: &Site) -> Option<Rule> {
        if site.interrupted {
            return None;
        }
        let rule = self.abi.frame_pointer.as_ref().into_option()?;
        let (sp, frame_pointer) = (self.abi.sp_column, rule.cfa.base());
        let function = self.image.function_at(site.inside()).into_option()?;
        let bounds = function.start..function.end;
        let (mut state, mut has_record) = (self.entry_state(), false);
        for (address, code) in self.straight_from(function.start).take(MAX_PROLOGUE_STEPS) {
            match state.run(self, address, &code) {
                Flow::Next => {}
                // A check at the entry may leave for a routine that compiles the function anew.
                Flow::Jump(Term { base: Base::Zero, offset })
                    if !bounds.contains(&self.address(offset)) => {}
                _ => break,
            }
            has_record |= state.get(frame_pointer) == state.get(sp);
        }
        let saves_another = state.slots.iter().any(|slot| {
            matches!(slot.value, Term { base: Base::Initial(column), offset: 0 }
                if column != frame_pointer && self.abi.calls.preserved.contains(&column))
        });
        let entry_cfa = self.balanced_exit().sp.plus(-self.abi.sp_from_cfa);
        let found = self.rule_in(&state)?;
        let holds = has_record
            && !saves_another
            && state.get(frame_pointer).plus(rule.cfa.offsets()[0]) == entry_cfa
            && found.return_address == rule.return_address
            && rule.recoveries.iter().all(|recovery| found.recoveries.contains(recovery));
        holds.then(|| Rule { evidence: Evidence::ANALYSIS, ..rule.clone() })
    }

    /// For a function that leaves its prologue to a shared routine, as V8's baseline code does. It
    /// calls before it has touched the stack, and then addresses its frame through a frame pointer
    /// that it has not set.
    fn frame_built_by_callee(&self, site: &Site) -> Option<Rule> {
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
        if !is_past_call {
            return None;
        }
        let mut operations = code.flat_map(|(_, code)| code.operations);
        let first_use = operations.find(|operation| {
            writes(operation, frame_pointer) || is_based_on(operation, frame_pointer)
        })?;
        (!writes(&first_use, frame_pointer)).then(|| rule.clone())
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

//! One step along a function's control flow.

use crate::Program;
use crate::symbolic::{Base, Flow, State, Term};
use xunwind_plugin_api::Instruction;

/// The longest run of conditional instructions that is taken as one decision.
const MAX_CONDITIONAL_RUN: usize = 12;

/// Where a step leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// To this address.
    To(u64),
    /// To this address, if the call to `callee` comes back.
    AfterCall { resume: u64, callee: Term },
    /// To this address, in both the parent and a new thread.
    AfterClone(u64),
    /// To a computed address: a return, a tail call or a jump table. `next` follows the jump.
    Computed { target: Term, next: u64 },
}

/// The ways on from one instruction, each with the state in which it is taken.
pub type Edges = Vec<(Edge, State)>;

impl Program<'_, '_> {
    /// Runs the instruction at `address`, with its delay slot. `observe` sees the state before
    /// each further instruction that this runs. Bytes that do not decode add no edge.
    pub(super) fn step(
        &self,
        address: u64,
        mut state: State,
        edges: &mut Edges,
        observe: &mut dyn FnMut(u64, &State),
    ) {
        let Some(instruction) = self.decode(address) else { return };
        let Some(next) = address.checked_add(instruction.length.into()) else { return };
        if instruction.has_delay_slot {
            if instruction.conditional {
                self.skip_delayed(next, &instruction, state.clone(), edges, observe);
            }
            let flow = state.run(self, address, &instruction);
            self.finish_delayed(next, flow, state, edges, observe);
            return;
        }
        if instruction.conditional {
            self.step_conditional(address, instruction, state, edges, observe);
            return;
        }
        let flow = state.run(self, address, &instruction);
        self.follow_or_switch(address, flow, next, state, edges);
    }

    /// The way on when a conditional branch with a delay slot is not taken.
    fn skip_delayed(
        &self,
        slot: u64,
        branch: &Instruction,
        state: State,
        edges: &mut Edges,
        observe: &mut dyn FnMut(u64, &State),
    ) {
        if branch.annuls_delay_slot {
            if let Some(after_slot) = slot.checked_add(self.alignment()) {
                edges.push((Edge::To(after_slot), state));
            }
            return;
        }
        self.finish_delayed(slot, Flow::Next, state, edges, observe);
    }

    /// Runs the delay slot at `slot`, and then the `flow` that was waiting for it.
    pub(super) fn finish_delayed(
        &self,
        slot: u64,
        mut flow: Flow,
        mut state: State,
        edges: &mut Edges,
        observe: &mut dyn FnMut(u64, &State),
    ) {
        let Some(instruction) = self.decode(slot) else { return };
        let Some(next) = slot.checked_add(instruction.length.into()) else { return };
        let link = self.abi.return_column;
        let own_link = Term::number(next as i64).plus(-self.abi.return_offset);
        if matches!(flow, Flow::Call(_)) {
            state.set(link, own_link);
        }
        observe(slot, &state);
        let skipped = instruction.conditional.then(|| state.clone());
        if state.run(self, slot, &instruction) == Flow::Stop && skipped.is_none() {
            return;
        }
        if let Some(skipped) = skipped {
            state.intersect(&skipped);
        }
        // A slot that puts another address in the link register makes the call a tail call.
        if let Flow::Call(callee) = flow
            && state.get(link) != own_link
        {
            flow = Flow::Jump(callee);
        }
        self.follow(flow, next, state, edges);
    }

    /// Conditions are not modelled, so what a conditional instruction writes is unknown after it.
    /// But one that moves the stack pointer or restores the link register starts a conditional
    /// exit, which runs either whole or not at all.
    fn step_conditional(
        &self,
        mut address: u64,
        mut instruction: Instruction,
        mut skipped: State,
        edges: &mut Edges,
        observe: &mut dyn FnMut(u64, &State),
    ) {
        let sp = self.abi.sp_column;
        let mut taken = skipped.clone();
        for _ in 0..MAX_CONDITIONAL_RUN {
            let flow = taken.run(self, address, &instruction);
            let Some(next) = address.checked_add(instruction.length.into()) else { return };
            if flow != Flow::Next {
                self.follow_or_switch(address, flow, next, taken, edges);
                edges.push((Edge::To(next), skipped));
                return;
            }
            address = next;
            if taken.get(sp) == skipped.get(sp) {
                break;
            }
            let Some(following) = self.decode(address).filter(may_be_conditional) else { break };
            instruction = following;
            observe(address, &taken);
            observe(address, &skipped);
        }
        skipped.intersect(&taken);
        if !skipped.get(sp).is_known() {
            skipped.move_stack(self, address);
        }
        edges.push((Edge::To(address), skipped));
    }

    /// Like [`Self::follow`], but a jump whose table lies in the code leads to each of its cases.
    fn follow_or_switch(&self, at: u64, flow: Flow, next: u64, state: State, edges: &mut Edges) {
        let cases = match flow {
            Flow::Jump(Term { base: Base::Unknown | Base::Elsewhere, .. }) => {
                (self.set.inline_cases)(self.image, at)
            }
            _ => Vec::new(),
        };
        if cases.is_empty() {
            self.follow(flow, next, state, edges);
            return;
        }
        edges.extend(cases.into_iter().map(|case| (Edge::To(case), state.clone())));
    }

    /// Adds the edge that `flow` takes from an instruction that ends at `next`.
    fn follow(&self, flow: Flow, next: u64, mut state: State, edges: &mut Edges) {
        let among = |numbers: &[i64], number: Term| {
            number.as_number().is_some_and(|number| numbers.contains(&number))
        };
        let edge = match flow {
            Flow::Stop => return,
            Flow::SystemCall(number) if among(self.set.final_calls, number) => return,
            Flow::SystemCall(number) if among(self.set.clone_calls, number) => {
                Edge::AfterClone(next)
            }
            Flow::Next | Flow::SystemCall(_) => Edge::To(next),
            Flow::Jump(Term { base: Base::Zero, offset }) => match self.address(offset) {
                target if target.is_multiple_of(self.alignment()) => Edge::To(target),
                // The low bit selects the instruction set that has short instructions.
                target if self.alignment() == 2 => Edge::To(target & !1),
                _ => Edge::Computed { target: Term::of(Base::Elsewhere), next },
            },
            Flow::Jump(target) => Edge::Computed { target, next },
            Flow::Call(callee) => {
                state.return_from_call(self);
                Edge::AfterCall { resume: next, callee }
            }
        };
        edges.push((edge, state));
    }
}

/// Whether an instruction may be part of a conditional run. One without operations may set the
/// condition of those that follow, as Thumb's `it` does.
pub fn may_be_conditional(code: &Instruction) -> bool {
    code.conditional || code.operations.is_empty()
}

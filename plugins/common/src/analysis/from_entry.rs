//! Runs a function from its entry, and keeps what is true at the site on every path.

use super::budget::Budget;
use super::exit::Exit;
use super::walk::{Edge, Edges};
use crate::Program;
use crate::symbolic::{Base, State, Term};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use xunwind_plugin_api::{RNone, RSome, Site};

const MAX_STEPS: usize = 40_000;
/// A step forward of at most this many bytes is taken to stay in its block.
const MAX_STRAIGHT_STEP: u64 = 16;

/// What a run from an entry saw.
#[derive(Default)]
pub struct FunctionFlow {
    /// What holds at the site, if it was reached.
    pub at_site: Option<State>,
    /// What holds at all the calls that were reached. It stands in for a call that only a jump
    /// table or an exception leads to.
    pub at_every_call: Option<State>,
    /// What holds at the computed jumps that stay in the function, and so in the code that they
    /// lead to.
    pub at_every_jump: Option<State>,
    /// Whether the function was seen to return to its caller.
    pub returns: bool,
    /// The address of each instruction that was run, with the stack pointer before it.
    pub steps: Vec<(u64, Term)>,
    /// The stack pointer at each computed jump that may stay in the function.
    pub stack_at_jumps: Vec<Term>,
}

impl FunctionFlow {
    /// What holds at the site. A call that was not reached is taken to have the frame of the others.
    pub fn state_at(&self, site: &Site) -> Option<&State> {
        if self.at_site.is_some() || site.interrupted {
            self.at_site.as_ref()
        } else {
            self.at_every_call.as_ref()
        }
    }
}

/// An instruction at which paths join, or a block starts.
struct Join {
    state: State,
    /// The end of the call from which the first path came straight here.
    after_call: Option<u64>,
}

/// Why a run ended early.
enum Interruption {
    /// The call that ends here does not come back: the code after it has another frame.
    FalseEdge(u64),
    /// The run did not start at a function's entry, or the function is too long.
    Doubt,
}

struct Run<'p, 'a, 'i> {
    program: &'p Program<'a, 'i>,
    site: &'p Site,
    bounds: &'p Range<u64>,
    /// The ends of the calls that earlier runs showed not to come back.
    false_edges: &'p [u64],
    joins: BTreeMap<u64, Join>,
    /// The joins whose state has changed since they were last run from.
    pending: BTreeSet<u64>,
    flow: FunctionFlow,
}

impl Program<'_, '_> {
    /// Runs the function at `entry` within `bounds`. `None` if it does not behave like a function.
    pub(super) fn flow_from(
        &self,
        entry: u64,
        bounds: Range<u64>,
        site: &Site,
    ) -> Option<FunctionFlow> {
        let mut false_edges = Vec::new();
        let mut budget = Budget(MAX_STEPS);
        loop {
            let mut run = Run {
                program: self,
                site,
                bounds: &bounds,
                false_edges: &false_edges,
                joins: BTreeMap::new(),
                pending: BTreeSet::new(),
                flow: FunctionFlow::default(),
            };
            match run.complete(entry, &mut budget) {
                Ok(()) => return Some(run.flow),
                Err(Interruption::FalseEdge(resume)) => false_edges.push(resume),
                Err(Interruption::Doubt) => return None,
            }
        }
    }

    /// The state at a function's entry. The return address counts as the initial value of the link
    /// register, even where the call has pushed it.
    pub(super) fn entry_state(&self) -> State {
        let mut state = State::new();
        if self.set.return_on_stack {
            let (sp, link) = (self.abi.sp_column, self.abi.return_column);
            state.store(self, state.get(sp), state.get(link), self.abi.register_size.into());
            state.set(link, Term::UNKNOWN);
        }
        state
    }

    /// The exit of a function that is run from its entry.
    pub(super) fn balanced_exit(&self) -> Exit {
        self.tail_call(&self.entry_state())
    }
}

/// Reduces `merged` to what also holds in `state`.
fn merge_into(merged: &mut Option<State>, state: &State) {
    match merged {
        Some(merged) => {
            merged.intersect(state);
        }
        None => *merged = Some(state.clone()),
    }
}

impl Run<'_, '_, '_> {
    fn complete(&mut self, entry: u64, budget: &mut Budget) -> Result<(), Interruption> {
        self.arrive(entry, self.program.entry_state(), None)?;
        let mut edges = Edges::new();
        while let Some(mut address) = self.pending.pop_first() {
            let Join { state, after_call } = &self.joins[&address];
            let (mut state, mut after_call) = (state.clone(), *after_call);
            loop {
                if !budget.spend() {
                    return Err(Interruption::Doubt);
                }
                // Padding may stand between a call and the code that it wrongly runs into.
                if state.has_entered_other_function()
                    || (after_call.is_some() && self.starts_next_function(address))
                {
                    break;
                }
                after_call = after_call.filter(|_| self.program.is_no_op(address));
                self.step(address, state, &mut edges);
                match edges.pop() {
                    // Straight code is run without recording a join at each instruction.
                    Some((Edge::To(next), after))
                        if edges.is_empty()
                            && after_call.is_none()
                            && next.wrapping_sub(address).wrapping_sub(1) < MAX_STRAIGHT_STEP
                            && self.bounds.contains(&next)
                            && !self.joins.contains_key(&next) =>
                    {
                        (address, state) = (next, after);
                    }
                    last => {
                        for (edge, state) in edges.drain(..).chain(last) {
                            self.take_edge(edge, state, after_call)?;
                        }
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the code that follows a call starts another function than the site's.
    fn starts_next_function(&self, address: u64) -> bool {
        let lowers_stack = |code| self.program.lowers_stack(address, &code);
        match self.program.image.function_at(address) {
            RSome(function) => function.start == address,
            RNone => self.program.decode(address).is_some_and(lowers_stack),
        }
    }

    fn step(&mut self, address: u64, state: State, edges: &mut Edges) {
        let (site, sp) = (self.site, self.program.abi.sp_column);
        let FunctionFlow { at_site, steps, .. } = &mut self.flow;
        let mut observe = |address: u64, state: &State| {
            steps.push((address, state.get(sp)));
            if site.interrupted && address == site.address {
                merge_into(at_site, state);
            }
        };
        observe(address, &state);
        self.program.step(address, state, edges, &mut observe);
    }

    fn take_edge(
        &mut self,
        edge: Edge,
        state: State,
        call: Option<u64>,
    ) -> Result<(), Interruption> {
        match edge {
            Edge::To(next) | Edge::AfterClone(next) => self.arrive(next, state, call),
            Edge::AfterCall { resume, .. } => {
                merge_into(&mut self.flow.at_every_call, &state);
                if !self.site.interrupted && resume == self.site.address {
                    merge_into(&mut self.flow.at_site, &state);
                }
                let known = self.joins.contains_key(&resume);
                if self.false_edges.contains(&resume)
                    || !(known || self.program.may_resume_at(resume))
                {
                    return Ok(());
                }
                self.arrive(resume, state, Some(resume))
            }
            Edge::Computed { target, .. } => {
                let balanced = self.program.balanced_exit();
                match self.program.exit(target, &state) {
                    Some(exit) if exit == balanced => self.flow.returns = true,
                    Some(Exit { link, sp })
                        if sp.above(balanced.sp) > Some(0) && link.base != Base::LinkAfterCall =>
                    {
                        return Err(Interruption::Doubt);
                    }
                    None => {
                        self.flow.stack_at_jumps.push(state.get(self.program.abi.sp_column));
                        merge_into(&mut self.flow.at_every_jump, &state);
                    }
                    _ => {}
                }
                Ok(())
            }
        }
    }

    /// Merges `state` into the join at `at`, and queues that if it is new or has changed.
    fn arrive(
        &mut self,
        at: u64,
        mut state: State,
        after_call: Option<u64>,
    ) -> Result<(), Interruption> {
        if !self.bounds.contains(&at) {
            return Ok(());
        }
        let Some(join) = self.joins.get_mut(&at) else {
            self.joins.insert(at, Join { state, after_call });
            self.pending.insert(at);
            return Ok(());
        };
        let sp = self.program.abi.sp_column;
        let (first, second) = (join.state.get(sp), state.get(sp));
        if first == Term::of(Base::Moved(at as u32)) {
            state.move_stack(self.program, at);
        }
        let changed = join.state.intersect(&state);
        if !join.state.get(sp).is_known() {
            // Two paths disagree on the stack pointer. If no frame pointer allows for that, and one
            // of them comes from a call, then that call does not come back.
            let has_frame_pointer =
                join.state.registers().any(|(_, term)| term.base == Base::Initial(sp));
            if let Some(call) = after_call.or(join.after_call)
                && !has_frame_pointer
                && second.above(first).is_some()
            {
                return Err(Interruption::FalseEdge(call));
            }
            join.state.move_stack(self.program, at);
        }
        if changed {
            self.pending.insert(at);
        }
        Ok(())
    }
}

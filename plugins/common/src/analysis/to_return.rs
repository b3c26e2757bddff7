//! Runs on from the site until the function returns, which shows where everything was saved.

use super::budget::Budget;
use super::exit::Exit;
use super::walk::{Edge, Edges};
use crate::Program;
use crate::symbolic::{Base, Flow, Slot, State, Term};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use xunwind_plugin_api::{Column, Evidence, Recovery, Rule, Site};

const MAX_STEPS: usize = 6000;
/// The longest epilogue.
pub const MAX_BLOCK_STEPS: usize = 48;

/// How far a run may go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Reach {
    /// No further than the first call or decision.
    Block,
    /// The same, where the first jump out of the function is known to be a tail call.
    TailCall,
    /// Along every branch that is known.
    Function,
    /// Also into the code after a computed jump, which is taken for one of its cases, and past calls
    /// that assembly makes without a frame.
    PastTables,
}

struct Path {
    address: u64,
    state: State,
    /// The highest stack pointer, counted from the site's, at which it has made a call that may never
    /// come back.
    called_at: Option<i64>,
}

struct Run<'p, 'a, 'i> {
    program: &'p Program<'a, 'i>,
    site: &'p Site,
    reach: Reach,
    function: Range<u64>,
    stubs: Option<Range<u64>>,
    /// The stack pointer with which each instruction was first reached.
    seen: BTreeMap<u64, Term>,
    /// Paths that have crossed fewer calls come first.
    queue: VecDeque<Path>,
    /// Paths past computed jumps, which come last.
    guesses: VecDeque<Path>,
    /// What is left for finding out whether callees return.
    callee_budget: Budget,
}

impl Program<'_, '_> {
    pub(super) fn rule_by_return(&self, site: &Site, reach: Reach) -> Option<Rule> {
        let function = self.image.function_at(site.inside()).into_option();
        let plt = self.image.section(".plt".into()).into_option();
        // In a function that has a name, the run from its entry shows which calls come back.
        let is_unnamed = function.is_none_or(|function| function.name.is_empty());
        let follows_callees = is_unnamed && reach == Reach::PastTables && self.set.return_on_stack;
        let mut run = Run {
            program: self,
            site,
            reach,
            function: function.map_or(0..0, |function| function.start..function.end),
            stubs: plt.map(|plt| plt.address..plt.address.saturating_add(plt.bytes.len() as u64)),
            seen: BTreeMap::new(),
            queue: VecDeque::new(),
            guesses: VecDeque::new(),
            callee_budget: Budget(if follows_callees { MAX_STEPS } else { 0 }),
        };
        // A jump into the PLT is a tail call, unless the sample is in the PLT already.
        run.stubs.take_if(|stubs| stubs.contains(&site.address));
        let mut edges = self.edges_at(site);
        let mut called_at = None;
        let max_steps = if reach <= Reach::TailCall { MAX_BLOCK_STEPS } else { MAX_STEPS };
        for _ in 0..max_steps {
            if let Some(rule) = run.take(&mut edges, called_at) {
                return Some(rule);
            }
            let path = run.next_path()?;
            called_at = path.called_at;
            self.step(path.address, path.state, &mut edges, &mut |_, _| {});
        }
        None
    }

    /// Where a frame goes first: a caller's call ends, and a delay slot's branch is completed.
    fn edges_at(&self, site: &Site) -> Edges {
        let mut state = State::new();
        if !site.interrupted {
            state.return_from_call(self);
            return vec![(Edge::AfterCall { resume: site.address, callee: Term::UNKNOWN }, state)];
        }
        let Some((at, branch)) = self.ending_at(site.address).find(|(_, i)| i.has_delay_slot)
        else {
            return vec![(Edge::To(site.address), state)];
        };
        // The branch has read its target, which is now wherever the branch itself moved it.
        let mut after = State::new();
        let flow = match after.run(self, at, &branch) {
            Flow::Jump(target @ Term { base: Base::Initial(_), .. }) => {
                let mut holders =
                    after.registers().filter(|(_, term)| *term == Term::of(target.base));
                let holder = holders.next().map(|(column, _)| Term::of(Base::Initial(column)));
                Flow::Jump(holder.unwrap_or(Term::UNKNOWN).plus(target.offset))
            }
            flow => flow,
        };
        let mut edges = Vec::new();
        if branch.conditional && !branch.annuls_delay_slot {
            self.finish_delayed(
                site.address,
                Flow::Next,
                state.clone(),
                &mut edges,
                &mut |_, _| {},
            );
        }
        self.finish_delayed(site.address, flow, state, &mut edges, &mut |_, _| {});
        edges
    }
}

impl Run<'_, '_, '_> {
    fn next_path(&mut self) -> Option<Path> {
        loop {
            let path = self.queue.pop_front().or_else(|| self.guesses.pop_front())?;
            if !self.seen.contains_key(&path.address) {
                self.seen.insert(path.address, path.state.get(self.program.abi.sp_column));
                return Some(path);
            }
        }
    }

    /// Queues the paths along these edges, unless one of them leaves the function.
    fn take(&mut self, edges: &mut Edges, called_at: Option<i64>) -> Option<Rule> {
        let program = self.program;
        if self.reach <= Reach::TailCall && edges.len() > 1 {
            edges.clear();
        }
        let repeated = edges.iter().find_map(|(edge, state)| self.loop_moving_stack(edge, state));
        for (edge, mut state) in edges.drain(..) {
            if let Some(address) = repeated {
                state.move_stack(program, address);
            }
            if state.has_entered_other_function() {
                continue;
            }
            let exit = match edge {
                Edge::To(address)
                    if self.reach == Reach::TailCall && !self.function.contains(&address) =>
                {
                    Some(program.tail_call(&state))
                }
                Edge::Computed { target, .. } if self.reach == Reach::TailCall => {
                    program.exit(target, &state).or_else(|| Some(program.tail_call(&state)))
                }
                Edge::To(address) if self.stubs.as_ref().is_some_and(|s| s.contains(&address)) => {
                    Some(program.tail_call(&state))
                }
                Edge::To(address) | Edge::AfterClone(address) => {
                    self.queue.push_front(Path { address, state, called_at });
                    continue;
                }
                Edge::AfterCall { resume, .. } => {
                    self.queue_after_call(resume, state, called_at);
                    continue;
                }
                Edge::Computed { target, next } => {
                    let exit = program.exit(target, &state);
                    let link = program.abi.return_column;
                    let has_popped = program.set.return_on_stack && state.get(link) == target;
                    let is_table = exit.is_none()
                        && !has_popped
                        && state.get(program.abi.sp_column).offset <= 0;
                    if is_table && self.reach == Reach::PastTables && self.goes_on_at(next) {
                        self.guesses.push_back(Path { address: next, state, called_at });
                        continue;
                    }
                    exit
                }
            };
            if let Some(rule) = exit.and_then(|exit| self.rule(exit, &state, called_at)) {
                return Some(rule);
            }
        }
        None
    }

    /// The head of a loop that moves the stack pointer, as stack probes do, if this edge closes one.
    fn loop_moving_stack(&self, edge: &Edge, state: &State) -> Option<u64> {
        let Edge::To(address) = *edge else { return None };
        let moved = state.get(self.program.abi.sp_column).above(*self.seen.get(&address)?)?;
        (moved < 0).then_some(address)
    }

    fn queue_after_call(&mut self, address: u64, state: State, called_at: Option<i64>) {
        if self.reach > Reach::TailCall && self.goes_on_at(address) {
            let sp = self.program.abi.sp_column;
            let height = state.get(sp).above(Term::of(Base::Initial(sp))).unwrap_or(i64::MIN);
            let comes_back = called_at < Some(height)
                && !self.callee_budget.is_empty()
                && self.program.callee_returns(address, &mut self.callee_budget);
            let called_at = if comes_back { called_at } else { called_at.max(Some(height)) };
            self.queue.push_back(Path { address, state, called_at });
        }
    }

    /// Whether the code at `address` can still belong to the function.
    fn goes_on_at(&self, address: u64) -> bool {
        (self.function.is_empty() || address != self.function.end)
            && self.program.may_resume_at(address)
    }

    /// The rule that an exit gives for the site, unless the path to it seems to be a false one.
    fn rule(&self, exit: Exit, state: &State, called_at: Option<i64>) -> Option<Rule> {
        let abi = self.program.abi;
        let from_stack = |column| column == abi.sp_column;
        let plausible = match (exit.link.base, exit.sp.base) {
            // `longjmp` and its kin go to a frame that is not their caller's.
            (_, Base::Loaded(column, _)) if abi.calls.arguments.contains(&column) => false,
            // A return address on top of the stack at a call is that of the function that follows.
            (Base::Loaded(column, slot), _) if self.program.set.return_on_stack => {
                !from_stack(column) || called_at < Some(slot.into())
            }
            (_, Base::Initial(column)) if from_stack(column) => exit.sp.offset >= 0,
            _ => true,
        };
        if !plausible || exit.link.offset != 0 {
            return None;
        }
        let cfa = exit.sp.plus(-abi.sp_from_cfa).as_value()?;
        let mut rule = Rule::new(Evidence::ANALYSIS, cfa, exit.link.as_value()?);
        // A prologue may set the frame pointer and then save through the stack pointer. What the
        // epilogue reloads through the first is then not on the stack yet.
        let may_be_unsaved = |column: Column, value: Term| {
            let is_save = |slot: &Slot| {
                slot.value == Term::of(Base::Initial(column))
                    && slot.address.base == Base::Initial(abi.sp_column)
            };
            matches!(value.base, Base::Loaded(base, _) if !from_stack(base))
                && state.slots.iter().any(is_save)
        };
        let is_link_unsaved = may_be_unsaved(abi.return_column, exit.link);
        if is_link_unsaved || abi.calls.preserved.iter().any(|&c| may_be_unsaved(c, state.get(c))) {
            let by_entry = self.program.rule_by_entry(self.site);
            if by_entry.is_some() || is_link_unsaved {
                return by_entry;
            }
        }
        for &column in &abi.calls.preserved {
            let value = state.get(column);
            if value != Term::of(Base::Initial(column)) {
                let value = value.as_value().filter(|_| !may_be_unsaved(column, value));
                rule.recoveries.push(Recovery { column, value: value.into() });
            }
        }
        Some(rule)
    }
}

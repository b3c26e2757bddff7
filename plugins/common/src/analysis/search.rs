//! Questions about the code that stands before a site, where no symbol says where it starts.

use super::from_entry::FunctionFlow;
use super::walk::{Edge, may_be_conditional};
use crate::Program;
use crate::symbolic::{Base, Flow, State, Term};
use xunwind_plugin_api::{Instruction, Operation, Rule, Site};

/// How many bytes before and after a site its function is looked for.
const MAX_DISTANCE: u64 = 0x4000;
/// How many instructions that lower the stack pointer are tried as the entry.
const MAX_ENTRIES: usize = 6;
/// The same where each register is pushed by an instruction of its own. The last bytes of one push
/// may also decode as another.
const MAX_PUSHES: usize = 14;
/// How many bytes may separate two steps of a prologue or an epilogue.
const STEP_DISTANCE: u64 = 48;
/// How many bytes may separate the call of a thread's function from the system call.
const CLONE_DISTANCE: u64 = 160;
/// Compilers align functions to this where instructions have any length.
const FUNCTION_ALIGNMENT: u64 = 16;

impl Program<'_, '_> {
    /// Takes for the entry the nearest instruction that lowers the stack pointer, leads to the site
    /// and is not contradicted by a return.
    pub(super) fn rule_by_searched_entry(&self, site: &Site) -> Option<Rule> {
        let count = if self.set.return_on_stack { MAX_PUSHES } else { MAX_ENTRIES };
        self.possible_entries(site, count)
            .find_map(|(entry, flow)| self.rule_if_entry(entry, &flow, site))
    }

    /// The rule that the run from `entry` gives, if that is likely to be the site's prologue.
    fn rule_if_entry(&self, entry: u64, flow: &FunctionFlow, site: &Site) -> Option<Rule> {
        let state = flow.at_site.as_ref()?;
        // After a call, a prologue is that of the next function. It may save the link register in
        // another register, as sparc's does.
        let holds_link_of_call = |&column: &_| state.get(column).base == Base::LinkAfterCall;
        if self.abi.calls.preserved.iter().any(holds_link_of_call) {
            return None;
        }
        if site.interrupted
            && holds_link_of_call(&self.abi.return_column)
            && self.precedes_prologue(site)
        {
            return None;
        }
        // With no return to confirm it, this must be the first step of a prologue that saves
        // registers.
        let saves = if self.set.return_on_stack {
            self.starts_after_gap(entry) && self.reuses_saved_register(state)
        } else {
            self.has_saved_link(state) || self.ever_saves_link(flow)
        };
        let is_entry = flow.returns || (saves && self.starts_prologue(entry, site));
        if is_entry { self.rule_in(state) } else { None }
    }

    pub(super) fn ever_saves_link(&self, flow: &FunctionFlow) -> bool {
        [&flow.at_every_call, &flow.at_every_jump]
            .into_iter()
            .flatten()
            .any(|state| self.has_saved_link(state))
    }

    pub(super) fn has_saved_link(&self, state: &State) -> bool {
        let link = Term::of(Base::Initial(self.abi.return_column));
        let mut others = state.registers().filter(|(column, _)| *column != self.abi.return_column);
        state.slots.iter().any(|slot| slot.value == link) || others.any(|(_, term)| term == link)
    }

    /// Whether nothing just before this instruction has lowered the stack pointer too.
    pub(super) fn starts_prologue(&self, address: u64, site: &Site) -> bool {
        let before = self.block_before(&Site { address, ..*site }).code;
        !before.iter().any(|(at, code)| self.lowers_stack(*at, code))
    }

    /// The runs from up to `count` instructions before a site that lower the stack pointer, nearest
    /// first.
    pub(super) fn possible_entries(
        &self,
        site: &Site,
        count: usize,
    ) -> impl Iterator<Item = (u64, FunctionFlow)> {
        let before = self.image.function_before(site.inside()).into_option();
        let floor = before.map_or(0, |function| function.end);
        let bounds = floor.max(site.address.saturating_sub(MAX_DISTANCE))
            ..site.address.saturating_add(MAX_DISTANCE);
        let code = self.before(site.address, site.address.saturating_sub(bounds.start));
        let entries = code.filter(|(at, code)| self.lowers_stack(*at, code)).take(count);
        entries.filter_map(move |(at, _)| Some((at, self.flow_from(at, bounds.clone(), site)?)))
    }

    /// Whether the address is aligned as a function's start is, behind padding or the end of other
    /// code.
    fn starts_after_gap(&self, address: u64) -> bool {
        let is_gap = |(_, code): (u64, Instruction)| code.operations.is_empty() || ends_flow(&code);
        address.is_multiple_of(FUNCTION_ALIGNMENT) && self.ending_at(address).any(is_gap)
    }

    /// Whether a preserved register was saved and then given another value. This tells a prologue's
    /// pushes from those of a call's arguments.
    fn reuses_saved_register(&self, state: &State) -> bool {
        self.abi.calls.preserved.iter().any(|&column| {
            let initial = Term::of(Base::Initial(column));
            state.get(column) != initial && state.slots.iter().any(|slot| slot.value == initial)
        })
    }

    /// Whether the site is where `clone` calls a new thread's function.
    pub(super) fn starts_thread(&self, site: &Site) -> bool {
        let mut code = self.before(site.address, CLONE_DISTANCE);
        let system_call = code.find(|(_, code)| enters_kernel(code));
        system_call.is_some_and(|(at, _)| {
            let mut starts = self.before(at, STEP_DISTANCE * 2).map(|(start, _)| start).chain([at]);
            starts.any(|start| self.clones_on_the_way(start, site))
        })
    }

    /// Whether the site is just after a system call that goes on to call a new thread's function.
    /// That of `fork` does not, and its child keeps the stack.
    pub(super) fn follows_thread_creation(&self, site: &Site) -> bool {
        let ahead = (0..CLONE_DISTANCE).step_by(self.alignment() as usize);
        let mut returns = ahead.map(|distance| Site {
            address: site.address.wrapping_add(distance),
            interrupted: false,
            ..*site
        });
        self.ending_at(site.address).any(|(_, code)| enters_kernel(&code))
            && self.starts_thread(site)
            && returns.any(|resume| self.starts_thread(&resume))
    }

    /// Whether a path from `start` to the site passes a `clone`.
    fn clones_on_the_way(&self, start: u64, site: &Site) -> bool {
        let mut paths = vec![(start, State::new(), false)];
        let mut edges = Vec::new();
        for _ in 0..CLONE_DISTANCE {
            let Some((address, state, cloned)) = paths.pop() else { break };
            if cloned && site.interrupted && address == site.address {
                return true;
            }
            self.step(address, state, &mut edges, &mut |_, _| {});
            for (edge, state) in edges.drain(..) {
                match edge {
                    Edge::AfterClone(next) => paths.push((next, state, true)),
                    Edge::To(next) if (address + 1..=site.address).contains(&next) => {
                        paths.push((next, state, cloned));
                    }
                    Edge::AfterCall { resume, callee } if cloned && resume == site.address => {
                        return callee.as_number().is_none();
                    }
                    _ => {}
                }
            }
        }
        false
    }

    /// Whether the site is inside an exit that runs under a condition. Only the flags, which a
    /// sample lacks, could tell whether the stack pointer has moved.
    pub(super) fn in_conditional_exit(&self, site: &Site) -> bool {
        let mut run = self
            .straight_before(site.address)
            .take_while(|(_, code)| may_be_conditional(code))
            .map(|(at, code)| self.effect_on_stack(at, &code))
            .take_while(|(flow, _)| *flow == Flow::Next);
        site.interrupted
            && self.decode(site.address).is_some_and(|code| may_be_conditional(&code))
            && run.any(|(_, moved)| moved != Some(0))
    }

    /// Whether the stack pointer was raised, or set anew, just before the site.
    pub(super) fn follows_release(&self, site: &Site) -> bool {
        let releases = |(at, code): (u64, Instruction)| {
            self.stack_change(at, &code).is_none_or(|amount| amount > 0)
        };
        // A sample in a delay slot comes after its branch.
        let branch = self.ending_at(site.address).find(|(_, code)| code.has_delay_slot);
        let end = branch.as_ref().map_or(site.address, |(at, _)| *at);
        branch.into_iter().chain(self.straight_before(end)).any(releases)
    }

    /// Whether the stack pointer is lowered just after the site.
    pub(super) fn precedes_prologue(&self, site: &Site) -> bool {
        self.straight_from(site.address)
            .take_while(|(address, code)| {
                address - site.address <= STEP_DISTANCE && !ends_flow(code)
            })
            .any(|(address, code)| self.lowers_stack(address, &code))
    }

    /// Whether the code after a call can belong to the caller.
    pub(super) fn may_resume_at(&self, address: u64) -> bool {
        let function = self.image.function_before(address).into_option();
        function.is_none_or(|function| function.start != address)
            && !(self.set.starts_literals)(self.image, address)
    }

    /// Whether the instruction does nothing that is modelled, as padding does.
    pub(super) fn is_no_op(&self, address: u64) -> bool {
        self.decode(address).is_some_and(|code| code.operations.is_empty())
    }

    /// Whatever decodes at each aligned address within `distance` before `end`, nearest first.
    fn before(&self, end: u64, distance: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let step = self.alignment();
        let addresses = (1..=distance / step).map_while(move |n| end.checked_sub(n * step));
        addresses.filter_map(|address| Some((address, self.decode(address)?)))
    }

    /// The instructions from `start` on, up to the first that never goes on to the next.
    pub(super) fn straight_from(&self, start: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let at = |address| Some((address, self.decode(address)?));
        std::iter::successors(at(start), move |(address, code)| {
            if ends_flow(code) {
                return None;
            }
            at(address.checked_add(code.length.into())?)
        })
    }

    /// The instructions that run straight on into `end`, nearest first.
    pub(super) fn straight_before(&self, end: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let previous = |end: u64| self.ending_at(end).next();
        std::iter::successors(previous(end), move |(at, _)| previous(*at)).take_while(
            move |(at, code)| {
                let in_slot = previous(*at).is_some_and(|(_, b)| b.has_delay_slot && ends_flow(&b));
                end - at <= STEP_DISTANCE && !ends_flow(code) && !in_slot
            },
        )
    }

    pub(super) fn lowers_stack(&self, address: u64, code: &Instruction) -> bool {
        let sp = self.abi.sp_column;
        let sets_sp = |operation: &_| matches!(operation, Operation::Set { to, .. } if *to == sp);
        !code.conditional
            && code.operations.iter().any(sets_sp)
            && self.stack_change(address, code).is_some_and(|amount| amount < 0)
    }

    /// What an instruction adds to the stack pointer, if that is a constant.
    pub(super) fn stack_change(&self, address: u64, code: &Instruction) -> Option<i64> {
        self.effect_on_stack(address, code).1
    }

    /// Where an instruction goes, and its [`Self::stack_change`].
    fn effect_on_stack(&self, address: u64, code: &Instruction) -> (Flow, Option<i64>) {
        let mut state = State::new();
        let before = state.get(self.abi.sp_column);
        (state.run(self, address, code), state.get(self.abi.sp_column).above(before))
    }
}

fn enters_kernel(code: &Instruction) -> bool {
    code.operations.iter().any(|operation| matches!(operation, Operation::SystemCall { .. }))
}

/// Whether execution never goes on to the next instruction, or the one after the delay slot.
fn ends_flow(code: &Instruction) -> bool {
    let leaves = |operation: &_| matches!(operation, Operation::Branch { .. } | Operation::Stop);
    !code.conditional && code.operations.iter().any(leaves)
}

//! The places where CFI lags behind the code.
//!
//! For many targets LLVM describes only a function's body: its CFI takes effect at one point of the
//! prologue, and stays in force through the epilogues and the exits that never built the frame.

use super::to_return::{MAX_BLOCK_STEPS, Reach};
use super::walk::{Edge, Edges};
use crate::symbolic::{Base, State, Term};
use crate::{Program, link};
use xunwind_plugin_api::{Evidence, Instruction, Operation, RSome, Rule, Site};

/// How many bytes of a function may precede the end of its prologue.
const PROLOGUE_REACH: u64 = 512;

/// The instructions since the last call or branch before a site.
pub(super) struct Block {
    start: u64,
    /// Nearest first.
    pub code: Vec<(u64, Instruction)>,
    follows_call: bool,
}

impl Program<'_, '_> {
    /// The rule for a sample in a frame that is half built or half released. Ask for it before CFI
    /// on targets where some compilers describe only bodies. Where CFI is right, the two agree.
    pub fn where_cfi_lags(&self, site: &Site) -> Option<Rule> {
        if !site.interrupted || self.in_conditional_exit(site) {
            return None;
        }
        let block = self.block_before(site);
        let by_return = |reach| self.rule_by_return(site, reach);
        let may_be_epilogue = block.code.iter().any(|(_, code)| self.may_restore(code));
        let found = if may_be_epilogue {
            // A jump may lead to a shared epilogue, which is no function. So follow it first.
            by_return(Reach::Block).or_else(|| {
                if self.ends_in_tail_call(&block, site) { by_return(Reach::TailCall) } else { None }
            })
        } else {
            let frameless = link::frameless(self.abi, Evidence::ANALYSIS);
            let is_frameless = |rule: &Rule| {
                rule.cfa == frameless.cfa && rule.return_address == frameless.return_address
            };
            self.in_epilogue(site).or_else(|| by_return(Reach::Block).filter(is_frameless))
        };
        found.or_else(|| self.in_prologue(&block, site))
    }

    pub(super) fn block_before(&self, site: &Site) -> Block {
        let branch = self.ending_at(site.address).find(|(_, code)| code.has_delay_slot);
        let end = branch.map_or(site.address, |(at, _)| at);
        let floor = self.image.function_at(site.address).map_or(0, |function| function.start);
        let mut block = Block { start: end, code: Vec::new(), follows_call: false };
        for (at, code) in self.straight_before(end).take_while(|(at, _)| *at >= floor) {
            block.follows_call =
                code.operations.iter().any(|operation| matches!(operation, Operation::Call { .. }));
            if ends_block(&code) {
                break;
            }
            block.start = at;
            block.code.push((at, code));
        }
        block
    }

    /// Whether an instruction changes the stack pointer, or reloads or moves a frame pointer.
    fn may_restore(&self, code: &Instruction) -> bool {
        let is_preserved = |column| self.abi.calls.preserved.contains(&column);
        code.operations.iter().any(|operation| match *operation {
            Operation::Load { to: RSome(to), .. } => to == self.abi.sp_column || is_preserved(to),
            Operation::Set { to, value } => {
                to == self.abi.sp_column || (is_preserved(to) && value.base == RSome(to))
            }
            _ => false,
        })
    }

    /// Whether the block releases the frame and then jumps away. A jump that leaves the frame
    /// standing goes to a case of a switch, or to the function's cold part.
    fn ends_in_tail_call(&self, block: &Block, site: &Site) -> bool {
        let Some(function) = self.image.function_at(site.address).into_option() else {
            return false;
        };
        let mut address = block.start;
        let mut state = State::new();
        let mut edges = Edges::new();
        for _ in 0..MAX_BLOCK_STEPS {
            self.step(address, state, &mut edges, &mut |_, _| {});
            let Some((edge, after)) = edges.pop().filter(|_| edges.is_empty()) else { break };
            match edge {
                Edge::To(next) if (function.start..function.end).contains(&next) => {
                    (address, state) = (next, after);
                }
                Edge::To(_) | Edge::Computed { .. } => return self.has_released(block, &after),
                _ => break,
            }
        }
        false
    }

    fn has_released(&self, block: &Block, state: &State) -> bool {
        let sp = self.abi.sp_column;
        let raised = state.get(sp).above(Term::of(Base::Initial(sp)));
        let has_reloaded_link = matches!(state.get(self.abi.return_column).base, Base::Loaded(..));
        // Right after a call, the stack may only be losing the call's arguments.
        (has_reloaded_link && raised.is_none_or(|amount| amount > 0))
            || (raised.is_some_and(|amount| amount > 0) && !block.follows_call)
    }

    /// The rule in a block that makes room on the stack, whether before or after the site.
    fn in_prologue(&self, block: &Block, site: &Site) -> Option<Rule> {
        let at = |address| Some((address, self.decode(address)?));
        let ahead = std::iter::successors(at(site.address), |(address, code)| {
            if ends_block(code) {
                return None;
            }
            at(address.checked_add(code.length.into())?)
        });
        let sp = self.abi.sp_column;
        let adjusts = |operation: &Operation| match *operation {
            Operation::Set { to, value } => to == sp && value.base == RSome(sp),
            _ => false,
        };
        let grows = |(at, code): &(u64, Instruction)| {
            code.operations.iter().any(adjusts)
                && self.stack_change(*at, code).is_none_or(|amount| amount < 0)
        };
        let function = self.image.function_at(site.address).into_option()?;
        let is_prologue = site.address.wrapping_sub(function.start) < PROLOGUE_REACH
            && !block.follows_call
            && !super::is_cold_part(&function)
            && (block.code.iter().any(grows)
                || ahead.take(MAX_BLOCK_STEPS).any(|code| grows(&code)));
        if !is_prologue {
            return None;
        }
        let bounds = function.start..site.address.checked_add(1)?;
        self.rule_in(&self.flow_from(function.start, bounds, site)?.at_site?)
    }
}

fn ends_block(code: &Instruction) -> bool {
    code.operations
        .iter()
        .any(|operation| matches!(operation, Operation::Call { .. } | Operation::Branch { .. }))
}

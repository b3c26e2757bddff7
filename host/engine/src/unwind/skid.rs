//! Samples whose program counter may be older than their stack.
//!
//! For a precise event, the hardware records an instruction and interrupts some time later. With
//! AMD's IBS, and PEBS before Ice Lake, the stack pointer is the interrupt's. The instruction's rule
//! may then read a local variable, or the return address of another call.

use super::Origin;
use super::call_stack::Frame;
use super::calls::{Calls, Leads};
use super::operand::Operand;
use super::overwritten::has_zeroed_return_address;
use super::sites::Sites;
use crate::processes::AddressSpace;
use xunwind_model::sample::RecordedChain;
use xunwind_model::stop::Stop;

/// A walk that starts wrongly goes through stale frames only until it meets the live ones or a word
/// that is no return address. That shows within this many frames.
const CHECKED_FRAMES: usize = 8;

/// Judges the user frames of one sample's walks.
pub struct Judge<'a> {
    pub sites: Sites<'a>,
    pub space: &'a AddressSpace,
    pub calls: &'a mut Calls,
}

impl Judge<'_> {
    /// Whether each of the innermost frames can have been called by the next.
    pub fn can_be_right(&mut self, frames: &[Frame], stop: Stop) -> bool {
        let inner = &frames[..frames.len().min(CHECKED_FRAMES)];
        if frames.len() < CHECKED_FRAMES && self.has_gone_astray(frames, stop) {
            return false;
        }
        inner.array_windows().all(|[callee, caller]| self.leads(caller, callee) != Leads::No)
    }

    /// Whether the way in which a short stack ends shows that the walk started wrongly.
    fn has_gone_astray(&self, frames: &[Frame], stop: Stop) -> bool {
        // A stale frame may have a zero for its return address, which would pass for a root's.
        let has_read_zero = |last: &Frame| {
            let rule = self.sites.unconditional_rule(last.site);
            rule.is_some_and(|rule| !rule.is_root()) && has_zeroed_return_address(*last, self.sites)
        };
        match stop {
            Stop::ImplausibleCaller => true,
            Stop::Root => frames.last().is_some_and(has_read_zero),
            _ => false,
        }
    }

    /// Whether the first caller is known to call the sampled function.
    pub fn is_proved(&mut self, frames: &[Frame]) -> bool {
        frames.first_chunk().is_none_or(|[leaf, caller]| self.leads(caller, leaf) == Leads::Yes)
    }

    /// Whether the sampled registers belong to the interrupt's address, from which `frames` were
    /// unwound. Newer PEBS gives the registers of the recorded instruction instead. Their frame
    /// pointer would skip a caller that the kernel's chain has.
    pub fn fits_interrupt(&mut self, frames: &[Frame], stop: Stop, chain: &RecordedChain) -> bool {
        let [leaf, caller, ..] = frames else { return false };
        let sp_column = self.sites.get(leaf.site).abi.as_ref().map(|abi| abi.sheet.sp_column);
        let counts_from_sp = self.sites.unconditional_rule(leaf.site).is_some_and(
            |rule| matches!(rule.cfa, Operand::Register { column, .. } if Some(column) == sp_column),
        );
        let agrees = counts_from_sp || chain.user.get(1) == Some(&caller.address);
        agrees && self.can_be_right(frames, stop)
    }

    /// Which of the frames at the interrupt is that of the sampled function, unless that has returned.
    pub fn position_of(&self, sampled: &Frame, frames: &[Frame]) -> Option<usize> {
        let is_in = |part, whole| self.sites.is_in_function_of(part, whole) == Some(true);
        let mut inner = frames.iter().take(CHECKED_FRAMES);
        inner.position(|frame| is_in(sampled.site, frame.site) || is_in(frame.site, sampled.site))
    }

    fn leads(&mut self, caller: &Frame, callee: &Frame) -> Leads {
        // No call leads from one stack to another.
        if caller.origin == Origin::SavedContext {
            return Leads::Perhaps;
        }
        self.calls.judge(self.sites, self.space, caller.site, callee.site)
    }
}

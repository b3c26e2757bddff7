//! Whether the caller that a rule has found is believed.

use super::Origin;
use super::call_stack::Frame;
use super::frame_pointer::{self, LinkVerdict};
use super::operand::{FrameState, Operand};
use super::rule::UnwindRule;
use super::site::SiteKind;
use super::site_cache::SiteFinder;
use super::sites::Sites;
use crate::images::PluginAbi;
use std::cmp::Ordering;
use xunwind_model::stop::Stop;

/// A link register that points further than this from a sample is taken to be in another function.
const OWN_CALL_DISTANCE: u64 = 4096;

/// Why a rule gave no caller.
pub enum Rejection {
    /// It is not meant for this sample.
    Guarded,
    /// Another rule may do better.
    Failed(Stop),
    /// The stack ends here.
    Final(Stop),
}

impl Rejection {
    pub const IMPLAUSIBLE: Self = Self::Failed(Stop::ImplausibleCaller);
}

impl From<LinkVerdict> for Result<(), Rejection> {
    fn from(verdict: LinkVerdict) -> Self {
        match verdict {
            LinkVerdict::Caller => Ok(()),
            LinkVerdict::Stale => Err(Rejection::IMPLAUSIBLE),
            LinkVerdict::Doubtful => Err(Rejection::Final(Stop::NoUnwindInfo)),
        }
    }
}

/// A caller in executable memory, which a rule has found for a frame.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub rule: &'a UnwindRule,
    pub frame: Frame,
    pub caller: Frame,
    pub cfa: u64,
}

impl Candidate<'_> {
    /// Checks the caller against all that is known of it. `state` is that of the frame.
    #[inline(always)]
    pub fn validate(
        &self,
        state: &FrameState<'_>,
        abi: &PluginAbi,
        finder: &mut SiteFinder<'_>,
    ) -> Result<(), Rejection> {
        let (Self { rule, frame, caller, .. }, sites) = (*self, finder.sites);
        if rule.is_signal_frame() {
            // The interrupted frame lies further out, unless it is on another stack.
            let top = caller.sp.wrapping_add_signed(abi.sheet.stack_bias);
            let is_in_use = if abi.facts.stack_grows_up {
                state.memory.is_below_dump(top)
            } else {
                state.memory.is_in_dump(top)
            };
            let is_behind = abi.compare_on_stack(caller.sp, frame.sp).is_le() && is_in_use;
            return if is_behind { Err(Rejection::IMPLAUSIBLE) } else { Ok(()) };
        }
        if !self.moves_outward(abi, sites) || self.follows_stale_link_register(abi, sites) {
            return Err(Rejection::IMPLAUSIBLE);
        }
        if !rule.is_trusted && !sites.is_return_target(caller.site).map_err(Rejection::Final)? {
            return Err(Rejection::IMPLAUSIBLE);
        }
        if rule.may_return_to_landing_pad && self.is_landing_pad(sites) {
            return Err(Rejection::Final(Stop::ImplausibleCaller));
        }
        self.validate_assumption(state, abi, finder)
    }

    /// A function that has made a call has a frame, unless its CFI knows better.
    #[inline(always)]
    fn moves_outward(&self, abi: &PluginAbi, sites: Sites<'_>) -> bool {
        let Self { rule, frame, caller, .. } = self;
        if rule.origin == Origin::SavedContext {
            return true;
        }
        match abi.compare_on_stack(caller.sp, frame.sp) {
            Ordering::Greater => true,
            Ordering::Equal => {
                // A Go function calls the runtime to grow its stack before it builds its frame. The
                // saved context then has its link register.
                // A leaf that calls millicode still has its link register too.
                let may_have_no_frame = frame.origin == Origin::SavedContext
                    || rule.return_register() == Some(abi.sheet.return_column)
                    || sites.get(frame.site).kind == SiteKind::Exact;
                (rule.is_trusted || may_have_no_frame) && caller.site != frame.site
            }
            // Its CFI leads back to the stack that it was called on, which may lie anywhere.
            Ordering::Less => {
                rule.is_trusted
                    && sites.has_switched_stacks(frame.site)
                    && sites.is_return_target(caller.site) == Ok(true)
            }
        }
    }

    #[inline(always)]
    fn follows_stale_link_register(&self, abi: &PluginAbi, sites: Sites<'_>) -> bool {
        let Self { rule, frame, caller, .. } = self;
        // A link register that points just behind the sample is left over from the function's own
        // call, or from a signal handler's return.
        if rule.origin == Origin::LinkRegister {
            return frame.address - caller.address <= abi.facts.stale_link_distance.into();
        }
        // CFI leaves it unsaid when a function that never returns overwrites its link register. Had
        // the function called itself, it would have saved the register before that call.
        let is_unsaved = UnwindRule::returns_by_link_register;
        rule.is_trusted
            && is_unsaved(rule)
            && frame.address.0.abs_diff(caller.address.0) <= OWN_CALL_DISTANCE
            && sites.unconditional_rule(caller.site).is_some_and(is_unsaved)
            && sites.is_in_function_of(frame.site, caller.site) == Some(true)
    }

    /// The true caller of a function that raises exceptions stands after a call to such a function.
    fn is_landing_pad(&self, sites: Sites<'_>) -> bool {
        let caller = sites.get(self.caller.site);
        let callee_raises = || {
            let (code, target) = (caller.code(sites.images)?, caller.call_target(sites.images)?);
            crate::runtimes::is_raise_routine_at(code.binary, target)
        };
        caller.follows_no_call(sites.images) || callee_raises() == Some(false)
    }

    /// Where there is no CFI, a rule assumes that the function has built its frame, or that it has not.
    #[inline(always)]
    fn validate_assumption(
        &self,
        state: &FrameState<'_>,
        abi: &PluginAbi,
        finder: &mut SiteFinder<'_>,
    ) -> Result<(), Rejection> {
        let (rule, sites, sheet) = (self.rule, finder.sites, &abi.sheet);
        let site = sites.get(self.frame.site);
        let assumes_push = || {
            let counts_from_sp =
                matches!(rule.cfa, Operand::Register { column, .. } if column == sheet.sp_column);
            counts_from_sp && !rule.guards.is_empty()
        };
        match rule.origin {
            Origin::LinkRegister if site.module.is_jit => {
                let found = sites.get(self.caller.site);
                frame_pointer::judge_link(site, found, rule, self.frame.sp, sheet, finder).into()
            }
            Origin::FramePointer if site.module.is_jit && assumes_push() => {
                frame_pointer::judge_pushed_frame_pointer(site, finder).into()
            }
            Origin::Analysis
                if site.module.is_jit && frame_pointer::has_missed_frame(rule, state, sheet) =>
            {
                Err(Rejection::Failed(Stop::NoUnwindInfo))
            }
            Origin::FramePointer
                if frame_pointer::may_skip_caller(rule, site, state, sheet, finder) =>
            {
                Err(Rejection::Final(site.missing_code(sites.images).unwrap_or(Stop::NoUnwindInfo)))
            }
            _ => Ok(()),
        }
    }

    /// Whether the caller's call is known to lead elsewhere than to the frame's function.
    pub fn calls_another_function(&self, sites: Sites<'_>) -> bool {
        let (site, caller) = (sites.get(self.frame.site), sites.get(self.caller.site));
        let Some(target) = caller.call_target(sites.images) else { return false };
        let Some(own_code) = site.code(sites.images) else { return false };
        let Some(caller_code) = caller.code(sites.images) else { return false };
        // A PLT entry may lead anywhere.
        if caller_code.binary.stub_at(target).is_some() {
            return false;
        }
        site.module.id != caller.module.id || !own_code.is_reached_from(target)
    }
}

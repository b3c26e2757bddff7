//! Whether the caller that a step has found is believed.

use super::generated::{self, Verdict};
use super::site::{Frame, SiteKind};
use super::step::Step;
use super::{Origin, Stop, Unwinder};
use std::cmp::Ordering;

/// No caller's call ends this few bytes before its callee's sampled instruction.
const STALE_LINK_DISTANCE: u64 = 12;

/// A link that points further than this from a sample is taken to be in another function.
const OWN_CALL_DISTANCE: u64 = 4096;

/// Why a step gave no caller.
pub enum Refusal {
    /// It is not meant for this sample.
    Guarded,
    /// Another step may do better.
    Failed(Stop),
    /// The stack ends here.
    Final(Stop),
}

/// A step from a frame to an ordinary caller.
pub struct Leap<'a> {
    pub step: &'a Step,
    pub frame: Frame,
    pub caller: Frame,
    /// The caller's stack pointer, compared with the frame's.
    pub sp_change: Ordering,
}

impl Leap<'_> {
    #[inline(always)]
    pub fn check(&self, unwinder: Unwinder<'_>) -> Result<(), Refusal> {
        let (Self { step, .. }, Unwinder { sites, images, .. }) = (self, unwinder);
        let implausible = Refusal::Failed(Stop::ImplausibleCaller);
        let caller = || sites.get(self.caller.site);
        if !self.advances(unwinder)
            || self.follows_stale_link(unwinder)
            || !(step.is_trusted || caller().is_return_target(images).map_err(Refusal::Final)?)
        {
            return Err(implausible);
        }
        if step.may_be_redirected && caller().calls_no_deliverer(images) {
            return Err(Refusal::Final(Stop::ImplausibleCaller));
        }
        if step.origin == Origin::LinkRegister
            && let sampled = sites.get(self.frame.site)
            && sampled.module.is_generated
        {
            return match generated::judge(sampled, caller(), step.returns_by_link(), images) {
                Verdict::Caller => Ok(()),
                Verdict::Stale => Err(implausible),
                Verdict::Doubtful => Err(Refusal::Final(Stop::NoUnwindInfo)),
            };
        }
        Ok(())
    }

    /// A function that has made a call has a frame, unless its CFI knows better.
    #[inline(always)]
    fn advances(&self, Unwinder { sites, .. }: Unwinder<'_>) -> bool {
        let may_lack_frame =
            || self.step.is_trusted || sites.get(self.frame.site).kind == SiteKind::Exact;
        match self.sp_change {
            Ordering::Equal => may_lack_frame() && self.caller.site != self.frame.site,
            change => change.is_gt(),
        }
    }

    #[inline(always)]
    fn follows_stale_link(&self, Unwinder { sites, images, .. }: Unwinder<'_>) -> bool {
        let Self { step, frame, caller, .. } = self;
        // A link that points just behind the sample is left over from the function's own call, or
        // from a signal handler's return.
        if step.origin == Origin::LinkRegister {
            return frame.address - caller.address <= STALE_LINK_DISTANCE;
        }
        // CFI leaves it unsaid when a function that never returns overwrites its link register.
        step.is_trusted
            && step.returns_by_link()
            && frame.address.0.abs_diff(caller.address.0) <= OWN_CALL_DISTANCE
            && sites.get(caller.site).is_own_call_of(sites.get(frame.site), images)
    }
}

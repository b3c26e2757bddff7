//! Whether a function in generated code or a missing vdso has a frame, when nothing else says.
//!
//! The frame pointer skips the caller of a function that has not built its frame yet, has released
//! it, or keeps none. The return address then lies near by, but a stale one may lie there too.

use super::leap::Refusal;
use super::site::{Frame, Site, SiteKind};
use super::sites::SiteFinder;
use super::state::{FrameState, Operand};
use super::step::Step;
use super::{Origin, Stop, Unwinder};
use crate::images::Images;
use std::ops::Range;
use xunwind_plugin_api::Abi;

/// JIT compilers make no call, and put nothing else in the link register, this early in a function.
const LINK_INTACT_SIZE: u64 = 32;

/// They have set the frame pointer this far into a function, after the checks at its entry.
const PROLOGUE_SIZE: u64 = 64;

/// Without bounds, a link that points this close to a sample is taken to be in its function.
const FUNCTION_SIZE: u64 = 4096;

/// A function this short has room to pass a call on, as CPython's do, and for nothing else.
const TRAMPOLINE_SIZE: u64 = 16;

/// A plugin cannot recognise a function of a missing vdso by as few pushed words as this.
const VDSO_PUSHES: usize = 2;

/// HotSpot keeps frame pointers only when it is told to.
const HOTSPOT: &str = "libjvm.so";

pub enum Verdict {
    /// It is the return address.
    Caller,
    /// It is left over, and the function has a frame.
    Stale,
    /// Either answer may be wrong.
    Doubtful,
}

/// Judges a code address that was found where the call to `sampled` has left its return address.
pub fn judge(sampled: &Site, found: &Site, is_link_register: bool, images: &Images) -> Verdict {
    let start = function_start(sampled, images);
    let is_in_same_function = sampled.module.id == found.module.id
        && match start {
            Some(_) => start == function_start(found, images),
            None => sampled.offset.0.abs_diff(found.offset.0) <= FUNCTION_SIZE,
        };
    match start.map(|start| sampled.offset.0.wrapping_sub(start)) {
        Some(0) => Verdict::Caller,
        _ if is_link_register && is_in_same_function => Verdict::Stale,
        Some(..LINK_INTACT_SIZE) if is_link_register => Verdict::Caller,
        _ => Verdict::Doubtful,
    }
}

pub fn is_trampoline(site: &Site, images: &Images) -> bool {
    listed_bounds(site, images).is_some_and(|it| it.end.wrapping_sub(it.start) <= TRAMPOLINE_SIZE)
}

/// Refuses a step from `frame` that the stack speaks against.
#[inline]
pub fn check(
    step: &Step,
    frame: Frame,
    state: &FrameState<'_>,
    abi: &Abi,
    finder: &mut SiteFinder<'_>,
) -> Result<(), Refusal> {
    let Unwinder { sites, images, .. } = finder.unwinder;
    let site = sites.get(frame.site);
    match step.origin {
        Origin::Analysis
            if site.module.is_generated && has_missed_frame(step, state, abi) == Some(true) =>
        {
            Err(Refusal::Failed(Stop::NoUnwindInfo))
        }
        Origin::FramePointer if may_skip_caller(step, site, state, abi, finder) == Some(true) => {
            Err(Refusal::Final(site.dead_end(images).unwrap_or(Stop::NoUnwindInfo)))
        }
        _ => Ok(()),
    }
}

/// Whether `step`, by the frame pointer, may pass over the true return address of `site`'s function.
fn may_skip_caller(
    step: &Step,
    site: &Site,
    state: &FrameState<'_>,
    abi: &Abi,
    finder: &mut SiteFinder<'_>,
) -> Option<bool> {
    let Unwinder { sites, images, .. } = finder.unwinder;
    let (&Operand::Register { column, .. }, &Some(Operand::AtCfa(return_slot))) =
        (&step.cfa, &step.return_address)
    else {
        return None;
    };
    let may_lack_frame = site.kind == SiteKind::Exact
        && match site.module.is_generated {
            // A guard has shown that the frame is the function's own.
            true => {
                step.guards.is_empty()
                    && function_start(site, images)
                        .is_some_and(|it| site.offset.0.wrapping_sub(it) < PROLOGUE_SIZE)
            }
            // A missing vdso, where a function without a frame may be anywhere.
            false => site.place(images).is_none(),
        };
    if !may_lack_frame && !site.module.is_generated {
        return None;
    }
    let to_link = step.slot_of(column, abi)? - return_slot;
    let (sp, frame_pointer) = (state.registers.get(abi.sp_column)?, state.registers.get(column)?);
    let slots = (sp..state.cfa.wrapping_add_signed(return_slot)).step_by(abi.register_size.into());
    let reach = if site.module.is_generated { usize::MAX } else { VDSO_PUSHES + 1 };
    let mut words = slots.take(reach).map_while(|slot| Some((slot, state.dump.load(slot).ok()?)));
    Some(words.any(|(slot, word)| {
        // Without frame pointers it still saves that register, beside the return address.
        let is_record = state.dump.load(slot.wrapping_add_signed(to_link)) == Ok(frame_pointer)
            && finder.space.mappings().any(|it| it.module.short_name() == HOTSPOT);
        let resume = word.wrapping_add_signed(abi.return_offset);
        (is_record || may_lack_frame)
            && (finder.mapped(resume, SiteKind::Return, Origin::FramePointer))
                .is_some_and(|it| sites.get(it.site).is_return_target(images) == Ok(true))
    }))
}

/// Whether analysis has missed that a callee built the function's frame, as in V8's baseline code:
/// the frame pointer that `step` takes for the caller's points below the caller.
fn has_missed_frame(step: &Step, state: &FrameState<'_>, abi: &Abi) -> Option<bool> {
    let column = abi.frame_pointer.as_ref().into_option()?.cfa.base();
    let is_recovered =
        step.slot_of(column, abi).is_some() || step.recoveries.iter().any(|it| it.0 == column);
    let frame = state.registers.get(abi.sp_column)?..state.cfa.wrapping_add_signed(abi.sp_from_cfa);
    Some(!is_recovered && frame.contains(&state.registers.get(column)?))
}

/// As an offset in the module.
fn function_start(site: &Site, images: &Images) -> Option<u64> {
    match site.place(images) {
        Some((binary, address)) => {
            let start = binary.function_at(address)?.start;
            Some(site.offset.0.wrapping_sub(address.wrapping_sub(start)))
        }
        None => Some(listed_bounds(site, images)?.start),
    }
}

fn listed_bounds(site: &Site, images: &Images) -> Option<Range<u64>> {
    let inside = site.offset.0.wrapping_sub(u64::from(site.kind != SiteKind::Exact));
    Some(images.perf_map(&site.module)?.at(inside).into_iter().next()?.1)
}

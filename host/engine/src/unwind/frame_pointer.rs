//! Whether a function in JIT code or a missing vdso has built its frame, when no table says.
//!
//! The frame pointer skips the caller of a function that has not built its frame yet, has released
//! it, or keeps none. The return address then lies near by, but a stale one may lie there too.

use super::Origin;
use super::operand::{FrameState, Operand};
use super::rule::UnwindRule;
use super::site::{Site, SiteKind};
use super::site_cache::SiteFinder;
use crate::runtimes::jit::{self, JitRuntime, NameTest};
use xunwind_plugin_api::{Abi, Column};

/// The most words that a function of a missing vdso can push without the plugin recognising it.
const VDSO_PUSHES: usize = 2;

/// A *frame record* is the pair of words that a frame pointer leads to: the caller's frame pointer
/// and the return address. These are their places, as a frame-pointer rule has them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FrameRecord {
    /// The frame pointer.
    pub column: Column,
    /// The caller's frame pointer, from the frame pointer.
    pub saved_pointer: i64,
    /// The return address, from the frame pointer.
    pub return_address: i64,
}

impl FrameRecord {
    /// `None` if the rule is not of that form.
    pub fn of(rule: &UnwindRule, abi: &Abi) -> Option<Self> {
        let (&Operand::Register { column, offset }, &Some(Operand::AtCfa(return_offset))) =
            (&rule.cfa, &rule.return_address)
        else {
            return None;
        };
        let saved_pointer = offset.wrapping_add(rule.save_offset(column, abi)?);
        Some(Self { column, saved_pointer, return_address: offset.wrapping_add(return_offset) })
    }
}

/// Whether the code address in the return address's place is current or stale.
pub enum LinkVerdict {
    /// It is the return address.
    Caller,
    /// It is left over, and the function has a frame.
    Stale,
    /// Either answer may be wrong.
    Doubtful,
}

/// Judges the caller `found`, which `rule` gave by assuming that the function at `sampled` has no
/// frame. `sp` is the sample's stack pointer.
pub fn judge_link(
    sampled: &Site,
    found: &Site,
    rule: &UnwindRule,
    sp: u64,
    abi: &Abi,
    finder: &SiteFinder<'_>,
) -> LinkVerdict {
    // A stale word gets to the top of the stack only when a frame is allocated over it. Where the
    // runtime aligns its frames, an unaligned stack pointer shows that none was.
    let is_in_no_frame = !rule.returns_by_link_register()
        && !sp.is_multiple_of(2 * u64::from(abi.register_size))
        && finder.has_jit_runtime(|runtime| runtime.aligns_frames);
    if is_in_no_frame || is_stub(sampled, finder) {
        return LinkVerdict::Caller;
    }
    let images = finder.sites.images;
    let start_of = |site: &Site| site.function_bounds(images).map(|bounds| bounds.start);
    let (start, is_in_register) = (start_of(sampled), rule.returns_by_link_register());
    let is_in_same_function = sampled.module.id == found.module.id
        && match start {
            Some(_) => start == start_of(found),
            None => sampled.offset.0.abs_diff(found.offset.0) <= jit::USUAL_FUNCTION_SIZE,
        };
    match start.map(|start| sampled.offset - start) {
        Some(0) => LinkVerdict::Caller,
        _ if is_in_register && is_in_same_function => LinkVerdict::Stale,
        Some(..jit::LINK_REGISTER_INTACT_SIZE) if is_in_register => LinkVerdict::Caller,
        _ => LinkVerdict::Doubtful,
    }
}

/// Whether `rule`, by the frame pointer, may pass over the true return address of `site`'s function.
pub fn may_skip_caller(
    rule: &UnwindRule,
    site: &Site,
    state: &FrameState<'_>,
    abi: &Abi,
    finder: &mut SiteFinder<'_>,
) -> bool {
    let is_sampled_in_stub = site.kind == SiteKind::Exact && is_stub(site, finder);
    if is_sampled_in_stub || is_named(site, finder, |runtime| runtime.takes_over_frame) {
        return true;
    }
    let may_lack_frame = may_lack_frame(rule, site, finder);
    let may_keep_none = may_omit_frame_pointer(site, finder);
    if !may_lack_frame && !may_keep_none {
        return false;
    }
    let Some(record) = FrameRecord::of(rule, abi) else { return false };
    let Some(sp) = state.registers.get(abi.sp_column) else { return false };
    let Some(pointer) = state.registers.get(record.column) else { return false };

    // A return address that is skipped lies between the stack pointer and the frame record.
    let below_record = sp..pointer.wrapping_add_signed(record.return_address);
    let max_words = if site.module.is_jit { usize::MAX } else { VDSO_PUSHES + 1 };
    let sites = finder.sites;
    for place in below_record.step_by(abi.register_size.into()).take(max_words) {
        let Ok(word) = state.memory.load(place) else { return false };
        // A function that sets no frame pointer still saves the register, beside its return address.
        let beside = place.wrapping_add_signed(record.saved_pointer - record.return_address);
        if !may_lack_frame && state.memory.load(beside) != Ok(pointer) {
            continue;
        }
        let resume = word.wrapping_add_signed(abi.return_offset);
        let Some(found) = finder.mapped(resume, SiteKind::Return, Origin::FramePointer) else {
            continue;
        };
        // The register was last set by a function that keeps a frame pointer, and the outermost of
        // the functions without one returns there.
        let may_be_caller = may_lack_frame || may_keep_frame_pointer(sites.get(found.site), finder);
        if may_be_caller && sites.is_return_target(found.site) == Ok(true) {
            return true;
        }
    }
    false
}

/// Whether the function at `site` may not have built its frame yet, or may never build one.
fn may_lack_frame(rule: &UnwindRule, site: &Site, finder: &SiteFinder<'_>) -> bool {
    let images = finder.sites.images;
    let is_sampled = site.kind == SiteKind::Exact;
    if !site.module.is_jit {
        // In a missing vdso, a function without a frame may be anywhere.
        return is_sampled && site.code(images).is_none();
    }
    let is_short = |runtime: &JitRuntime| {
        let size = || site.function_bounds(images).map(|bounds| bounds.end - bounds.start);
        runtime.frameless_size > 0 && size().is_some_and(|size| size < runtime.frameless_size)
    };
    if finder.has_jit_runtime(is_short) {
        return true;
    }
    // A rule with a guard has shown that the frame is the function's own.
    if !is_sampled || !rule.guards.is_empty() {
        return false;
    }
    let bounds = site.function_bounds(images);
    bounds.is_some_and(|bounds| site.offset - bounds.start < jit::PROLOGUE_SIZE)
}

fn is_stub(site: &Site, finder: &SiteFinder<'_>) -> bool {
    is_named(site, finder, |runtime| runtime.is_stub)
}

/// Whether the name of a site's JIT function passes one of its runtime's tests.
fn is_named(site: &Site, finder: &SiteFinder<'_>, test: fn(&JitRuntime) -> NameTest) -> bool {
    let name = || site.jit_name(finder.sites.images).filter(|_| site.module.is_jit);
    finder.has_jit_runtime(|runtime| name().is_some_and(test(runtime)))
}

/// Judges the frame pointer's value at the top of the stack, for a sample at `site`. It has just been
/// pushed, or else is left from an earlier callee, whose place the function's own frame has taken.
pub fn judge_pushed_frame_pointer(site: &Site, finder: &SiteFinder<'_>) -> LinkVerdict {
    let ends = finder.space.jit_runtimes().iter().map(|runtime| runtime.frame_pointer_save_end);
    let end = ends.max().unwrap_or(jit::PROLOGUE_SIZE);
    match site.function_bounds(finder.sites.images) {
        Some(bounds) if site.offset - bounds.start <= end => LinkVerdict::Caller,
        Some(_) => LinkVerdict::Stale,
        None => LinkVerdict::Doubtful,
    }
}

/// Whether the JIT compiler of this process may have made the code at `site` without a frame pointer.
pub fn may_omit_frame_pointer(site: &Site, finder: &SiteFinder<'_>) -> bool {
    let may_omit = |runtime: &JitRuntime| {
        let name = || site.jit_name(finder.sites.images);
        runtime.may_omit_frame_pointer.is_some_and(|may_omit| name().is_none_or(may_omit))
    };
    site.module.is_jit && finder.has_jit_runtime(may_omit)
}

/// Whether `site` may be in JIT code that always keeps a frame pointer, as any unnamed code may.
fn may_keep_frame_pointer(site: &Site, finder: &SiteFinder<'_>) -> bool {
    site.module.is_jit
        && (site.jit_name(finder.sites.images).is_none() || !may_omit_frame_pointer(site, finder))
}

/// Whether analysis has missed that a callee built the function's frame for it: the frame pointer
/// that `rule` takes for the caller's points below the caller.
pub fn has_missed_frame(rule: &UnwindRule, state: &FrameState<'_>, abi: &Abi) -> bool {
    let Some(by_frame_pointer) = abi.frame_pointer.as_ref().into_option() else { return false };
    let column = by_frame_pointer.cfa.base();
    let is_recovered = rule.save_offset(column, abi).is_some()
        || rule.recoveries.iter().any(|(recovered, _)| *recovered == column);
    let Some(sp) = state.registers.get(abi.sp_column) else { return false };
    let Some(pointer) = state.registers.get(column) else { return false };
    let caller_sp = state.cfa.wrapping_add_signed(abi.sp_from_cfa);
    !is_recovered && (sp..caller_sp).contains(&pointer)
}

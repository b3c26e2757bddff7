//! Rules for a vdso whose bytes are not at hand, from what every kernel's vdso has in common.

use crate::sheet::{Mode, PROTECTED};
use crate::signal;
use xunwind_plugin_api::{Evidence, Rule, Site, Value};

pub fn rules(mode: &Mode, site: &Site) -> Vec<Rule> {
    let mut rules = Vec::new();
    if !mode.is_long() {
        rules.extend(signal::guarded_i386_frames(site));
    }
    if !mode.is_long() && site.interrupted {
        rules.extend([3, 2, 1].map(system_call_entry));
    }
    // The vdso's C functions keep a frame pointer, except in their first and last instructions.
    if site.interrupted {
        let sp = Value::register(mode.sp);
        let bp = Value::register(mode.bp);
        let just_pushed = mode.after_pushes(Evidence::FRAME_POINTER, 1);
        rules.push(just_pushed.only_if(sp.load(), bp, u64::MAX));
        let frameless = mode.after_pushes(Evidence::LINK_REGISTER, 0);
        // Only x86-64 promises an aligned stack at every call.
        let alignment = if mode.is_long() { 15 } else { 0 };
        rules.push(frameless.only_if(sp, Value::constant(8), alignment));
    }
    rules.push(mode.frame_pointer());
    rules
}

/// `__kernel_vsyscall` after this many of `push ecx; push edx; push ebp`. System calls preserve
/// ecx and edx, so the pushed words give it away.
fn system_call_entry(pushes: i64) -> Rule {
    let saved = |nth: i64| Value::register(PROTECTED.sp).plus(4 * (pushes - 1 - nth)).load();
    let rule = PROTECTED.after_pushes(Evidence::STUB, pushes);
    let rule = [1, 2].into_iter().zip(0..pushes).fold(rule, |rule, (column, nth)| {
        rule.only_if(saved(nth), Value::register(column), 0xffff_ffff)
    });
    if pushes == 3 { rule.recover(PROTECTED.bp, saved(2)) } else { rule }
}

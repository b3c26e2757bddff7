//! Rules for a vdso whose bytes are not at hand, from what every kernel's vdso has in common.

use crate::sheet::{Mode, PROTECTED};
use crate::signal;
use xunwind_plugin_api::{Evidence, Rule, Site, Value};

/// No function of a vdso has a larger frame, but for `getrandom`.
const MAX_FRAME: i64 = 128;

pub fn rules(mode: &Mode, site: &Site) -> Vec<Rule> {
    let mut rules = Vec::new();
    if !mode.is_long() {
        rules.extend(signal::guarded_i386_frames(site));
    }
    if !site.interrupted {
        rules.push(mode.frame_pointer());
        return rules;
    }
    let (sp, bp) = (Value::register(mode.sp), Value::register(mode.bp));

    // Its frames are small. A frame pointer further off is a caller's, and would skip frames.
    let framed = [0, MAX_FRAME]
        .map(|size| mode.frame_pointer().only_if(bp, sp.plus(size), -MAX_FRAME as u64));
    // The C functions keep a frame pointer, except in their first and last instructions.
    rules.push(mode.just_pushed());
    if mode.is_long() {
        // Only x86-64 promises an aligned stack at every call. On i386, `__kernel_vsyscall` has pushed
        // words that may be any code address.
        let at_entry = mode.after_pushes(Evidence::LINK_REGISTER, 0);
        rules.push(at_entry.only_if(sp, Value::constant(8), 15));
        rules.extend(framed);
    } else {
        let (all_pushed, some_pushed) = system_call_entry(site);
        rules.extend(all_pushed.into_iter().chain(framed).chain(some_pushed));
    }
    rules
}

/// `__kernel_vsyscall`, which starts with `push ecx; push edx; push ebp`. System calls preserve
/// these, so the pushed words give it away. First the rules with all three pushed, then those with
/// fewer, whose guards are weak.
fn system_call_entry(site: &Site) -> ([Rule; 3], [Rule; 2]) {
    let word = |n: i64| Value::register(PROTECTED.sp).plus(4 * n).load();
    let [ecx, edx, ebp] = [1, 2, PROTECTED.bp].map(Value::register);
    let after = |pushes| PROTECTED.after_pushes(Evidence::STUB, pushes);
    let in_call = after(3).recover(PROTECTED.bp, word(0));
    let all_pushed = [
        in_call.clone().only_if(word(1), edx, !0).only_if(word(2), ecx, !0),
        // `syscall` leaves its return address in ecx, until the kernel puts the argument back.
        in_call.clone().only_if(word(1), edx, !0).only_if(
            ecx,
            Value::constant(site.address as i64),
            0xfff,
        ),
        in_call.only_if(word(0), ebp, !0),
    ];
    let some_pushed = [
        after(2).only_if(word(0), edx, !0).only_if(word(1), ecx, !0),
        after(1).only_if(word(0), ecx, !0),
    ];
    (all_pushed, some_pushed)
}

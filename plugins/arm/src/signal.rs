//! The signal trampolines of the C library and of the kernel's signal page.

use crate::decode::has_big_endian_code;
use crate::sheet::{LR, PC, SP};
use xunwind_plugin_api::{Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{ByteOrder, Pattern, position};

const SIGRETURN: u8 = 119;
const RT_SIGRETURN: u8 = 173;
/// Where each kind of frame has its `ucontext`, and where that has r0.
const CONTEXT: i64 = 0;
const RT_CONTEXT: i64 = 128;
const REGISTERS: i64 = 32;

fn word(offset: i64) -> Value {
    Value::register(SP).plus(offset).load()
}

fn frame(context: i64) -> Rule {
    let saved = |column| word(context + REGISTERS + 4 * i64::from(column));
    let first = Value::register(SP).plus(context + REGISTERS);
    Rule::new(Evidence::SIGNAL_FRAME, saved(SP), saved(PC)).recover_saved(0..=LR, first, 4)
}

pub fn rule(image: &Image<'_>, site: &Site) -> Option<Rule> {
    let order = if has_big_endian_code(image) { ByteOrder::Big } else { ByteOrder::Little };
    let stands_in = |code: &[Pattern]| position(image, site, code, order);
    let is_trampoline = |number: u8| {
        let a32_svc = Pattern::word(0xef00_0000).ignoring(0x90_00ff);
        let thumb_svc = Pattern::half(0xdf00).ignoring(0xff);
        let (wide, narrow) = (u32::from(number), u16::from(number));
        // `mov.w` is two halfwords, of which a site can only be at the first.
        let mov_w = [Pattern::half(0xf04f), Pattern::half(0x0700 | narrow), thumb_svc];
        stands_in(&[Pattern::word(0xe3a0_7000 | wide), a32_svc]).is_some()
            || stands_in(&[Pattern::half(0x2700 | narrow), thumb_svc]).is_some()
            || stands_in(&mov_w).is_some()
    };
    if is_trampoline(SIGRETURN) {
        Some(frame(CONTEXT))
    } else if is_trampoline(RT_SIGRETURN) {
        Some(frame(RT_CONTEXT))
    } else {
        None
    }
}

/// The rules for the signal page, whose bytes no recording has, each guarded by what the kernel
/// writes in its frame: the context's flags, and a status register of user mode.
pub fn candidates() -> Vec<Rule> {
    const PLAIN_FRAME_FLAGS: i64 = 0x5ac3_c35a;
    let guarded = |context, flags| {
        let status = word(context + REGISTERS + 64);
        let rule = frame(context).only_if(word(context), Value::constant(flags), !0);
        rule.only_if(status, Value::constant(0x10), 0x1f)
    };
    let no_link = |rule: Rule| rule.only_if(word(RT_CONTEXT + 4), Value::constant(0), !0);
    vec![guarded(CONTEXT, PLAIN_FRAME_FLAGS), no_link(guarded(RT_CONTEXT, 0))]
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext() -> UcontextLayout {
    let r0 = REGISTERS as u16;
    UcontextLayout::new(4, r0 + 4 * PC).with(r0, 0..=PC)
}

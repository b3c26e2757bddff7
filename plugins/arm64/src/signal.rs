//! The signal trampoline and its frame.

use crate::sheet::{FP, LR, SP};
use xunwind_plugin_api::{Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// `mov x8, #139; svc #0`
const TRAMPOLINE: [Pattern; 2] = [Pattern::word(0xd280_1168), Pattern::word(0xd400_0001)];
/// `bti`, for any kind of branch.
const LANDING_PAD: Pattern = Pattern::word(0xd503_241f).ignoring(0xc0);

const SAVED_X0: i64 = 312;
const SAVED_SP: i64 = 560;
const SAVED_PC: i64 = 568;

/// The rule at a site in the trampoline.
pub fn rule(image: &Image<'_>, site: &Site) -> Option<Rule> {
    // Instructions are little-endian whatever the data is.
    let site = &trampoline::past_landing_pad(image, site, LANDING_PAD, ByteOrder::Little);
    trampoline::position(image, site, &TRAMPOLINE, ByteOrder::Little).map(|_| frame())
}

/// The same where the code cannot be read. The kernel points x29 at a frame record of its own
/// making, which repeats the interrupted x29 and x30.
pub fn guarded_frame() -> Rule {
    let record = Value::register(FP);
    let saved_register = |column| saved(SAVED_X0 + 8 * i64::from(column));
    let rule = frame().only_if(record.load(), saved_register(FP), !0);
    rule.only_if(record.plus(8).load(), saved_register(LR), !0)
}

fn frame() -> Rule {
    let rule = Rule::new(Evidence::SIGNAL_FRAME, saved(SAVED_SP), saved(SAVED_PC));
    rule.recover_saved(0..=LR, Value::register(SP).plus(SAVED_X0), 8)
}

fn saved(offset: i64) -> Value {
    Value::register(SP).plus(offset).load()
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext() -> UcontextLayout {
    // In the frame, a `siginfo` comes before it.
    let in_context = |offset: i64| (offset - 128) as u16;
    UcontextLayout::new(8, in_context(SAVED_PC)).with(in_context(SAVED_X0), 0..=SP)
}

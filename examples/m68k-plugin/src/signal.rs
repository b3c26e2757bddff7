//! The kernel writes a signal's trampoline into the frame, on the stack. The host shows us its bytes.

use crate::{PC, SP};
use xunwind_plugin_api::{Evidence, Image, Rule, Value};

/// `moveq #119,d0; trap #0`
const SIGRETURN: [u8; 4] = [0x70, 0x77, 0x4e, 0x40];
/// `moveq #82,d0; not.b d0; trap #0`
const RT_SIGRETURN: [u8; 6] = [0x70, 0x52, 0x46, 0x00, 0x4e, 0x40];

/// The rule at `address`, if a trampoline starts there. The handler has popped its return address.
pub fn rule(image: &Image<'_>, address: u64) -> Option<Rule> {
    let (code, frame) = (image.bytes_at(address), Value::register(SP));
    let resuming = |sp: Value, pc: Value| {
        Rule::new(Evidence::SIGNAL_FRAME, sp.load(), pc.load()).recover(PC, pc.load())
    };
    if code.starts_with(&SIGRETURN) {
        // The `sigcontext` has only d0, d1, a0 and a1. The handler has preserved the others.
        let context = frame.plus(24);
        let rule = resuming(context.plus(4), context.plus(26));
        return Some(rule.recover_saved([0, 1, 8, 9], context.plus(8), 4));
    }
    // The handler's third argument points to a `ucontext`, which has d0 to d7, a0 to a7 and pc.
    let registers = frame.plus(8).load().plus(24);
    let rule =
        || resuming(registers.plus(60), registers.plus(64)).recover_saved(0..SP, registers, 4);
    code.starts_with(&RT_SIGRETURN).then(rule)
}

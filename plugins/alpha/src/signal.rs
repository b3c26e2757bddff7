//! The signal trampolines, which the C library has without names, and their frames.

use crate::sheet::SP;
use xunwind_plugin_api::{Evidence, Image, Rule, Site, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// The number of each signal return, and the offset of its `sigcontext` from the stack pointer.
const FRAMES: [(u32, i64); 2] = [(103, 0), (351, 176)];
const PC: i64 = 16;
const REGISTERS: i64 = 32;

/// The rule at a site in `mov sp,a0; lda v0,NUMBER; callsys`.
pub fn rule(image: &Image<'_>, site: &Site) -> Option<Rule> {
    let (_, offset) = FRAMES.into_iter().find(|(number, _)| {
        let code = [0x47fe_0410, 0x201f_0000 | number, 0x0000_0083].map(Pattern::word);
        trampoline::position(image, site, &code, ByteOrder::Little).is_some()
    })?;
    let context = Value::register(SP).plus(offset);
    let sp = context.plus(REGISTERS + 8 * i64::from(SP)).load();
    let rule = Rule::new(Evidence::SIGNAL_FRAME, sp, context.plus(PC).load());
    Some(rule.recover_saved(0..SP, context.plus(REGISTERS), 8))
}

//! The signal trampoline and its frame. The vdso's CFI marks it, but restores no register.

use crate::sheet::is_v1;
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// `movi r1, 127; addi r1, 12; trap 0`
const TRAMPOLINE_V1: [u16; 3] = [0x67f1, 0x20b1, 0x0008];
/// `movi r7, 139; trap 0`
const TRAMPOLINE_V2: [u16; 4] = [0xea07, 0x008b, 0xc000, 0x2020];

const SIGINFO: i64 = 12;
/// The registers are saved as a sample has them, one word for each slot.
const SAVED_SLOTS: i64 = 160;

/// The rule at a site in the trampoline.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let (v1, v2) = (TRAMPOLINE_V1.map(Pattern::half), TRAMPOLINE_V2.map(Pattern::half));
    let sequence = if is_v1(abi) { &v1[..] } else { &v2[..] };
    trampoline::position(image, site, sequence, ByteOrder::of(image)).map(|_| frame(abi))
}

/// The same where the code cannot be read.
pub fn guarded_frame(abi: &Abi) -> Rule {
    trampoline::only_with_siginfo(frame(abi), abi, SIGINFO)
}

fn frame(abi: &Abi) -> Rule {
    let layout = &abi.layouts[0];
    let saved =
        |slot| Value::register(abi.sp_column).plus(SAVED_SLOTS + 4 * i64::from(slot)).load();
    let mut rule = Rule::new(Evidence::SIGNAL_FRAME, saved(layout.sp_slot), saved(layout.pc_slot));
    for register in &layout.registers {
        if let Some(column) = register.column.into_option() {
            rule = rule.recover(column, saved(register.slot));
        }
    }
    rule
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext(abi: &Abi) -> UcontextLayout {
    // In the frame, it follows a `siginfo`.
    let first = (SAVED_SLOTS - SIGINFO - 128) as u16;
    let (layout, offset) = (&abi.layouts[0], |slot: u8| first + 4 * u16::from(slot));
    let mut context = UcontextLayout::new(4, offset(layout.pc_slot));
    for register in &layout.registers {
        context = context.with(offset(register.slot), register.column.into_option());
    }
    context
}

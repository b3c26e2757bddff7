//! The signal trampoline and its frame. The vdso's CFI marks it, but restores no register.

use crate::sheet::{RA, SP};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// `li a7, 139; ecall`
const TRAMPOLINE: [Pattern; 2] = [Pattern::word(0x08b0_0893), Pattern::word(0x0000_0073)];
/// `lpad`, with any label.
const LANDING_PAD: Pattern = Pattern::word(0x0000_0017).ignoring(0xffff_f000);
/// Where a frame has its `ucontext`, which follows a `siginfo`.
const CONTEXT: i64 = 128;

/// The rule at a site in the trampoline.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let site = &trampoline::past_landing_pad(image, site, LANDING_PAD, ByteOrder::Little);
    trampoline::position(image, site, &TRAMPOLINE, ByteOrder::Little).map(|_| frame(abi))
}

/// The same where the code cannot be read.
pub fn guarded_frame(abi: &Abi) -> Rule {
    trampoline::only_with_siginfo(frame(abi), abi, 0)
}

/// The registers are saved in order, with the PC in the place of the zero register.
fn frame(abi: &Abi) -> Rule {
    let word = i64::from(abi.register_size);
    let pc = Value::register(SP).plus(CONTEXT + i64::from(pc_in_context(abi)));
    let sp = pc.plus(word * i64::from(SP)).load();
    Rule::new(Evidence::SIGNAL_FRAME, sp, pc.load()).recover_saved(RA..32, pc.plus(word), word)
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext(abi: &Abi) -> UcontextLayout {
    let pc = pc_in_context(abi);
    UcontextLayout::new(abi.register_size, pc).with(pc + u16::from(abi.register_size), RA..32)
}

fn pc_in_context(abi: &Abi) -> u16 {
    if abi.elf.is_64 { 176 } else { 160 }
}

//! The signal trampoline and its frame. Only recent kernels give it CFI.

use crate::sheet::{RA, SP};
use xunwind_plugin_api::{Abi, Column, Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// `ori $a7, $zero, 139; syscall 0`
const TRAMPOLINE: [Pattern; 2] = [Pattern::word(0x0382_2c0b), Pattern::word(0x002b_0000)];
/// Where a frame has its `ucontext`, which follows a `siginfo`.
const CONTEXT: i64 = 128;

/// The rule at a site in the trampoline.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    trampoline::position(image, site, &TRAMPOLINE, ByteOrder::Little).map(|_| frame(abi))
}

/// The same where the code cannot be read.
pub fn guarded_frame(abi: &Abi) -> Rule {
    trampoline::only_with_siginfo(frame(abi), abi, 0)
}

/// The PC is saved first and then every register, each in 8 bytes whatever the ABI.
fn frame(abi: &Abi) -> Rule {
    let pc = Value::register(SP).plus(CONTEXT + i64::from(pc_in_context(abi)));
    let cell = |column: Column| pc.plus(8 + 8 * i64::from(column));
    Rule::new(Evidence::SIGNAL_FRAME, cell(SP).load(), pc.load()).recover_saved(RA..32, cell(RA), 8)
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext(abi: &Abi) -> UcontextLayout {
    let pc = pc_in_context(abi);
    UcontextLayout::new(8, pc).with(pc + 8 + 8 * RA, RA..32)
}

fn pc_in_context(abi: &Abi) -> u16 {
    if abi.elf.is_64 { 176 } else { 160 }
}

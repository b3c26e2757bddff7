//! The signal trampolines in the vdso, which have no CFI.

use crate::sheet::{RA, SP};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{ByteOrder, Pattern, position};

const LI_V0: u32 = 0x2402_0000;
const SYSCALL: u32 = 0xc;
/// Where a real-time frame has its `ucontext`.
const CONTEXT: i64 = 152;

/// A kind of signal frame: its system call, and where it has the pc and register 0.
struct Frame {
    number: u32,
    pc: i64,
    registers: i64,
    /// How far below the interrupted stack pointer it starts, before rounding. Only o32 needs
    /// this, to tell its two kinds apart when the trampoline cannot be read.
    depth: Option<i64>,
}

fn frames(abi: &Abi) -> &'static [Frame] {
    match (abi.elf.is_64, abi.register_size) {
        (true, _) => &[Frame { number: 5211, pc: 768, registers: 192, depth: None }],
        (false, 8) => &[Frame { number: 6211, pc: 752, registers: 176, depth: None }],
        _ => &[
            Frame { number: 4193, pc: 184, registers: 192, depth: Some(816) },
            Frame { number: 4119, pc: 32, registers: 40, depth: Some(664) },
        ],
    }
}

/// The start of a frame's 8-byte cells, moved to the half that holds a 32-bit register.
fn cells(abi: &Abi, image: &Image<'_>) -> Value {
    Value::register(SP).plus(if image.big_endian() { 8 - i64::from(abi.register_size) } else { 0 })
}

impl Frame {
    fn rule(&self, cells: Value) -> Rule {
        let sp = cells.plus(self.registers + 8 * i64::from(SP)).load();
        let rule = Rule::new(Evidence::SIGNAL_FRAME, sp, cells.plus(self.pc).load());
        rule.recover_saved(1..=RA, cells.plus(self.registers + 8), 8)
    }
}

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let frame = frames(abi).iter().find(|frame| {
        let code = [LI_V0 | frame.number, SYSCALL].map(Pattern::word);
        position(image, site, &code, ByteOrder::of(image)).is_some()
    })?;
    Some(frame.rule(cells(abi, image)))
}

/// The rules for a missing vdso, each guarded by what the kernel writes in its frame: zero for
/// register 0 and for the context's flags, and a stack pointer that fits.
pub fn candidates(abi: &Abi, image: &Image<'_>) -> impl Iterator<Item = Rule> {
    let (cells, zero) = (cells(abi, image), Value::constant(0));
    frames(abi).iter().map(move |frame| {
        let rule = frame.rule(cells).only_if(cells.plus(frame.registers).load(), zero, !0);
        let (sp, flags) = (rule.cfa, Value::register(SP).plus(CONTEXT).load());
        let rule = match frame.depth {
            Some(depth) => rule.only_if(sp.plus(-depth), Value::register(SP), !0xf),
            None => rule.only_if(sp, zero, 7),
        };
        if frame.registers > CONTEXT { rule.only_if(flags, zero, !0) } else { rule }
    })
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext(abi: &Abi) -> UcontextLayout {
    // The first kind of frame is the real-time one.
    let Frame { pc, registers, .. } = frames(abi)[0];
    UcontextLayout::new(8, (pc - CONTEXT) as u16).with((registers + 8 - CONTEXT) as u16, 1..=RA)
}

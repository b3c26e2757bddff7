//! The C library's signal trampolines, which have no CFI.

use crate::sheet::{G1, I7, L0, O7, SP};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, Value};
use xunwind_plugin_common::trampoline::{ByteOrder, Pattern, position};

const MOV_TO_G1: u32 = 0x8210_2000;
const TRAP_ALWAYS: u32 = 0x91d0_2000;
const RT_SIGRETURN: u32 = 101;
const SIGRETURN: u32 = 216;

/// A kind of signal frame: its system call and trap, and where it has the pc and `%g0`.
struct Frame {
    number: u32,
    trap: u32,
    pc: i64,
    globals: i64,
}

const FRAMES_64: &[Frame] = &[Frame { number: RT_SIGRETURN, trap: 0x6d, pc: 456, globals: 320 }];
const FRAMES_32: &[Frame] = &[
    Frame { number: RT_SIGRETURN, trap: 0x10, pc: 228, globals: 240 },
    Frame { number: SIGRETURN, trap: 0x10, pc: 100, globals: 112 },
];

pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let frames = if abi.elf.is_64 { FRAMES_64 } else { FRAMES_32 };
    let frame = frames.iter().find(|frame| {
        let code = [MOV_TO_G1 | frame.number, TRAP_ALWAYS | frame.trap].map(Pattern::word);
        position(image, site, &code, ByteOrder::Big).is_some()
    })?;
    let word = i64::from(abi.register_size);
    let base = Value::register(SP).plus(abi.stack_bias);
    let cfa = base.plus(frame.globals + i64::from(SP) * word).load().plus(abi.stack_bias);
    // The frame starts with a copy of the interrupted window.
    let rule = Rule::new(Evidence::SIGNAL_FRAME, cfa, base.plus(frame.pc).load())
        .recover_saved(G1..=O7, base.plus(frame.globals + word), word)
        .recover_saved(L0..=I7, base, word);
    Some(rule)
}

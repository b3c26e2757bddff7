//! Signal trampolines and their frames.

use crate::sheet::{CTR, LR, SP};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

const SC: Pattern = Pattern::word(0x4400_0002);
const LI_SIGRETURN: Pattern = Pattern::word(0x3800_0077);
const LI_RT_SIGRETURN: Pattern = Pattern::word(0x3800_00ac);
/// `addi r1, r1, 128`, which drops the empty frame that the handler was called with.
const DROP_FRAME: Pattern = Pattern::word(0x3821_0080);
/// `bctrl`: the kernel enters the trampoline here, so that it calls the handler.
const CALL_HANDLER: Pattern = Pattern::word(0x4e80_0421);

/// A signal frame, by offsets from the stack pointer.
#[derive(Clone, Copy)]
struct Frame {
    /// The word that points to the saved registers.
    pointer: i64,
    /// Where it points, in kernels so far.
    registers: i64,
}

const RT_64: Frame = Frame { pointer: 352, registers: 360 };
const RT_64_DROPPED: Frame = Frame { pointer: 352 - 128, registers: 360 - 128 };
const PLAIN_32: Frame = Frame { pointer: 92, registers: 96 };
const RT_32: Frame = Frame { pointer: 256, registers: 400 };

/// The rule at a site in a trampoline.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let position = |code: &[Pattern]| trampoline::position(image, site, code, ByteOrder::of(image));
    let frame = if abi.elf.is_64 {
        let done = position(&[DROP_FRAME, LI_RT_SIGRETURN, SC]).or_else(|| {
            position(&[CALL_HANDLER, DROP_FRAME, LI_RT_SIGRETURN, SC]).filter(|_| site.interrupted)
        })?;
        if done == 0 { RT_64 } else { RT_64_DROPPED }
    } else {
        let plain = position(&[LI_SIGRETURN, SC]).map(|_| PLAIN_32);
        plain.or_else(|| position(&[LI_RT_SIGRETURN, SC]).map(|_| RT_32))?
    };
    Some(frame.rule(abi))
}

/// The same where the code cannot be read: a frame is recognised by the pointer to its own registers.
pub fn guarded_frames(abi: &Abi) -> Vec<Rule> {
    let frames = if abi.elf.is_64 { [RT_64, RT_64_DROPPED] } else { [PLAIN_32, RT_32] };
    let sp = Value::register(SP);
    let guarded = |frame: Frame| {
        frame.rule(abi).only_if(sp.plus(frame.pointer).load(), sp.plus(frame.registers), !0)
    };
    frames.map(guarded).into()
}

impl Frame {
    fn rule(self, abi: &Abi) -> Rule {
        let word = i64::from(abi.register_size);
        let registers = Value::register(SP).plus(self.pointer).load();
        let saved = |slot: i64| registers.plus(slot * word).load();
        // `pt_regs` has r0 to r31, nip, msr, orig_r3, ctr and link.
        Rule::new(Evidence::SIGNAL_FRAME, saved(1), saved(32))
            .recover_saved(0..32, registers, word)
            .recover(CTR, saved(35))
            .recover(LR, saved(36))
    }
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext(abi: &Abi) -> UcontextLayout {
    // Each kind of real-time frame, and where it has the context.
    let (frame, context) = if abi.elf.is_64 { (RT_64, 128) } else { (RT_32, 208) };
    let slot = |slot: u16| (frame.registers - context) as u16 + slot * u16::from(abi.register_size);
    UcontextLayout::new(abi.register_size, slot(32)).with(slot(0), 0..32).with(slot(35), [CTR, LR])
}

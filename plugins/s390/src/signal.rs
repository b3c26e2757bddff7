//! The signal trampolines and their frames. The vdso's CFI for them is empty, and so misleads.

use crate::sheet::SP;
use xunwind_plugin_api::{Abi, Column, Evidence, Image, Rule, Site, UcontextLayout, Value};
use xunwind_plugin_common::trampoline::{self, ByteOrder, Pattern};

/// The columns of f0 to f15.
const FLOATING: [Column; 16] = [16, 20, 17, 21, 18, 22, 19, 23, 24, 28, 25, 29, 26, 30, 27, 31];

struct Frame {
    svc: u16,
    /// Where the saved state starts, in 31-bit and in 64-bit frames: the PSW's mask and address,
    /// the general registers, the access registers, the floating-point control word and registers.
    state: [i64; 2],
}

const FRAMES: [Frame; 2] =
    [Frame { svc: 0x0a77, state: [112, 176] }, Frame { svc: 0x0aad, state: [256, 336] }];

/// The rule at a site in a trampoline.
pub fn rule(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let holds = |frame: &&Frame| {
        trampoline::position(image, site, &[Pattern::half(frame.svc)], ByteOrder::Big).is_some()
    };
    FRAMES.iter().find(holds).map(|frame| frame.rule(abi))
}

/// The same where the code cannot be read. The kernel chains the frame to the interrupted one, and
/// saves the PSW of a user program.
pub fn guarded_frames(abi: &Abi) -> impl Iterator<Item = Rule> {
    let translated_problem_state = 0x0401 << (8 * abi.register_size - 16);
    FRAMES.iter().map(move |frame| {
        let rule = frame.rule(abi);
        let (saved_sp, psw_mask) = (rule.cfa.plus(abi.sp_from_cfa), frame.state(abi).load());
        let back_chain = Value::register(SP).load();
        let rule = rule.only_if(back_chain, saved_sp, !0);
        rule.only_if(psw_mask, Value::constant(-1), translated_problem_state)
    })
}

impl Frame {
    fn state(&self, abi: &Abi) -> Value {
        Value::register(SP).plus(self.state[usize::from(abi.elf.is_64)])
    }

    fn rule(&self, abi: &Abi) -> Rule {
        let (state, word) = (self.state(abi), i64::from(abi.register_size));
        let general = state.plus(2 * word);
        let cfa = general.plus(word * i64::from(SP)).load().plus(-abi.sp_from_cfa);
        let rule = Rule::new(Evidence::SIGNAL_FRAME, cfa, state.plus(word).load());
        let rule = rule.recover_saved(0..=SP, general, word);
        // Unlike a sample's, these floating-point registers are up to date. An interrupted leaf may
        // have saved general registers in them.
        if abi.elf.is_64 { rule.recover_saved(FLOATING, state.plus(216), 8) } else { rule }
    }
}

/// The registers in the `ucontext_t` that a handler is given.
pub fn ucontext(abi: &Abi) -> UcontextLayout {
    let (state, word) = (if abi.elf.is_64 { 40 } else { 24 }, u16::from(abi.register_size));
    let context =
        UcontextLayout::new(abi.register_size, state + word).with(state + 2 * word, 0..=SP);
    if abi.elf.is_64 { context.with(state + 216, FLOATING) } else { context }
}

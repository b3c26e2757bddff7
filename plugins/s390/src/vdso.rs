//! A vdso whose bytes are not at hand.

use crate::sheet::{LINK, SP};
use crate::signal;
use xunwind_plugin_api::{Abi, Evidence, Rule, Site, Value};
use xunwind_plugin_common::link;

/// The room that a 64-bit caller leaves at its stack pointer for its callee's registers.
const SAVE_AREA: i64 = 160;
/// Each entry point is a wrapper around a C function. Its frame is a save area with a null back
/// chain, and the return address.
const WRAPPER_FRAME: i64 = 168;
/// The frame sizes that are tried for the C functions.
const FRAME_SIZES: std::ops::RangeInclusive<i64> = 160..=400;

pub fn rules(abi: &Abi, site: &Site) -> Vec<Rule> {
    let mut rules: Vec<_> = signal::guarded_frames(abi).collect();
    // The 31-bit vdso has only trampolines and system calls.
    if abi.elf.is_64 && site.interrupted {
        rules.extend(FRAME_SIZES.step_by(8).map(called_by_wrapper));
    } else if abi.elf.is_64 {
        rules.push(wrapper());
    }
    if site.interrupted {
        rules.push(link::frameless(abi, Evidence::LINK_REGISTER));
    }
    rules
}

fn wrapper() -> Rule {
    let sp = Value::register(SP);
    let back_chain = sp.load();
    let rule = Rule::new(
        Evidence::FRAME_CHAIN,
        sp.plus(WRAPPER_FRAME + SAVE_AREA),
        sp.plus(SAVE_AREA).load(),
    );
    rule.only_if(back_chain, Value::constant(0), !0)
}

/// A function with a frame of `size` bytes has saved the wrapper's stack pointer in the wrapper's
/// own frame, which shows where that frame is. Which other registers it saved is not known.
fn called_by_wrapper(size: i64) -> Rule {
    let previous = Value::register(SP).plus(size);
    let saved = |column| previous.plus(8 * i64::from(column)).load();
    Rule::new(Evidence::FRAME_CHAIN, previous.plus(SAVE_AREA), saved(LINK))
        .only_if(saved(SP), previous, !0)
        .only_if(previous.load(), Value::constant(0), !0)
        .losing_others()
}

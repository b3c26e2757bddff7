//! Register windows. The kernel flushes each to the 16 words at its frame's stack pointer.

use crate::sheet::{BIASED_LAYOUT, FP, G1, I0, I7, L0, NPC, O0, O7, SP};
use xunwind_plugin_api::{Abi, Evidence, Rule, SampledState, Seed, Site, Value};
use xunwind_plugin_common::link;

/// A sample has only the global and out registers. The locals and ins are in its dump.
pub fn seed(abi: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
    let Some(sp) = seed.registers.get(SP) else { return };
    let skipped = if sample.layout.name == BIASED_LAYOUT { abi.stack_bias } else { 0 };
    seed.stack_base = sp.wrapping_add_signed(abi.stack_bias - skipped);
    let word = usize::from(abi.register_size);
    for (n, column) in (L0..=I7).enumerate() {
        seed.registers.set(column, sample.stack_uint(skipped as usize + n * word, word));
    }
}

/// The rule of a function that has opened its window.
pub fn rule(abi: &Abi, evidence: Evidence) -> Rule {
    let rule = Rule::new(evidence, Value::register(FP).plus(abi.stack_bias), Value::register(I7));
    (O0..=O7)
        .fold(rule, |rule, out| rule.recover(out, Value::register(out - O0 + I0)))
        .recover_saved(L0..=I7, Value::CFA, abi.register_size.into())
}

/// A function that calls has a window. A thread's first one clears its frame pointer.
pub fn rules_of_caller(abi: &Abi) -> Vec<Rule> {
    let root =
        Rule::root(Evidence::FRAME_CHAIN).only_if(Value::register(FP), Value::constant(0), !0);
    vec![root, rule(abi, Evidence::FRAME_CHAIN)]
}

/// The vdso's functions have a window, but for their first instruction and the delay slot of their
/// `return`. Without the registers that tell those apart there is no rule, as it might skip a frame.
pub fn rules_in_missing_vdso(abi: &Abi, site: &Site) -> Vec<Rule> {
    const PAGE_OFFSET: u64 = 0x1fff;
    let [target, next, link] = [G1, NPC, O7].map(Value::register);
    let frameless = || link::frameless(abi, Evidence::LINK_REGISTER);
    vec![
        frameless().only_if(next, link.plus(abi.return_offset), !0),
        // The C library calls through `%g1`.
        frameless().only_if(target, Value::constant(site.address as i64), PAGE_OFFSET),
        rule(abi, Evidence::FRAME_CHAIN).only_if(target, target, !0).only_if(next, next, !0),
    ]
}

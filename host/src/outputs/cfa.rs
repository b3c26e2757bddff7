//! The rules at an address, as `xunwind cfa` prints them: the CFI's, and the plugin's where the
//! unwinder takes those instead.

use anyhow::Result;
use std::fmt::Write;
use xunwind_engine::api::cfa::{CallFrames, Cfa, FrameRules};
use xunwind_engine::unwind::Origin;
use xunwind_plugin_api::{Code, Evidence, RSome, Rule, RuleQuery, Site, Stage, Value};

/// A paragraph for each rule. There are none if nothing covers the address.
pub fn paragraphs(frames: &CallFrames, address: u64) -> Result<Vec<String>> {
    let (abi, image) = (&frames.abi, frames.binary.image());
    let ask = |site, stage| {
        abi.plugin.rules(&abi.sheet, &image, &RuleQuery { site, stage, code: Code::AT_HAND })
    };
    let sample = Site { address, interrupted: true, mode_bit: false };
    let cfi = frames.lookup(address)?;
    let mut rules = ask(sample, Stage::BEFORE_CFI)?;
    match &cfi {
        Some(cfi) => rules.retain(|rule| overrules(rule, cfi)),
        None => {
            // A plugin may trust its unwind tables only at call sites, so ask as for a caller too.
            let caller = Site { address: address.wrapping_add(1), interrupted: false, ..sample };
            let mut tables = ask(caller, Stage::WITHOUT_CFI)?;
            tables.retain(|rule| rule.evidence == Evidence::UNWIND_TABLE);
            if rules.is_empty() {
                rules = ask(sample, Stage::WITHOUT_CFI)?;
            }
            rules.retain(|rule| !tables.contains(rule));
            rules.splice(..0, tables);
        }
    }
    let mut paragraphs = Vec::from_iter(cfi.map(|cfi| cfi.to_string()));
    for rule in &rules {
        paragraphs.push(describe(frames, address, rule)?);
    }
    Ok(paragraphs)
}

/// Whether a plugin's rule says something else than the CFI that it comes before.
fn overrules(rule: &Rule, cfi: &FrameRules) -> bool {
    match &cfi.cfa {
        Cfa::Offset(register, offset) => rule.cfa != Value::register(register.number).plus(*offset),
        _ => !cfi.is_signal_frame,
    }
}

fn describe(frames: &CallFrames, address: u64, rule: &Rule) -> Result<String> {
    let source = match &frames.abi.facts.unwind_sections[..] {
        [section] if rule.evidence == Evidence::UNWIND_TABLE => section.as_str(),
        _ => Origin::of(rule.evidence).name(),
    };
    let symbol = frames.symbol_at(address).map(|(name, offset)| format!(" {name}+{offset:#x}"));
    let mut text = format!("{address:#x}{} ({source})\n", symbol.unwrap_or_default());
    let RSome(return_address) = rule.return_address else {
        return Ok(text + "the function has no caller\n");
    };
    let spell = |value| frames.spell(value);
    writeln!(text, "CFA = {}", spell(rule.cfa))?;
    for recovery in &rule.recoveries {
        let register = frames.register(recovery.column);
        match recovery.value.into_option() {
            Some(value) => writeln!(text, "{register} = {}", spell(value))?,
            None => writeln!(text, "{register} is undefined")?,
        }
    }
    if !rule.keeps_others {
        writeln!(text, "the other registers are undefined")?;
    }
    for guard in &rule.guards {
        let (left, right) = (spell(guard.left), spell(guard.right));
        writeln!(text, "only if {left} and {right} agree in the bits {:#x}", guard.mask)?;
    }
    writeln!(text, "the return address is {}", spell(return_address))?;
    Ok(text)
}

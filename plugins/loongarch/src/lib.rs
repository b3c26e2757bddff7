//! The LoongArch architecture plugin of xunwind: LA64 and LA32.

mod core_file;
mod decode;
mod facts;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_common::{HookTable, InstructionSet, RuleSources, export_hooks};

/// LoongArch.
pub struct LoongArch;

const LA: InstructionSet = InstructionSet::new(decode::at, &[4]);

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: LoongArch::answer,
    call_before: |abi, image, site| LA.program(abi, image).call_before(site),
    stubs: stubs::named,
    decode: decode::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("loongarch", LoongArch, HOOKS);

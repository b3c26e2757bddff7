//! The PowerPC architecture plugin of xunwind: 32-bit, ELFv1 and ELFv2.

mod core_file;
mod decode;
#[cfg(feature = "disassembly")]
mod disassembly;
mod facts;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_common::{HookTable, InstructionSet, RuleSources, export_hooks};

/// The PowerPC family.
pub struct PowerPc;

const POWER: InstructionSet = InstructionSet {
    // clone, clone3
    clone_calls: &[120, 435],
    // exit, sigreturn, rt_sigreturn, exit_group
    final_calls: &[1, 119, 172, 234],
    ..InstructionSet::new(decode::at, &[4, 8])
};

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: PowerPc::answer,
    call_before: |abi, image, site| POWER.program(abi, image).call_before(site),
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("powerpc", PowerPc, HOOKS);

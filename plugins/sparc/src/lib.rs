//! The sparc architecture plugin of xunwind: 64-bit (v9) and 32-bit (v8 and v8+).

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
mod window;

use xunwind_plugin_common::{HookTable, InstructionSet, RuleSources, export_hooks};

/// The sparc family.
pub struct Sparc;

const SPARC: InstructionSet = InstructionSet {
    // clone, clone3
    clone_calls: &[217, 435],
    // exit, rt_sigreturn, exit_group, sigreturn
    final_calls: &[1, 101, 188, 216],
    ..InstructionSet::new(decode::at, &[4])
};

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    initial_registers: window::seed,
    rules: Sparc::answer,
    call_before: |abi, image, site| SPARC.program(abi, image).call_before(site),
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("sparc", Sparc, HOOKS);

//! The mips architecture plugin of xunwind: o32, n32 and n64, in both byte orders.

mod core_file;
mod decode;
#[cfg(feature = "disassembly")]
mod disassembly;
mod facts;
mod rules;
mod seed;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_common::{HookTable, InstructionSet, RuleSources, export_hooks};

/// The mips family.
pub struct Mips;

/// Each ABI numbers its system calls from a thousand of its own, so one list serves them all.
const MIPS: InstructionSet = InstructionSet {
    // clone, clone3
    clone_calls: &[4120, 4435, 5055, 5435, 6055, 6435],
    // exit, exit_group and the signal returns
    final_calls: &[4001, 4119, 4193, 4246, 5058, 5205, 5211, 6058, 6205, 6211],
    tail_call_register: Some(sheet::T9),
    ..InstructionSet::new(decode::at, &[4])
};

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    initial_registers: seed::forget_unsaved,
    rules: Mips::answer,
    call_before: decode::call_before,
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("mips", Mips, HOOKS);

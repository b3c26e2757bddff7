//! The s390 architecture plugin of xunwind: s390x and the 31-bit ABI.

mod context;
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
mod switch;
#[cfg(test)]
mod tests;
mod vdso;

use xunwind_plugin_common::{HookTable, InstructionSet, RuleSources, export_hooks};

/// IBM Z.
pub struct S390;

const Z: InstructionSet = InstructionSet {
    // clone, clone3
    clone_calls: &[120, 435],
    // exit, sigreturn, rt_sigreturn, exit_group
    final_calls: &[1, 119, 173, 248],
    inline_cases: switch::cases,
    ..InstructionSet::new(decode::at, &[2, 4, 6])
};

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    initial_registers: seed::strip_mode_bit,
    rules: S390::answer,
    call_before: |abi, image, site| Z.program(abi, image).call_before(site),
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("s390", S390, HOOKS);

//! The arm64 architecture plugin of xunwind.

mod context;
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

/// The 64-bit Arm architecture.
pub struct Arm64;

const A64: InstructionSet = InstructionSet::new(decode::at, &[4]);

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: Arm64::answer,
    call_before: |abi, image, site| A64.program(abi, image).call_before(site),
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("arm64", Arm64, HOOKS);

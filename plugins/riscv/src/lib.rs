//! The RISC-V architecture plugin of xunwind: RV64 and RV32.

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

/// RISC-V.
pub struct RiscV;

const RV: InstructionSet = InstructionSet::new(decode::at, &[2, 4]);

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: RiscV::answer,
    call_before: |abi, image, site| RV.program(abi, image).call_before(site),
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("riscv", RiscV, HOOKS);

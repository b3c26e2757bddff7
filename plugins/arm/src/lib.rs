//! The arm architecture plugin of xunwind: A32 and Thumb.

mod context;
mod core_file;
mod decode;
#[cfg(feature = "disassembly")]
mod disassembly;
mod exidx;
mod facts;
mod inline_data;
mod mode;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_common::{HookTable, RuleSources, export_hooks};

/// The arm family.
pub struct Arm;

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: Arm::answer,
    call_before: |abi, image, site| mode::program_at(abi, image, site)?.call_before(site),
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("arm", Arm, HOOKS);

//! The PA-RISC architecture plugin of xunwind, for the cores of 32-bit Linux programs.

mod decode;
mod facts;
mod mirror;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;
mod unwind_table;

use xunwind_plugin_common::{HookTable, export_hooks};

/// PA-RISC.
pub struct Hppa;

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: rules::answer,
    call_before: decode::call_before,
    stubs: stubs::named,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("hppa", Hppa, HOOKS);

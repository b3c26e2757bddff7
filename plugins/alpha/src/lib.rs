//! The Alpha architecture plugin of xunwind, for cores.

mod decode;
mod facts;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_common::{HookTable, InstructionSet, RuleSources, export_hooks};

/// Alpha.
pub struct Alpha;

/// The system calls are `clone` and `clone3`, then `exit`, `exit_group` and the signal returns.
const ALPHA: InstructionSet =
    InstructionSet::new(decode::at, &[4]).with_system_calls(&[312, 545], &[1, 405, 103, 351]);

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: Alpha::answer,
    call_before: decode::call_before,
    stubs: stubs::named,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("alpha", Alpha, HOOKS);

//! The facts that most architectures share.

use xunwind_plugin_api::Facts;

/// The [`Facts::recording_note`] of the architectures whose registers perf has lately learnt to name.
pub const REGISTER_NAMES_NOTE: &str =
    "--user-regs needs a recent perf here: 7.2 takes these names, and 6.12 and older refuse them.";

/// The facts of an architecture that has no delay slots, and whose exceptions are unwound by CFI.
pub fn usual() -> Facts {
    Facts { delayed_branch_size: 0, resume_overwrites_saved_registers: false, ..Facts::default() }
}

//! The facts that most architectures share.

use xunwind_plugin_api::{Abi, Facts, ROption, UserStackPointer};

/// The [`Facts::recording_note`] of the architectures whose register names only a recent perf knows.
pub const REGISTER_NAMES_NOTE: &str =
    "--user-regs needs a recent perf here: 7.2 takes these names, and 6.12 and older refuse them.";

/// The facts of an architecture that has no delay slots, and whose exceptions are unwound by CFI.
pub fn usual() -> Facts {
    Facts { delayed_branch_size: 0, resume_overwrites_saved_registers: false, ..Facts::default() }
}

/// The [`Facts::user_stack_pointer`] of a kernel whose `pt_regs` has it in the word with this index.
pub fn stack_pointer_in_word(abi: &Abi, index: u16) -> ROption<UserStackPointer> {
    word_offset(abi, index).map(|offset| UserStackPointer { offset, compat_offset: None.into() })
}

/// The offset in `pt_regs` of the word with this index.
pub fn word_offset(abi: &Abi, index: u16) -> ROption<u16> {
    Some(index * u16::from(abi.register_size)).into()
}

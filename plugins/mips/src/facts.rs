//! The facts about each ABI that its sheet has no field for.

use crate::{core_file, signal};
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::{
    REGISTER_NAMES_NOTE, stack_pointer_in_word, usual, word_offset,
};

pub fn of(abi: &Abi) -> Facts {
    // A 32-bit kernel's `pt_regs` has room for eight arguments before r0.
    let r0_word = if abi.register_size == 8 { 0 } else { 8 };
    Facts {
        delayed_branch_size: 4,
        recording_note: REGISTER_NAMES_NOTE.into(),
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers(abi).into(),
        signal_names: core_file::SIGNALS.split_whitespace().map(Into::into).collect(),
        siginfo_code_is_first: true,
        debug_tags: core_file::DEBUG_TAGS.to_vec().into(),
        goroutine_column: Some(30).into(),
        goroutine_offset: word_offset(abi, r0_word + 30),
        user_stack_pointer: stack_pointer_in_word(abi, r0_word + 29),
        ucontext: Some(signal::ucontext(abi)).into(),
        ..usual()
    }
}

//! The facts about each ABI that its sheet has no field for.

use crate::core_file;
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::{
    REGISTER_NAMES_NOTE, stack_pointer_in_word, usual, word_offset,
};

pub fn of(abi: &Abi) -> Facts {
    Facts {
        pc_quantum: 2,
        recording_note: REGISTER_NAMES_NOTE.into(),
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers(abi).into(),
        goroutine_column: Some(13).into(),
        goroutine_offset: word_offset(abi, 16),
        // r15, after an argument and the two words of the PSW.
        user_stack_pointer: stack_pointer_in_word(abi, 18),
        ..usual()
    }
}

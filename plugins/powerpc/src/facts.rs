//! The facts about each ABI that its sheet has no field for.

use crate::core_file;
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::{stack_pointer_in_word, usual, word_offset};

pub fn of(abi: &Abi) -> Facts {
    Facts {
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers().into(),
        goroutine_column: Some(30).into(),
        goroutine_offset: word_offset(abi, 30),
        // r1.
        user_stack_pointer: stack_pointer_in_word(abi, 1),
        ..usual()
    }
}

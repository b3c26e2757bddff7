//! The facts about each ABI that its sheet has no field for.

use crate::{core_file, signal};
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::{
    REGISTER_NAMES_NOTE, stack_pointer_in_word, usual, word_offset,
};

pub fn of(abi: &Abi) -> Facts {
    Facts {
        unwind_sections: vec![".ARM.exidx".into()].into(),
        resume_overwrites_saved_registers: true,
        recording_note: REGISTER_NAMES_NOTE.into(),
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers().into(),
        goroutine_column: Some(10).into(),
        goroutine_offset: word_offset(abi, 10),
        // r13.
        user_stack_pointer: stack_pointer_in_word(abi, 13),
        ucontext: Some(signal::ucontext()).into(),
        ..usual()
    }
}

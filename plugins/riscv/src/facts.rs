//! The facts about each ABI that its sheet has no field for.

use crate::{core_file, signal};
use xunwind_plugin_api::{Abi, Facts, InferredRegister};
use xunwind_plugin_common::facts::{
    REGISTER_NAMES_NOTE, stack_pointer_in_word, usual, word_offset,
};

pub fn of(abi: &Abi) -> Facts {
    Facts {
        inferred_registers: vec![vector_length()].into(),
        recording_note: REGISTER_NAMES_NOTE.into(),
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers().into(),
        goroutine_column: Some(27).into(),
        goroutine_offset: word_offset(abi, 27),
        // After `epc` and `ra`.
        user_stack_pointer: stack_pointer_in_word(abi, 2),
        ucontext: Some(signal::ucontext(abi)).into(),
        ..usual()
    }
}

/// The `vlenb` CSR, which no sample holds: the bytes in a vector of 32 to 65536 bits.
fn vector_length() -> InferredRegister {
    let values = (2..=13).map(|power| 1 << power).collect();
    InferredRegister { column: 0x1c22, name: "vlenb".into(), values }
}

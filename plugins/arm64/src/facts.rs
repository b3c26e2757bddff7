//! The facts about each ABI that its sheet has no field for.

use crate::core_file;
use crate::sheet::VG;
use xunwind_plugin_api::{Abi, Facts, InferredRegister, Leb128Opcode, UserStackPointer};
use xunwind_plugin_common::facts::{usual, word_offset};

pub fn of(abi: &Abi) -> Facts {
    Facts {
        // DW_CFA_AARCH64_set_ra_state, which like the sheet's opcodes only says what is signed.
        leb128_opcodes: vec![Leb128Opcode { opcode: 0x2b, operands: 2 }].into(),
        inferred_registers: vec![vector_granules()].into(),
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers().into(),
        goroutine_column: Some(28).into(),
        goroutine_offset: word_offset(abi, 28),
        // `sp` follows x0 to x30. A 32-bit task has its own in x13.
        user_stack_pointer: Some(UserStackPointer {
            offset: 31 * 8,
            compat_offset: Some(13 * 8).into(),
        })
        .into(),
        kernel_chain_is_reliable: true,
        ..usual()
    }
}

/// Vectors have 128 to 2048 bits. Before SVE's 2021 revision, any multiple of 128 was allowed.
fn vector_granules() -> InferredRegister {
    InferredRegister { column: VG, name: "vg".into(), values: (2..=32).step_by(2).collect() }
}

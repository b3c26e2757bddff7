//! The facts about each ABI that its sheet has no field for.

use crate::sheet::VG;
use crate::{core_file, signal};
use xunwind_plugin_api::{
    Abi, Facts, HotSpotFrames, InferredRegister, Leb128Opcode, RBox, UserStackPointer, Value,
};
use xunwind_plugin_common::facts::{usual, word_offset};
use xunwind_plugin_common::hotspot::{with_frame_records, without_frame};

pub fn of(abi: &Abi) -> Facts {
    Facts {
        // DW_CFA_AARCH64_set_ra_state, which like the sheet's opcodes only says what is signed.
        leb128_opcodes: vec![Leb128Opcode { opcode: 0x2b, operands: 2 }].into(),
        inferred_registers: vec![vector_granules()].into(),
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers().into(),
        goroutine_column: Some(28).into(),
        hotspot: Some(RBox::new(hotspot_frames())).into(),
        goroutine_offset: word_offset(abi, 28),
        // `sp` follows x0 to x30. A 32-bit task has its own in x13.
        user_stack_pointer: Some(UserStackPointer {
            offset: 31 * 8,
            compat_offset: Some(13 * 8).into(),
        })
        .into(),
        kernel_chain_is_reliable: true,
        ucontext: Some(signal::ucontext()).into(),
        ..usual()
    }
}

/// Vectors have 128 to 2048 bits. Before SVE's 2021 revision, any multiple of 128 was allowed.
fn vector_granules() -> InferredRegister {
    InferredRegister { column: VG, name: "vg".into(), values: (2..=32).step_by(2).collect() }
}

fn hotspot_frames() -> HotSpotFrames {
    let (sp, fp, link, bcp) = (31, 29, 30, 22);
    // An adapter and the interpreter's entry get the caller's stack pointer in x13, or from JDK 20 on in x19.
    let from = |caller_sp| without_frame(Value::register(caller_sp), Value::register(link));
    let without_frame = Vec::from([sp, 13, 19].map(from)).into();
    HotSpotFrames { without_frame, ..with_frame_records(sp, fp, -9, bcp) }
}

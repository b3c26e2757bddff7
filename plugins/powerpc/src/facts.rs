//! The facts about each ABI that its sheet has no field for.

use crate::{core_file, signal};
use xunwind_plugin_api::{Abi, Facts, HotSpotFrames, RBox, Value};
use xunwind_plugin_common::facts::{stack_pointer_in_word, usual, word_offset};
use xunwind_plugin_common::hotspot::with_back_chain;

pub fn of(abi: &Abi) -> Facts {
    Facts {
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers().into(),
        goroutine_column: Some(30).into(),
        hotspot: abi.elf.is_64.then(|| RBox::new(hotspot_frames(abi))).into(),
        goroutine_offset: word_offset(abi, 30),
        // r1.
        user_stack_pointer: stack_pointer_in_word(abi, 1),
        ucontext: Some(signal::ucontext(abi)).into(),
        ..usual()
    }
}

fn hotspot_frames(abi: &Abi) -> HotSpotFrames {
    let frames = with_back_chain(abi.sp_column, abi.return_column, 16, 14);
    // The call stub's caller has r31 as its frame pointer, which there equals its stack pointer.
    HotSpotFrames { call_stub: frames.call_stub.clone().recover(31, Value::CFA), ..frames }
}

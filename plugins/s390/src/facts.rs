//! The facts about each ABI that its sheet has no field for.

use crate::{core_file, signal};
use xunwind_plugin_api::{Abi, Facts, HotSpotFrames, RBox, RSome, Rule, Value};
use xunwind_plugin_common::facts::{
    REGISTER_NAMES_NOTE, stack_pointer_in_word, usual, word_offset,
};
use xunwind_plugin_common::hotspot::with_back_chain;

pub fn of(abi: &Abi) -> Facts {
    Facts {
        pc_quantum: 2,
        recording_note: REGISTER_NAMES_NOTE.into(),
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers(abi).into(),
        goroutine_column: Some(13).into(),
        hotspot: abi.elf.is_64.then(|| RBox::new(hotspot_frames())).into(),
        goroutine_offset: word_offset(abi, 16),
        // r15, after an argument and the two words of the PSW.
        user_stack_pointer: stack_pointer_in_word(abi, 18),
        ucontext: Some(signal::ucontext(abi)).into(),
        ..usual()
    }
}

fn hotspot_frames() -> HotSpotFrames {
    let (sp, link, bcp) = (15, 14, 13);
    let frames = with_back_chain(sp, link, 8, bcp);
    // The call stub saves r6 to r14 in its caller's frame, though not where the ABI has them.
    let call_stub = Rule { return_address: RSome(Value::at_cfa(80)), ..frames.call_stub.clone() };
    HotSpotFrames { call_stub: call_stub.recover_saved(6..14, Value::CFA.plus(16), 8), ..frames }
}

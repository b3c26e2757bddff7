//! The facts about each ABI that its sheet has no field for.

use crate::{core_file, signal};
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::{REGISTER_NAMES_NOTE, stack_pointer_in_word, usual};

pub fn of(abi: &Abi) -> Facts {
    Facts {
        // exregs0 to exregs14
        unnamed_slots: 0x7_fff0_0000,
        recording_note: REGISTER_NAMES_NOTE.into(),
        core_layouts: core_file::layouts(abi).into(),

        // After `tls`, `lr`, `pc` and `sr`.
        user_stack_pointer: stack_pointer_in_word(abi, 4),
        ucontext: Some(signal::ucontext(abi)).into(),
        ..usual()
    }
}

//! The facts about each ABI that its sheet has no field for.

use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::{REGISTER_NAMES_NOTE, usual};

pub fn of(_abi: &Abi) -> Facts {
    Facts {
        unwind_sections: vec![".ARM.exidx".into()].into(),
        resume_overwrites_saved_registers: true,
        recording_note: REGISTER_NAMES_NOTE.into(),
        ..usual()
    }
}

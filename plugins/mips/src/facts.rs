//! The facts about each ABI that its sheet has no field for.

use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::{REGISTER_NAMES_NOTE, usual};

pub fn of(_abi: &Abi) -> Facts {
    Facts { delayed_branch_size: 4, recording_note: REGISTER_NAMES_NOTE.into(), ..usual() }
}

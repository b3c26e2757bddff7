//! The facts about each ABI that its sheet has no field for.

use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::usual;

pub fn of(_abi: &Abi) -> Facts {
    Facts {
        delayed_branch_size: 4,
        recording_note:
            "No released kernel samples user registers on sparc: it and perf need patches.".into(),
        ..usual()
    }
}

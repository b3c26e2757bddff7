//! The facts about each ABI that its sheet has no field for.

use crate::core_file;
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::usual;

pub fn of(abi: &Abi) -> Facts {
    Facts {
        delayed_branch_size: 4,
        recording_note:
            "No released kernel samples user registers on sparc: it and perf need patches.".into(),
        core_layouts: core_file::layouts(abi).into(),
        signal_names: core_file::SIGNALS.split_whitespace().map(Into::into).collect(),
        ..usual()
    }
}

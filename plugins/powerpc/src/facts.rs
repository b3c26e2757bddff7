//! The facts about each ABI that its sheet has no field for.

use crate::core_file;
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::usual;

pub fn of(abi: &Abi) -> Facts {
    Facts {
        core_layouts: core_file::layouts(abi).into(),
        goroutine_column: Some(30).into(),
        ..usual()
    }
}

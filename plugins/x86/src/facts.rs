//! The facts about each ABI that its sheet has no field for.

use crate::core_file;
use xunwind_plugin_api::{Abi, Facts};
use xunwind_plugin_common::facts::usual;

pub fn of(abi: &Abi) -> Facts {
    Facts {
        pc_quantum: 1,
        core_layouts: core_file::layouts(abi).into(),
        // On i386, `g` is only in thread-local storage.
        goroutine_column: abi.elf.is_64.then_some(14).into(),
        ..usual()
    }
}

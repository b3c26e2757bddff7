//! arm64's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // x0 to x30, sp, pc, pstate
    vec![CoreLayout::new(abi, 34, 32).with(0, 0..32)]
}

//! LoongArch's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // r0 to r31, orig_a0, era. The kernel keeps a flag of its own in r0.
    vec![CoreLayout::new(abi, 45, 33).with(1, 1..32)]
}

//! RISC-V's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // pc, x1 to x31
    vec![CoreLayout::new(abi, 32, 0).with(1, 1..32)]
}

//! PowerPC's registers in a core file.

use crate::sheet::{CTR, LR};
use xunwind_plugin_api::{Abi, CoreLayout};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // r0 to r31, nip, msr, orig_r3, ctr, link
    vec![CoreLayout::new(abi, 48, 32).with(0, 0..32).with(35, [CTR, LR])]
}

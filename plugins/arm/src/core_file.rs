//! arm's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // r0 to r15, cpsr, orig_r0
    let usual = CoreLayout::new(abi, 18, 15).with(0, 0..16);
    // Before Linux 5.9, a kernel that could run FDPIC programs added two words for them.
    let longer = CoreLayout { prstatus_size: usual.prstatus_size + 8, ..usual.clone() };
    vec![usual, longer]
}

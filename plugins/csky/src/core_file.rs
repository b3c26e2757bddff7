//! C-SKY's registers in a core file.

use crate::sheet::{LINK, is_v1};
use xunwind_plugin_api::{Abi, CoreLayout};

/// tls, lr, pc, sr, sp and orig_a0, then the general registers.
pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    let layout = if is_v1(abi) {
        CoreLayout::new(abi, 18, 2).with(6, 2..14)
    } else {
        CoreLayout::new(abi, 36, 2).with(0, [31]).with(6, (0..14).chain(16..31))
    };
    vec![layout.with(1, [LINK]).with(4, [abi.sp_column])]
}

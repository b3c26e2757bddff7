//! x86's registers in a core file.

use crate::sheet::{LONG, Mode, PROTECTED};
use xunwind_plugin_api::{Abi, CoreLayout, FloatRegister};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    let layout = if Mode::of(abi).is_long() {
        // r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp
        CoreLayout::new(abi, 27, 16)
            .with(0, [15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5])
            .with(16, [LONG.ip])
            .with(19, [LONG.sp])
    } else {
        // bx cx dx si di bp ax ds es fs gs orig_ax ip cs flags sp
        CoreLayout::new(abi, 17, 12)
            .with(0, [3, 1, 2, 6, 7, 5, 0])
            .with(12, [PROTECTED.ip])
            .with(15, [PROTECTED.sp])
    };
    vec![layout]
}

/// The SSE registers, as `fxsave` stores them. The x87 stack is left out.
pub fn float_registers(abi: &Abi) -> Vec<FloatRegister> {
    const NT_PRXFPREG: u32 = 0x46e6_2b7f;
    const FIRST_XMM: u16 = 160;
    if Mode::of(abi).is_long() {
        FloatRegister::bank(FloatRegister::NT_FPREGSET, FIRST_XMM, 16, 17..33).collect()
    } else {
        FloatRegister::bank(NT_PRXFPREG, FIRST_XMM, 16, 21..29).collect()
    }
}

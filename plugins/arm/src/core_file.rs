//! arm's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout, FloatRegister};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // r0 to r15, cpsr, orig_r0
    let usual = CoreLayout::new(abi, 18, 15).with(0, 0..16);
    // Before Linux 5.9, a kernel that could run FDPIC programs added two words for them.
    let longer = CoreLayout { prstatus_size: usual.prstatus_size + 8, ..usual.clone() };
    vec![usual, longer]
}

/// d0 to d31, and s0 to s31, which are the halves of the first 16. A callee preserves d8 to d15.
pub fn float_registers() -> Vec<FloatRegister> {
    const NT_ARM_VFP: u32 = 0x400;
    const D0: u16 = 256;
    const S0: u16 = 64;
    let mut registers = Vec::new();
    for (double, number) in FloatRegister::bank(NT_ARM_VFP, 0, 8, D0..D0 + 32).zip(0..) {
        let is_preserved = (8..16).contains(&number);
        registers.push(double.preserved_if(is_preserved));
        for half in (0..2).filter(|_| number < 16) {
            let column = S0 + 2 * number + u16::from(half);
            let single = FloatRegister { column, first_byte: 4 * half, size: 4, ..double };
            registers.push(single.preserved_if(is_preserved));
        }
    }
    registers
}

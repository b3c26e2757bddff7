//! RISC-V's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout, FloatRegister};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // pc, x1 to x31
    vec![CoreLayout::new(abi, 32, 0).with(1, 1..32)]
}

/// f0 to f31, as the D extension has them. A callee preserves fs0 to fs11.
pub fn float_registers() -> Vec<FloatRegister> {
    let all = FloatRegister::bank(FloatRegister::NT_FPREGSET, 0, 8, 32..64);
    all.map(|register| register.preserved_if(matches!(register.column - 32, 8 | 9 | 18..=27)))
        .collect()
}

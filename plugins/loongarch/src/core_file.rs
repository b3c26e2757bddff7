//! LoongArch's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout, FloatRegister};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // r0 to r31, orig_a0, era. The kernel keeps a flag of its own in r0.
    vec![CoreLayout::new(abi, 45, 33).with(1, 1..32)]
}

/// f0 to f31, of which a callee preserves the last eight.
pub fn float_registers() -> Vec<FloatRegister> {
    let all = FloatRegister::bank(FloatRegister::NT_FPREGSET, 0, 8, 32..64);
    all.map(|register| register.preserved_if(register.column >= 32 + 24)).collect()
}

//! arm64's registers in a core file.

use xunwind_plugin_api::{Abi, CoreLayout, FloatRegister};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // x0 to x30, sp, pc, pstate
    vec![CoreLayout::new(abi, 34, 32).with(0, 0..32)]
}

/// v0 to v31. A callee preserves the low halves of v8 to v15.
pub fn float_registers() -> Vec<FloatRegister> {
    let all = FloatRegister::bank(FloatRegister::NT_FPREGSET, 0, 16, 64..96);
    all.map(|register| register.preserved_if((72..80).contains(&register.column))).collect()
}

//! PowerPC's registers in a core file.

use crate::sheet::{CTR, LR};
use xunwind_plugin_api::{Abi, CoreLayout, FloatRegister, SingleFormat};

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // r0 to r31, nip, msr, orig_r3, ctr, link
    vec![CoreLayout::new(abi, 48, 32).with(0, 0..32).with(35, [CTR, LR])]
}

/// f0 to f31, of which a callee preserves those from f14 on.
pub fn float_registers() -> Vec<FloatRegister> {
    let all = FloatRegister::bank(FloatRegister::NT_FPREGSET, 0, 8, 32..64);
    let all = all.map(|register| FloatRegister { single: SingleFormat::AS_DOUBLE, ..register });
    all.map(|register| register.preserved_if(register.column >= 32 + 14)).collect()
}

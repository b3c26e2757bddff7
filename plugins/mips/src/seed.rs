//! The registers that an unwind starts from.

use crate::sheet::{V0, static_registers};
use std::ops::Range;
use xunwind_plugin_api::{Abi, SampledState, Seed};

/// The numbers of the system calls of all three ABIs.
const SYSTEM_CALLS: Range<u64> = 4000..7000;

/// A system call does not save the registers that the kernel's own code preserves, so a sample in
/// one has them from some earlier exception. The call's number stays in `v0` while it runs.
pub fn forget_unsaved(_abi: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
    let number = seed.registers.get(V0);
    if sample.in_kernel && number.is_some_and(|number| SYSTEM_CALLS.contains(&number)) {
        for column in static_registers() {
            seed.registers.set(column, None);
        }
    }
}

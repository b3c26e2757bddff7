//! The registers that an unwind starts from.

use crate::sheet::Mode;
use xunwind_plugin_api::{Abi, Column, SampledState, Seed};

/// rbx, and r12 to r15.
const UNSAVED_IN_LONG_MODE: &[Column] = &[3, 12, 13, 14, 15];
/// ebx.
const UNSAVED_IN_PROTECTED_MODE: &[Column] = &[3];

/// An NMI in the kernel cannot find some of the user registers, and reports them as all ones.
pub fn forget_unsaved(abi: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
    let all_ones = u64::MAX >> (64 - 8 * u32::from(abi.register_size));
    let unsaved =
        if Mode::of(abi).is_long() { UNSAVED_IN_LONG_MODE } else { UNSAVED_IN_PROTECTED_MODE };
    let is_blank = |&column| seed.registers.get(column).is_none_or(|value| value == all_ones);
    if sample.in_kernel && unsaved.iter().all(is_blank) {
        for &column in unsaved {
            seed.registers.set(column, None);
        }
    }
}

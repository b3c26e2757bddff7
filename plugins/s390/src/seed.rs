//! The registers that an unwind starts from.

use crate::sheet::ADDRESS_BITS_31;
use xunwind_plugin_api::{Abi, SampledState, Seed};

/// The top bit of a 31-bit program counter tells the addressing mode, and is no part of the address.
pub fn strip_mode_bit(abi: &Abi, _sample: &SampledState<'_>, seed: &mut Seed) {
    if !abi.elf.is_64 {
        seed.pc &= ADDRESS_BITS_31;
    }
}

//! The 8-byte instructions of Power10.

use super::Access::{self, Load, LoadOther, LoadPair, Store, StoreOther, StorePair};
use super::{Word, nothing};
use xunwind_plugin_api::{Instruction, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, signed_field};

pub fn decode(prefix: Word, suffix: Word, address: u64) -> Instruction {
    let offset = signed_field(prefix.0, 17, 0) << 16 | i64::from(suffix.field(15, 0));
    let is_relative = bit(prefix.0, 20);
    let place = if is_relative {
        Sum::constant(offset.wrapping_add_unsigned(address))
    } else {
        suffix.at_base(offset)
    };
    let access = match (prefix.field(25, 24), suffix.opcode()) {
        (0, 41) => Some(Load(4)),
        (0, 57) => Some(Load(8)),
        (0, 61) => Some(Store(8)),
        (0, 56) => Some(LoadPair),
        (0, 60) => Some(StorePair),
        (0, 42) => Some(LoadOther(8)),
        (0, 43) => Some(LoadOther(4)),
        (0, 46) => Some(StoreOther(8)),
        (0, 47) => Some(StoreOther(4)),
        (0, 50 | 51) => Some(LoadOther(16)),
        (0, 54 | 55) => Some(StoreOther(16)),
        (0, 58) => Some(LoadOther(32)),
        (0, 62) => Some(StoreOther(32)),
        (2, 14) => return Instruction::of(8).set(suffix.t(), place),
        (2, opcode @ 32..) => Access::classic((opcode - 32) / 2),
        // The rest work on vector registers alone.
        _ => None,
    };
    Instruction { length: 8, ..access.map_or(nothing(), |access| access.of(suffix, place)) }
}

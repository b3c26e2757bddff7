//! The 16-bit instructions of ABI version 2.

use super::v2::push_or_pop;
use super::{Direction, literal, transfer};
use crate::sheet::SP_V2 as SP;
use xunwind_plugin_api::{Column, Instruction, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

pub fn decode(half: u32, address: u64) -> Instruction {
    let [rx, rz, ry] = [8, 5, 2].map(|low| field(half, low + 2, low) as Column);
    let (nothing, byte, small) = (Instruction::of(2), i64::from(half & 0xff), field(half, 4, 0));
    let words = field(half, 9, 8) << 5 | small;
    match half {
        0x0000 => nothing.stop(),
        0x0001..=0x03ff => nothing.load(rz, literal(address, 255 - words), 4),
        0x0400..=0x0fff => {
            nothing.jump_relative(address, 2 * signed_field(half, 9, 0)).conditional(bit(half, 11))
        }
        0x1000..=0x13ff => nothing.load(rz, literal(address, words), 4),
        0x1400..=0x17ff => match rz {
            0 => nothing.add(SP, 4 * i64::from(words)),
            1 => nothing.add(SP, -4 * i64::from(words)),
            4 => push_or_pop(2, Direction::Load, small),
            6 => push_or_pop(2, Direction::Store, small),
            // The rest belong to interrupt handlers.
            _ => nothing.stop(),
        },
        0x1800..=0x1fff => nothing.set(rx, Sum::register(SP, 4 * byte)),
        0x2000..=0x27ff => nothing.add(rx, byte + 1),
        0x2800..=0x2fff => nothing.add(rx, -byte - 1),
        0x3000..=0x37ff => nothing.set(rx, Sum::constant(byte)),
        0x3800..=0x3fff => match rz {
            4 => nothing.and(rx, rx, !(1 << small)),
            5 => nothing.or(rx, rx, 1 << small),
            7 => nothing.jump(None),
            _ => nothing,
        },
        0x4000..=0x47ff if small < 31 => nothing.set(rz, Sum::constant(0).indexed(rx, 1 << small)),
        0x4000..=0x57ff => nothing.clobber(rz),
        0x5800..=0x5fff => {
            let sign = if bit(half, 0) { -1 } else { 1 };
            let constant = Sum::register(rx, i64::from(sign) * (i64::from(ry) + 1));
            nothing.set(
                rz,
                if bit(half, 1) { constant } else { Sum::register(rx, 0).indexed(ry, sign) },
            )
        }
        0x6000..=0x7fff => between_registers(half),
        _ => {
            let (address, size) = match field(half, 12, 11) {
                3 => (Sum::register(SP, 4 * i64::from(field(half, 10, 8) << 5 | small)), 4),
                shift => (Sum::register(rx, i64::from(small) << shift), 1 << shift),
            };
            transfer(nothing, Direction::in_bit(half, 13), rz, address, size)
        }
    }
}

fn between_registers(half: u32) -> Instruction {
    let ([rz, rx], nothing) =
        ([6, 2].map(|low| field(half, low + 3, low) as Column), Instruction::of(2));
    match half & 0xfc03 {
        0x6000 => nothing.set(rz, Sum::register(rz, 0).indexed(rx, 1)),
        0x6002 => nothing.set(rz, Sum::register(rz, 0).indexed(rx, -1)),
        0x6400..=0x6402 | 0x6802 | 0x6803 => nothing,
        0x6c03 => nothing.copy(rz, rx),
        0x7800 => nothing.jump_through(rx),
        0x7801 => nothing.call(Sum::register(rx, 0)),
        _ => nothing.clobber(rz),
    }
}

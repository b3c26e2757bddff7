//! The instructions of ABI version 1, all of 16 bits.

use super::{Direction, branch_to_subroutine, literal, multiple, transfer};
use crate::sheet::{LINK, SP_V1};
use xunwind_plugin_api::{Abi, Column, Image, Instruction, Operator, SCRATCH, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{field, signed_field};

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let half = image.uint_at(address, 2)? as u32;
    let [rx, ry, rz] = [0, 4, 8].map(|low| field(half, low + 3, low) as Column);
    let (nothing, immediate) = (Instruction::of(2), field(half, 8, 4));
    let plus =
        |index, scale| Instruction::of(2).set(rx, Sum::register(rx, 0).indexed(index, scale));
    let pooled = literal(address.wrapping_add(2), field(half, 7, 0));
    let distance = 2 + 2 * signed_field(half, 10, 0);
    Some(match half {
        0x0000 => nothing.stop(),
        0x0008 => nothing.system_call(Sum::register(1, 0)).clobber(2),
        0x0009..=0x000b => nothing.clobber(2),
        // ldq, stq; ldm, stm
        0x0040..=0x005f => multiple(nothing, Direction::in_bit(half, 4), rx, 4..=7),
        0x0060..=0x007f => multiple(nothing, Direction::in_bit(half, 4), SP_V1, rx..=LINK),
        0x00c0..=0x00cf => nothing.jump_through(rx),
        0x00d0..=0x00df => nothing.call(Sum::register(rx, 0)),
        // xtrb
        0x0100..=0x013f => nothing.clobber(1),
        // Comparisons, and writes to control registers and the accumulator.
        0x0001..=0x001f | 0x0190..=0x019f | 0x0400..=0x04ff | 0x0c00..=0x0fff => nothing,
        0x11f0..=0x11ff | 0x1800..=0x19ff | 0x2200..=0x23ff | 0x2a00..=0x2bff => nothing,
        0x3600..=0x37ff => nothing,
        0x1200..=0x12ff => nothing.copy(rx, ry),
        // subu, ixw, addu, ixh
        0x0500..=0x05ff => plus(ry, -1),
        0x1500..=0x15ff => plus(ry, 4),
        0x1c00..=0x1cff => plus(ry, 1),
        0x1d00..=0x1dff => plus(ry, 2),
        0x1e00..=0x1eff => nothing.combine(rx, Operator::OR, rx, Sum::register(ry, 0)),
        0x2000..=0x21ff => nothing.add(rx, i64::from(immediate) + 1),
        0x2400..=0x25ff => nothing.add(rx, -i64::from(immediate) - 1),
        // bclri, bgeni, bseti
        0x3000..=0x31ff => nothing.and(rx, rx, !(1 << immediate)),
        0x3270..=0x33ff => nothing.set(rx, Sum::constant(1 << immediate)),
        0x3400..=0x35ff => nothing.or(rx, rx, 1 << immediate),
        0x6000..=0x67ff => nothing.set(rx, Sum::constant(field(half, 10, 4).into())),
        // jmpi, jsri, lrw
        0x7000..=0x70ff => nothing.load(SCRATCH[0], pooled, 4).jump_through(SCRATCH[0]),
        0x7f00..=0x7fff => nothing.load(SCRATCH[0], pooled, 4).call(Sum::register(SCRATCH[0], 0)),
        0x7100..=0x7eff => nothing.load(rz, pooled, 4),
        0x8000..=0xdfff => {
            let size = [4, 1, 2][field(half, 14, 13) as usize];
            transfer(
                nothing,
                Direction::in_bit(half, 12),
                rz,
                Sum::register(rx, (ry * size).into()),
                size,
            )
        }
        0xe000..=0xf7ff => nothing.jump_relative(address, distance).conditional(half < 0xf000),
        0xf800.. => branch_to_subroutine(2, address, distance),
        _ => nothing.clobber(rx),
    })
}

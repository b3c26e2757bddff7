//! GCC's CFI for m68k leaves out epilogues: after the first pop, it describes a frame that is gone.

use crate::SP;
use xunwind_plugin_api::{Evidence, Image, Recovery, Rule, Value};

/// The rule at `address`, if only pops lie between it and the function's exit.
pub fn rule(image: &Image<'_>, mut address: u64) -> Option<Rule> {
    let mut top = Value::register(SP);
    let mut recoveries = Vec::new();
    while !is_exit(image, address)? {
        let operand = || image.uint_at(address.wrapping_add(2), 2);
        let (columns, float_bytes, length) = match image.uint_at(address, 2)? {
            // movem.l (sp)+, mask
            0x4cdf => (operand()?, 0, 4),
            // fmovem.x (sp)+, mask
            0xf21f if operand()? >> 8 == 0xd0 => (0, 12 * (operand()? & 0xff).count_ones(), 4),
            word => (1 << popped_column(word)?, 0, 2),
        };
        for column in (0..SP).filter(|column| columns >> column & 1 == 1) {
            recoveries.push(Recovery::new(column, top.load()));
            top = top.plus(4);
        }
        top = top.plus(float_bytes.into());
        address = address.checked_add(length)?;
    }
    let rule = Rule::new(Evidence::ANALYSIS, top.plus(4), top.load());
    Some(Rule { recoveries: recoveries.into(), ..rule })
}

/// The register of a `move.l (sp)+, dN` or `movea.l (sp)+, aN`, if a callee preserves it.
fn popped_column(word: u64) -> Option<u64> {
    let number = word >> 9 & 7;
    (word & 0xf1bf == 0x201f && number >= 2).then_some(number + (word >> 3 & 8))
}

/// Whether the instruction is a return or a tail call.
fn is_exit(image: &Image<'_>, address: u64) -> Option<bool> {
    let next = address.wrapping_add(2);
    let distance = match image.uint_at(address, 2)? {
        // rts
        0x4e75 => return Some(true),
        // jmp (a0) is a tail call after a pop, an `unlk` or a `movem`, and else a computed goto.
        0x4ed0 => {
            let before = image.uint_at(address.wrapping_sub(4), 4)?;
            let last = before & 0xffff;
            return Some(popped_column(last).is_some() || last == 0x4e5e || before >> 16 == 0x4cdf);
        }
        // bra.l, bra.w and bra.s
        0x60ff => image.uint_at(next, 4)? as i32,
        0x6000 => (image.uint_at(next, 2)? as i16).into(),
        word @ 0x6001..0x60ff => (word as i8).into(),
        _ => return Some(false),
    };
    let function = image.function_at(address).into_option()?;
    Some(!(function.start..function.end).contains(&next.wrapping_add_signed(distance.into())))
}

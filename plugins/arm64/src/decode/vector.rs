//! Floating point, Advanced SIMD, SVE and SME: only what reaches memory or a general register.

use super::{Word, nothing};
use crate::sheet::VG;
use xunwind_plugin_api::{Instruction, SCRATCH, Sum};
use xunwind_plugin_common::Build;

/// Floating point and Advanced SIMD.
pub fn fixed(word: Word) -> Instruction {
    let opcode = word.field(18, 16);
    let to_integer = word.is(0x5f20_fc00, 0x1e20_0000) && !matches!(opcode, 2 | 3 | 7);
    let to_fixed_point = word.is(0x5f20_0000, 0x1e00_0000) && opcode < 2;
    let from_lane = word.is(0xbfe0_ec00, 0x0e00_2c00);
    if to_integer || to_fixed_point || from_lane {
        nothing().clobber(word.register(0))
    } else {
        nothing()
    }
}

/// SVE.
pub fn scalable(word: Word) -> Instruction {
    if word.bit(31) {
        return scalable_access(word);
    }
    // addvl, addpl and their streaming forms
    if word.is(0xffa0_f000, 0x0420_5000) {
        let factor = word.signed(10, 5) as i32 * if word.bit(22) { 1 } else { 8 };
        let value = Sum::register(word.register_or_sp(16), 0).indexed(VG, factor);
        return nothing().set(word.register_or_sp(0), value);
    }
    // cntb to cntd, and incb to decd, of whole vectors
    if word.is(0xff20_fbe0, 0x0420_e3e0) {
        let count = (word.field(19, 16) as i32 + 1) * (8 >> word.field(23, 22));
        let start =
            if word.bit(20) { Sum::register(word.register(0), 0) } else { Sum::constant(0) };
        return nothing()
            .set(word.register(0), start.indexed(VG, if word.bit(10) { -count } else { count }));
    }
    let writes_general = [
        (0xffff_f000, 0x04bf_5000), // rdvl
        (0xff20_e000, 0x0420_e000), // counts of elements, saturating or not
        (0xff38_c000, 0x2520_8000), // cntp
        (0xff38_f800, 0x2528_8800), // incp and the like
        (0xff2e_e000, 0x0520_a000), // lasta, clastb
    ];
    if writes_general.iter().any(|&(mask, value)| word.is(mask, value)) {
        return nothing().clobber(word.register(0));
    }
    nothing()
}

/// A vector's length is not known, and neither is the address of a gather or a scatter.
fn scalable_access(word: Word) -> Instruction {
    let base = Sum::register(word.register_or_sp(5), 0);
    let stores = word.field(30, 29) == 3;
    let whole_register = word.is(0x9fc0_a000, 0x8580_0000) && (stores || word.field(30, 29) == 0);
    let contiguous = word.field(30, 29) == 1 || stores && matches!(word.field(15, 13), 2 | 3 | 7);
    let address = if whole_register {
        let vectors = word.signed(21, 16) << 3 | i64::from(word.field(12, 10));
        Some(base.indexed(VG, vectors as i32 * if word.bit(14) { 8 } else { 1 }))
    } else if contiguous && word.bit(15) && word.bit(13) {
        (word.field(19, 16) == 0).then_some(base)
    } else {
        contiguous.then(|| base.indexed(word.register(16), 1 << word.field(24, 23)))
    };
    let (start, address) = match address {
        Some(address) => (nothing(), address),
        None => (nothing().clobber(SCRATCH[0]), Sum::register(SCRATCH[0], 0)),
    };
    if stores { start.store(None, address, 0) } else { start.load(None, address, 0) }
}

/// SME, in which only `movt` writes a general register.
pub fn matrix(word: Word) -> Instruction {
    if word.is(0xffff_8fe0, 0xc04c_03e0) { nothing().clobber(word.register(0)) } else { nothing() }
}

//! Decodes as much of Alpha as the analysis of frames needs.

use crate::sheet::{RA, T9, V0, ZERO};
use xunwind_plugin_api::{
    Abi, CallSite, Column, Image, Instruction, Operation, Operator, Site, Sum,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

/// The registers that a division routine may change: t9 to t12, and `at`.
const DIVISION_SCRATCH: [Column; 5] = [T9, 24, 25, 27, 28];

pub fn word_at(image: &Image<'_>, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(*image.bytes_at(address).first_chunk()?))
}

/// The fields Ra, Rb and Rc.
fn registers(word: u32) -> [Column; 3] {
    [21, 16, 0].map(|low| field(word, low + 4, low) as Column)
}

fn target(word: u32, address: u64) -> u64 {
    address.wrapping_add_signed(4 + 4 * signed_field(word, 20, 0))
}

/// For a `bsr` or a `jsr` that ends at `address`: its link register, and a direct one's target.
pub fn link_before(image: &Image<'_>, address: u64) -> Option<(Column, Option<u64>)> {
    let call = address.checked_sub(4)?;
    let word = word_at(image, call)?;
    let [link, ..] = registers(word);
    match field(word, 31, 26) {
        0x1a if link != ZERO => Some((link, None)),
        0x34 => Some((link, Some(target(word, call)))),
        _ => None,
    }
}

pub fn call_before(_: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
    word_at(image, site.address.checked_sub(4)?)?;
    let call = link_before(image, site.address);
    Some(CallSite { is_call: call.is_some(), target: call.and_then(|(_, target)| target).into() })
}

pub fn at(_: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let word = word_at(image, address)?;
    let ([ra, rb, rc], nothing) = (registers(word), Instruction::of(4));
    let offset = signed_field(word, 15, 0);
    let (memory, direct) = (Sum::register(rb, offset), Sum::constant(target(word, address) as i64));
    let decoded = match field(word, 31, 26) {
        0x00 => palcode(word),
        // lda, ldah
        0x08 => nothing.set(ra, memory),
        0x09 => nothing.set(ra, Sum::register(rb, offset << 16)),
        // A load into the zero register is a prefetch or a no-op.
        0x0a..=0x0c | 0x28..=0x2b if ra == ZERO => nothing,
        0x29 => nothing.load(ra, memory, 8),
        0x2d => nothing.store(ra, memory, 8),
        0x0d | 0x0e | 0x24 | 0x26 | 0x2c => nothing.store(None, memory, 1),
        0x0f | 0x25 | 0x27 => nothing.store(None, memory, 8),
        // The other loads, and the conditional stores.
        0x0a..=0x0c | 0x28 | 0x2a | 0x2b | 0x2e | 0x2f => nothing.clobber(ra),
        0x10 | 0x11 => arithmetic(word),
        0x12 | 0x13 | 0x1c => nothing.clobber(rc),
        0x14..=0x17 | 0x20..=0x23 => nothing,
        // Of the barriers and hints, rpcc, rc and rs write a register.
        0x18 => {
            nothing.clobber_all(matches!(offset as u16, 0xc000 | 0xe000 | 0xf000).then_some(ra))
        }
        0x1a => jump(ra, Sum::register(rb, 0)),
        0x30 | 0x34 => jump(ra, direct),
        0x31..=0x3f => nothing.jump(direct).conditional(true),
        _ => nothing.then(Operation::Unknown),
    };
    Some(decoded.with_zero_register(ZERO))
}

fn jump(link: Column, target: Sum) -> Instruction {
    match link {
        RA => Instruction::of(4).call(target),
        T9 => Instruction::of(4).clobber_all(DIVISION_SCRATCH),
        _ if target.base.into_option() == Some(link) => Instruction::of(4).clobber(link).jump(None),
        _ => Instruction::of(4).clobber(link).jump(target),
    }
}

fn palcode(word: u32) -> Instruction {
    let nothing = Instruction::of(4);
    match field(word, 25, 0) {
        // callsys. The kernel keeps only the registers that a callee preserves, and ra, gp and sp.
        0x83 => nothing
            .system_call(Sum::register(V0, 0))
            .clobber_all((V0..=8).chain(16..=25).chain([27, 28])),
        // rduniq
        0x9e => nothing.clobber(V0),
        // imb, wruniq
        0x86 | 0x9f => nothing,
        _ => nothing.stop(),
    }
}

fn arithmetic(word: u32) -> Instruction {
    let ([ra, rb, rc], nothing) = (registers(word), Instruction::of(4));
    let literal = bit(word, 12).then(|| i64::from(field(word, 20, 13)));
    let sum = |sign: i32| match literal {
        Some(literal) => Sum::register(ra, i64::from(sign) * literal),
        None => Sum::register(ra, 0).indexed(rb, sign),
    };
    match (field(word, 31, 26), field(word, 11, 5)) {
        // addq, subq
        (0x10, 0x20) => nothing.set(rc, sum(1)),
        (0x10, 0x29) => nothing.set(rc, sum(-1)),
        // bis, which also moves.
        (0x11, 0x20) => nothing.combine(
            rc,
            Operator::OR,
            ra,
            literal.map_or(Sum::register(rb, 0), Sum::constant),
        ),
        _ => nothing.clobber(rc),
    }
}

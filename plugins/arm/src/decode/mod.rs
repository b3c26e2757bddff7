//! What the A32 and Thumb decoders share.

pub mod a32;
pub mod thumb;
mod thumb_wide;

use crate::mode::Mode;
use crate::sheet::{PC, THREAD_POINTER};
use xunwind_plugin_api::{
    Abi, Column, Image, Instruction, Operation, RNone, RSome, Sum, read_uint,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, set_bits};

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    Mode::at(image, address)?.set().program(abi, image).decode(address)
}

/// A BE8 file has big-endian data and little-endian instructions.
pub fn has_big_endian_code(image: &Image<'_>) -> bool {
    const EF_ARM_BE8: u32 = 0x0080_0000;
    image.big_endian() && image.flags() & EF_ARM_BE8 == 0
}

pub fn word_at(image: &Image<'_>, address: u64) -> Option<u32> {
    read_uint(&image.bytes_at(address), 4, has_big_endian_code(image)).map(|word| word as u32)
}

pub fn half_at(image: &Image<'_>, address: u64) -> Option<u16> {
    read_uint(&image.bytes_at(address), 2, has_big_endian_code(image)).map(|half| half as u16)
}

/// The instruction words of `N` bytes within `reach` bytes before `end`, nearest first, each with
/// its address. `reach` is a multiple of `N`.
pub fn units_before<const N: usize>(
    image: &Image<'_>,
    end: u64,
    reach: u64,
) -> impl Iterator<Item = (u64, u32)> {
    let last = |size: u64| image.bytes_at(end.checked_sub(size)?).as_slice().get(..size as usize);
    // Near the start of a segment, fewer bytes than `reach` come before `end`.
    let bytes = (1..=reach / N as u64).rev().find_map(|units| last(units * N as u64));
    let bytes = bytes.unwrap_or_default();
    let big_endian = has_big_endian_code(image);
    let join = |word: u32, byte: &u8| word << 8 | u32::from(*byte);
    bytes.as_chunks::<N>().0.iter().rev().zip(1..).map(move |(unit, n)| {
        let word =
            if big_endian { unit.iter().fold(0, join) } else { unit.iter().rev().fold(0, join) };
        (end - n * N as u64, word)
    })
}

/// The four-bit register number whose lowest bit is `low`.
fn register(word: u32, low: u32) -> Column {
    field(word, low + 3, low) as Column
}

fn signed(magnitude: u32, is_added: bool) -> i64 {
    if is_added { magnitude.into() } else { -i64::from(magnitude) }
}

fn moved(sum: Sum, distance: i64) -> Sum {
    Sum { offset: sum.offset + distance, ..sum }
}

/// Puts the value that the pc reads as in its place, and makes a write to the pc a jump.
fn resolve_pc(mut code: Instruction, pc: u64) -> Instruction {
    let resolve = |sum: &mut Sum| {
        if sum.base == RSome(PC) {
            *sum = Sum { base: RNone, offset: sum.offset.wrapping_add_unsigned(pc), ..*sum };
        }
        if sum.index == RSome(PC) {
            let offset = sum.offset.wrapping_add((pc as i64).wrapping_mul(sum.scale.into()));
            *sum = Sum { index: RNone, scale: 0, offset, ..*sum };
        }
    };
    let mut writes_pc = false;
    for operation in &mut code.operations {
        let (to, sum) = match operation {
            Operation::Set { to, value } => (Some(*to), Some(value)),
            Operation::Combine { to, right, .. } => (Some(*to), Some(right)),
            Operation::Clobber { register } => (Some(*register), None),
            Operation::Load { to, address, .. } => (to.into_option(), Some(address)),
            Operation::Store { address, .. } => (None, Some(address)),
            _ => (None, None),
        };
        writes_pc |= to == Some(PC);
        if let Some(sum) = sum {
            resolve(sum);
        }
    }
    if writes_pc { code.jump_through(PC) } else { code }
}

/// A load or store of consecutive words, or of one smaller value.
#[derive(Clone, Copy)]
struct Transfer {
    is_load: bool,
    /// The base register with its offset or index added.
    indexed: Sum,
    /// Whether the address is the indexed one, rather than the base alone.
    is_pre_indexed: bool,
    writes_back: bool,
}

impl Transfer {
    /// At an offset from a base that stays as it is.
    fn at(is_load: bool, indexed: Sum) -> Self {
        Self { is_load, indexed, is_pre_indexed: true, writes_back: false }
    }

    fn one(self, code: Instruction, register: Column, size: u16) -> Instruction {
        self.each(code, &[Some(register)], size)
    }

    fn each(self, mut code: Instruction, registers: &[Option<Column>], size: u16) -> Instruction {
        let base = self.indexed.base.unwrap_or(PC);
        let first = if self.is_pre_indexed { self.indexed } else { Sum::register(base, 0) };
        let mut accesses: Vec<_> = registers.iter().copied().zip(0..).collect();
        // A load into a register that the address needs comes last.
        let is_needed = |register| [first.base, first.index].contains(&RSome(register));
        accesses.sort_by_key(|(register, _)| self.is_load && register.is_some_and(is_needed));
        for (register, n) in accesses {
            let address = moved(first, n * i64::from(size));
            code = if self.is_load {
                code.load(register, address, size)
            } else {
                code.store(register, address, size)
            };
        }
        let is_overwritten = self.is_load && registers.contains(&Some(base));
        if self.writes_back && !is_overwritten { code.set(base, self.indexed) } else { code }
    }
}

/// `ldm` and `stm`, in the encoding that A32 and wide Thumb share.
fn multiple(code: Instruction, word: u32) -> Instruction {
    let (base, is_before, is_upward) = (register(word, 16), bit(word, 24), bit(word, 23));
    let registers: Vec<_> = set_bits(word & 0xffff).map(Some).collect();
    let size = 4 * registers.len() as i64;
    let first = match (is_upward, is_before) {
        (true, false) => 0,
        (true, true) => 4,
        (false, false) => 4 - size,
        (false, true) => -size,
    };
    let code = Transfer::at(bit(word, 20), Sum::register(base, first)).each(code, &registers, 4);
    let is_overwritten = bit(word, 20) && registers.contains(&Some(base));
    if bit(word, 21) && !is_overwritten {
        code.add(base, if is_upward { size } else { -size })
    } else {
        code
    }
}

/// Floating-point and other coprocessor instructions, which A32 and Thumb encode alike.
fn coprocessor(code: Instruction, word: u32) -> Instruction {
    const READ_THREAD_POINTER: u32 = 0x0e1d_0f70;
    let (base, target, is_load) = (register(word, 16), register(word, 12), bit(word, 20));
    match field(word, 27, 21) {
        0x62 if is_load => code.clobber_all([target, base]),
        0x60 | 0x62 => code,
        0x60..=0x6f => {
            let size = 4 * field(word, 7, 0);
            let indexed = Sum::register(base, signed(size, bit(word, 23)));
            let (is_pre_indexed, writes_back) = (bit(word, 24), bit(word, 21));
            let is_single = is_pre_indexed && !writes_back;
            let size = if is_single { 4 << field(word, 8, 8) } else { size as u16 };
            Transfer { is_load, indexed, is_pre_indexed, writes_back }.each(code, &[None], size)
        }
        _ if word & 0x0fff_0fff == READ_THREAD_POINTER => code.copy(target, THREAD_POINTER),
        // A move to the pc sets the flags.
        0x70..=0x77 if bit(word, 4) && is_load && target != PC => code.clobber(target),
        _ => code,
    }
}

/// A load or store of vector elements, whose size is not worked out.
fn vector_transfer(code: Instruction, word: u32) -> Instruction {
    let base = register(word, 16);
    let code = Transfer::at(bit(word, 21), Sum::register(base, 0)).each(code, &[None], 1);
    if register(word, 0) == PC { code } else { code.clobber(base) }
}

fn system_call(code: Instruction) -> Instruction {
    code.system_call(Sum::register(7, 0)).clobber(0)
}

/// A register that is shifted left by a constant, as a sum; no other shift is one.
fn shifted(register: Column, kind: u32, amount: u32) -> Option<Sum> {
    match (kind, amount) {
        (0, 0) => Some(Sum::register(register, 0)),
        (0, 1..31) => Some(Sum::constant(0).indexed(register, 1 << amount)),
        _ => None,
    }
}

/// `left + sign * right`, where `right` is a constant or a shifted register.
fn add(left: Column, sign: i32, right: Sum) -> Sum {
    let sum = Sum::register(left, right.offset * i64::from(sign));
    match (right.base, right.index) {
        (RSome(index), _) => sum.indexed(index, sign),
        (_, RSome(index)) => sum.indexed(index, right.scale * sign),
        _ => sum,
    }
}

/// A 32-bit constant, in the sign-extended form that the analysis keeps.
fn number(value: u32) -> Sum {
    Sum::constant((value as i32).into())
}

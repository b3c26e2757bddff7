//! Power instructions as neutral operations.

mod extended;
mod prefixed;

use crate::sheet::{CTR, LR, SP};
use xunwind_plugin_api::{Abi, Column, Image, Instruction, SCRATCH, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

/// Holds an intermediate value, such as a rotated register before it is masked.
const PART: Column = SCRATCH[0];

pub fn word(image: &Image<'_>, address: u64) -> Option<u32> {
    image.uint_at(address, 4).map(|word| word as u32)
}

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let first = Word(word(image, address).filter(|_| address.is_multiple_of(4))?);
    Some(match first.opcode() {
        1 => prefixed::decode(first, Word(word(image, address.checked_add(4)?)?), address),
        16..=19 => control(first, address),
        31 => extended::decode(first),
        32..=58 | 61 | 62 | 6 => displaced(first),
        _ => arithmetic(first),
    })
}

fn nothing() -> Instruction {
    Instruction::of(4)
}

/// Bits are numbered from the least significant here, the reverse of the manual.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn field(self, high: u32, low: u32) -> u32 {
        field(self.0, high, low)
    }

    fn opcode(self) -> u32 {
        self.field(31, 26)
    }

    /// RT or RS.
    fn t(self) -> Column {
        self.field(25, 21) as Column
    }

    fn a(self) -> Column {
        self.field(20, 16) as Column
    }

    fn b(self) -> Column {
        self.field(15, 11) as Column
    }

    fn immediate(self) -> i64 {
        signed_field(self.0, 15, 0)
    }

    /// RA plus `offset`, where r0 reads as zero.
    fn at_base(self, offset: i64) -> Sum {
        if self.a() == 0 { Sum::constant(offset) } else { Sum::register(self.a(), offset) }
    }
}

/// What a load or a store moves.
#[derive(Clone, Copy)]
enum Access {
    Load(u16),
    Store(u16),
    /// Into a floating-point or vector register.
    LoadOther(u16),
    StoreOther(u16),
    /// `lq`, `stq`: RT and the next.
    LoadPair,
    StorePair,
}

impl Access {
    fn of(self, word: Word, address: Sum) -> Instruction {
        match self {
            Self::Load(size) => nothing().load(word.t(), address, size),
            Self::Store(size) => nothing().store(word.t(), address, size),
            Self::LoadOther(size) => nothing().load(None, address, size),
            Self::StoreOther(size) => nothing().store(None, address, size),
            Self::LoadPair => {
                nothing().load(None, address, 16).clobber_all([word.t(), word.t() | 1])
            }
            Self::StorePair => nothing().store(None, address, 16),
        }
    }

    /// The same, leaving the address in RA if `updates` is set.
    fn updating(self, updates: bool, word: Word, address: Sum) -> Instruction {
        let access = self.of(word, address);
        match (updates, self) {
            (false, _) => access,
            // The load may overwrite the index.
            (true, Self::Load(size)) if address.index.is_some() => {
                nothing().set(word.a(), address).load(word.t(), Sum::register(word.a(), 0), size)
            }
            // In this order the back chain of a frame of unknown size can be followed.
            (true, Self::Store(size)) if address.index.is_some() && word.a() == SP => {
                let moved = nothing().copy(SCRATCH[0], word.t()).set(SP, address);
                moved.store(SCRATCH[0], Sum::register(SP, 0), size)
            }
            (true, _) => access.set(word.a(), address),
        }
    }

    /// The twelve classic accesses, which are numbered alike in their displaced and indexed forms.
    fn classic(number: u32) -> Option<Self> {
        use Access::*;
        let integer = [Load(4), Load(1), Store(4), Store(1), Load(2), Load(2), Store(2)];
        let float = [LoadOther(4), LoadOther(8), StoreOther(4), StoreOther(8)];
        let number = number as usize;
        integer.get(number).or_else(|| float.get(number.checked_sub(8)?)).copied()
    }
}

/// Loads and stores with a displacement, whose low bits may be part of the opcode.
fn displaced(word: Word) -> Instruction {
    use Access::*;
    let at = |alignment: i64| word.at_base(word.immediate() & -alignment);
    match (word.opcode(), word.field(1, 0)) {
        // lmw, stmw
        (46 | 47, _) => multiple(word),
        (6, 0) => LoadOther(32).of(word, at(16)),
        (6, _) => StoreOther(32).of(word, at(16)),
        (56, _) => LoadPair.of(word, at(16)),
        (57, kind) => LoadOther([16, 0, 8, 4][kind as usize]).of(word, at(4)),
        (58, 2) => Load(4).of(word, at(4)),
        (58, kind) => Load(8).updating(kind == 1, word, at(4)),
        (61, 1) if bit(word.0, 2) => StoreOther(16).of(word, at(16)),
        (61, 1) => LoadOther(16).of(word, at(16)),
        (61, kind) => StoreOther([16, 0, 8, 4][kind as usize]).of(word, at(4)),
        (62, 2) => StorePair.of(word, at(4)),
        (62, kind) => Store(8).updating(kind == 1, word, at(4)),
        (opcode, _) => match Access::classic((opcode - 32) / 2) {
            Some(access) => access.updating(opcode % 2 == 1, word, at(1)),
            None => nothing().stop(),
        },
    }
}

/// `lmw` and `stmw`, which move the registers from RT to r31.
fn multiple(word: Word) -> Instruction {
    let is_load = word.opcode() == 46;
    let mut all = nothing();
    for (register, n) in (word.t()..32).zip(0..) {
        let address = word.at_base(word.immediate() + 4 * n);
        all =
            if is_load { all.load(register, address, 4) } else { all.store(register, address, 4) };
    }
    all
}

fn arithmetic(word: Word) -> Instruction {
    let (t, a, immediate) = (word.t(), word.a(), word.immediate());
    let logical = u64::from(word.field(15, 0)) << (16 * (word.opcode() % 2));
    match word.opcode() {
        // Traps that always happen; comparisons; floating point and VSX.
        2 | 3 if t == 31 => nothing().stop(),
        2 | 3 | 10 | 11 | 59 | 60 | 63 => nothing(),
        4 if vector_writes_general(word) => nothing().clobber(t),
        4 => nothing(),
        // mulli, subfic, addic, addi, addis
        7 => nothing().set(t, Sum::constant(0).indexed(a, immediate as i32)),
        8 => nothing().set(t, Sum::constant(immediate).indexed(a, -1)),
        12 | 13 => nothing().set(t, Sum::register(a, immediate)),
        14 => nothing().set(t, word.at_base(immediate)),
        15 => nothing().set(t, word.at_base(immediate << 16)),
        // rlwinm
        21 => {
            let (first, last) = (word.field(10, 6), word.field(5, 1));
            let mask = (first <= last).then(|| u32::MAX >> first & u32::MAX << (31 - last));
            rotate(word, word.field(15, 11), mask.map(u64::from), 32)
        }
        // ori, xori, andi, and their shifted forms
        24..=27 if logical == 0 && a == t => nothing(),
        24 | 25 => nothing().or(a, t, logical),
        26 | 27 => nothing().xor(a, t, logical),
        28 | 29 => nothing().and(a, t, logical),
        // rldicl, rldicr, rldic and the other 64-bit rotations
        30 => {
            let shift = word.field(15, 11) | word.field(1, 1) << 5;
            let edge = word.field(10, 6) | word.field(5, 5) << 5;
            let mask = match word.field(4, 2) {
                0 => Some(u64::MAX >> edge),
                1 => Some(u64::MAX << (63 - edge)),
                2 => Some(u64::MAX >> edge & u64::MAX << shift).filter(|&mask| mask != 0),
                _ => None,
            };
            rotate(word, shift, mask, 64)
        }
        // rlwimi, rlwnm
        20 | 23 => nothing().clobber(a),
        _ => nothing().stop(),
    }
}

/// `maddld` and its kin, and the instructions that count or extract from a vector.
fn vector_writes_general(word: Word) -> bool {
    matches!(word.field(5, 0), 48 | 49 | 51)
        || matches!(word.field(10, 0), 1549 | 1613 | 1677 | 1805 | 1869 | 1933 | 1228)
        || word.field(10, 0) == 1538 && word.a() < 2
        || word.field(10, 0) == 1602 && matches!(word.a(), 8..=12 | 24..=31)
}

/// Rotates RS left and masks it into RA: a shift, a mask, or a field that is moved.
fn rotate(word: Word, shift: u32, mask: Option<u64>, width: u32) -> Instruction {
    let (to, from) = (word.a(), word.t());
    match mask {
        // Widening a 32-bit index.
        Some(0xffff_ffff) if shift == 0 => nothing().copy(to, from),
        // The analysis keeps 32-bit addresses sign-extended, so aligning one spares its upper half.
        Some(mask) if shift == 0 && width == 32 && mask >> 31 == 1 => {
            nothing().and(to, from, mask | !0 << 32)
        }
        Some(mask) if shift == 0 => nothing().and(to, from, mask),
        Some(mask) if mask.trailing_zeros() == shift && shift < 31 && mask >> 31 != 0 => {
            nothing().set(to, Sum::constant(0).indexed(from, 1 << shift))
        }
        Some(mask) => nothing().clobber(PART).and(to, PART, mask),
        None => nothing().clobber(to),
    }
}

fn control(word: Word, address: u64) -> Instruction {
    let (links, options) = (bit(word.0, 0), word.field(25, 21));
    let from = if bit(word.0, 1) { 0 } else { address };
    let relative = |distance: i64| Sum::constant((distance & !3).wrapping_add_unsigned(from));
    let next = Sum::constant(address.wrapping_add(4) as i64);
    let target = match (word.opcode(), word.field(10, 1)) {
        (16, _) => relative(word.immediate()),
        // sc, scv
        (17, _) => {
            let call = nothing()
                .system_call(Sum::register(0, 0))
                .clobber_all([0, CTR])
                .clobber_all(3..=12);
            return if links { call.clobber(LR) } else { call };
        }
        (18, _) => relative(signed_field(word.0, 25, 0)),
        // bclr, bcctr, bctar
        (_, 16) => Sum::register(LR, 0),
        (_, 528) => Sum::register(CTR, 0),
        (_, 560) => return nothing().conditional(options & 0x14 != 0x14).jump(None),
        // addpcis
        (_, extended) if extended & 0x1f == 2 => {
            let high = signed_field(word.0 & 0xffc1 | word.field(20, 16) << 1, 15, 0);
            return nothing().set(word.t(), Sum::constant(next.offset.wrapping_add(high << 16)));
        }
        // Returns from interrupts.
        (_, 18 | 50 | 51 | 82 | 274) => return nothing().stop(),
        _ => return nothing(),
    };
    let conditional = word.opcode() != 18 && options & 0x14 != 0x14;
    let counted =
        if word.opcode() != 18 && options & 4 == 0 { nothing().clobber(CTR) } else { nothing() };
    match (links, target == next) {
        // A branch and link to the next instruction only fetches its address.
        (true, true) => counted.set(LR, next),
        (true, false) => counted.conditional(conditional).call(target),
        (false, _) => counted.conditional(conditional).jump(target),
    }
}

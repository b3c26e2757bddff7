//! What is known of the value in a register or a stack slot.

use crate::types::linkage::ImportId;
use xunwind_debuginfo::dwarf::types::TypeId;

/// `first + k * stride` for some integer `k`. With a stride of 0 the number is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Offset {
    /// The number if every index is 0, or in a loop's first round.
    pub first: i64,
    pub stride: u64,
}

impl Offset {
    pub const ANY: Self = Self { first: 0, stride: 1 };

    pub const fn exactly(first: i64) -> Self {
        Self { first, stride: 0 }
    }

    pub fn exact(self) -> Option<i64> {
        (self.stride == 0).then_some(self.first)
    }

    pub fn plus(self, amount: i64) -> Self {
        Self { first: self.first.wrapping_add(amount), ..self }
    }

    pub fn minus(self, amount: i64) -> Self {
        self.plus(amount.wrapping_neg())
    }

    pub fn sum(self, other: Self) -> Self {
        Self { stride: gcd(self.stride, other.stride), ..self.plus(other.first) }
    }

    pub fn times(self, factor: i64) -> Self {
        match self.stride.checked_mul(factor.unsigned_abs()) {
            Some(stride) => Self { first: self.first.wrapping_mul(factor), stride },
            None => Self::ANY,
        }
    }

    /// The offset with the largest stride that covers both.
    pub fn join(self, other: Self) -> Self {
        Self {
            stride: gcd(gcd(self.stride, other.stride), self.first.abs_diff(other.first)),
            ..self
        }
    }

    /// How many low bits are surely zero.
    pub fn zero_bits(self) -> u32 {
        (self.first as u64 | self.stride).trailing_zeros()
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// What an offset is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    /// The value is a plain number. If it is known, it may be an address in the file.
    Zero,
    /// The value is an address in the file plus an index.
    Image,
    /// The CFA.
    Frame,
    /// The stack, where the instruction of this index aligned it or made room on it.
    Stack(u32),
    /// The thread pointer.
    Thread,
    /// The binary's block of thread-local variables.
    Block,
    /// The distance from the thread pointer to that block.
    BlockDistance,
    /// A variable of another binary.
    Import(ImportId),
}

impl Base {
    /// The stack pointer that is found before an instruction, where nothing is known of it. The
    /// complement keeps it apart from one that the instruction itself makes.
    pub fn stack_before(step: usize) -> Self {
        Self::Stack(!(step as u32))
    }

    pub fn is_stack(self) -> bool {
        matches!(self, Self::Frame | Self::Stack(_))
    }
}

/// A pointer to `offset` bytes into a value of some type, or into an array of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub target: TypeId,
    pub offset: Offset,
}

impl Pointer {
    pub fn to(target: TypeId) -> Self {
        Self { target, offset: Offset::exactly(0) }
    }

    pub fn plus(self, amount: i64) -> Self {
        Self { offset: self.offset.plus(amount), ..self }
    }
}

/// Where a value came into being. Copies of it, moved by a constant or not, share the origin, so
/// that what the debug information says of one is learned of all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// In this register, as the caller left it.
    Entry(u16),
    /// In this register, by the instruction of this index.
    Instruction(u32, u16),
    /// In this register, where paths meet at the block of this index.
    Join(u32, u16),
    Untraced,
}

impl Origin {
    /// A value that is found in a register before an instruction. The complement keeps it apart
    /// from one that the instruction itself writes there.
    pub fn before(step: usize, column: u16) -> Self {
        Self::Instruction(step as u32, !column)
    }
}

/// A value as a base plus an offset, as a typed pointer, and as its origin plus a constant. Each of
/// the three may be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub base: Base,
    pub offset: Offset,
    pub pointer: Option<Pointer>,
    pub origin: Origin,
    /// What has been added since its origin.
    pub moved: i64,
    /// It is this many times another value, plus a constant. Compilers multiply in steps, as in
    /// `x + 4 * x`, and the stride of the sum shows only if both terms are known to be of `x`.
    pub multiple: Option<(Origin, i64)>,
}

impl Value {
    pub const UNKNOWN: Self = Self::at(Base::Zero, Offset::ANY);

    pub const fn at(base: Base, offset: Offset) -> Self {
        Self { base, offset, pointer: None, origin: Origin::Untraced, moved: 0, multiple: None }
    }

    pub const fn exactly(base: Base, offset: i64) -> Self {
        Self::at(base, Offset::exactly(offset))
    }

    pub const fn number(number: i64) -> Self {
        Self::exactly(Base::Zero, number)
    }

    /// Some multiple of two to this power.
    pub fn aligned(bits: u32) -> Self {
        Self::at(Base::Zero, Offset { first: 0, stride: 1 << bits.min(62) })
    }

    pub fn as_number(&self) -> Option<i64> {
        self.offset.exact().filter(|_| self.base == Base::Zero)
    }

    /// The stack slot that it is the address of.
    pub fn as_slot(&self) -> Option<(Base, i64)> {
        if !self.base.is_stack() {
            return None;
        }
        Some((self.base, self.offset.exact()?))
    }

    pub fn is_any_number(&self) -> bool {
        self.base == Base::Zero && self.offset.stride == 1
    }

    pub fn plus(self, amount: i64) -> Self {
        let sum = Self {
            offset: self.offset.plus(amount),
            pointer: self.pointer.map(|pointer| pointer.plus(amount)),
            moved: self.moved.wrapping_add(amount),
            ..self
        };
        sum.clamped()
    }

    /// An unknown index counts from 0, and no lower: `digit - '0'` is not before its table.
    pub fn clamped(self) -> Self {
        let is_below = self.is_any_number() && self.offset.first < 0;
        if is_below { Self { offset: Offset::ANY, ..self } } else { self }
    }

    /// The product, which is a plain number whatever the value was.
    pub fn times(&self, factor: i64) -> Self {
        let multiple =
            self.as_multiple().and_then(|(origin, own)| Some((origin, own.checked_mul(factor)?)));
        Self { multiple, ..Self::at(Base::Zero, self.offset.times(factor)) }
    }

    pub fn sum_of_numbers(&self, other: &Self) -> Self {
        for (value, constant) in [(self, other), (other, self)] {
            if let Some(constant) = constant.as_number() {
                return value.plus(constant);
            }
        }
        let offset = self.offset.sum(other.offset);
        let of_one_origin = || {
            let ((origin, one), (same, another)) = self.as_multiple().zip(other.as_multiple())?;
            let factor = one.checked_add(another).filter(|_| origin == same)?;
            let stride = self
                .offset
                .stride
                .checked_div(one.unsigned_abs())?
                .checked_mul(factor.unsigned_abs())?;
            let sum = Self::at(Base::Zero, Offset { stride, ..offset });
            (stride != 0).then_some(Self { multiple: Some((origin, factor)), ..sum })
        };
        of_one_origin().unwrap_or(Self::at(Base::Zero, offset)).clamped()
    }

    fn as_multiple(&self) -> Option<(Origin, i64)> {
        match self.multiple {
            None if self.origin != Origin::Untraced => Some((self.origin, 1)),
            multiple => multiple,
        }
    }

    /// How far it lies past `start`, if the two are related.
    pub fn past(&self, start: &Self) -> Option<Offset> {
        if self.origin == start.origin && self.origin != Origin::Untraced {
            return Some(Offset::exactly(self.moved.wrapping_sub(start.moved)));
        }
        if self.base != start.base || self.base == Base::Zero {
            return None;
        }
        Some(self.offset.minus(start.offset.exact()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_covers_both_sides_and_then_stays() {
        let mut random = fastrand::Rng::with_seed(6);
        let covers =
            |all: Offset, number: i64| number.abs_diff(all.first).is_multiple_of(all.stride);
        for _ in 0..1000 {
            let [a, b] =
                [(); 2].map(|()| Offset { first: random.i64(-99..99), stride: random.u64(..50) });
            let joined = a.join(b);
            for side in [a, b] {
                assert!(covers(joined, side.first + 3 * side.stride as i64));
                assert_eq!(joined.join(side), joined);
            }
        }
    }
}

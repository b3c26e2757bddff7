//! Instructions, reduced to operations that suit every architecture.
// The non-exhaustive wrapper expands to impls inside constants, and to undocumented items.
#![allow(non_local_definitions, missing_docs)]

use crate::Column;
use abi_stable::StableAbi;
use abi_stable::std_types::{RNone, ROption, RSome, RString};

/// `base + index * scale + offset`. An address relative to the instruction is given as a constant.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum {
    /// A register that is added as it is.
    pub base: ROption<Column>,
    /// A register that is scaled.
    pub index: ROption<Column>,
    /// The index's factor; negative for a subtraction.
    pub scale: i32,
    /// The constant.
    pub offset: i64,
}

impl Sum {
    /// A number, or an address in the file.
    pub const fn constant(offset: i64) -> Self {
        Self { base: RNone, index: RNone, scale: 0, offset }
    }

    /// A register plus a constant.
    pub const fn register(base: Column, offset: i64) -> Self {
        Self { base: RSome(base), ..Self::constant(offset) }
    }

    /// This sum plus `index * scale`.
    pub const fn indexed(self, index: Column, scale: i32) -> Self {
        Self { index: RSome(index), scale, ..self }
    }
}

/// Columns that stand for no register. They carry a value from one operation of an instruction to
/// a later one, and mean nothing after it.
pub const SCRATCH: [Column; 2] = [126, 127];

/// What [`Operation::Combine`] computes. Later versions may add values.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operator(pub u8);

impl Operator {
    /// The bits that are set in both.
    pub const AND: Self = Self(0);
    /// The bits that are set in one or both.
    pub const OR: Self = Self(1);
    /// The product.
    pub const MULTIPLY: Self = Self(2);
    /// One or the other, as a conditional move chooses.
    pub const EITHER: Self = Self(3);
    /// The bits that are set in just one.
    pub const XOR: Self = Self(4);
}

/// One effect of an instruction. Each sees the registers as the operation before it left them.
#[repr(u8)]
#[non_exhaustive]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
#[sabi(kind(WithNonExhaustive(size = [u64; 8], align = u64, traits(Debug, Clone, PartialEq))))]
pub enum Operation {
    /// Anything may have happened to any register. Also what a host makes of an operation that is
    /// newer than itself.
    Unknown,
    /// A move, an addition, a constant or a formed address.
    Set { to: Column, value: Sum },
    /// The register gets a value that no other operation describes.
    Clobber { register: Column },
    /// Reads `size` bytes, into an integer register if `to` is given. A size of 0 is unknown.
    Load { to: ROption<Column>, address: Sum, size: u16 },
    /// Writes `size` bytes, from an integer register if `from` is given. A size of 0 is unknown.
    Store { from: ROption<Column>, address: Sum, size: u16 },
    /// Calls `target`, and comes back with the registers that the ABI does not preserve lost.
    /// An unknown target is `RNone`.
    Call { target: ROption<Sum> },
    /// Goes to `target`: a constant if the branch is direct, a register for a return or a computed
    /// jump, and `RNone` if it is read from memory.
    Branch { target: ROption<Sum> },
    /// Execution does not go on from here: a trap or an undefined instruction.
    Stop,
    /// Arithmetic that is no sum. To take it for a clobber of `to` is always safe.
    Combine { to: Column, operator: Operator, left: Column, right: Sum },
    /// Enters the kernel. The registers that it changes follow as clobbers.
    SystemCall { number: Sum },
}

/// A decoded instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instruction {
    /// Its size in bytes.
    pub length: u8,
    /// Whether it may do nothing: a conditional branch, or a predicated instruction.
    pub conditional: bool,
    /// Whether the next instruction runs before this one's call or branch takes effect.
    pub has_delay_slot: bool,
    /// Whether that next instruction is skipped when the branch is not taken.
    pub annuls_delay_slot: bool,
    /// What it does, in order. Empty if it touches no integer register and no memory.
    pub operations: Vec<Operation>,
}

/// An instruction as an assembler would take it.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, PartialEq, Eq)]
pub struct Disassembly {
    /// Its size in bytes.
    pub length: u8,
    /// Its mnemonic, then a space and any operands.
    pub text: RString,
}

//! The interface between xunwind and an architecture plugin.
//!
//! A plugin implements [`Architecture`] and names it in [`export_plugin!`]. Most of it is a data
//! [`Sheet`] and [`Facts`]; the hooks are for what data cannot say.
//!
//! A *slot* is a register's number in a perf sample, and a *column* its DWARF number. Addresses are
//! those stated in the ELF file, never those of a running process.
#![deny(missing_docs)]

mod architecture;
pub mod boundary;
mod core_file;
mod facts;
mod hotspot;
mod image;
mod instruction;
mod rule;
mod sample;
mod sheet;
mod ucontext;

pub use abi_stable::std_types::{RBox, RNone, ROption, RSlice, RSome, RStr, RString, RVec};
pub use architecture::{Architecture, CallSite, Code, RuleQuery, Site, Stage};
pub use core_file::{
    CoreLayout, CoreRegister, DebugTag, FloatRegister, NoteField, OtherProgramCounter, SingleFormat,
};
pub use facts::{Facts, InferredRegister, KernelPage, Leb128Opcode, UserStackPointer};
pub use hotspot::HotSpotFrames;
pub use image::{Function, Image, ImageView, NoImage, RawSymbol, Relocation, Section, Stub};
pub use instruction::{Disassembly, Instruction, Operation, Operator, SCRATCH, Sum};
pub use rule::{Evidence, Guard, Recovery, Rule, Value};
pub use sample::{Registers, SampledState, Seed};
pub use sheet::{
    Abi, CallingConvention, CfiOpcode, ColumnAlias, Compat, DataModel, ElfKind, GlobalPointer,
    Layout, Register, Sheet, SlotAlias, ThreadLocals,
};
pub use ucontext::{UcontextLayout, UcontextRegister};

/// A DWARF register number.
pub type Column = u16;

/// Reads an unsigned integer of `size` bytes, at most 8, from the start of `bytes`.
#[inline]
pub fn read_uint(bytes: &[u8], size: usize, big_endian: bool) -> Option<u64> {
    let append = |value: u64, &byte| value << 8 | u64::from(byte);
    // A copy of a length that is not fixed would be a call.
    Some(match (bytes.get(..size).filter(|_| size <= 8)?, big_endian) {
        (word, true) if let Ok(word) = word.try_into() => u64::from_be_bytes(word),
        (word, false) if let Ok(word) = word.try_into() => u64::from_le_bytes(word),
        (bytes, true) => bytes.iter().fold(0, append),
        (bytes, false) => bytes.iter().rfold(0, append),
    })
}

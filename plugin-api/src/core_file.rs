//! What is particular to an ABI in a core file, and in a process that ptrace has stopped.

use crate::{Abi, Column};
use abi_stable::StableAbi;
use abi_stable::std_types::RVec;

/// One form of the `NT_PRSTATUS` note. The host chooses among an ABI's forms by size.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct CoreLayout {
    /// The size of the note's contents, a `struct elf_prstatus`.
    pub prstatus_size: u16,
    /// The offset of `pr_pid` in it.
    pub pid_offset: u16,
    /// The offset of `pr_reg` in it.
    pub registers_offset: u16,
    /// The size of `pr_reg`, which is also what `PTRACE_GETREGSET` returns.
    pub registers_size: u16,
    /// The program counter.
    pub pc: NoteField,
    /// The other registers that an unwind starts from.
    pub registers: RVec<CoreRegister>,
}

impl CoreLayout {
    /// The usual form, in which `pr_reg` is an array of `count` registers and the program counter
    /// has the index `pc`. [`with`](Self::with) adds the others.
    pub fn new(abi: &Abi, count: u16, pc: u16) -> Self {
        let (pid_offset, registers_offset) = if abi.elf.is_64 { (32, 112) } else { (24, 72) };
        let word = u16::from(abi.register_size);
        let registers_size = count * word;
        Self {
            // `pr_fpvalid` comes last.
            prstatus_size: (registers_offset + registers_size + 4).next_multiple_of(word),
            pid_offset,
            registers_offset,
            registers_size,
            pc: NoteField {
                note: NoteField::NT_PRSTATUS,
                offset: pc * word,
                size: abi.register_size,
            },
            registers: RVec::new(),
        }
    }

    /// Adds registers that follow each other in `pr_reg`, from the index `first` on.
    pub fn with(mut self, first: u16, columns: impl IntoIterator<Item = Column>) -> Self {
        for (column, index) in columns.into_iter().zip(first..) {
            let field = NoteField { offset: index * u16::from(self.pc.size), ..self.pc };
            self.registers.push(CoreRegister { column, field });
        }
        self
    }
}

/// An integer in one of a thread's notes, in the file's byte order.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoteField {
    /// The note's type, such as [`Self::NT_PRSTATUS`].
    pub note: u32,
    /// The offset in the note's contents. In `NT_PRSTATUS` it counts from `pr_reg`.
    pub offset: u16,
    /// The size in bytes, at most 8.
    pub size: u8,
}

impl NoteField {
    /// The note that holds the general registers.
    pub const NT_PRSTATUS: u32 = 1;
}

/// Where a thread's program counter lies in a particular state, such as in a system call.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct OtherProgramCounter {
    /// The register that shows the state.
    pub status: NoteField,
    /// The bits of it that count.
    pub mask: u64,
    /// Their value in that state.
    pub value: u64,
    /// The program counter then.
    pub pc: NoteField,
}

/// Where a register lies.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct CoreRegister {
    /// The register.
    pub column: Column,
    /// Its value.
    pub field: NoteField,
}

/// A floating-point or vector register in one of a thread's notes.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct FloatRegister {
    /// Its DWARF number, which may be above those of [`Registers`](crate::Registers).
    pub column: Column,
    /// The note's type.
    pub note: u32,
    /// The offset in the note of the integer that holds it, in the file's byte order.
    pub offset: u16,
    /// The size of that integer in bytes, at most 16.
    pub slot_size: u8,
    /// The byte of the integer at which the register starts, from the least significant. It is not
    /// 0 where two registers are the halves of a larger one.
    pub first_byte: u8,
    /// Its size in bytes.
    pub size: u8,
    /// How many of its least significant bytes a callee preserves. CFI saves just those.
    pub preserved_size: u8,
    /// How it holds a `float`.
    pub single: SingleFormat,
}

impl FloatRegister {
    /// The usual note of floating-point registers.
    pub const NT_FPREGSET: u32 = 2;

    /// Registers of `size` bytes that follow each other in a note from `offset` on. A callee
    /// preserves none of them, and a `float` is in the low bits.
    pub fn bank(
        note: u32,
        offset: u16,
        size: u8,
        columns: impl IntoIterator<Item = Column>,
    ) -> impl Iterator<Item = Self> {
        columns.into_iter().zip(0..).map(move |(column, index)| Self {
            column,
            note,
            offset: offset + index * u16::from(size),
            slot_size: size,
            first_byte: 0,
            size,
            preserved_size: 0,
            single: SingleFormat::LOW_BITS,
        })
    }

    /// The same register, of which a callee preserves up to 8 bytes if `condition` holds.
    pub fn preserved_if(self, condition: bool) -> Self {
        Self { preserved_size: if condition { self.size.min(8) } else { 0 }, ..self }
    }
}

/// How a register of 8 bytes or more holds a number of single precision.
#[repr(transparent)]
#[derive(StableAbi, Clone, Copy, Debug, PartialEq, Eq)]
pub struct SingleFormat(u8);

impl SingleFormat {
    /// In its least significant 32 bits.
    pub const LOW_BITS: Self = Self(0);
    /// In the more significant half of 64 bits.
    pub const HIGH_BITS: Self = Self(1);
    /// Converted to double precision.
    pub const AS_DOUBLE: Self = Self(2);
}

/// An entry of the executable's dynamic section that locates a word, which points to `r_debug`.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct DebugTag {
    /// Its `d_tag`.
    pub tag: u64,
    /// Whether its value counts from the entry's own address, and is not the word's address.
    pub is_relative: bool,
}

//! The data that describes an architecture. The host copies it once.

use crate::{Column, Recovery, Rule};
use abi_stable::StableAbi;
use abi_stable::std_types::{ROption, RString, RVec};

/// Everything that a plugin says about its architecture without being asked.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct Sheet {
    /// The family's short name, as in the registry.
    pub name: RString,
    /// The ABIs served. The first whose [`Abi::elf`] matches a binary is used.
    pub abis: RVec<Abi>,
    /// Tasks of other families that this family's kernel runs.
    pub compat: RVec<Compat>,
}

/// The ELF files that belong to an ABI. Either byte order matches.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct ElfKind {
    /// The `e_machine` values.
    pub machines: RVec<u16>,
    /// `ELFCLASS64` rather than `ELFCLASS32`.
    pub is_64: bool,
    /// The bits of `e_flags` that tell this ABI from its siblings.
    pub flags_mask: u32,
    /// The value of those bits.
    pub flags: u32,
}

impl ElfKind {
    /// Files of these machines and this class, whatever their flags.
    pub fn new(machines: &[u16], is_64: bool) -> Self {
        Self { machines: machines.into(), is_64, flags_mask: 0, flags: 0 }
    }

    /// Only the files whose `e_flags & mask` is `flags`.
    pub fn with_flags(self, mask: u32, flags: u32) -> Self {
        Self { flags_mask: mask, flags, ..self }
    }

    /// Whether a file with this header belongs to the ABI.
    pub fn matches(&self, machine: u16, is_64: bool, flags: u32) -> bool {
        self.machines.contains(&machine)
            && self.is_64 == is_64
            && flags & self.flags_mask == self.flags
    }
}

/// One way of laying out frames and numbering registers, such as x86-64, x32 or i386.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct Abi {
    /// The name shown to users.
    pub name: RString,
    /// Its binaries. The class also gives the size of a pointer.
    pub elf: ElfKind,
    /// Bytes in a register as saved on the stack: 4 or 8.
    pub register_size: u8,
    /// How kernels lay out a sample's registers. Nearly always there is one.
    pub layouts: RVec<Layout>,
    /// The stack pointer.
    pub sp_column: Column,
    /// The link register. Where calls push, the column in which CFI keeps the return address, which
    /// the program counter then seeds.
    pub return_column: Column,
    /// Added to the CFA to give the caller's stack pointer, when no rule recovers it.
    pub sp_from_cfa: i64,
    /// Added to the stack pointer to give the address of the stack's top.
    pub stack_bias: i64,
    /// Added to a stored return address to give the address at which the caller resumes.
    pub return_offset: i64,
    /// Masks that strip what is not address from a code pointer: mode bits, signatures. The first
    /// that gives executable memory is used. None means that all the pointer's bits count.
    pub code_masks: RVec<u64>,
    /// Whether a register that CFI places below the stack pointer has been popped, and so holds
    /// the caller's value again. Otherwise it is unknown, since the dump starts at the pointer.
    pub popped_below_sp: bool,
    /// Vendor CFI opcodes, beyond `GNU_args_size` and `GNU_negative_offset_extended`.
    pub cfi_opcodes: RVec<CfiOpcode>,
    /// Columns that `.debug_frame` numbers differently from `.eh_frame`.
    pub debug_frame_aliases: RVec<ColumnAlias>,
    /// The frame-pointer chain, tried last in generated code. It skips the caller of a sample that has
    /// no frame: for those, offer a rule with [`crate::Evidence::LINK_REGISTER`], which the host weighs.
    /// Where the code cannot be read, a rule with [`crate::Evidence::STUB`] holds in the shortest functions only.
    pub frame_pointer: ROption<Rule>,
    /// Whether the kernel puts the link register second in the user call chains that it records.
    pub recorded_chain_has_link: bool,
    /// Symbols that start with one of these mark code or data and name nothing, such as `$t`.
    pub marker_prefixes: RVec<RString>,
    /// Whether bit 0 of a function symbol selects an instruction set and is not address.
    pub symbols_have_mode_bit: bool,
    /// A section of function descriptors, each of which starts with the function's address.
    pub descriptor_section: ROption<RString>,
    /// What calls do to registers.
    pub calls: CallingConvention,
    /// How code reaches variables. Only data-type profiling asks.
    pub data: DataModel,
}

impl Abi {
    /// Bytes in a pointer.
    pub fn pointer_size(&self) -> u8 {
        if self.elf.is_64 { 8 } else { 4 }
    }

    /// The layout of samples that were recorded with this register mask.
    pub fn layout_for(&self, mask: u64) -> Option<&Layout> {
        let told = self.layouts.iter().find(|layout| layout.telltale_mask & mask != 0);
        told.or(self.layouts.first())
    }
}

/// The registers of a perf sample.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct Layout {
    /// Tells it from the ABI's other layouts. Empty if there are none.
    pub name: RString,
    /// Every slot that has a name.
    pub registers: RVec<Register>,
    /// The slots that perf asks for by default.
    pub full_mask: u64,
    /// The fewest slots that unwind ordinary frames.
    pub minimal_mask: u64,
    /// The stack pointer's slot.
    pub sp_slot: u8,
    /// The program counter's slot.
    pub pc_slot: u8,
    /// The first layout with one of these slots in the recording's mask is used, else the first.
    pub telltale_mask: u64,
}

/// One slot of a sample.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct Register {
    /// Its bit in the register mask.
    pub slot: u8,
    /// Its name in `perf record --user-regs`.
    pub name: RString,
    /// The column that it seeds, if any.
    pub column: ROption<Column>,
}

impl Register {
    /// A slot that seeds `column`, or nothing if that is `None`.
    pub fn new(slot: u8, name: &str, column: impl Into<Option<Column>>) -> Self {
        Self { slot, name: name.into(), column: column.into().into() }
    }

    /// Consecutive slots, named in `names` with spaces between, that seed consecutive columns.
    pub fn run(slot: u8, names: &str, column: Option<Column>) -> impl Iterator<Item = Self> {
        names.split_whitespace().zip(0u8..).map(move |(name, n)| {
            Self::new(slot + n, name, column.map(|first| first + Column::from(n)))
        })
    }
}

/// A vendor's CFI opcode. With no advance and no recoveries, it is skipped.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct CfiOpcode {
    /// The opcode's byte.
    pub opcode: u8,
    /// The size of an operand that advances the location, or 0 if there is no operand.
    pub advance_size: u8,
    /// The register rules that it sets.
    pub recoveries: RVec<Recovery>,
}

/// Another number for a column.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct ColumnAlias {
    /// The number in the section.
    pub alias: Column,
    /// The number everywhere else.
    pub column: Column,
}

/// 32-bit tasks of another family. That family's plugin unwinds them.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct Compat {
    /// The tasks' `e_machine`.
    pub machine: u16,
    /// Where their registers lie among this kernel's slots. A register may lie in several.
    pub slots: RVec<SlotAlias>,
}

/// Where a compat task's register lies.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct SlotAlias {
    /// The slot in the sample.
    pub kernel_slot: u8,
    /// The slot in the layout of the task's own family.
    pub task_slot: u8,
}

/// What calls do to registers.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct CallingConvention {
    /// The registers that a callee preserves, besides the stack pointer.
    pub preserved: RVec<Column>,
    /// The registers that carry integer and pointer arguments, in order.
    pub arguments: RVec<Column>,
    /// The register that carries a pointer result.
    pub result: ROption<Column>,
}

/// How code reaches variables that are not on the stack.
#[repr(C)]
#[derive(StableAbi, Clone, Debug, Default)]
pub struct DataModel {
    /// A register that points into the binary's data throughout its code.
    pub global_pointer: ROption<GlobalPointer>,
    /// A register that holds a function's own address at its first instruction.
    pub entry_address_column: ROption<Column>,
    /// The relocation types that write an address: the addend, plus the symbol's if there is one.
    pub address_relocations: RVec<u32>,
    /// Where thread-local variables lie.
    pub thread_locals: ROption<ThreadLocals>,
}

/// A register that points at a fixed distance from the start of a section.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct GlobalPointer {
    /// The register.
    pub column: Column,
    /// The section's name.
    pub section: RString,
    /// The distance.
    pub offset: i64,
}

/// The layout of thread-local storage.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug, Default)]
pub struct ThreadLocals {
    /// The thread pointer, as the decoder names it.
    pub pointer_column: Column,
    /// Whether the executable's block ends at the thread pointer. Otherwise it comes after it.
    pub below_pointer: bool,
    /// The bytes that precede a block after the pointer. They are rounded up to its alignment.
    pub control_block_size: u64,
    /// How far the thread pointer lies past the place that those two rules give it.
    pub pointer_bias: i64,
    /// What `__tls_get_addr` adds to the offset that it is given.
    pub module_bias: i64,
    /// The relocation type that writes a variable's offset from the thread pointer.
    pub offset_relocation: u32,
    /// The relocation type that writes the first word of `__tls_get_addr`'s argument.
    pub module_relocation: u32,
    /// The relocation type of a descriptor, whose function returns the offset from the pointer.
    pub descriptor_relocation: ROption<u32>,
}

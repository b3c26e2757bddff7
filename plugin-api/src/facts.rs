//! The data about an ABI that came after version 1.0, in a table that can grow.
// The non-exhaustive wrapper expands to impls inside constants, and to unused and undocumented items.
#![allow(non_local_definitions, missing_docs, dead_code)]

use crate::{
    Column, CoreLayout, DebugTag, FloatRegister, HotSpotFrames, OtherProgramCounter, UcontextLayout,
};
use abi_stable::StableAbi;
use abi_stable::nonexhaustive_enum::{NonExhaustive, NonExhaustiveFor};
use abi_stable::std_types::{RBox, RNone, ROption, RString, RVec};

/// Declares [`Facts`], and the form in which it crosses the boundary: a list with an entry for each
/// field. The receiver skips the entries that it does not know, and keeps the default of those that
/// are absent. A minor version may therefore append a field, of at most 128 bytes.
macro_rules! facts {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $default:expr,)*) => {
        /// More data about an [`Abi`](crate::Abi). Later versions may add fields, so end a literal
        /// with `..Facts::default()`. A plugin for version 1.0 gets the defaults.
        #[derive(Clone, Debug)]
        pub struct Facts {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for Facts {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        /// One field of [`Facts`] on its way across the boundary.
        #[repr(u8)]
        #[non_exhaustive]
        #[derive(StableAbi, Clone)]
        #[sabi(kind(WithNonExhaustive(size = [u64; 17], align = u64, traits(Clone))))]
        #[allow(non_camel_case_types, reason = "the names of the fields")]
        pub enum Fact {
            $($field($type),)*
        }

        impl From<Facts> for StableFacts {
            fn from(facts: Facts) -> Self {
                Self([$(Fact::$field(facts.$field),)*].into_iter().map(NonExhaustive::new).collect())
            }
        }

        impl From<StableFacts> for Facts {
            fn from(stable: StableFacts) -> Self {
                let mut facts = Self::default();
                for fact in stable.0.iter().filter_map(|fact| fact.as_enum().ok()) {
                    match fact.clone() {
                        $(Fact::$field(value) => facts.$field = value,)*
                    }
                }
                facts
            }
        }
    };
}

/// [`Facts`] on their way across the boundary.
#[repr(C)]
#[derive(StableAbi)]
pub struct StableFacts(RVec<NonExhaustiveFor<Fact>>);

facts! {
    /// Vendor CFI opcodes that have LEB128 operands.
    leb128_opcodes: RVec<Leb128Opcode> = RVec::new(),
    /// Registers that CFI reads, that a sample may lack, and that have few possible values.
    inferred_registers: RVec<InferredRegister> = RVec::new(),
    /// The sections of the unwind tables that only the plugin reads, such as `.ARM.exidx`.
    unwind_sections: RVec<RString> = RVec::new(),

    /// The size of a branch that has a delay slot, or 0 if none has.
    delayed_branch_size: u8 = 4,
    /// An upper bound on Go's `PCQuantum`. A goroutine's first return address lies that far into
    /// `runtime.goexit`, after no call.
    pc_quantum: u8 = 4,
    /// A link register that points at most this many bytes before a sample is left over from the
    /// function's own call, or from the return to a signal trampoline.
    stale_link_distance: u8 = 12,
    /// Whether an `_Unwind_Resume` without CFI hands its saved registers to the unwinder, which
    /// overwrites them at once, as under arm's exception-handling ABI.
    resume_overwrites_saved_registers: bool = true,

    /// The forms of a thread's registers in a core file or from ptrace. None rules out both.
    core_layouts: RVec<CoreLayout> = RVec::new(),
    /// The names of signals 1, 2 and so on, such as `SIGHUP`. None means the generic numbering.
    signal_names: RVec<RString> = RVec::new(),
    /// Whether `si_code` comes before `si_errno` in a `siginfo`.
    siginfo_code_is_first: bool = false,
    /// The register in which Go code keeps `g`, the running goroutine.
    goroutine_column: ROption<Column> = RNone,
    /// The dynamic tags that lead to the loader's `r_debug`, besides `DT_DEBUG`.
    debug_tags: RVec<DebugTag> = RVec::new(),

    /// Where a kernel of this ABI keeps a task's stack pointer, for BPF programs to read.
    user_stack_pointer: ROption<UserStackPointer> = RNone,
    /// The offset in that kernel's `struct pt_regs` of the register that `goroutine_column` names.
    goroutine_offset: ROption<u16> = RNone,
    /// Whether the user call chain that the kernel records is right wherever the code keeps frame
    /// pointers.
    kernel_chain_is_reliable: bool = false,
    /// The slots for which no perf has a name, so that `--user-regs` cannot ask for them.
    unnamed_slots: u64 = 0,
    /// A sentence on the perf or the kernel that recording needs, for `xunwind plugins show`.
    recording_note: RString = RString::new(),

    /// Since 1.2. The floating-point and vector registers that variables may lie in.
    float_registers: RVec<FloatRegister> = RVec::new(),
    /// Since 1.2. The alignment of a 64-bit integer in a C structure, for reading an interpreter's.
    wide_alignment: u8 = 8,
    /// Since 1.2. None rules out Java's frames.
    hotspot: ROption<RBox<HotSpotFrames>> = RNone,
    /// Since 1.2. None rules out taking a thread's registers from a signal handler's context.
    ucontext: ROption<UcontextLayout> = RNone,
    /// Since 1.2. Whether a callee's frame lies at higher addresses than its caller's.
    stack_grows_up: bool = false,
    /// Since 1.2. The code that the kernel gives every process without a mapping of a file, such as a
    /// gateway page. The plugin is asked about it with [`Code::MISSING_VDSO`](crate::Code).
    kernel_pages: RVec<KernelPage> = RVec::new(),
    /// Since 1.2. The states in which a thread's program counter is not where its core layout says.
    /// The first that holds is used.
    other_program_counters: RVec<OtherProgramCounter> = RVec::new(),
    /// Since 1.2. Whether a kernel may give every thread in a core the stack pointer of the one that
    /// dumps it. A stack pointer that repeats the first thread's is then unknown.
    cores_repeat_stack_pointer: bool = false,
}

/// A vendor's CFI opcode that does not bear on unwinding, and is skipped with its operands.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct Leb128Opcode {
    /// The opcode's byte.
    pub opcode: u8,
    /// How many LEB128 numbers follow it, signed or not.
    pub operands: u8,
}

/// A register such as a vector length. The host tries each value, and takes one only if it alone
/// gives a valid caller.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct InferredRegister {
    /// Its DWARF number, which may be above those of [`Registers`](crate::Registers).
    pub column: Column,
    /// Its name in the ABI.
    pub name: RString,
    /// Every value that it can have.
    pub values: RVec<u64>,
}

/// The place of the user stack pointer in the kernel's `struct pt_regs`.
#[repr(C)]
#[derive(StableAbi, Clone, Copy, Debug)]
pub struct UserStackPointer {
    /// The offset in bytes of a word of [`Abi::register_size`](crate::Abi::register_size).
    pub offset: u16,
    /// The same for a 32-bit task, if the kernel keeps that one's elsewhere.
    pub compat_offset: ROption<u16>,
}

/// Code of the kernel's at a fixed address in every process.
#[repr(C)]
#[derive(StableAbi, Clone, Debug)]
pub struct KernelPage {
    /// The address of its first instruction.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Its name in stacks, in brackets, such as `[gateway]`.
    pub name: RString,
}

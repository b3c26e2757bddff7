//! What a source says about itself before its first sample.

mod archive;
pub mod attachments;
pub mod embedded;
pub mod header;
pub mod language_frames;
pub mod overview;
pub mod rotated;
pub mod stored;

pub use archive::Archive;
pub use attachments::Attachments;
pub use stored::StoredFiles;

/// The machine that ran the code, and what came with the input.
#[derive(Clone, Default)]
pub struct Description {
    /// The kernel's `uname -m`.
    pub uname: Option<String>,
    /// The `e_machine` and `e_flags` of a program that ran there, which may be a compat task.
    pub elf_machine: Option<(u16, u32)>,
    pub big_endian: bool,
    /// Whether its times are `CLOCK_MONOTONIC`, as those of a jitdump are.
    pub has_monotonic_times: bool,
    pub attachments: Attachments,
}

/// Something that was sampled.
#[derive(Clone, Debug)]
pub struct EventInfo {
    pub name: String,
    /// `None` if its samples have only their own address.
    pub call_graph: Option<CallGraph>,
    /// Whether a sample's address is that of the instruction which caused it. Otherwise an interrupt
    /// came later, and stopped before that address.
    pub is_precise: bool,
    /// Whether it is a thread's leaving the CPU.
    pub is_context_switch: bool,
    /// Whether a processor's counter raises it.
    pub is_hardware: bool,
}

/// What samples hold of their callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// Registers, and up to this many bytes of the stack.
    Dwarf { dump_size: u32 },
    /// The kernel's frame-pointer chain.
    FramePointers,
    /// The processor's own record of calls.
    BranchRecords,
    /// The chain that an unwinder made.
    Unwound,
}

/// As `perf record --call-graph` spells it.
impl std::fmt::Display for CallGraph {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Dwarf { dump_size } => write!(out, "dwarf,{dump_size}"),
            Self::FramePointers => out.write_str("fp"),
            Self::BranchRecords => out.write_str("lbr"),
            Self::Unwound => out.write_str("unwound"),
        }
    }
}

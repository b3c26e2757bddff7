//! Where samples come from. Every source gives the same things: a [`Description`] of itself,
//! [`Change`]s to its processes, and [`Sample`]s.

pub mod archive;
mod attachments;
mod change;
mod description;
pub mod filter;
pub mod jitdump;
#[allow(dead_code, reason = "its users are on their way")]
pub mod kept;
pub mod overview;
pub mod perf;
#[allow(dead_code, reason = "its users are on their way")]
pub mod process;
#[allow(dead_code, reason = "its users are on their way")]
mod region;
mod sample;

pub use attachments::Attachments;
pub use change::{Change, DeclaredBuildId, Mmap};
pub use description::{CallGraph, Description, EventInfo};
pub use kept::KeptFiles;
pub use region::Region;
pub use sample::{
    ChainKind, DwarfRegisters, KernelFrame, Memory, Mode, RecordedChain, Sample, SlotRegisters,
    UserMemory, UserRegisters,
};

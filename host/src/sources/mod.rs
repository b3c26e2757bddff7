//! Where samples come from. Every source gives the same things: a [`Description`] of itself,
//! [`Change`]s to its processes, and [`Sample`]s.

pub mod archive;
pub mod attachments;
mod change;
pub mod core;
mod description;
pub mod embedded;
pub mod filter;
pub mod jitdump;
pub mod kept;
pub mod overview;
pub mod perf;
pub mod process;
#[cfg(feature = "recorder")]
pub mod recorder;
mod region;
mod sample;
pub mod snapshot;
pub mod switches;

pub use attachments::Attachments;
pub use change::{Change, DeclaredBuildId, Inode, Mmap};
pub use description::{CallGraph, Description, EventInfo};
pub use kept::KeptFiles;
pub use region::Region;
pub use sample::{
    ChainKind, DwarfRegisters, FIRST_FAKE_TIME, KernelFrame, Memory, Mode, RecordedChain, Sample,
    SlotRegisters, UserMemory, UserRegisters,
};

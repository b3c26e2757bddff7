//! What happens to processes between their samples.

use crate::address::ProcessAddress;
use crate::build_id::BuildId;
use crate::sample::Mode;
use std::ops::Range;

pub struct Mmap<'a> {
    pub pid: u32,
    pub mode: Mode,
    pub start: u64,
    pub size: u64,
    pub offset: u64,
    pub is_code: bool,
    pub build_id: Option<BuildId>,
    pub inode: Inode,
    /// Whether simpleperf made it up, for JIT code whose symbols have absolute addresses.
    pub is_symbol_file: bool,
    /// Tells apart what stands under one name at different times, where the caller can see that.
    pub version: u64,
    pub name: &'a [u8],
}

impl<'a> Mmap<'a> {
    /// User code from the start of the file `name`, about which nothing more is known.
    pub fn code(pid: u32, range: Range<ProcessAddress>, name: &'a [u8]) -> Self {
        Self {
            pid,
            mode: Mode::User,
            start: range.start.0,
            size: range.end.0.saturating_sub(range.start.0),
            offset: 0,
            is_code: true,
            build_id: None,
            inode: Inode::default(),
            is_symbol_file: false,
            version: 0,
            name,
        }
    }
}

/// A mapped file's inode. Each part is 0 if it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inode {
    pub number: u64,
    /// Tells apart the files that have had this number.
    pub generation: u64,
}

/// The build id of a path.
pub struct DeclaredBuildId<'a> {
    pub path: &'a [u8],
    pub build_id: BuildId,
}

/// Something that changes how later samples are read.
pub enum Change<'a> {
    Mmap(Mmap<'a>),
    Comm { pid: u32, tid: u32, name: &'a [u8], is_exec: bool },
    Fork { pid: u32, tid: u32, parent_pid: u32, parent_tid: u32, was_running: bool },
    Exit { tid: u32 },
    KernelSymbol { start: u64, size: u64, name: &'a [u8], is_removed: bool },
    BuildId(DeclaredBuildId<'a>),
    LostRecords(u64),
    LostSamples(u64),
}

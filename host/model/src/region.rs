//! A range of a process's address space, as `/proc/PID/maps` or a core file lists it.

use crate::build_id::BuildId;
use crate::change::{Inode, Mmap};
use crate::sample::Mode;
use std::ops::Range;

/// What the kernel appends to the path of a file that has been unlinked.
const DELETED: &[u8] = b" (deleted)";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub range: Range<u64>,
    /// The offset in the file of the first byte.
    pub offset: u64,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    /// The file's major and minor device number, or zeros.
    pub device: (u32, u32),
    /// The file's inode number, or 0.
    pub inode: u64,
    /// A path, a name such as `[vdso]`, or nothing for anonymous memory.
    pub name: Vec<u8>,
}

impl Region {
    pub fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    pub fn is_file(&self) -> bool {
        self.name.starts_with(b"/")
    }

    pub fn is_deleted(&self) -> bool {
        self.name.ends_with(DELETED)
    }

    pub fn is_vdso(&self) -> bool {
        self.name == b"[vdso]"
    }

    /// The change that maps it into a process.
    pub fn mmap(&self, pid: u32, build_id: Option<BuildId>) -> Mmap<'_> {
        Mmap {
            pid,
            mode: Mode::User,
            start: self.range.start,
            size: self.size(),
            offset: self.offset,
            is_code: self.is_executable,
            build_id,
            inode: Inode { number: self.inode, generation: 0 },
            is_symbol_file: false,
            version: 0,
            name: &self.name,
        }
    }
}

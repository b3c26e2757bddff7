//! Noticing that a file has changed, without reading it.

use foldhash::fast::FixedState;
use std::hash::BuildHasher;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The default is that of a file which does not exist.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FileState {
    /// Changes when the file is replaced or written to.
    pub version: u64,
    pub size: u64,
}

impl FileState {
    pub fn of(path: Option<PathBuf>) -> Self {
        let Some(Ok(file)) = path.map(|path| path.metadata()) else { return Self::default() };
        let stamp = (file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec());
        Self { version: FixedState::default().hash_one(stamp), size: file.size() }
    }
}

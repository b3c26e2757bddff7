//! Facts that are known only after a whole recording has been read.

use foldhash::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use xunwind_model::change::Inode;

/// A value that is computed on first use, because that takes an extra pass over the input.
pub type OnDemand<T> = Arc<LazyLock<T, Box<dyn FnOnce() -> T + Send>>>;

pub fn on_demand<T>(work: impl FnOnce() -> T + Send + 'static) -> OnDemand<T> {
    Arc::new(LazyLock::new(Box::new(work)))
}

/// A file as the kernel knows it: its path and its inode.
pub type FileKey = (PathBuf, Inode);

#[derive(Default)]
pub struct Overview {
    /// From the first record to the last.
    pub times: Option<RangeInclusive<u64>>,
    /// The files whose path was also that of another mapped file on their device.
    pub sharing_a_path: HashSet<FileKey>,
    /// The anonymous executable mappings of each pid, where JIT code may lie.
    pub anonymous_code: HashMap<u32, Vec<Range<u64>>>,
}

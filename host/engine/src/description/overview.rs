//! What only the whole of a recording can tell.

use foldhash::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use xunwind_model::change::Inode;

/// It takes a pass of its own over the input, so it is worked out only if somebody asks.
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
    /// The files in whose place another was mapped later, and which never came back.
    pub replaced: HashSet<FileKey>,
    /// By process.
    pub anonymous_code: HashMap<u32, Vec<Range<u64>>>,
}

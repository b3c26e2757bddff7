//! What the search asks the system that we run on, when a recording was made on it.
//!
//! The engine reads nothing about other processes. A layer above it supplies the answers.

use std::fmt::Debug;
use std::io;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// `/proc` tells a process's start to a hundredth of a second, and file times lag as much.
pub const START_TIME_SLACK: Duration = Duration::from_millis(50);

pub trait LocalSystem: Debug + Send + Sync + RefUnwindSafe {
    /// The process that has this pid now.
    fn process(&self, pid: u32) -> Option<Box<dyn RunningProcess>>;

    fn boot_time(&self) -> Option<SystemTime>;

    /// The opaque bytes by which the file system knows a file, from `name_to_handle_at`.
    fn file_handle(&self, path: &Path) -> io::Result<Vec<u8>>;
}

pub trait RunningProcess {
    fn start_time(&self) -> Option<SystemTime>;

    /// The pid that it has in its own pid namespace.
    fn inner_pid(&self) -> Option<u32>;

    /// The path that leads to its root folder, if it is in a container.
    fn own_root(&self) -> Option<PathBuf>;

    /// The nanoseconds by which its time namespace sets `CLOCK_MONOTONIC` ahead of the kernel's.
    fn monotonic_offset(&self) -> Option<i64>;
}

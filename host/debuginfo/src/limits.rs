//! The system's limits on memory.
//!
//! Running into one is no fault of the file that was being read. A program that went on without that
//! file would pass part of a result off as the whole.

use memmap2::MmapMut;
use rustix::process::{Resource, getrlimit};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, io};

/// Linux allows a process 65,530 mappings, unless it is set up otherwise.
const MANY_MAPPINGS: usize = 50_000;
/// More than a thread's stack, a decoder's window or a plugin takes.
const HEADROOM: usize = 32 << 20;

/// How many mappings of files there are.
pub static MAPPED_FILES: AtomicUsize = AtomicUsize::new(0);
static HANDLER: OnceLock<fn() -> !> = OnceLock::new();

/// Its message names the limit that was most likely reached. Printing it allocates nothing.
#[derive(Debug)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("out of memory")?;
        if let count @ MANY_MAPPINGS.. = MAPPED_FILES.load(Ordering::Relaxed) {
            return write!(out, " with {count} files mapped: raise the limit vm.max_map_count");
        }
        match memory_limit() {
            Some((bytes, command)) => {
                write!(out, " under a limit of {} MiB: raise `{command}`, or lower -j", bytes >> 20)
            }
            None => Ok(()),
        }
    }
}

impl std::error::Error for OutOfMemory {}

/// The lowest limit in bytes, and the shell's command that sets it.
pub fn memory_limit() -> Option<(u64, &'static str)> {
    let limits = [(Resource::As, "ulimit -v"), (Resource::Data, "ulimit -d")].into_iter();
    limits.filter_map(|(resource, command)| Some((getrlimit(resource).current?, command))).min()
}

/// Has `handler` end the program when memory runs out. Without one, the callers get an error.
pub fn on_exhaustion(handler: fn() -> !) {
    HANDLER.get_or_init(|| handler);
}

/// Passes an error on, unless it says that memory ran out.
pub fn check(error: io::Error) -> io::Error {
    match (error.kind(), HANDLER.get()) {
        (io::ErrorKind::OutOfMemory, Some(handler)) => handler(),
        (io::ErrorKind::OutOfMemory, None) => io::Error::new(error.kind(), OutOfMemory),
        _ => error,
    }
}

/// Fails if little memory is left. Call it after a failure in code that does not tell a lack of
/// memory from other causes.
pub fn check_headroom() -> io::Result<()> {
    MmapMut::map_anon(HEADROOM).map(drop).map_err(check)
}

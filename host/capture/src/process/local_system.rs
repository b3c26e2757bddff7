//! Answers the engine's questions about the system that we run on.

use super::{Process, boot_time};
use name_to_handle_at::{AT_SYMLINK_FOLLOW, name_to_handle_at};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use xunwind_engine::images::{LocalSystem, RunningProcess, SearchPaths};
use xunwind_formats::containers::AllContainers;

/// The usual places, searched by every means. The program and the full library start from this.
pub fn full_search() -> SearchPaths {
    SearchPaths {
        containers: Some(&AllContainers),
        local_system: Some(&ThisMachine),
        ..SearchPaths::default()
    }
}

#[derive(Debug)]
struct ThisMachine;

impl LocalSystem for ThisMachine {
    fn process(&self, pid: u32) -> Option<Box<dyn RunningProcess>> {
        let process = Process::open(pid).ok()?;
        // The number may now be that of a thread in another process.
        if process.pid != pid {
            return None;
        }
        Some(Box::new(process))
    }

    fn boot_time(&self) -> Option<SystemTime> {
        boot_time()
    }

    fn file_handle(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (file, _mount) = name_to_handle_at(&rustix::fs::CWD, path, AT_SYMLINK_FOLLOW)?;
        Ok(file.handle)
    }
}

impl RunningProcess for Process {
    fn start_time(&self) -> Option<SystemTime> {
        Process::start_time(self)
    }

    fn inner_pid(&self) -> Option<u32> {
        Process::inner_pid(self)
    }

    fn own_root(&self) -> Option<PathBuf> {
        Process::own_root(self)
    }

    fn monotonic_offset(&self) -> Option<i64> {
        Process::monotonic_offset(self)
    }
}

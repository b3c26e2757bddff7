//! Keeping an unwinder's mappings in step with a running process, and reading its memory.

use super::Options;
use super::process::{open, unreadable};
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};
use xunwind_capture::process::{Process, ProcessMemory};
use xunwind_engine::api::{Error, Stop, ThreadState, Unwinder};
use xunwind_model::region::Region;

/// Nothing tells when a library is replaced by another at the same address, so mappings that are
/// older than this are read again.
const MAX_AGE: Duration = Duration::from_millis(10);

pub struct Followed {
    process: Process,
    /// Tells the process from a later one with its pid.
    start_time: Option<u64>,
    memory: ProcessMemory,
    /// The executable regions that the unwinder has, those of the program first.
    code: Vec<Region>,
    read_at: Instant,
}

impl Followed {
    /// Returns it with an unwinder that has the process's mappings.
    pub fn start(pid: u32, options: &Options) -> Result<(Self, Unwinder), Error> {
        let process = open(pid)?;
        let refused = |error| unreadable(pid, process.explained(error));
        let e_machine = process.elf().map_err(|cause| unreadable(pid, cause))?.machine;
        let mut description = process.description().map_err(|cause| unreadable(pid, cause))?;
        // perf samples have the kernel's layout, which a 32-bit task may not share.
        description.uname = Some(rustix::system::uname().machine().to_string_lossy().into());
        let mut options = options.engine.clone();
        process.add_root_to(&mut options.settings.paths);
        let mut unwinder =
            Unwinder::for_machine(e_machine, description, options.plugins()?, &options)?;
        let mut followed = Self {
            start_time: start_time(&process),
            memory: process.memory().map_err(refused)?,
            process,
            code: Vec::new(),
            read_at: Instant::now(),
        };
        let outcome = followed.read_mappings(&mut unwinder);
        outcome.map_err(|error| unreadable(pid, followed.process.explained(error)))?;
        Ok((followed, unwinder))
    }

    #[inline]
    pub fn pid(&self) -> u32 {
        self.process.pid
    }

    /// Unwinds one of its threads, and leaves the stack in `unwinder`.
    pub fn walk(&mut self, unwinder: &mut Unwinder, thread: &ThreadState<'_>) {
        let is_old = self.read_at.elapsed() > MAX_AGE;
        if is_old {
            self.refresh(unwinder);
        }
        let stop = self.walk_once(unwinder, thread);
        let may_be_in_new_code = matches!(stop, Stop::NotMapped | Stop::ImplausibleCaller);
        if may_be_in_new_code && !is_old && self.refresh(unwinder) {
            self.walk_once(unwinder, thread);
        }
    }

    fn walk_once(&self, unwinder: &mut Unwinder, thread: &ThreadState<'_>) -> Stop {
        // A thread whose stack was copied may have run on, so its memory must not add to the copy.
        if !thread.is_without_memory() {
            return unwinder.walk(thread);
        }
        let read =
            |address, buffer: &mut [u8]| self.memory.read_into(address, buffer) == buffer.len();
        unwinder.walk(&thread.memory(&read))
    }

    /// The unwinder has dropped these addresses. What the process still has there is mapped again
    /// at the next reading.
    pub fn note_unmapped(&mut self, range: &Range<u64>) {
        self.code
            .retain(|region| region.range.end <= range.start || range.end <= region.range.start);
    }

    /// Returns whether the mappings have changed.
    pub fn refresh(&mut self, unwinder: &mut Unwinder) -> bool {
        self.read_mappings(unwinder).unwrap_or_else(|error| {
            log::debug!("cannot read the mappings of process {}: {error}", self.pid());
            false
        })
    }

    fn read_mappings(&mut self, unwinder: &mut Unwinder) -> io::Result<bool> {
        self.read_at = Instant::now();
        let pid = self.pid();
        // The thread that it was read through may have exited, and an exec replaces the memory.
        let process = Process::open(pid)?;
        let code = process.code_regions()?;
        let has_ended = code.is_empty() || start_time(&process) != self.start_time;
        if has_ended {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.memory = process.memory()?;
        self.process = process;
        if code == self.code {
            return Ok(false);
        }

        let regions = self.process.regions()?;
        let is_other_program = code.first() != self.code.first();
        if is_other_program {
            unwinder.forget(pid);
            self.code.clear();
        }
        for gone in self.code.iter().filter(|region| !code.contains(region)) {
            unwinder.unmap(pid, gone.range.clone());
        }
        for new in code.iter().filter(|region| !self.code.contains(region)) {
            let locator = &unwinder.images().locator;
            let binary = self.process.binary_or_copy(new, &regions, &self.memory, locator);
            unwinder.map_region(pid, new, binary);
        }
        self.code = code;
        Ok(true)
    }
}

fn start_time(process: &Process) -> Option<u64> {
    Some(process.stat()?.start_time)
}

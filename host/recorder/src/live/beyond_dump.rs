//! What the recorder has of a process besides the kernel's dump of its stack.
//!
//! At the moment of a sample, a page can be copied only if touching it would cause no fault. That
//! leaves out a page that has not been touched since a fork, where the processor keeps no access flags,
//! and one that NUMA balancing is watching. The process cannot have used such a page just then. So if
//! `/proc` shows the same contents before the sample and after it, those are what it held.

use crate::session::Captured;
use foldhash::HashMap;
use parking_lot::Mutex;
use xunwind_capture::process::ProcessMemory;
use xunwind_capture::system::{PAGE_SIZE, System};
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{Memory, RuntimeMemory, read_pieces};
use xunwind_model::stop::Stop;

/// In nanoseconds. Code that has just run is not collected and replaced this soon.
const MAX_DELAY: u64 = 250_000_000;
/// Past this many, the known pages are dropped, most of which belong to processes that have ended.
const MAX_KNOWN_PAGES: usize = 1024;

/// Past this many, the open files of memory are closed.
const MAX_OPEN_PROCESSES: usize = 64;

/// What is kept of the processes from one sample to the next.
#[derive(Default)]
pub struct RunningProcesses {
    /// The pages that could not be copied for some sample, by process and address.
    uncopied: Mutex<HashMap<(u32, u64), KnownPage>>,
    /// Each is opened for the first frame that needs it.
    memories: Mutex<HashMap<u32, Option<ProcessMemory>>>,
}

impl RunningProcesses {
    /// Call it when a pid has come to stand for another address space.
    pub fn forget(&mut self, pid: u32) {
        self.memories.get_mut().remove(&pid);
    }
}

struct KnownPage {
    contents: Vec<u8>,
    /// The first and the last time at which it was seen to have them.
    since: u64,
    until: u64,
}

pub struct BeyondDump<'a> {
    system: &'a dyn System,
    captured: &'a Captured,
    running: &'a RunningProcesses,
    shows_runtimes: bool,
}

impl<'a> BeyondDump<'a> {
    pub fn new(
        system: &'a dyn System,
        captured: &'a Captured,
        running: &'a RunningProcesses,
    ) -> Self {
        Self { system, captured, running, shows_runtimes: true }
    }

    /// For a process that is known to have no language's frames.
    pub fn without_runtimes(self) -> Self {
        Self { shows_runtimes: false, ..self }
    }

    fn with_memory<T>(&self, read: impl FnOnce(&ProcessMemory) -> T) -> Option<T> {
        let (pid, mut memories) = (self.captured.stamp.pid, self.running.memories.lock());
        if memories.len() >= MAX_OPEN_PROCESSES && !memories.contains_key(&pid) {
            memories.clear();
        }
        let open = || self.system.process(pid).ok()?.memory().ok();
        memories.entry(pid).or_insert_with(open).as_ref().map(read)
    }

    fn read_now(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        self.with_memory(|memory| memory.read(address, size)).filter(|bytes| !bytes.is_empty())
    }

    /// Whether the page could not be copied, but is known not to have changed around the sample.
    fn read_uncopied(&self, address: u64, buffer: &mut [u8]) -> bool {
        let offset = address as usize % PAGE_SIZE;
        let (start, time) = (address - offset as u64, self.captured.stamp.time);
        if !self.captured.pages.is_hole(start) {
            return false;
        }
        let (key, mut known) = ((self.captured.stamp.pid, start), self.running.uncopied.lock());
        if known.get(&key).is_none_or(|page| page.until < time) {
            if known.len() >= MAX_KNOWN_PAGES {
                known.clear();
            }
            let until = self.system.now();
            let Some(contents) = self.read_now(start, PAGE_SIZE as u64) else { return false };
            let unchanged = known.get(&key).filter(|page| page.contents == contents);
            let since = unchanged.map_or_else(|| self.system.now(), |page| page.since);
            known.insert(key, KnownPage { contents, since, until });
        }
        let page = known.get(&key).filter(|page| page.since < time);
        let bytes = page.and_then(|page| page.contents.get(offset..offset + buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    }
}

impl Memory for BeyondDump<'_> {
    fn bytes_at(&self, address: ProcessAddress) -> &[u8] {
        self.captured.pages.bytes_at(address)
    }

    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        read_pieces(address, buffer, |address| self.bytes_at(address))
            || self.read_uncopied(address.0, buffer)
    }

    fn runtime_memory(&self) -> Option<&dyn RuntimeMemory> {
        self.shows_runtimes.then_some(self)
    }

    fn stop_at(&self, _: ProcessAddress) -> Stop {
        Stop::DumpExhausted
    }

    fn current_code(&self, address: ProcessAddress, size: u64) -> Option<Vec<u8>> {
        let delay = self.system.now().saturating_sub(self.captured.stamp.time);
        if delay < MAX_DELAY { self.read_now(address.0, size) } else { None }
    }

    fn is_whole_process(&self) -> bool {
        false
    }
}

impl RuntimeMemory for BeyondDump<'_> {
    fn read_later(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        self.with_memory(|memory| memory.read_into(address.0, buffer)) == Some(buffer.len())
    }

    fn now(&self) -> Option<u64> {
        Some(self.system.now())
    }

    fn thread_state(&self) -> Option<u64> {
        self.captured.pages.thread_state
    }
}

//! Reading the stack of a blocked thread from `/proc`, without disturbing it.
//!
//! Reading a page that a process has never touched would map it there for good. So the stack is
//! unwound once on trial, and only the pages that this asks for are read.

use super::pages::Pages;
use super::round::{Captured, SampleKind, Stamp};
use bytes::Bytes;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use xunwind_capture::process::{Process, ProcessMemory};
use xunwind_capture::system::{PAGE_SIZE, System};
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{Memory, RuntimeMemory, read_pieces};
use xunwind_model::warnings::Warnings;

/// Unwinds a sample, and takes what it lacks from the memory.
pub type TrialUnwinder<'a> = dyn FnMut(&Captured, &dyn Memory) + 'a;

pub struct OpenProcess {
    process: Process,
    memory: Option<ProcessMemory>,
}

/// What `/proc` shows of a thread.
pub enum Sight {
    Blocked(Box<Captured>),
    /// It is blocked, but we may not see where.
    Refused,
    Running,
    Gone,
}

impl OpenProcess {
    pub fn new(system: &dyn System, pid: u32, warnings: &Warnings) -> Option<Self> {
        let process = system.process(pid).ok()?;
        let memory = process.memory();
        // The files of a process that is exiting become root's.
        let is_denied =
            memory.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        if is_denied && process.stat().is_some_and(|stat| !stat.is_exiting()) {
            let cause = process.why_refused();
            warnings.add(format!("the stacks of waiting threads cannot be read, as {cause}"));
        }
        Some(Self { process, memory: memory.ok() })
    }

    /// `switch` is the start of the wait, just before which its sample stands.
    pub fn look_at(
        &self,
        system: &dyn System,
        switch: Stamp,
        unwind: &mut TrialUnwinder<'_>,
    ) -> Sight {
        if let (Some(memory), Ok(place)) = (&self.memory, self.process.blocked_at(switch.tid)) {
            let Some(place) = place else { return Sight::Running };
            let stamp = switch.at(switch.time - 1);
            return Sight::Blocked(read_sample(stamp, place, (system, memory), unwind).into());
        }
        match self.process.thread_stat(switch.tid) {
            Some(stat) if stat.is_exiting() => Sight::Gone,
            Some(stat) if stat.is_runnable() => Sight::Running,
            Some(_) => Sight::Refused,
            None => Sight::Gone,
        }
    }
}

/// A sample of the thread, with all of its stack that unwinding needs.
fn read_sample(
    stamp: Stamp,
    (sp, pc): (u64, u64),
    (system, memory): (&dyn System, &ProcessMemory),
    unwind: &mut TrialUnwinder<'_>,
) -> Captured {
    let rest_of_page = PAGE_SIZE as u64 - sp % PAGE_SIZE as u64;
    let mut sample = stamp.sample(SampleKind::Blocked { sp, pc }, Some(1));
    sample.stack = memory.read(sp, rest_of_page).into();
    let on_demand = PagesOnDemand { system, memory, pages: RefCell::default() };
    unwind(&sample, &on_demand);
    let pages = on_demand.pages.into_inner().into_iter().filter(|(_, bytes)| !bytes.is_empty());
    sample.pages = Pages::new(pages.collect(), None);
    sample
}

struct PagesOnDemand<'a> {
    system: &'a dyn System,
    memory: &'a ProcessMemory,
    /// By address. One that cannot be read is empty.
    pages: RefCell<BTreeMap<u64, Arc<[u8]>>>,
}

impl Memory for PagesOnDemand<'_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        read_pieces(address, buffer, |ProcessAddress(address)| {
            let offset = address as usize % PAGE_SIZE;
            let (start, mut pages) = (address - offset as u64, self.pages.borrow_mut());
            let page = pages
                .entry(start)
                .or_insert_with(|| self.memory.read(start, PAGE_SIZE as u64).into());
            Bytes::from_owner(page.clone()).slice(offset.min(page.len())..)
        })
    }

    fn runtime_memory(&self) -> Option<&dyn RuntimeMemory> {
        Some(self)
    }

    fn is_whole_process(&self) -> bool {
        false
    }
}

impl RuntimeMemory for PagesOnDemand<'_> {
    fn read_later(&self, address: ProcessAddress, buffer: &mut [u8]) -> bool {
        self.memory.read_into(address.0, buffer) == buffer.len()
    }

    fn now(&self) -> Option<u64> {
        Some(self.system.now())
    }
}

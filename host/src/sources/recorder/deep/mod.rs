//! Stacks that are deeper than the kernel's dump, copied by BPF at the moment of the sample.

mod assembler;
mod bounds;
mod copying;
mod goroutines;
mod pages;
mod program;

pub use bounds::Walked;
pub use pages::{PageCollector, Pages};

use super::attr::NATIVE;
use super::kernel::Kernel;
use super::sys::{self, BpfMap, EventFd};
use crate::plugins::Feature;
use crate::sources::process::Process;
use assembler::Width;
use bounds::{Bounds, Learner};
use copying::SCRATCH_SIZE;
use foldhash::HashMap;
use program::{Program, Registers};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

/// The most that is copied of a stack.
pub const MAX_DEPTH: u64 = 4 << 20;
/// The same until a thread's first sample has been unwound. Its stack may border on other memory.
const FIRST_DEPTH: u64 = 1 << 20;
/// A first copy of this size is worth the search for the stack's mapping.
const LARGE_COPY_SIZE: u64 = 64 << 10;
/// The unit of copying. Every machine's pages are a multiple of it.
pub const PAGE_SIZE: usize = 4096;
/// Any further threads are copied as at their start.
const MAX_THREADS: u32 = 16 << 10;

pub struct Copier {
    pub program: OwnedFd,
    /// The size of the kernel's dumps that the program counts on.
    pub dump_size: u32,
    outputs: BpfMap<4>,
    pub bounds: Arc<BoundsMap>,
    learners: HashMap<u32, Learner>,
}

impl Copier {
    pub fn load(kernel: &Kernel) -> io::Result<Self> {
        let stack_pointer = kernel.abi.facts.user_stack_pointer.into_option();
        let lacks = || io::Error::other(kernel.abi.plugin.lacks(Feature::DeepStacks));
        let stack_pointer = stack_pointer.ok_or_else(lacks)?;
        let outputs = BpfMap::new(BpfMap::<4>::PERF_EVENT_ARRAY, kernel.cpu_limit())?;
        let bounds = BpfMap::new(BpfMap::<16>::HASH, MAX_THREADS)?;
        let scratch = BpfMap::<SCRATCH_SIZE>::new(BpfMap::<SCRATCH_SIZE>::PERCPU_ARRAY, 1)?;
        let load = |registers| {
            let program = Program {
                registers,
                stack_pointer,
                goroutine_offset: kernel.abi.facts.goroutine_offset.into_option(),
                word: if kernel.abi.sheet.register_size == 8 { Width::U64 } else { Width::U32 },
                scratch: &scratch.0,
                bounds: &bounds.0,
                outputs: &outputs.0,
            };
            let dump_size = registers.dumped_pages() as u32 * PAGE_SIZE as u32;
            sys::load_bpf(&program.assemble()).map(|loaded| (loaded, dump_size))
        };
        let (program, dump_size) =
            load(Registers::OfTask).or_else(|_| load(Registers::OfSample))?;
        let bounds = Arc::new(BoundsMap(bounds));
        Ok(Self { program, dump_size, outputs, bounds, learners: HashMap::default() })
    }

    /// Names the `bpf-output` event that takes a CPU's pages.
    pub fn set_output(&self, cpu: u32, event: &EventFd) -> io::Result<()> {
        self.outputs.set(cpu, Some(event.0.as_raw_fd().to_ne_bytes()))
    }

    /// Fits the copies of a thread's next samples to how its last one unwound.
    pub fn learn(&mut self, tid: u32, walked: Walked) {
        let learner = self.learners.entry(tid).or_default();
        let before = learner.bounds;
        learner.learn(walked, || mapping_end(tid, walked.outermost_sp));
        if learner.bounds != before {
            self.bounds.set(tid, Some(learner.bounds));
        }
    }

    /// The thread has exited, or has a new stack after an exec.
    pub fn forget(&mut self, tid: u32) {
        if self.learners.remove(&tid).is_some() {
            self.bounds.set(tid, None);
        }
    }
}

/// By thread, the bounds that the program goes by.
pub struct BoundsMap(BpfMap<16>);

impl BoundsMap {
    /// Ends a new thread's copies where its stack's mapping does. That cannot wait for the unwinder,
    /// which may be busy opening a large binary while the copies fill its backlog.
    pub fn limit_first_copies(&self, tid: u32, pages: &Pages) {
        if pages.size() >= LARGE_COPY_SIZE && !self.0.contains(tid) {
            let top = mapping_end(tid, pages.stack_pointer);
            self.set(tid, top.map(|top| Bounds { top, depth: MAX_DEPTH }));
        }
    }

    /// A thread for which there is no room keeps the first bounds.
    fn set(&self, tid: u32, bounds: Option<Bounds>) {
        let bytes = |Bounds { top, depth }| NATIVE.words([top, depth]).try_into().ok();
        _ = self.0.set(tid, bounds.and_then(bytes));
    }
}

fn mapping_end(tid: u32, address: u64) -> Option<u64> {
    let mut regions = Process::open(tid).ok()?.regions().ok()?.into_iter();
    Some(regions.find(|region| region.range.contains(&address))?.range.end)
}

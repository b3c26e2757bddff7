//! Copying what a sample needs from a thread that is stopped.

use crate::process::{Process, ProcessMemory, ptrace_calls};
use crate::system::StoppedThread;
use crate::system::attr::NATIVE;
use foldhash::{HashMap, HashSet};
use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use xunwind_engine::runtimes::frame_chain::FrameChain;
use xunwind_engine::runtimes::reader::Reader;
use xunwind_formats::snapshot::RegisterLayout;

/// The most that is copied of a stack. The thread stands still for as long as that takes.
const MAX_STACK_SIZE: u64 = 256 << 10;
/// In nanoseconds. After this, all that is known is read again: threads end, and samples may be dropped.
const MAX_AGE: u64 = 1_000_000_000;

pub struct Copier {
    memory: ProcessMemory,
    chain: FrameChain,
    registers: Arc<RegisterLayout>,
    threads: HashMap<u32, KnownThread>,
    /// The code objects whose texts have been copied.
    copied_code: HashSet<u64>,
    known_since: u64,
}

struct KnownThread {
    /// Its id in its own pid namespace.
    inner_tid: u32,
    stack: Range<u64>,
    state: Option<u64>,
}

impl Copier {
    pub fn new(
        process: &Process,
        chain: FrameChain,
        registers: Arc<RegisterLayout>,
    ) -> io::Result<Self> {
        let (threads, copied_code) = Default::default();
        Ok(Self {
            memory: process.memory()?,
            chain,
            registers,
            threads,
            copied_code,
            known_since: 0,
        })
    }

    pub fn copy(&mut self, process: &Process, tid: u32, time: u64) -> Option<StoppedThread> {
        if time - self.known_since > MAX_AGE {
            (self.threads, self.copied_code) = Default::default();
            self.known_since = time;
        }
        let sets = ptrace_calls::register_sets(tid, &self.registers.general_note_types());
        let thread = self.registers.thread(tid, |kind| sets.get(&kind).map(Vec::as_slice));
        let (registers, top) = thread.registers.zip(thread.stack_top)?;
        if self.threads.get(&tid).is_none_or(|known| !known.stack.contains(&top)) {
            let stack = process
                .regions()
                .ok()?
                .into_iter()
                .find(|region| region.range.contains(&top))?
                .range;
            let inner_tid = process.inner_tid(tid).unwrap_or(tid);
            self.threads.insert(tid, KnownThread { inner_tid, stack, state: None });
        }
        let known = self.threads.get_mut(&tid)?;
        let stack = self.memory.read(top, (known.stack.end - top).min(MAX_STACK_SIZE));

        let (chain, pieces) = (&self.chain, RefCell::new(Vec::new()));
        let read =
            |address, buffer: &mut [u8]| self.memory.read_into(address, buffer) == buffer.len();
        let read_and_keep = |address, buffer: &mut [u8]| {
            let is_read = read(address, buffer);
            pieces.borrow_mut().extend(is_read.then(|| (address, Arc::from(&*buffer))));
            is_read
        };
        let memory = Reader {
            read: &read,
            big_endian: NATIVE.big_endian,
            word_size: chain.layout.word_size,
        };
        if !known.state.is_some_and(|state| chain.is_state_of(state, known.inner_tid, memory)) {
            known.state = chain.thread_state_of(known.inner_tid, tid == process.pid, memory);
        }
        let keeping = Reader { read: &read_and_keep, ..memory };
        let thread_state =
            known.state.and_then(|state| chain.copy(state, keeping, &mut self.copied_code));
        Some(StoppedThread {
            tid,
            time,
            registers,
            stack,
            thread_state,
            pieces: pieces.into_inner(),
        })
    }
}

//! The engine's unwinder with this crate's [`Options`], which can also follow a running process.

use super::Options;
use super::followed::Followed;
use std::ops::Range;
use xunwind_engine::api;
use xunwind_engine::api::{
    Addresses, Error, FrameRef, Mapping, RegisterSet, Registers, Stack, Stop, ThreadState,
    UserState,
};

/// Unwinds samples of one machine's processes. What it learns about a binary serves all of them.
pub struct Unwinder {
    engine: api::Unwinder,
    followed: Option<Followed>,
}

impl Unwinder {
    /// `arch` is the sampled machine's `uname -m`, and `big_endian` its byte order.
    pub fn new(arch: &str, big_endian: bool, options: &Options) -> Result<Self, Error> {
        let engine = api::Unwinder::new(arch, big_endian, &options.engine)?;
        Ok(Self { engine, followed: None })
    }

    /// An unwinder that follows a running process, which may be our own. It never stops the process.
    ///
    /// It reads the mappings and the vdso by itself. Before an unwind it reads the mappings again if
    /// they are 10 ms old, and after one that may have led into new code. When the process has ended,
    /// the last ones are kept.
    ///
    /// A [`ThreadState`] that has only registers is unwound from the process's memory, so that thread
    /// must stand still meanwhile. One that has a copy of its stack is unwound from that alone.
    pub fn for_process(pid: u32, options: &Options) -> Result<Self, Error> {
        let (followed, engine) = Followed::start(pid, options)?;
        Ok(Self { engine, followed: Some(followed) })
    }

    /// Reads the mappings of the process that it follows now, as after a `dlclose`.
    pub fn refresh(&mut self) {
        if let Some(followed) = &mut self.followed {
            followed.refresh(&mut self.engine);
        }
    }

    /// A thread's registers from their names, which are those of `perf record --user-regs`. Every
    /// architecture also has `pc` and `sp`. The process's executable must have been mapped, since
    /// it decides between 32 and 64 bits.
    pub fn registers(&mut self, pid: u32, values: &[(&str, u64)]) -> Result<Registers, Error> {
        self.engine.registers(pid, values)
    }

    /// The register masks for the machine's 64-bit or 32-bit tasks, if it has such.
    #[inline]
    pub fn register_set(&self, is_64: bool) -> Option<RegisterSet> {
        self.engine.register_set(is_64)
    }

    /// Maps code into a process, over whatever was there. Map the executable first.
    ///
    /// The file is opened now, so it may be replaced or deleted afterwards.
    #[inline]
    pub fn map(&mut self, pid: u32, mapping: Mapping) -> Result<(), Error> {
        self.engine.map(pid, mapping)
    }

    /// Takes addresses out of a process.
    #[inline]
    pub fn unmap(&mut self, pid: u32, range: Range<u64>) {
        self.note_unmapped(pid, &range);
        self.engine.unmap(pid, range);
    }

    /// Drops all of a process's mappings, as after an exec or an exit.
    #[inline]
    pub fn forget(&mut self, pid: u32) {
        self.note_unmapped(pid, &(0..u64::MAX));
        self.engine.forget(pid);
    }

    fn note_unmapped(&mut self, pid: u32, range: &Range<u64>) {
        if let Some(followed) = self.followed.as_mut().filter(|followed| followed.pid() == pid) {
            followed.note_unmapped(range);
        }
    }

    /// The sample's program counter, if its mask has it.
    #[inline]
    pub fn program_counter(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.engine.program_counter(state)
    }

    /// The sample's stack pointer, if its mask has it.
    #[inline]
    pub fn stack_pointer(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.engine.stack_pointer(state)
    }

    /// The sample's user stack. If unwinding fails, the stack ends early and `stop` says why.
    #[inline]
    pub fn unwind(&mut self, state: &UserState<'_>) -> Stack {
        self.unwind_thread(&state.into())
    }

    /// The same for registers by DWARF number, or memory that is read on demand.
    #[inline]
    pub fn unwind_thread(&mut self, thread: &ThreadState<'_>) -> Stack {
        let (frames, stop) = self.unwind_frames(thread);
        Stack::new(frames, stop)
    }

    /// The same with frames that are lent, for the C library.
    #[doc(hidden)]
    #[inline]
    pub fn unwind_frames<'a>(
        &'a mut self,
        thread: &ThreadState<'_>,
    ) -> (impl Iterator<Item = FrameRef<'a>> + use<'a>, Stop) {
        self.walk(thread);
        self.engine.last_frames()
    }

    /// The stack of a [`UserState`] or a [`ThreadState`], without names. It reads no debug
    /// information, and allocates nothing once it has seen the addresses before, except to read the
    /// mappings of a process that it follows.
    #[inline]
    pub fn unwind_addresses<'a>(&mut self, thread: impl Into<ThreadState<'a>>) -> Addresses<'_> {
        self.walk(&thread.into());
        self.last_addresses()
    }

    /// What [`Self::unwind_addresses`] has just given, for the C library.
    #[doc(hidden)]
    #[inline]
    pub fn last_addresses(&self) -> Addresses<'_> {
        self.engine.last_addresses()
    }

    #[inline]
    fn walk(&mut self, thread: &ThreadState<'_>) {
        match &mut self.followed {
            Some(followed) if followed.pid() == thread.pid() => {
                followed.walk(&mut self.engine, thread);
            }
            _ => _ = self.engine.walk(thread),
        }
    }

    /// The warnings since the last call, such as a plugin that panicked or a binary of another build.
    #[inline]
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.engine.take_warnings()
    }
}

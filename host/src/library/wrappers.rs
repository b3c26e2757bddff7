//! Wraps the engine's public types so that they take this crate's [`Options`], which add tarballs,
//! APKs and compressed symbols. Each method only forwards.

use super::Options;
use std::ops::Range;
use std::path::Path;
use xunwind_engine::api;
use xunwind_engine::api::cfa::FrameRules;
use xunwind_engine::api::{
    Addresses, Error, Mapping, RegisterSet, Stack, Symbols, ThreadState, UserState,
};

/// Unwinds samples of one machine's processes. What it learns about a binary serves all of them.
pub struct Unwinder(api::Unwinder);

impl Unwinder {
    /// `arch` is the sampled machine's `uname -m`, and `big_endian` its byte order.
    pub fn new(arch: &str, big_endian: bool, options: &Options) -> Result<Self, Error> {
        api::Unwinder::new(arch, big_endian, &options.engine).map(Self)
    }

    /// The register masks for the machine's 64-bit or 32-bit tasks, if it has such.
    #[inline]
    pub fn register_set(&self, is_64: bool) -> Option<RegisterSet> {
        self.0.register_set(is_64)
    }

    /// Maps code into a process, over whatever was there. Map the executable first.
    ///
    /// The file is opened now, so it may be replaced or deleted afterwards.
    #[inline]
    pub fn map(&mut self, pid: u32, mapping: Mapping) -> Result<(), Error> {
        self.0.map(pid, mapping)
    }

    /// Takes addresses out of a process.
    #[inline]
    pub fn unmap(&mut self, pid: u32, range: Range<u64>) {
        self.0.unmap(pid, range);
    }

    /// Drops all of a process's mappings, as after an exec or an exit.
    #[inline]
    pub fn forget(&mut self, pid: u32) {
        self.0.forget(pid);
    }

    /// The sample's program counter, if its mask has it.
    #[inline]
    pub fn program_counter(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.0.program_counter(state)
    }

    /// The sample's stack pointer, if its mask has it.
    #[inline]
    pub fn stack_pointer(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.0.stack_pointer(state)
    }

    /// The sample's user stack. If unwinding fails, the stack ends early and `stop` says why.
    #[inline]
    pub fn unwind(&mut self, state: &UserState<'_>) -> Stack {
        self.0.unwind(state)
    }

    /// The same for registers by DWARF number, or memory that is read on demand.
    #[inline]
    pub fn unwind_thread(&mut self, thread: &ThreadState<'_>) -> Stack {
        self.0.unwind_thread(thread)
    }

    /// The stack of a [`UserState`] or a [`ThreadState`], without names. It reads no debug
    /// information, and allocates nothing once it has seen the addresses before.
    #[inline]
    pub fn unwind_addresses<'a>(&mut self, thread: impl Into<ThreadState<'a>>) -> Addresses<'_> {
        self.0.unwind_addresses(thread)
    }

    /// The warnings since the last call, such as a plugin that panicked or a binary of another build.
    #[inline]
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.0.take_warnings()
    }
}

/// Gives functions, inlined calls and lines for the binaries of any architecture. It keeps what it
/// has read, and threads can share it.
pub struct Symbolizer(api::Symbolizer);

impl Symbolizer {
    /// Binaries and debug files will be found as `options` say.
    pub fn new(options: &Options) -> Result<Self, Error> {
        api::Symbolizer::new(&options.engine).map(Self)
    }

    /// The binary that had this path where it ran. Given a build id, only that build is taken,
    /// wherever it is found.
    #[inline]
    pub fn open(
        &self,
        path: impl AsRef<Path>,
        build_id: Option<&[u8]>,
    ) -> Result<Symbols<'_>, Error> {
        self.0.open(path, build_id)
    }

    /// The warnings since the last call, such as a debug file that could not be read.
    #[inline]
    pub fn take_warnings(&self) -> Vec<String> {
        self.0.take_warnings()
    }
}

/// The call frame information of one binary, of any architecture.
pub struct CallFrames(api::cfa::CallFrames);

impl CallFrames {
    /// Opens an executable or a library. Its debug file is found as `options` say.
    pub fn open(binary: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        api::cfa::CallFrames::open(binary, &options.engine).map(Self)
    }

    /// The rules at an address as the binary states it, or `None` if no CFI covers it.
    #[inline]
    pub fn rules_at(&self, address: u64) -> Result<Option<FrameRules>, Error> {
        self.0.rules_at(address)
    }

    /// The address of the function with this name, mangled or not, unless there are several.
    #[inline]
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.0.address_of(name)
    }

    /// The addresses of all the functions with this name, such as overloads.
    #[inline]
    pub fn addresses_of(&self, name: &str) -> Vec<u64> {
        self.0.addresses_of(name)
    }
}

//! Unwinding one sample at a time, with no recording, as a live profiler does.

use super::addresses::Addresses;
use super::error::{Error, ErrorKind, invalid_data};
use super::options::Options;
use super::stack::{FrameRef, Locations, Stack};
use super::thread::{Registers, ThreadState, UserState};
use crate::description::Description;
use crate::engine::Live;
use crate::images::Images;
use crate::plugins::Plugins;
use anyhow::{Context, anyhow};
use foldhash::fast::FixedState;
use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::address::ProcessAddress;
use xunwind_model::build_id::BuildId;
use xunwind_model::change::{Change, Mmap};
use xunwind_model::region::Region;
use xunwind_model::stop::Stop;
use xunwind_model::text::printable_path;

/// Unwinds samples of one machine's processes. What it learns about a binary serves all of them.
pub struct Unwinder {
    live: Live,
    locations: Locations,
    /// Why the last stack ended.
    stop: Stop,
}

/// Executable memory in a process, as `/proc/PID/maps` or an MMAP record gives it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Mapping {
    range: Range<u64>,
    offset: u64,
    path: PathBuf,
    build_id: Option<BuildId>,
    image: Option<Vec<u8>>,
}

impl Mapping {
    /// The addresses in `range` show the file at `path` from `offset` on.
    pub fn new(range: Range<u64>, offset: u64, path: impl Into<PathBuf>) -> Self {
        Self { range, offset, path: path.into(), build_id: None, image: None }
    }

    /// Only a file with this build id will be used.
    pub fn build_id(self, id: &[u8]) -> Self {
        Self { build_id: BuildId::new(id), ..self }
    }

    /// Gives the ELF image itself, for one that is no file, such as the vdso.
    pub fn image(self, bytes: Vec<u8>) -> Self {
        Self { image: Some(bytes), ..self }
    }
}

/// The values of `sample_regs_user` to ask the kernel for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegisterSet {
    /// What perf asks for. It unwinds the most.
    pub full_mask: u64,
    /// The fewest registers that unwind ordinary frames.
    pub minimal_mask: u64,
}

impl Unwinder {
    /// `arch` is the sampled machine's `uname -m`, and `big_endian` its byte order.
    pub fn new(arch: &str, big_endian: bool, options: &Options) -> Result<Self, Error> {
        let plugins = options.plugins()?;
        let unknown =
            || ErrorKind::PluginMissing.of(anyhow!("no plugin knows the architecture {arch}"));
        let e_machine = plugins.machine_named(arch).ok_or_else(unknown)?;
        let description = Description {
            uname: Some(arch.into()),
            big_endian,
            // Samples have no times, so each is after all that a jitdump holds, whatever its clock.
            has_monotonic_times: true,
            ..Description::default()
        };
        Self::for_machine(e_machine, description, plugins, options)
    }

    /// An unwinder for the machine that `description` tells of.
    #[doc(hidden)]
    pub fn for_machine(
        e_machine: u16,
        description: Description,
        plugins: Arc<Plugins>,
        options: &Options,
    ) -> Result<Self, Error> {
        let warning = options.check_paths()?;
        plugins.for_machine(e_machine).map_err(|cause| ErrorKind::PluginUnusable.of(cause))?;
        let live =
            Live::new(description, plugins, options.settings.clone()).map_err(invalid_data)?;
        if let Some(warning) = warning {
            live.engine().warnings().add(warning);
        }
        Ok(Self { live, locations: Locations::default(), stop: Stop::AsRecorded })
    }

    #[doc(hidden)]
    pub fn images(&self) -> &Images {
        self.live.engine().images()
    }

    /// A thread's registers from their names, which are those of `perf record --user-regs`. Every
    /// architecture also has `pc` and `sp`. The process's executable must have been mapped, since
    /// it decides between 32 and 64 bits.
    pub fn registers(&mut self, pid: u32, values: &[(&str, u64)]) -> Result<Registers, Error> {
        let none = Registers::new(0);
        let slot_map = self.live.slot_map(pid, &ThreadState::new(pid, &none).registers);
        let missing = || ErrorKind::PluginMissing.of(anyhow!("no plugin serves process {pid}"));
        Registers::named(&slot_map.ok_or_else(missing)?.abi.sheet, values)
    }

    /// The register masks for the machine's 64-bit or 32-bit tasks, if it has such.
    pub fn register_set(&self, is_64: bool) -> Option<RegisterSet> {
        let machine = &self.live.engine().images().machine;
        let abi = &machine.usual_abi(is_64)?.sheet;
        let layout = abi.layouts.first()?;
        let [full_mask, minimal_mask] =
            [layout.full_mask, layout.minimal_mask].map(|mask| machine.kernel_mask(abi, mask));
        Some(RegisterSet { full_mask, minimal_mask })
    }

    /// Maps code into a process, over whatever was there. Map the executable first.
    ///
    /// The file is opened now, so it may be replaced or deleted afterwards.
    pub fn map(&mut self, pid: u32, mapping: Mapping) -> Result<(), Error> {
        let Mapping { range, offset, path, build_id, image } = mapping;
        let name = printable_path(&path);
        if range.end < range.start {
            return Err(
                ErrorKind::InvalidInput.of(anyhow!("{name}: its mapping ends before it starts"))
            );
        }
        // Another image under the same path must become another module.
        let version = image.as_ref().map_or(0, |bytes| FixedState::default().hash_one(bytes));
        let image = image.map(|bytes| ElfFile::parse(bytes.into(), &path)).transpose();
        let image = image.context(name.to_string()).map_err(invalid_data)?;
        let build_id = build_id.or_else(|| image.as_ref()?.build_id.clone());
        let mmap = Mmap::code(pid, addresses(range), path.as_os_str().as_encoded_bytes());
        self.live.map(Mmap { offset, build_id, version, ..mmap }, 0, image);
        Ok(())
    }

    /// Maps a region of a running process. Without `binary`, that is looked for by the region's name.
    #[doc(hidden)]
    pub fn map_region(&mut self, pid: u32, region: &Region, binary: Option<ElfFile>) {
        let build_id = binary.as_ref().and_then(|binary| binary.build_id.clone());
        self.live.map(region.mmap(pid, build_id), 0, binary);
    }

    /// Takes addresses out of a process.
    pub fn unmap(&mut self, pid: u32, range: Range<u64>) {
        let data = Mmap { is_code: false, ..Mmap::code(pid, addresses(range), b"") };
        self.live.apply(Change::Mmap(data), 0);
    }

    /// Drops all of a process's mappings, as after an exec or an exit.
    pub fn forget(&mut self, pid: u32) {
        self.live.forget(pid);
    }

    /// The sample's program counter, if its mask has it.
    pub fn program_counter(&mut self, state: &UserState<'_>) -> Option<u64> {
        let ThreadState { pid, registers, .. } = state.into();
        self.live.slot_map(pid, &registers)?.pc(&registers)
    }

    /// The sample's stack pointer, if its mask has it.
    pub fn stack_pointer(&mut self, state: &UserState<'_>) -> Option<u64> {
        let ThreadState { pid, registers, .. } = state.into();
        self.live.slot_map(pid, &registers)?.sp(&registers)
    }

    /// The sample's user stack. Trouble shortens it, and its stop reason says which.
    pub fn unwind(&mut self, state: &UserState<'_>) -> Stack {
        self.unwind_thread(&state.into())
    }

    /// The same for registers by DWARF number, or memory that is read on demand.
    pub fn unwind_thread(&mut self, thread: &ThreadState<'_>) -> Stack {
        self.walk(thread);
        let (frames, stop) = self.last_frames();
        Stack::new(frames, stop)
    }

    /// The stack of a [`UserState`] or a [`ThreadState`], without names. It reads no debug
    /// information, and allocates nothing once it has seen the addresses before.
    #[inline]
    pub fn unwind_addresses<'a>(&mut self, thread: impl Into<ThreadState<'a>>) -> Addresses<'_> {
        self.walk(&thread.into());
        self.last_addresses()
    }

    /// Unwinds a thread, and says why its stack ends. One of the next two methods gives the frames.
    #[doc(hidden)]
    #[inline]
    pub fn walk(&mut self, thread: &ThreadState<'_>) -> Stop {
        let drop_locations = || self.locations = Locations::default();
        let stack = self.live.unwind_reporting_reset(thread.pid, &thread.sample(), drop_locations);
        self.stop = thread.reason_for(stack.stop);
        self.stop
    }

    #[doc(hidden)]
    #[inline]
    pub fn last_addresses(&self) -> Addresses<'_> {
        Addresses { stack: self.live.stack(), engine: self.live.engine(), stop: self.stop }
    }

    /// It must be called right after [`Self::walk`], and only once.
    #[doc(hidden)]
    #[inline]
    pub fn last_frames(&mut self) -> (impl Iterator<Item = FrameRef<'_>>, Stop) {
        self.live.restore_tail_calls();
        (self.locations.frames(self.live.stack(), self.live.engine()), self.stop)
    }

    /// The warnings since the last call, such as a plugin that panicked or a binary of another build.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.live.take_warnings()
    }
}

fn addresses(range: Range<u64>) -> Range<ProcessAddress> {
    ProcessAddress(range.start)..ProcessAddress(range.end)
}

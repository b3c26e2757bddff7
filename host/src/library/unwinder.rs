//! Unwinding one sample at a time, with no recording, as a live profiler does.

use super::stack::Locations;
use super::{Error, Options, Stack};
use crate::build_id::BuildId;
use crate::images::elf::ElfFile;
use crate::images::{Images, Locator, Machine};
use crate::processes::Processes;
use crate::recording::metadata::Metadata;
use crate::recording::record::{Change, Mmap, Mode};
use crate::recording::sample::UserRegisters;
use crate::symbols::Symbolizer;
use crate::text::printable_path;
use crate::unwind::{self, Sites, Walker};
use crate::warnings::Warnings;
use crate::wire::Cursor;
use anyhow::{Context, anyhow};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// Unwinds samples of one machine's processes. What it learns about a binary serves all of them.
pub struct Unwinder {
    unwinder: unwind::Unwinder,
    symbolizer: Symbolizer,
    processes: Processes,
    walker: Walker,
    locations: Locations,
    warnings: Arc<Warnings>,
    register_bytes: Vec<u8>,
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

/// What `PERF_SAMPLE_REGS_USER` and `PERF_SAMPLE_STACK_USER` put in a sample.
#[derive(Clone, Copy, Debug)]
pub struct UserState<'a> {
    /// The sampled process.
    pub pid: u32,
    /// Whether the sample's ABI word is `PERF_SAMPLE_REGS_ABI_64`.
    pub is_64: bool,
    /// Whether the sample landed in the kernel, which does not save all registers on entry.
    pub in_kernel: bool,
    /// The `sample_regs_user` that was asked for.
    pub mask: u64,
    /// One value for each bit of the mask, lowest first.
    pub registers: &'a [u64],
    /// The valid bytes of the stack dump.
    pub stack: &'a [u8],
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
        let (settings, warnings) = (&options.settings, Arc::<Warnings>::default());
        let plugins = options.plugins().map_err(Error)?;
        let e_machine =
            plugins.machine_named(arch).context(format!("no plugin knows the architecture {arch}"));
        e_machine.and_then(|e_machine| plugins.for_machine(e_machine)).map_err(Error)?;
        let mut machine = Machine::undeclared(plugins, warnings.clone());
        machine.declare(&Metadata::new(big_endian), Some(arch)).map_err(Error)?;
        let mut processes = Processes::default();
        let locator =
            Locator::for_recording(settings.paths.clone(), Default::default(), warnings.clone());
        let unwinder = unwind::Unwinder {
            images: Images::new(machine, locator.into(), processes.modules.list.clone()),
            sites: Sites::new(processes.modules.unknown(), big_endian),
            max_depth: settings.max_depth,
        };
        let symbolizer = Symbolizer::new(settings.symbols, warnings.clone());
        let (walker, locations, register_bytes) = Default::default();
        Ok(Self { unwinder, symbolizer, processes, walker, locations, warnings, register_bytes })
    }

    /// The register masks for the machine's 64-bit or 32-bit tasks, if it has such.
    pub fn register_set(&self, is_64: bool) -> Option<RegisterSet> {
        let machine = &self.unwinder.images.machine;
        let abi = &machine.usual_abi(is_64)?.sheet;
        let layout = abi.layouts.first()?;
        let in_kernel_slots = |mask: u64| match machine.compat_for(abi) {
            None => mask,
            Some(compat) => {
                let wanted = compat.slots.iter().filter(|alias| mask >> alias.task_slot & 1 != 0);
                wanted.fold(0, |mask, alias| mask | 1 << alias.kernel_slot)
            }
        };
        let [full_mask, minimal_mask] =
            [layout.full_mask, layout.minimal_mask].map(in_kernel_slots);
        Some(RegisterSet { full_mask, minimal_mask })
    }

    /// Maps code into a process, over whatever was there. Map the executable first.
    pub fn map(&mut self, pid: u32, mapping: Mapping) -> Result<(), Error> {
        let Mapping { range, offset, path, build_id, image } = mapping;
        let image = image.map(|bytes| ElfFile::parse(bytes.into(), &path)).transpose();
        let image = image.map_err(|error| Error(anyhow!("{}: {error}", printable_path(&path))))?;
        let build_id = build_id.or_else(|| image.as_ref()?.build_id.clone());
        let name = path.as_os_str().as_encoded_bytes();
        self.processes.apply(
            Change::Mmap(Mmap { is_code: true, offset, build_id, name, ..region(pid, &range) }),
            0,
        );
        let space = self.processes.space(pid);
        if let Some((file, mapped)) = image.zip(space.and_then(|space| space.find(range.start))) {
            self.unwinder.images.provide(&mapped.module, file);
        }
        Ok(())
    }

    /// Takes addresses out of a process.
    pub fn unmap(&mut self, pid: u32, range: Range<u64>) {
        self.processes.apply(Change::Mmap(region(pid, &range)), 0);
    }

    /// Drops all of a process's mappings, as after an exec or an exit.
    pub fn forget(&mut self, pid: u32) {
        self.processes.forget(pid);
    }

    /// The sample's program counter, if its mask has it.
    pub fn program_counter(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.read_register(state, unwind::Seeder::pc)
    }

    /// The sample's stack pointer, if its mask has it.
    pub fn stack_pointer(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.read_register(state, unwind::Seeder::sp)
    }

    /// The sample's user stack. Trouble shortens it, and its stop reason says which.
    pub fn unwind(&mut self, state: &UserState<'_>) -> Stack {
        let registers = registers(state, &mut self.register_bytes);
        let nothing = Default::default();
        let space = self.processes.space(state.pid).unwrap_or(&nothing);
        self.walker.reset();
        self.walker.stack.stop =
            self.walker.walk(&self.unwinder, space, &registers, state.stack, state.in_kernel);
        self.locations.stack(&self.walker.stack, &self.unwinder, &self.symbolizer)
    }

    /// The warnings since the last call, such as a plugin that could not be loaded.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.warnings.take()
    }

    fn read_register(
        &mut self,
        state: &UserState<'_>,
        read: fn(&unwind::Seeder, &UserRegisters<'_>) -> Option<u64>,
    ) -> Option<u64> {
        let nothing = Default::default();
        let space = self.processes.space(state.pid).unwrap_or(&nothing);
        let registers = registers(state, &mut self.register_bytes);
        read(self.walker.seeder_for(&self.unwinder.images, space, &registers)?, &registers)
    }
}

/// A mapping of data, which only takes away the code that was there.
fn region(pid: u32, range: &Range<u64>) -> Mmap<'static> {
    let (start, size) = (range.start, range.end.saturating_sub(range.start));
    Mmap {
        pid,
        mode: Mode::User,
        start,
        size,
        offset: 0,
        is_code: false,
        build_id: None,
        inode: (0, 0),
        is_symbol_file: false,
        name: b"",
    }
}

fn registers<'a>(state: &UserState<'_>, bytes: &'a mut Vec<u8>) -> UserRegisters<'a> {
    bytes.clear();
    bytes.extend(state.registers.iter().flat_map(|value| value.to_le_bytes()));
    let values = Cursor::new(bytes, false).words(state.registers.len() as u64).unwrap_or_default();
    UserRegisters { is_64: state.is_64, mask: state.mask, values }
}

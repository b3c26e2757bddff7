//! Unwinding one sample at a time, with no recording, as a live profiler does.

use super::knowledge::{Knowledge, Setup};
use super::{Error, Options, Stack};
use crate::address::ProcessAddress;
use crate::build_id::BuildId;
use crate::images::elf::ElfFile;
use crate::processes::{ModuleKind, Processes, jit_log_of, perf_map_name};
use crate::sources::Description;
use crate::sources::{Change, Mmap, Mode, Sample, SlotRegisters, UserMemory, UserRegisters};
use crate::text::printable_path;
use crate::unwind;
use crate::wire::Cursor;
use anyhow::{Context, anyhow};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use std::fs::Metadata;
use std::hash::BuildHasher;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// A perf map that keeps growing is read no more often than this.
const PERF_MAP_INTERVAL: Duration = Duration::from_secs(1);

/// Unwinds samples of one machine's processes. What it learns about a binary serves all of them.
pub struct Unwinder {
    setup: Setup,
    processes: Processes,
    knowledge: Knowledge,
    perf_maps: HashMap<u32, PerfMap>,
    register_bytes: Vec<u8>,
}

/// A process's perf map, as it was when a sample last had it looked at.
struct PerfMap {
    checked: Instant,
    edition: u64,
    size: u64,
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
    /// One value for each bit of the mask, lowest first. With more or fewer, nothing is unwound.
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
        let open = || {
            let (settings, plugins) = (options.settings.clone(), options.plugins()?);
            let e_machine = plugins
                .machine_named(arch)
                .context(format!("no plugin knows the architecture {arch}"))?;
            plugins.for_machine(e_machine)?;
            let warning = settings.paths.check()?;
            let description =
                Description { uname: Some(arch.into()), big_endian, ..Description::default() };
            let setup = Setup { description, settings, plugins };
            let (mut processes, perf_maps, register_bytes) = Default::default();
            let knowledge = Knowledge::new(&setup, &mut processes)?;
            warning.inspect(|warning| knowledge.engine.warnings.add(warning));
            Ok(Self { setup, processes, knowledge, perf_maps, register_bytes })
        };
        open().map_err(Error)
    }

    /// The register masks for the machine's 64-bit or 32-bit tasks, if it has such.
    pub fn register_set(&self, is_64: bool) -> Option<RegisterSet> {
        let machine = &self.knowledge.engine.images.machine;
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
        let error =
            |cause: &dyn std::fmt::Display| Error(anyhow!("{}: {cause}", printable_path(&path)));
        if range.end < range.start {
            return Err(error(&"its mapping ends before it starts"));
        }
        let image_edition = image.as_ref().map(|bytes| FixedState::default().hash_one(bytes));
        let image = image.map(|bytes| ElfFile::parse(bytes.into(), &path)).transpose();
        let image = image.map_err(|cause| error(&cause))?;
        let build_id = build_id.or_else(|| image.as_ref()?.build_id.clone());
        let name = path.as_os_str().as_encoded_bytes();
        let mmap = Mmap { is_code: true, offset, build_id, name, ..region(pid, &range) };
        let edition = image_edition.unwrap_or_else(|| match jit_log_of(&mmap) {
            Some(_) => self.perf_maps.get(&pid).map_or(0, |it| it.edition),
            None => edition(status(self.knowledge.engine.images.locator.local_path(&path))),
        });
        self.knowledge.renew_if_large(&self.setup, &mut self.processes);
        self.processes.apply(Change::Mmap(Mmap { edition, ..mmap }), 0);
        if let Some(mapped) =
            self.processes.space(pid).and_then(|space| space.find(ProcessAddress(range.start)))
        {
            let images = &self.knowledge.engine.images;
            match image {
                Some(file) => images.provide(&mapped.module, Ok(file.into())),
                None => _ = images.binary(&mapped.module),
            }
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
        self.knowledge.outdated_bytes += self.perf_maps.remove(&pid).map_or(0, |it| it.size);
    }

    /// The sample's program counter, if its mask has it.
    pub fn program_counter(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.read_register(state, unwind::SlotMap::pc)
    }

    /// The sample's stack pointer, if its mask has it.
    pub fn stack_pointer(&mut self, state: &UserState<'_>) -> Option<u64> {
        self.read_register(state, unwind::SlotMap::sp)
    }

    /// The sample's user stack. Trouble shortens it, and its stop reason says which.
    pub fn unwind(&mut self, state: &UserState<'_>) -> Stack {
        self.knowledge.renew_if_large(&self.setup, &mut self.processes);
        self.walk(state);
        if self.knowledge.has_generated_frame() && self.reread_perf_map(state.pid) {
            self.walk(state);
        }
        self.knowledge.last_stack()
    }

    /// The warnings since the last call, such as a plugin that could not be loaded.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.knowledge.engine.warnings.take()
    }

    fn walk(&mut self, state: &UserState<'_>) {
        let Knowledge { walker, engine, .. } = &mut self.knowledge;
        let none = UserRegisters::Slots(SlotRegisters {
            is_64: state.is_64,
            mask: 0,
            values: Default::default(),
        });
        let registers = registers(state, &mut self.register_bytes).unwrap_or(none);
        let mut sample =
            Sample::of_thread(registers, UserMemory { stack: state.stack, rest: None });
        sample.mode = if state.in_kernel { Mode::Kernel } else { Mode::User };
        engine.unwind(walker, &self.processes.task(state.pid, state.pid), &sample);
    }

    /// Whether the process's perf map has changed. It then becomes a new module.
    fn reread_perf_map(&mut self, pid: u32) -> bool {
        if self.perf_maps.get(&pid).is_some_and(|it| it.checked.elapsed() < PERF_MAP_INTERVAL) {
            return false;
        }
        let file =
            status(self.knowledge.engine.images.locator.jit_file(perf_map_name(pid).as_ref()));
        let (size, edition) = (file.as_ref().map_or(0, Metadata::len), edition(file));
        match self.perf_maps.insert(pid, PerfMap { checked: Instant::now(), edition, size }) {
            Some(last) if last.edition == edition => return false,
            last => self.knowledge.outdated_bytes += last.map_or(0, |it| it.size),
        }
        let mappings = self.processes.space(pid).into_iter().flat_map(|space| space.mappings());
        let generated =
            mappings.filter(|it| matches!(it.module.kind, ModuleKind::Generated { .. }));
        for range in generated.map(|it| it.range.start.0..it.range.end.0).collect::<Vec<_>>() {
            let mmap = Mmap { is_code: true, edition, ..region(pid, &range) };
            self.processes.apply(Change::Mmap(mmap), 0);
        }
        true
    }

    fn read_register(
        &mut self,
        state: &UserState<'_>,
        read: fn(&unwind::SlotMap, &UserRegisters<'_>) -> Option<u64>,
    ) -> Option<u64> {
        let nothing = Default::default();
        let space = self.processes.space(state.pid).unwrap_or(&nothing);
        let registers = registers(state, &mut self.register_bytes)?;
        let Knowledge { walker, engine, .. } = &mut self.knowledge;
        read(walker.slot_map(&engine.images, space, &registers)?, &registers)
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
        edition: 0,
        name: b"",
    }
}

fn status(path: Option<PathBuf>) -> Option<Metadata> {
    path?.metadata().ok()
}

/// Changes when the file is replaced or written to.
fn edition(file: Option<Metadata>) -> u64 {
    let stamp = file.map(|it| (it.dev(), it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
    FixedState::default().hash_one(stamp)
}

/// `None` unless there is a value for each bit of the mask.
fn registers<'a>(state: &UserState<'_>, bytes: &'a mut Vec<u8>) -> Option<UserRegisters<'a>> {
    (state.registers.len() == state.mask.count_ones() as usize).then_some(())?;
    bytes.clear();
    bytes.extend(state.registers.iter().flat_map(|value| value.to_le_bytes()));
    let values = Cursor::new(bytes, false).words(state.registers.len() as u64).unwrap_or_default();
    Some(UserRegisters::Slots(SlotRegisters { is_64: state.is_64, mask: state.mask, values }))
}

//! Taking a snapshot of a live process. It is stopped only while registers and memory are copied.

use super::ptrace::{self, State};
use super::ptrace_calls;
use super::{Process, ProcessMemory, refusal};
use anyhow::{Result, anyhow, bail, ensure};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_engine::description::Description;
use xunwind_engine::images::{Images, Locator, PluginAbi};
use xunwind_formats::snapshot::{
    ElfIdentity, MappedCode, RegisterLayout, SavedMemory, Snapshot, Thread, loaded_image,
    name_kernel_pages, search,
};
use xunwind_model::region::Region;
use xunwind_model::text::path_from;

/// More than any ABI lets a function use below its stack pointer.
const RED_ZONE_SIZE: u64 = 1024;
/// What is copied at first of a stack whose end is not known, such as one on the heap.
const FIRST_COPY_SIZE: u64 = 64 << 10;
/// The most that is copied from one address on, and in all.
const MAX_COPY_SIZE: u64 = 64 << 20;
const MAX_TOTAL_SIZE: u64 = 1 << 30;
/// An inaccessible region that is no larger is taken to guard a thread's stack.
const MAX_GUARD_SIZE: u64 = 1 << 20;

/// What is copied besides the stacks: a size by address.
#[derive(Default)]
pub struct Wanted(BTreeMap<u64, u64>);

impl Wanted {
    /// Adds an address that the last copy lacked. If it lies just past a piece of that copy, it
    /// belongs to a deep stack, so much more is taken.
    pub fn add(&mut self, address: u64, last: &SavedMemory) {
        let before = last.size_before(address, FIRST_COPY_SIZE);
        self.0.insert(address, (8 * before).clamp(FIRST_COPY_SIZE, MAX_COPY_SIZE));
    }
}

/// What is taken while the process is stopped.
struct Copied {
    layout: RegisterLayout,
    source: ProcessMemory,
    threads: Vec<Thread>,
    regions: Vec<Region>,
    pieces: Vec<(u64, Bytes)>,
}

impl Process {
    pub fn description(&self) -> Result<Description> {
        let (mut description, machine) = (self.elf()?.description(), rustix::system::uname());
        description.attachments.host = Some(machine.nodename().to_string_lossy().into());
        description.attachments.kernel_release = Some(machine.release().to_string_lossy().into());
        Ok(description)
    }

    /// What the program's header says. This is also where a refusal first shows.
    pub fn elf(&self) -> Result<ElfIdentity> {
        let program = self.folder.join("exe");
        match ElfFile::open(&program) {
            Ok(file) => Ok(ElfIdentity::of(&file)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("it has no program: it has exited, or is a kernel thread")
            }
            Err(error) => Err(self.explained(error)),
        }
    }

    /// An error of reading the process, with its likely cause and cure.
    pub fn explained(&self, error: io::Error) -> anyhow::Error {
        match error.kind() {
            ErrorKind::PermissionDenied => {
                anyhow!("it cannot be traced, as {}", refusal::explain(self))
            }
            ErrorKind::NotFound => anyhow!("it has exited"),
            _ => error.into(),
        }
    }

    pub fn snapshot(&self, images: &Images, wanted: &Wanted) -> Result<Snapshot> {
        self.snapshot_of(self.stop_and_copy(images, wanted, Ok)?, images)
    }

    /// Calls `read` with a snapshot while the process is still stopped, so that it can
    /// [copy on demand](SavedMemory::copy_on_demand). It must end that before it returns.
    pub fn with_open_snapshot<T: Send>(
        &self,
        images: &Images,
        wanted: &Wanted,
        read: impl FnOnce(Snapshot) -> T + Send,
    ) -> Result<T> {
        let memory = self.memory().map_err(|error| self.explained(error))?;
        self.stop_and_copy(images, wanted, |copied| {
            let snapshot = self.snapshot_of(copied, images)?;
            snapshot
                .memory
                .copy_on_demand(Some(Box::new(move |address, size| memory.read(address, size))));
            Ok(read(snapshot))
        })
    }

    fn stop_and_copy<T: Send>(
        &self,
        images: &Images,
        wanted: &Wanted,
        while_stopped: impl FnOnce(Copied) -> Result<T> + Send,
    ) -> Result<T> {
        let layout = RegisterLayout::choose(&images.machine, self.elf()?, None)?;
        let source = self.memory().map_err(|error| self.explained(error))?;
        let note_types = layout.note_types();
        let result = ptrace::while_stopped(self, |tracees| {
            let thread = |(&tid, &state)| self.thread(tid, state, &layout, &note_types);
            let threads: Vec<_> = tracees.0.iter().map(thread).collect();
            let regions = self.regions()?;
            let pieces = copy(&source, ranges_to_copy(&threads, &regions, wanted, &layout.abi));
            Ok(while_stopped(Copied { layout, source, threads, regions, pieces }))
        });
        result.map_err(|error| self.explained(error))?
    }

    fn snapshot_of(&self, copied: Copied, images: &Images) -> Result<Snapshot> {
        let Copied { layout, source, mut threads, regions, pieces } = copied;
        ensure!(!threads.is_empty(), "it has exited");

        threads.sort_by_key(|thread| thread.tid != self.pid);
        for thread in &mut threads {
            thread.comm = self.comm(thread.tid);
        }
        let writable = regions.iter().filter(|region| region.is_readable && region.is_writable);
        let memory =
            SavedMemory::new(pieces, writable.map(|region| region.range.clone()).collect());
        let mut code = self.mapped_code(&regions, &threads, &source, &images.locator);
        name_kernel_pages(&mut code, &layout.abi);
        Ok(Snapshot {
            pid: self.pid,
            comm: self.comm(self.pid).unwrap_or_default(),
            code,
            big_endian: cfg!(target_endian = "big"),
            abi: layout.abi,
            memory,
            threads,
            signal: None,
            damage: None,
        })
    }

    fn thread(
        &self,
        tid: u32,
        state: State,
        layout: &RegisterLayout,
        note_types: &[u32],
    ) -> Thread {
        match state {
            State::Stopped => {
                let sets = ptrace_calls::register_sets(tid, note_types);
                layout.thread(tid, |kind| sets.get(&kind).map(Vec::as_slice))
            }
            State::Unstoppable => {
                let (sp, pc) = self.blocked_at(tid).unwrap_or_default().unzip();
                layout.unstopped_thread(tid, pc, sp)
            }
        }
    }

    fn mapped_code(
        &self,
        regions: &[Region],
        threads: &[Thread],
        memory: &ProcessMemory,
        locator: &Locator,
    ) -> Vec<MappedCode> {
        // Where stacks are executable, a pointer into one would pass for a return address.
        let is_stack = |region: &Region| {
            region.is_writable && stack_tops(threads).any(|top| region.range.contains(&top))
        };
        let code = regions.iter().filter(|region| region.is_executable && !is_stack(region));
        let mut code: Vec<_> = code
            .map(|region| match self.binary_or_copy(region, regions, memory, locator) {
                Some(binary) => MappedCode::with_binary(region.clone(), Arc::new(binary)),
                None => MappedCode::new(region.clone()),
            })
            .collect();
        let program = self.program_path();
        code.sort_by_key(|code| Some(&code.region.name) != program.as_ref());
        code
    }

    /// The binary of one of `regions`, even if no path leads to its file.
    pub fn binary_or_copy(
        &self,
        region: &Region,
        regions: &[Region],
        memory: &ProcessMemory,
        locator: &Locator,
    ) -> Option<ElfFile> {
        self.binary(region).or_else(|| unreachable_binary(region, regions, memory, locator))
    }
}

fn stack_tops(threads: &[Thread]) -> impl Iterator<Item = u64> {
    threads.iter().filter_map(|thread| thread.stack_top)
}

/// Sorted ranges that do not overlap, each within one readable region.
fn ranges_to_copy(
    threads: &[Thread],
    regions: &[Region],
    wanted: &Wanted,
    abi: &PluginAbi,
) -> Vec<Range<u64>> {
    let range = |(address, size): (u64, Option<u64>)| {
        if abi.facts.stack_grows_up && size.is_none() {
            return below_stack_pointer(address, regions);
        }
        // After an overflow, the stack pointer is just below its stack.
        let above = regions.partition_point(|region| region.range.end <= address);
        let index =
            above + regions[above..].iter().take(2).position(|region| region.is_readable)?;
        let region = &regions[index];
        let is_guard = |below: &Region| {
            !below.is_readable
                && below.range.end == region.range.start
                && below.size() <= MAX_GUARD_SIZE
        };
        let is_stack = region.name == b"[stack]" || regions[..index].last().is_some_and(is_guard);
        let size = size.unwrap_or(if is_stack { MAX_COPY_SIZE } else { FIRST_COPY_SIZE });
        let start = address.saturating_sub(RED_ZONE_SIZE).max(region.range.start) & !15;
        Some(start..(address.saturating_add(size) & !15).min(region.range.end))
    };
    let others = wanted.0.iter().map(|(&address, &size)| (address, Some(size)));
    let starts = stack_tops(threads).map(|top| (top, None)).chain(others);
    let mut ranges: Vec<_> = starts.filter_map(range).filter(|range| !range.is_empty()).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let overlaps = next.start < last.end;
        if overlaps {
            last.end = last.end.max(next.end);
        }
        overlaps
    });
    ranges
}

/// The part in use of a stack that grows up. After an overflow, the stack pointer is just above it.
fn below_stack_pointer(sp: u64, regions: &[Region]) -> Option<Range<u64>> {
    let below = &regions[..regions.partition_point(|region| region.range.start < sp)];
    let stack = &below.iter().rev().take(2).find(|region| region.is_readable)?.range;
    Some(sp.saturating_sub(MAX_COPY_SIZE).max(stack.start)..sp.min(stack.end))
}

fn copy(memory: &ProcessMemory, ranges: Vec<Range<u64>>) -> Vec<(u64, Bytes)> {
    let mut room = MAX_TOTAL_SIZE;
    let read = |range: Range<u64>| {
        let bytes =
            memory.read(range.start, (range.end - range.start).min(room.max(FIRST_COPY_SIZE)));
        room = room.saturating_sub(bytes.len() as u64);
        (range.start, bytes.into())
    };
    ranges.into_iter().map(read).collect()
}

/// Only a privileged user can open a library that has been deleted, as by an upgrade. Another copy
/// of its build will do, or else what is mapped of it, which has its code and CFI.
fn unreachable_binary(
    code: &Region,
    regions: &[Region],
    memory: &ProcessMemory,
    locator: &Locator,
) -> Option<ElfFile> {
    let is_part = |region: &&Region| {
        region.is_file()
            && region.is_readable
            && (region.device, region.inode) == (code.device, code.inode)
    };
    let first = regions.iter().filter(is_part).find(|region| region.offset == 0)?;
    let path = path_from(&code.name);
    let start = memory.read(first.range.start, first.size().min(FIRST_COPY_SIZE));
    let headers = ElfFile::parse(start.into(), &path).ok()?;
    if let Some(id) = headers.build_id.clone()
        && let Ok(copy) = search(locator, &code.name, Some(id))
    {
        return Some(copy);
    }
    loaded_image(&headers, first.range.start, &path, |address, size| memory.read(address, size))
}

//! Core files: the kernel's, gcore's and qemu-user's.

mod binaries;
mod code;
mod file;
mod link_map;
mod notes;
mod segments;

pub use file::is_core;

use crate::snapshot::{ElfIdentity, RegisterLayout, SavedMemory, Signal, Snapshot, Thread};
use anyhow::{Result, bail};
use binaries::Binaries;
use notes::{Notes, ThreadNotes};
use object::elf;
use segments::Segments;
use std::path::{Path, PathBuf};
use xunwind_engine::description::Description;
use xunwind_engine::images::Images;
use xunwind_plugin_api::NoteField;

/// Where `pr_cursig` is in an `NT_PRSTATUS`.
const SIGNAL_OFFSET: usize = 12;

pub struct CoreFile {
    path: PathBuf,
    size: u64,
    segments: Segments,
}

impl CoreFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = file::open(path)?;
        Ok(Self { path: path.into(), size: bytes.len() as u64, segments: Segments::parse(&bytes)? })
    }

    pub fn description(&self) -> Description {
        let mut description = self.elf().description();
        // A JIT compiler's log may have been put beside it.
        description.attachments.folder = self.path.parent().map(Path::to_owned);
        description
    }

    pub fn elf(&self) -> ElfIdentity {
        self.segments.elf
    }

    /// `program` is the executable, if the user has named it.
    pub fn snapshot(&self, images: &Images, program: Option<&Path>) -> Result<Snapshot> {
        let (notes, damage) = (Notes::parse(&self.segments), self.damage());
        let Some(first) = notes.threads.first() else {
            match damage {
                Some(damage) => bail!("it is {damage}, and with them every thread's registers"),
                None => bail!("it has no thread: there is no NT_PRSTATUS among its notes"),
            }
        };
        let layout = RegisterLayout::choose(&images.machine, self.elf(), Some(first.status.len()))?;
        let mut threads: Vec<_> =
            notes.threads.iter().map(|thread| self.thread(thread, &layout)).collect();
        // The kernel gives every thread the signal, and qemu only the one that took it.
        let mut signal = None;
        for (index, thread) in notes.threads.iter().enumerate() {
            signal = self.signal(thread, threads[index].tid, &layout);
            if signal.is_some() {
                // That thread moves to the front.
                threads[..=index].rotate_right(1);
                break;
            }
        }
        if layout.abi.facts.cores_repeat_stack_pointer
            && let [first, others @ ..] = &mut threads[..]
        {
            for thread in others.iter_mut().filter(|thread| thread.stack_top == first.stack_top) {
                thread.forget_stack_pointer(&layout.abi);
            }
        }

        let memory = self.memory();
        let binaries = Binaries::new(&self.path, &images.locator, &notes, &memory, program)?;
        let code = code::find(&self.segments, &binaries, &layout.abi, &threads);
        let pid = notes.pid.unwrap_or(threads[0].tid);
        if let Some(signal) = &mut signal
            && signal.sender == Some(pid)
        {
            signal.sender = None;
        }
        let (comm, abi) = (notes.comm.into(), layout.abi);
        Ok(Snapshot {
            pid,
            comm,
            big_endian: self.elf().big_endian,
            abi,
            code,
            memory,
            threads,
            signal,
            damage,
        })
    }

    fn thread(&self, notes: &ThreadNotes<'_>, layout: &RegisterLayout) -> Thread {
        let status = self.elf().cursor(notes.status);
        let has_layout = notes.status.len() == usize::from(layout.notes.prstatus_size);
        let tid = status.at(layout.notes.pid_offset.into()).u32().unwrap_or(0);
        layout.thread(tid, |note_type| match note_type {
            NoteField::NT_PRSTATUS => {
                has_layout.then(|| status.at(layout.notes.registers_offset.into()).rest)
            }
            _ => notes.get(note_type),
        })
    }

    fn signal(&self, notes: &ThreadNotes<'_>, tid: u32, layout: &RegisterLayout) -> Option<Signal> {
        let number = self.elf().cursor(notes.status).at(SIGNAL_OFFSET).u16()?;
        if number == 0 {
            return None;
        }
        let mut signal = Signal::new(tid, number, &layout.abi.facts);
        if let Some(siginfo) = notes.get(elf::NT_SIGINFO.0) {
            signal.add_details(siginfo, self.elf(), &layout.abi.facts);
        }
        Some(signal)
    }

    fn memory(&self) -> SavedMemory {
        let loads = &self.segments.loads;
        let pieces = loads.iter().map(|(region, bytes)| (region.range.start, bytes.clone()));
        // Only what is writable can be a stack.
        let writable = loads.iter().filter(|(region, _)| region.is_writable);
        SavedMemory::new(
            pieces.collect(),
            writable.map(|(region, _)| region.range.clone()).collect(),
        )
    }

    fn damage(&self) -> Option<String> {
        let whole = self.segments.whole_size;
        let lost = whole.checked_sub(self.size).filter(|&lost| lost > 0)?;
        Some(format!("truncated: the last {lost} of its {whole} bytes are missing"))
    }
}

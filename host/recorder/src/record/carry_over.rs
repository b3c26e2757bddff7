//! What the next file must repeat in order to stand alone: the mappings and names of the living
//! processes, and the waits that have not ended.
//!
//! A process is described by the very records that made it what it is, with their old times. So a
//! reader comes to the same modules as it would have in one long file.

use super::names::{Line, Names};
use crate::session::{Captured, Stamp, synthesize};
use foldhash::HashMap;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use xunwind_capture::system::attr::NATIVE;
use xunwind_engine::processes::is_file;
use xunwind_formats::perf::record::{MISC_VARIANT, kind};
use xunwind_model::change::{Change, Mmap};

/// In nanoseconds. Weight without samples is given to a thread up to a second after its exit.
const EXIT_DELAY: u64 = 2_000_000_000;

#[derive(Default)]
pub struct CarryOver {
    processes: HashMap<u32, Process>,
    /// By their addresses.
    kernel_symbols: HashMap<u64, KeptRecord>,
    exited: VecDeque<Stamp>,
    record_count: u64,
}

#[derive(Clone)]
struct KeptRecord {
    /// Its place among all records.
    number: u64,
    bytes: Arc<[u8]>,
}

#[derive(Default)]
struct Process {
    /// Its last exec, its forks since then, and the mapping of its program.
    origin: Vec<KeptRecord>,
    has_program: bool,
    /// By their start and end, with whether each is of a file. The records of inherited ones name
    /// the parent, and come before the fork.
    mappings: BTreeMap<(u64, u64), (KeptRecord, bool)>,
    threads: HashMap<u32, Thread>,
}

#[derive(Default)]
struct Thread {
    name: Option<Arc<[u8]>>,
    named_at: u64,
    has_exited: bool,
    wait: Option<OpenWait>,
}

struct OpenWait {
    /// As the file has it.
    sample: Vec<u8>,
    lines: Vec<Arc<Line>>,
    /// The stamp and the `misc` of the switch that follows the sample, once that has come.
    switch: Option<(Stamp, u16)>,
}

impl CarryOver {
    /// Takes any record but a sample.
    pub fn note_record(&mut self, captured: &Captured) {
        let Captured { stamp, record, .. } = captured;
        self.record_count += 1;
        let number = self.record_count;
        // The record is copied, since it would hold on to a whole block of others.
        let keep = || KeptRecord { number, bytes: record.bytes[..].into() };
        match captured.change() {
            Some(Change::Mmap(mmap)) => {
                self.processes.entry(mmap.pid).or_default().map(&mmap, keep());
            }
            Some(Change::Comm { pid, tid, name, is_exec }) => {
                let process = self.processes.entry(pid).or_default();
                if is_exec {
                    *process = Process { origin: vec![keep()], ..Process::default() };
                }
                let thread = process.threads.entry(tid).or_default();
                (thread.name, thread.named_at) = (Some(name.into()), stamp.time);
            }
            Some(Change::Fork { pid, tid, parent_pid, parent_tid, .. }) => {
                let parent = self.processes.get(&parent_pid);
                let name = parent.and_then(|parent| parent.threads.get(&parent_tid)?.name.clone());
                if pid != parent_pid {
                    let mut child = parent.map(Process::fork).unwrap_or_default();
                    child.origin.push(keep());
                    self.processes.insert(pid, child);
                }
                let thread = Thread { name, named_at: stamp.time, ..Thread::default() };
                self.processes.entry(pid).or_default().threads.insert(tid, thread);
            }
            Some(Change::Exit { tid }) => {
                if let Some(thread) = self.thread(stamp.pid, tid) {
                    (thread.has_exited, thread.wait) = (true, None);
                }
                self.exited.push_back(Stamp { tid, ..*stamp });
            }
            Some(Change::KernelSymbol { start, is_removed: true, .. }) => {
                self.kernel_symbols.remove(&start);
            }
            Some(Change::KernelSymbol { start, .. }) => {
                self.kernel_symbols.insert(start, keep());
            }
            None if matches!(record.kind, kind::SWITCH | kind::SWITCH_CPU_WIDE) => {
                self.note_switch(*stamp, record.misc);
            }
            _ => {}
        }
    }

    fn note_switch(&mut self, stamp: Stamp, misc: u16) {
        let Some(thread) = self.thread(stamp.pid, stamp.tid) else { return };
        let is_out = misc & MISC_VARIANT != 0;
        match &mut thread.wait {
            Some(wait) if is_out => wait.switch = Some((stamp, misc)),
            wait => *wait = None,
        }
    }

    /// Takes the sample with which a thread leaves the CPU, and the names of its functions.
    pub fn note_wait(&mut self, pid: u32, tid: u32, sample: &[u8], lines: Vec<Arc<Line>>) {
        // A recording of whole CPUs sees a thread leave once more after its exit.
        if let Some(thread) = self.thread(pid, tid).filter(|thread| !thread.has_exited) {
            thread.wait = Some(OpenWait { sample: sample.into(), lines, switch: None });
        }
    }

    fn thread(&mut self, pid: u32, tid: u32) -> Option<&mut Thread> {
        self.processes.get_mut(&pid)?.threads.get_mut(&tid)
    }

    pub fn forget_exited(&mut self, now: u64) {
        while let Some(exit) = self.exited.pop_front_if(|exit| exit.time + EXIT_DELAY < now) {
            let Some(process) = self.processes.get_mut(&exit.pid) else { continue };
            // A new thread may have the same id by now.
            if process.threads.get(&exit.tid).is_some_and(|thread| thread.has_exited) {
                process.threads.remove(&exit.tid);
            }
            if process.threads.is_empty() {
                self.processes.remove(&exit.pid);
            }
        }
    }

    /// Writes the first records of a file that begins at `now`. The last file has counted the open
    /// waits up to then, so they start anew here.
    pub fn write(&self, now: u64, names: &mut Names, out: &mut Vec<u8>) {
        let of_processes = self.processes.values().flat_map(|process| {
            process.origin.iter().chain(process.mappings.values().map(|(record, _)| record))
        });
        let mut records: Vec<_> = of_processes.chain(self.kernel_symbols.values()).collect();
        records.sort_unstable_by_key(|record| record.number);
        records.dedup_by_key(|record| record.number);
        for record in records {
            out.extend_from_slice(&record.bytes);
        }
        for (&pid, process) in &self.processes {
            for (&tid, thread) in &process.threads {
                if let Some(name) = &thread.name {
                    out.extend(
                        Stamp::new(pid, tid, thread.named_at).comm(name, false).record.bytes,
                    );
                }
                if let Some(wait) = &thread.wait {
                    wait.write(now, names, out);
                }
            }
        }
    }
}

impl Process {
    fn fork(&self) -> Self {
        let (origin, mappings) = (self.origin.clone(), self.mappings.clone());
        Self { origin, has_program: self.has_program, mappings, threads: HashMap::default() }
    }

    fn map(&mut self, mmap: &Mmap<'_>, record: KeptRecord) {
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.size));
        let is_of_file = is_file(mmap.name);
        if is_of_file && !self.has_program {
            self.has_program = true;
            return self.origin.push(record);
        }
        // Anonymous memory over a file's code may be a copy of it, which a reader names by that file.
        let is_replaced = |&(_, old_end): &(u64, u64), (_, was_of_file): &mut (_, bool)| {
            old_end <= end && (is_of_file || !*was_of_file)
        };
        self.mappings.extract_if((start, 0)..(end, 0), is_replaced).for_each(drop);
        if let Some((file, true)) = self.mappings.insert((start, end), (record, is_of_file)) {
            self.origin.push(file);
        }
    }
}

impl OpenWait {
    fn write(&self, now: u64, names: &mut Names, out: &mut Vec<u8>) {
        let time_offset = out.len() + synthesize::SAMPLE_TIME;
        out.extend(&self.sample);
        out[time_offset..][..8].copy_from_slice(&NATIVE.u64(now - 1));
        if let Some((stamp, misc)) = self.switch {
            out.extend(stamp.at(now).record(kind::SWITCH, misc, &[]).record.bytes);
        }
        for line in &self.lines {
            names.add_line(line);
        }
    }
}

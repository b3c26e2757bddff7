//! A machine on each of whose CPUs a thread of a recording runs again and again.
//!
//! A ring has the samples that are due by the real clock, and loses those that would not have fitted.

use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, io};
use xunwind_capture::system::attr::{Attr, NATIVE};
use xunwind_capture::system::{
    Bounds, BpfError, CopySettings, Event, Interpreter, Ring, Scope, StackCopy, StopRequest, Stops,
    System,
};
use xunwind_formats::perf::Recording;
use xunwind_formats::perf::event::flag;
use xunwind_formats::perf::record::kind;
use xunwind_formats::perf::sample::Sample;
use xunwind_model::change::Change;
use xunwind_model::region::Region;
use xunwind_model::sample::Mode;
use xunwind_model::text::path_from;
use xunwind_recorder::session::Stamp;
use xunwind_recorder::session::synthesize::SAMPLE_TIME;

pub const PID: u32 = 10;
/// What root gets from the kernel.
pub const DUMP_SIZE: usize = 16 << 10;
/// The id of each CPU's sampling event is this plus the CPU's number. The others have ids below.
const SAMPLING_IDS: u64 = 1 << 32;
const SECOND: u64 = 1_000_000_000;

pub struct Workload {
    code: Vec<Region>,
    register_mask: u64,
    threads: Vec<Vec<RecordedSample>>,
}

struct RecordedSample {
    misc: u16,
    ip: u64,
    /// Its registers, after their ABI.
    registers: Vec<u8>,
    stack: Vec<u8>,
}

impl Workload {
    pub fn read(file: &Path) -> Result<Self> {
        let Recording { metadata, records, .. } = Recording::open(file)?;
        let (event, mut code, mut by_tid) = (&metadata.events[0], Vec::new(), BTreeMap::new());
        for (record, _) in records {
            if record.kind == kind::SAMPLE {
                let sample = Sample::parse(&record, event, NATIVE.big_endian);
                let Sample { mode, misc, ip, tid, registers, stack, .. } =
                    sample.context("a sample is cut short")?;
                let (Mode::User, Some(ip), Some(registers)) = (mode, ip, registers) else {
                    continue;
                };
                let abi = if registers.is_64 { 2 } else { 1 };
                let registers = NATIVE.words([abi].into_iter().chain(registers.values.iter()));
                let sample = RecordedSample { misc, ip, registers, stack: stack.into() };
                by_tid.entry(tid).or_insert_with(Vec::new).push(sample);
            } else if let Some(Change::Mmap(mmap)) = record.change(NATIVE.big_endian)
                && mmap.mode == Mode::User
                && mmap.is_code
            {
                let inode = path_from(mmap.name).metadata().map_or(0, |status| status.ino());
                let (range, offset) = (mmap.start..mmap.start + mmap.size, mmap.offset);
                code.push(Region {
                    range,
                    offset,
                    inode,
                    name: mmap.name.into(),
                    ..Region::default()
                });
            }
        }
        // The main thread only starts the others.
        let threads: Vec<_> = by_tid.into_values().filter(|samples| samples.len() > 100).collect();
        ensure!(!threads.is_empty(), "{} has too few samples", file.display());
        Ok(Self { code, register_mask: event.register_mask, threads })
    }

    /// A CPU's part of one thread's samples, as records without a time.
    fn samples_on(&self, cpu: u32, cpu_count: u32, period: u64) -> Vec<Vec<u8>> {
        let thread_count = self.threads.len();
        let samples = self.threads[cpu as usize % thread_count].iter();
        let sharers = (cpu_count as usize).div_ceil(thread_count);
        let record = |sample: &RecordedSample| {
            let mut dump = sample.stack.clone();
            dump.resize(DUMP_SIZE, 0);
            let parts: [&[u8]; 8] = [
                &NATIVE.words([SAMPLING_IDS + u64::from(cpu), sample.ip]),
                &[PID, tid_on(cpu), 0, 0, cpu, 0].map(|field| NATIVE.u32(field)).concat(),
                &NATIVE.u64(period),
                // Its call chain is empty.
                &NATIVE.u64(0),
                &sample.registers,
                &NATIVE.u64(DUMP_SIZE as u64),
                &dump,
                &NATIVE.u64(sample.stack.len() as u64),
            ];
            NATIVE.record(kind::SAMPLE, sample.misc, &parts)
        };
        samples.skip(cpu as usize / thread_count).step_by(sharers).filter_map(record).collect()
    }
}

fn tid_on(cpu: u32) -> u32 {
    PID + 1 + cpu
}

pub struct Machine {
    root: PathBuf,
    shared: Arc<Shared>,
}

/// What the machine shares with its rings.
struct Shared {
    workload: Arc<Workload>,
    cpu_count: u32,
    /// In nanoseconds.
    period: u64,
    boot: Instant,
    launch_time: OnceLock<u64>,
    largest_ring: AtomicUsize,
    last_id: AtomicU64,
}

impl Shared {
    fn now(&self) -> u64 {
        SECOND + self.boot.elapsed().as_nanos() as u64
    }
}

impl Machine {
    /// `root` is an empty folder.
    pub fn new(
        root: &Path,
        workload: Arc<Workload>,
        cpu_count: u32,
        frequency: u32,
    ) -> Result<Self> {
        let cpus = root.join("sys/devices/system/cpu");
        fs::create_dir_all(&cpus)?;
        fs::write(cpus.join("online"), format!("0-{}", cpu_count - 1))?;
        let (period, boot) = (SECOND / u64::from(frequency), Instant::now());
        let (launch_time, largest_ring, last_id) = Default::default();
        let shared =
            Shared { workload, cpu_count, period, boot, launch_time, largest_ring, last_id };
        Ok(Self { root: root.into(), shared: shared.into() })
    }

    pub fn launch(&self) {
        self.shared.launch_time.get_or_init(|| self.shared.now());
    }
}

impl System for Machine {
    fn root(&self) -> &Path {
        &self.root
    }

    fn now(&self) -> u64 {
        self.shared.now()
    }

    fn tick(&self) -> u64 {
        SECOND / 250
    }

    fn memory_size(&self) -> u64 {
        u64::from(self.shared.cpu_count) << 30
    }

    fn try_event(&self, attr: &Attr, _: u32) -> io::Result<()> {
        let has_registers = [0, self.shared.workload.register_mask].contains(&attr.register_mask);
        if has_registers { Ok(()) } else { Err(io::ErrorKind::InvalidInput.into()) }
    }

    fn map_ring(&self, cpu: u32, size: usize) -> io::Result<Box<dyn Ring>> {
        self.shared.largest_ring.fetch_max(size, Relaxed);
        let (machine, contents, lost) = (self.shared.clone(), Mutex::default(), Arc::default());
        Ok(Box::new(ReplayedRing { machine, cpu, size, contents, sample_count: 0, lost }))
    }

    fn load_stack_copy(&self, _: &CopySettings) -> Result<Arc<dyn StackCopy>, BpfError> {
        Ok(Arc::new(IdleStackCopy))
    }

    fn stop_at_samples(&self, _: StopRequest) -> io::Result<Box<dyn Stops>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn watch_command(&self, _: u32) {}

    fn has_command_exited(&self) -> bool {
        false
    }

    fn wait(&self, nanoseconds: u64) {
        let quarter = (self.shared.largest_ring.load(Relaxed) / 4 / DUMP_SIZE) as u64;
        std::thread::sleep(Duration::from_nanos(nanoseconds.min(quarter * self.shared.period)));
    }
}

/// Stands in for the BPF program. It copies nothing, so the few stacks that outgrow a dump are cut.
struct IdleStackCopy;

impl StackCopy for IdleStackCopy {
    fn dump_size(&self) -> u32 {
        DUMP_SIZE as u32
    }

    fn set_bounds(&self, _: u32, _: Option<Bounds>) {}

    fn has_bounds(&self, _: u32) -> bool {
        true
    }

    fn set_interpreter(&self, _: u32, _: Option<Interpreter>) -> Result<(), BpfError> {
        Ok(())
    }

    fn set_page_limit(&self, _: u32, _: u64) {}
}

struct ReplayedRing {
    machine: Arc<Shared>,
    cpu: u32,
    size: usize,
    contents: Mutex<Contents>,
    /// How many samples were due when it was last drained.
    sample_count: u64,
    lost: Arc<AtomicU64>,
}

#[derive(Default)]
struct Contents {
    /// What the tracking event writes, once.
    changes: Vec<Vec<u8>>,
    samples: Vec<Vec<u8>>,
}

impl Ring for ReplayedRing {
    fn open_event(&self, attr: &Attr, _: Scope<'_>) -> io::Result<Box<dyn Event>> {
        let Shared { workload, cpu_count, period, last_id, .. } = &*self.machine;
        let contents = &mut *self.contents.lock().expect("no thread has panicked");
        if attr.dump_size > 0 {
            contents.samples = workload.samples_on(self.cpu, *cpu_count, *period);
            let id = SAMPLING_IDS + u64::from(self.cpu);
            return Ok(Box::new(ReplayedEvent { id, lost: self.lost.clone() }));
        }
        let id = last_id.fetch_add(1, Relaxed) + 1;
        if attr.has_flag(flag::TASK) {
            let stamp = |tid| Stamp::new(PID, tid, self.machine.now());
            let code = workload.code.iter().filter(|_| self.cpu == 0);
            let mappings = code.map(|region| stamp(PID).user_mapping(region));
            for change in mappings.chain([stamp(tid_on(self.cpu)).comm(b"program", false)]) {
                let bytes = &change.record.bytes;
                contents.changes.push([&bytes[..bytes.len() - 8], &NATIVE.u64(id)].concat());
            }
        }
        Ok(Box::new(ReplayedEvent { id, lost: Arc::default() }))
    }

    fn drain(&mut self, each: &mut dyn FnMut(&[u8])) -> usize {
        let Contents { changes, samples } =
            self.contents.get_mut().expect("no thread has panicked");
        for change in changes.drain(..) {
            each(&change);
        }
        let (Some(first), Some(&start)) = (samples.first(), self.machine.launch_time.get()) else {
            return self.size;
        };
        let (period, size) = (self.machine.period, first.len());
        let due = self.sample_count..(self.machine.now() - start) / period;
        let fitting = due.start..due.end.min(due.start + (self.size / size) as u64);
        self.lost.fetch_add(due.end - fitting.end, Relaxed);
        self.sample_count = due.end;
        let offset = period * u64::from(self.cpu) / u64::from(self.machine.cpu_count);
        for number in fitting.clone() {
            let index = number as usize % samples.len();
            let time = NATIVE.u64(start + number * period + offset);
            samples[index][SAMPLE_TIME..][..8].copy_from_slice(&time);
            each(&samples[index]);
        }
        self.size - fitting.count() * size
    }
}

struct ReplayedEvent {
    id: u64,
    lost: Arc<AtomicU64>,
}

impl Event for ReplayedEvent {
    fn id(&self) -> u64 {
        self.id
    }

    fn set_enabled(&self, _: bool) {}

    fn set_filter(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    /// It counts no time besides that of its samples.
    fn read(&self) -> io::Result<Vec<u64>> {
        Ok(vec![0, 0, self.lost.load(Relaxed)])
    }

    fn has_ended(&self) -> bool {
        false
    }
}

//! The open events and their rings.
//!
//! Each CPU has two rings: one for samples, and one for mappings, forks and exits, so that a flood
//! of samples cannot push those out.

use super::attr::{Attr, pmu, software};
use super::deep::Copier;
use super::kernel::{self, Kernel};
use super::plan::Plan;
use super::refusal;
use super::ring::Ring;
use super::sys::{EventFd, Scope};
use super::target::{self, Target};
use crate::sources::perf::event::{field, flag};
use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};
use std::io::{self, Read};

/// A ring for samples must hold the largest record.
pub const MIN_RING_SIZE: usize = 128 << 10;
/// The rings for samples share this much, but each has from 2 to 16 MiB.
const ALL_RINGS_SIZE: usize = 64 << 20;
const TRACKING_RING_SIZE: usize = 512 << 10;
/// How often the threads are listed again, for those that started while we attached.
const ATTACH_PASSES: usize = 4;

/// Which event a record comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Event(u16),
    Tracking,
    /// Our BPF program.
    Pages,
}

pub struct CpuRings {
    pub cpu: u32,
    pub samples: Ring,
    pub tracking: Ring,
}

pub struct Counters {
    pub rings: Vec<CpuRings>,
    /// By the id in their records.
    pub writers: HashMap<u64, Writer>,
    /// Whether a thread may both have inherited an event and have got its own.
    pub may_overlap: bool,
    events: Vec<(Writer, EventFd)>,
}

impl Counters {
    /// Maps the rings. If that is more memory than we may lock, they are made smaller.
    pub fn new(kernel: &Kernel, ring_size: Option<usize>) -> Result<Self> {
        let cpu_count = kernel.cpus.len();
        let affordable =
            usize::try_from(kernel::memory_size() / 16).unwrap_or(usize::MAX) / cpu_count;
        let usual = (ALL_RINGS_SIZE / cpu_count).clamp(2 << 20, 16 << 20).min(affordable);
        let mut size = 1 << ring_size.unwrap_or(usual).max(MIN_RING_SIZE).ilog2();
        let rings = loop {
            match kernel.cpus.iter().map(|&cpu| map_rings(cpu, size)).collect() {
                Ok(rings) => break rings,
                Err(error) if !matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    return Err(refusal::explain(
                        &error,
                        "anything",
                        &Attr::dummy(),
                        Scope::CallingThread,
                    ));
                }
                Err(_) if size > MIN_RING_SIZE => size /= 2,
                Err(_) => bail!(
                    "cannot lock {} KiB of memory for each CPU: raise `ulimit -l` or \
                     kernel.perf_event_mlock_kb, or end your other recordings",
                    size >> 10
                ),
            }
        };
        Ok(Self { rings, writers: HashMap::default(), may_overlap: false, events: Vec::new() })
    }

    /// Gives the BPF program a way into each CPU's ring. These events themselves record nothing.
    pub fn connect(&mut self, copier: &Copier) -> io::Result<()> {
        let sample_type = field::IDENTIFIER | field::RAW;
        let attr = Attr {
            sample_type,
            period_or_frequency: 1,
            ..Attr::new(pmu::SOFTWARE, software::BPF_OUTPUT)
        };
        for index in 0..self.rings.len() {
            let event = attr.open(Scope::Everything, self.rings[index].cpu)?;
            copier.set_output(self.rings[index].cpu, &event)?;
            event.enable()?;
            self.add(Writer::Pages, event, index)?;
        }
        Ok(())
    }

    /// Opens the events, disabled. For a command, they are opened on the calling thread: its next
    /// child inherits them, and its exec enables them.
    pub fn open(&mut self, target: &Target, events: &Events<'_>) -> Result<()> {
        match target {
            Target::Command => self.open_on(
                Scope::CallingThread,
                &[flag::INHERIT, flag::ENABLE_ON_EXEC],
                events,
                "the command",
            ),
            Target::AllCpus => self.open_on(Scope::Everything, &[], events, "all CPUs"),
            Target::Cgroup(path) => {
                self.open_on(Scope::Cgroup(&target::open_cgroup(path)?), &[], events, "a cgroup")
            }
            Target::Processes(_) => self.attach(target, events),
        }
    }

    /// Only future threads inherit an event, so each that exists needs its own.
    fn attach(&mut self, target: &Target, events: &Events<'_>) -> Result<()> {
        let mut attached = HashSet::default();
        for pass in 0..ATTACH_PASSES {
            let count = attached.len();
            for process in target.running() {
                let what = format!("process {}", process.pid);
                for tid in process.threads().unwrap_or_default() {
                    if attached.insert(tid) {
                        self.open_on(Scope::Thread(tid), &[flag::INHERIT], events, &what)?;
                        self.may_overlap |= pass > 0;
                    }
                }
            }
            if attached.len() == count {
                break;
            }
        }
        Ok(())
    }

    fn open_on(
        &mut self,
        scope: Scope<'_>,
        flags: &[u32],
        events: &Events<'_>,
        what: &str,
    ) -> Result<()> {
        let sampled = events
            .plan
            .events
            .iter()
            .zip(0..)
            .map(|(event, index)| (Writer::Event(index), event.attr));
        for (writer, attr) in [(Writer::Tracking, events.tracking)].into_iter().chain(sampled) {
            let attr = attr.with(flags);
            for index in 0..self.rings.len() {
                let event = match attr.open(scope, self.rings[index].cpu) {
                    Ok(event) => event,
                    // The thread has exited since it was listed.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
                    Err(error) => return Err(refusal::explain(&error, what, &attr, scope)),
                };
                if let Some(copier) = events.copier.filter(|_| attr.takes_bpf()) {
                    event.set_bpf(&copier.program).context("cannot attach a BPF program")?;
                }
                self.add(writer, event, index).with_context(|| format!("cannot record {what}"))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, writer: Writer, event: EventFd, index: usize) -> io::Result<()> {
        let CpuRings { samples, tracking, .. } = &self.rings[index];
        event.set_output(&if writer == Writer::Tracking { tracking } else { samples }.owner)?;
        self.writers.insert(event.id()?, writer);
        self.events.push((writer, event));
        Ok(())
    }

    /// An event whose thread has exited refuses, which does no harm.
    pub fn enable(&self) {
        self.events.iter().for_each(|(_, event)| _ = event.enable());
    }

    pub fn disable(&self) {
        self.events.iter().rev().for_each(|(_, event)| _ = event.disable());
    }

    /// How many samples the kernel has found no room for, if it counts them.
    pub fn lost_samples(&self) -> Option<u64> {
        let sampled = self.events.iter().filter(|(writer, _)| matches!(writer, Writer::Event(_)));
        let lost = sampled.map(|(_, event)| {
            let mut values = [[0; 8]; 2];
            let size = (&event.0).read(values.as_flattened_mut()).ok()?;
            (size == size_of_val(&values)).then(|| u64::from_ne_bytes(values[1]))
        });
        lost.sum()
    }
}

/// What is opened on each thread or CPU.
pub struct Events<'a> {
    pub plan: &'a Plan,
    pub tracking: Attr,
    pub copier: Option<&'a Copier>,
}

/// A ring belongs to an event on our own process, which outlives any that we record.
fn map_rings(cpu: u32, size: usize) -> io::Result<CpuRings> {
    let map = |size: usize| {
        let size = size.max(rustix::param::page_size());
        let attr = Attr { watermark: (size / 4) as u32, ..Attr::dummy().with(&[flag::WATERMARK]) };
        Ring::new(attr.open(Scope::Thread(std::process::id()), cpu)?, size)
    };
    Ok(CpuRings { cpu, samples: map(size)?, tracking: map(TRACKING_RING_SIZE.min(size / 16))? })
}

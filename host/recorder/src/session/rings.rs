//! The rings of all CPUs, and their sizes.
//!
//! Each CPU has two: one for samples, and one for the tracking event's mappings, forks, exits and
//! switches, so that a flood of samples cannot push those out.

use super::kernel::Kernel;
use super::pages::PageCollector;
use super::plan::Sampling;
use super::refusal;
use anyhow::{Result, bail};
use std::collections::BTreeMap;
use std::io;
use xunwind_capture::system::attr::Attr;
use xunwind_capture::system::{PAGE_SIZE, Ring, Scope, StackCopy, System};

/// A ring for samples must hold the largest record.
const MIN_RING_SIZE: usize = 128 << 10;
const MIN_TRACKING_RING_SIZE: usize = 32 << 10;
/// The rings for samples share this much, but each has from 2 to 16 MiB.
const ALL_RINGS_SIZE: usize = 64 << 20;
/// Most CPUs that are offline stay so, as when SMT is turned off.
const OFFLINE_RING_SIZE: usize = 512 << 10;

pub struct Rings {
    pub by_cpu: BTreeMap<u32, CpuRings>,
    size: usize,
    has_switches: bool,
}

pub struct CpuRings {
    pub samples: Box<dyn Ring>,
    pub tracking: Box<dyn Ring>,
    /// Has the pages for the next sample.
    pub pages: PageCollector,
    /// Of the ring for samples.
    size: usize,
}

impl Rings {
    /// If they take more memory than we may lock, they are made smaller.
    pub fn map(system: &dyn System, kernel: &Kernel, sampling: &Sampling) -> Result<Self> {
        let cpu_count = kernel.online_cpus.len();
        let affordable = usize::try_from(system.memory_size() / 16).unwrap_or(usize::MAX);
        let usual = (ALL_RINGS_SIZE / cpu_count).clamp(2 << 20, 16 << 20);
        let wanted = sampling.ring_size.unwrap_or(usual.min(affordable / cpu_count));
        let mut size = 1 << wanted.max(MIN_RING_SIZE).ilog2();
        loop {
            let mut rings =
                Self { by_cpu: BTreeMap::new(), size, has_switches: sampling.has_wall_time };
            let Err(error) = rings.map_present(system, kernel) else { return Ok(rings) };
            if !matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) {
                let (attr, scope) = (Attr::dummy(), Scope::CallingThread);
                return Err(refusal::explain(system, &error, "anything", &attr, scope));
            }
            if size == MIN_RING_SIZE {
                bail!(
                    "cannot lock {} KiB of memory for each CPU: raise `ulimit -l` or \
                     kernel.perf_event_mlock_kb, or end your other recordings",
                    size >> 10
                );
            }
            size /= 2;
        }
    }

    fn map_present(&mut self, system: &dyn System, kernel: &Kernel) -> io::Result<()> {
        for &cpu in &kernel.online_cpus {
            self.add_cpu(system, cpu)?;
        }
        for &cpu in kernel.present_cpus.difference(&kernel.online_cpus) {
            // If that fails, it is tried again when the CPU comes online.
            if let Err(error) = self.add_with_size(system, cpu, self.size.min(OFFLINE_RING_SIZE)) {
                log::debug!("CPU {cpu} is offline, and gets no rings for now: {error}");
            }
        }
        Ok(())
    }

    pub fn add_cpu(&mut self, system: &dyn System, cpu: u32) -> io::Result<()> {
        self.add_with_size(system, cpu, self.size)
    }

    fn add_with_size(&mut self, system: &dyn System, cpu: u32, size: usize) -> io::Result<()> {
        let tracking_size =
            if self.has_switches { (size / 4).min(4 << 20) } else { (size / 16).min(512 << 10) };
        let rings = CpuRings {
            samples: system.map_ring(cpu, size)?,
            tracking: system.map_ring(cpu, tracking_size.max(MIN_TRACKING_RING_SIZE))?,
            pages: PageCollector::default(),
            size,
        };
        self.by_cpu.insert(cpu, rings);
        Ok(())
    }
}

impl CpuRings {
    /// Lets the pages that we have not drained yet fill three quarters of the ring. A deeper stack is
    /// cut, and its sample still finds room.
    pub fn allow_more_pages(&self, cpu: u32, program: &dyn StackCopy) {
        let allowed = (self.size / PAGE_SIZE * 3 / 4) as u64;
        program.set_page_limit(cpu, self.pages.page_count + allowed);
    }
}

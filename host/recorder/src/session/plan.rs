//! From what the user asks for to the events that the kernel will grant.

use super::cpus::{self, CorePmu, CpuSet};
use super::events::{self, NamedEvent, PMU_TYPE_SHIFT};
use super::kernel::{DUMP_SIZE, Kernel};
use super::refusal;
use super::tracefs::Tracefs;
use super::wakers;
use anyhow::{Context, Result};
use std::io;
use xunwind_capture::system::attr::{Attr, pmu, software};
use xunwind_capture::system::{Scope, System};
use xunwind_formats::perf::event::{field, flag};
use xunwind_model::stop::Unsampled;
use xunwind_model::warnings::Warnings;

pub const DEFAULT_FREQUENCY: u64 = 999;
const MAX_LOW_FREQUENCY: u64 = 50;
/// perf's default. We never make the kernel lower the system's limit to less.
const PERF_FREQUENCY: u64 = 4000;
/// In nanoseconds. The kernel's timer fires no more often, whatever it is asked for.
const MIN_CLOCK_PERIOD: u64 = 10_000;
const MOST_PRECISE: u8 = 3;

/// What to sample, and how often.
#[derive(Clone, Default)]
pub struct Sampling {
    /// Lists of events, as `perf record -e` takes them. None means cycles.
    pub events: Vec<String>,
    /// By default, a tracepoint is sampled each time, and other events at `DEFAULT_FREQUENCY`.
    pub rate: Option<Rate>,
    /// Whether to take a stack whenever a thread leaves the CPU, too.
    pub has_wall_time: bool,
    /// Otherwise wall time also has the stack that ends each wait, where the kernel permits.
    pub skips_wakers: bool,
    /// The size of each CPU's ring, in bytes.
    pub ring_size: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Rate {
    /// In samples a second.
    Frequency(u64),
    /// In events for each sample.
    Period(u64),
}

pub struct Plan {
    pub events: Vec<PlannedEvent>,
    /// The event that reports mappings, names, forks and exits, and with wall time the switches.
    pub tracking: Attr,
    /// With wall time, the index of the event that samples context switches.
    pub switches: Option<u16>,
    pub tracing_data: Option<Vec<u8>>,
}

/// One event of the recording.
pub struct PlannedEvent {
    pub name: String,
    /// As the recording describes it.
    pub attr: Attr,
    /// What is opened for it: one for each PMU of a hybrid processor.
    pub parts: Vec<Part>,
    /// What it means if the event counts more than its samples weigh, and none was lost or throttled.
    /// `None` if it counts what the user has excluded, as a clock does.
    pub usual_shortfall: Option<Unsampled>,
}

pub struct Part {
    pub attr: Attr,
    /// `None` for all.
    pub cpus: Option<CpuSet>,
    /// For a tracepoint, the hits that it is limited to.
    pub filter: Option<String>,
    /// Whether it is opened on whole CPUs, whatever the target is.
    pub is_cpu_wide: bool,
}

impl Part {
    pub fn new(attr: Attr, cpus: Option<CpuSet>) -> Self {
        Self { attr, cpus, filter: None, is_cpu_wide: false }
    }

    pub fn serves(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }
}

impl Plan {
    pub fn new(
        system: &dyn System,
        sampling: &Sampling,
        kernel: &Kernel,
        warnings: &Warnings,
    ) -> Result<Self> {
        let mut tracefs = Tracefs::default();
        let mut parse =
            |name: &str| events::parse(name, system, &mut tracefs).context(format!("-e {name}"));
        let names = sampling.events.iter().flat_map(|list| events::split_list(list));
        let mut named = names.map(&mut parse).collect::<Result<Vec<_>>>()?;
        let is_default = named.is_empty();
        if sampling.has_wall_time {
            // Wall time is a clock's time on the CPU, plus the time between switches.
            let clock = match named.iter().position(|event| event.attr.is_clock()) {
                Some(index) => named.remove(index),
                None => parse("cpu-clock")?,
            };
            named.insert(0, clock);
            named.retain(|event| !event.attr.is(pmu::SOFTWARE, software::CONTEXT_SWITCHES));
            let mut switches = parse("context-switches")?;
            switches.attr.period_or_frequency = 1;
            named.push(switches);
        } else if is_default {
            named.push(parse("cycles")?);
        }

        let hybrid_pmus = cpus::hybrid_pmus(system);
        let planner = Planner { system, sampling, kernel, warnings, hybrid_pmus, is_default };
        let events = named.into_iter().map(|event| planner.plan(planner.complete(event)));
        let mut plan = Self {
            events: events.collect::<Result<_>>()?,
            tracking: kernel.tracking,
            switches: None,
            tracing_data: None,
        };
        if sampling.has_wall_time {
            plan.add_switch_records(kernel);
        }
        if sampling.has_wall_time && !sampling.skips_wakers && kernel.can_be_sampled {
            match wakers::plan(system, kernel, &mut tracefs) {
                Ok(event) => plan.events.push(event),
                Err(error) => log::debug!("wakers are not recorded: {error:#}"),
            }
        }
        plan.tracing_data = tracefs.tracing_data();
        Ok(plan)
    }

    /// The recording has them as those of the event that was added last. But they come from the tracking event, whose ring
    /// no flood of samples can fill.
    fn add_switch_records(&mut self, kernel: &Kernel) {
        let index = self.events.len() - 1;
        let event = &mut self.events[index];
        event.attr = event.attr.with(&[flag::CONTEXT_SWITCH]);
        // A switch takes place in the kernel, so this event would never have a sample.
        if !kernel.can_be_sampled {
            event.parts.clear();
        }
        self.tracking = self.tracking.with(&[flag::CONTEXT_SWITCH]);
        self.switches = Some(index as u16);
    }

    /// Whether samples come so seldom that waking up for them is most of the recorder's work.
    pub fn is_rate_low(&self) -> bool {
        self.events.iter().all(|PlannedEvent { attr, .. }| {
            attr.has_flag(flag::FREQUENCY) && attr.period_or_frequency <= MAX_LOW_FREQUENCY
        })
    }

    /// The kernel spends a dump's full size in the ring, so it is small where BPF copies the rest.
    pub fn set_dump_size(&mut self, size: u32) {
        for event in self.events.iter_mut().filter(|event| event.attr.takes_bpf()) {
            event.attr.dump_size = size;
            for part in &mut event.parts {
                part.attr.dump_size = size;
            }
        }
    }

    /// How many nanoseconds the BPF program may take for an average sample.
    ///
    /// The kernel times the interrupts of a PMU. If they take more than `perf_cpu_time_max_percent`
    /// of the time at `perf_event_max_sample_rate`, it lowers that rate for the whole system.
    pub fn copy_time_budget(&self, system: &dyn System) -> Option<u32> {
        let hardware = || self.events.iter().map(|event| event.attr).filter(Attr::is_hardware);
        hardware().next()?;
        let percent = system.perf_setting("cpu_time_max_percent").unwrap_or(25).unsigned_abs();
        // These turn the kernel's check off.
        if [0, 100].contains(&percent) {
            return None;
        }
        let frequencies = hardware().filter(|attr| attr.has_flag(flag::FREQUENCY));
        let ours = frequencies.map(|attr| attr.period_or_frequency).max().unwrap_or(1);
        let kept_rate = (ours + ours / 4).max(PERF_FREQUENCY.min(max_sample_rate(system)));
        // The kernel adds a quarter to the time that it has measured, and needs some itself.
        let allowed = 1_000_000_000 / 100 * percent / kept_rate * 4 / 5;
        u32::try_from(allowed * 3 / 4).ok()
    }
}

fn max_sample_rate(system: &dyn System) -> u64 {
    system.perf_setting("event_max_sample_rate").map_or(u64::MAX, i64::unsigned_abs)
}

struct Planner<'a> {
    system: &'a dyn System,
    sampling: &'a Sampling,
    kernel: &'a Kernel,
    warnings: &'a Warnings,
    hybrid_pmus: Vec<CorePmu>,
    /// Whether the user has named no event.
    is_default: bool,
}

impl Planner<'_> {
    /// Gives an event its rate, its fields and the modes that we may sample.
    fn complete(&self, mut event: NamedEvent) -> NamedEvent {
        let attr = &mut event.attr;
        attr.sample_type |= field::IP | field::CALLCHAIN | field::REGS_USER | field::STACK_USER;
        (attr.register_mask, attr.dump_size) = (self.kernel.register_mask, DUMP_SIZE);
        attr.read_format = self.kernel.read_format;
        self.set_rate(attr);
        // Given this field and a fixed period, the kernel samples a software event every time.
        if attr.has_flag(flag::FREQUENCY) || attr.period_or_frequency == 1 {
            attr.sample_type |= field::PERIOD;
        }
        if attr.pmu == pmu::TRACEPOINT {
            attr.sample_type |= field::RAW;
        } else if !self.kernel.can_be_sampled && !event.has_modes {
            *attr = attr.with(&[flag::EXCLUDE_KERNEL, flag::EXCLUDE_HV]);
            event.name += if event.name.contains([':', '/']) { "u" } else { ":u" };
        }
        // Newer kernels refuse an ordinary user who does not say this too.
        if attr.has_flag(flag::EXCLUDE_KERNEL) {
            *attr = attr.with(&[flag::EXCLUDE_CALLCHAIN_KERNEL]);
        }
        event
    }

    fn set_rate(&self, attr: &mut Attr) {
        if attr.period_or_frequency == 0 {
            let is_tracepoint = attr.pmu == pmu::TRACEPOINT;
            let usual =
                if is_tracepoint { Rate::Period(1) } else { Rate::Frequency(DEFAULT_FREQUENCY) };
            *attr = match self.sampling.rate.unwrap_or(usual) {
                Rate::Period(period) => Attr { period_or_frequency: period, ..*attr },
                Rate::Frequency(frequency) => {
                    Attr { period_or_frequency: frequency, ..attr.with(&[flag::FREQUENCY]) }
                }
            };
        }
        // The kernel throttles an event that reaches its limit within one tick, so we stay clear of it.
        let limit = max_sample_rate(self.system);
        let highest = limit - limit / 5;
        let shortest = MIN_CLOCK_PERIOD.max(1_000_000_000 / highest.max(1));
        if attr.is_clock() && !attr.has_flag(flag::FREQUENCY) && attr.period_or_frequency < shortest
        {
            attr.period_or_frequency = shortest;
            self.warnings
                .add(format!("sampling every {shortest} ns, as the kernel allows no more"));
        }
        if attr.has_flag(flag::FREQUENCY) && attr.period_or_frequency > highest {
            attr.period_or_frequency = highest;
            self.warnings.add(format!(
                "sampling at {highest} Hz, since kernel.perf_event_max_sample_rate is {limit}"
            ));
        }
    }

    /// Tries an event on ourselves.
    fn plan(&self, event: NamedEvent) -> Result<PlannedEvent> {
        let (mut parts, mut refusals) = (Vec::new(), Vec::new());
        for (pmu_name, mut part) in self.parts(&event) {
            match self.try_part(&mut part, event.wants_most_precision) {
                Ok(()) => parts.push(part),
                Err(error) => refusals.push((pmu_name, error)),
            }
        }
        if parts.is_empty()
            && let Some((_, error)) = refusals.first()
        {
            return self.replace_refused(event, error);
        }
        for (pmu_name, _) in refusals {
            let name = &event.name;
            self.warnings.add(format!("{pmu_name} cannot sample {name}, so its CPUs are left out"));
        }
        let precision = parts.iter().map(|part| part.attr.precision).min().unwrap_or(0);
        Ok(PlannedEvent {
            usual_shortfall: self.usual_shortfall(&event),
            attr: Attr { precision, ..event.attr },
            name: event.name,
            parts,
        })
    }

    /// On a hybrid processor, an event that names no PMU would count on one kind of core only.
    fn parts(&self, event: &NamedEvent) -> Vec<(&str, Part)> {
        let is_generic = [pmu::HARDWARE, pmu::CACHE, pmu::RAW].contains(&event.attr.pmu);
        if self.hybrid_pmus.is_empty() || event.cpus.is_some() || !is_generic {
            return vec![("", Part::new(event.attr, event.cpus.clone()))];
        }
        let part_for = |core: &CorePmu| {
            let mut attr = event.attr;
            if attr.pmu == pmu::RAW {
                attr.pmu = core.number;
            } else {
                attr.config[0] |= u64::from(core.number) << PMU_TYPE_SHIFT;
            }
            Part::new(attr, Some(core.cpus.clone()))
        };
        self.hybrid_pmus.iter().map(|core| (&*core.name, part_for(core))).collect()
    }

    /// With `wants_most_precision`, it settles on the highest that the kernel takes.
    fn try_part(&self, part: &mut Part, wants_most_precision: bool) -> io::Result<()> {
        if wants_most_precision {
            part.attr.precision = MOST_PRECISE;
        }
        loop {
            let mut cpus = self.kernel.online_cpus.iter().filter(|&&cpu| part.serves(cpu));
            let result = cpus.try_for_each(|&cpu| self.system.try_event(&part.attr, cpu));
            if result.is_ok() || !wants_most_precision || part.attr.precision == 0 {
                return result;
            }
            part.attr.precision -= 1;
        }
    }

    /// Virtual machines and many boards cannot sample cycles.
    fn replace_refused(&self, event: NamedEvent, error: &io::Error) -> Result<PlannedEvent> {
        let NamedEvent { name, attr, .. } = &event;
        if refusal::is_denied(error) || !attr.is(pmu::HARDWARE, 0) {
            return Err(refusal::explain(self.system, error, name, attr, Scope::CallingThread));
        }
        if !self.is_default {
            self.warnings.add(format!("this machine cannot sample {name}, so cpu-clock stands in"));
        }
        let name = if attr.has_flag(flag::EXCLUDE_KERNEL) { "cpu-clock:u" } else { "cpu-clock" };
        let config = [software::CPU_CLOCK, 0, 0];
        let attr = Attr { pmu: pmu::SOFTWARE, config, precision: 0, ..*attr };
        let name = name.into();
        self.plan(NamedEvent { name, attr, wants_most_precision: false, cpus: None, ..event })
    }

    /// A clock runs on in the modes that are excluded, and only its samples are dropped there.
    fn usual_shortfall(&self, event: &NamedEvent) -> Option<Unsampled> {
        let excludes = |flag| event.attr.is_clock() && event.attr.has_flag(flag);
        if excludes(flag::EXCLUDE_USER) || excludes(flag::EXCLUDE_IDLE) {
            return None;
        }
        if !excludes(flag::EXCLUDE_KERNEL) {
            return Some(Unsampled::Other);
        }
        let wants_all_time = self.sampling.has_wall_time || !event.has_modes;
        wants_all_time.then_some(Unsampled::Kernel)
    }
}

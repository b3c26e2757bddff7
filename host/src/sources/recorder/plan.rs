//! From what the user asks for to the events that the kernel will grant.

use super::attr::{Attr, pmu, software};
use super::deep::Copier;
use super::events::{self, NamedEvent};
use super::kernel::{DUMP_SIZE, Kernel};
use super::refusal;
use super::sys::Scope;
use super::tracefs::Tracefs;
use crate::sources::perf::event::{field, flag};
use crate::warnings::Warnings;
use anyhow::{Context, Result};

pub const DEFAULT_FREQUENCY: u64 = 999;

/// What to sample, and how often.
#[derive(Clone, Default)]
pub struct Sampling {
    /// Lists of events, as `perf record -e` takes them. None means cycles.
    pub events: Vec<String>,
    /// By default, a tracepoint is sampled each time, and other events at [`DEFAULT_FREQUENCY`].
    pub rate: Option<Rate>,
    /// Whether to take a stack whenever a thread leaves the CPU, too.
    pub has_wall_time: bool,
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
    pub events: Vec<NamedEvent>,
    /// With wall time, the index of the event that samples context switches.
    pub switches: Option<u16>,
    pub tracing_data: Option<Vec<u8>>,
}

impl Plan {
    pub fn new(sampling: &Sampling, kernel: &Kernel, warnings: &Warnings) -> Result<Self> {
        let mut tracefs = Tracefs::default();
        let mut parse =
            |name: &str| events::parse(name, &mut tracefs).context(format!("-e {name}"));
        let names = sampling.events.iter().flat_map(|list| events::split_list(list));
        let mut events = names.map(&mut parse).collect::<Result<Vec<_>>>()?;
        let is_default = events.is_empty();
        let mut switches = None;
        if sampling.has_wall_time {
            // Wall time is a clock's time on the CPU, plus the time between switches.
            let clocks = [software::CPU_CLOCK, software::TASK_CLOCK];
            let is_clock = |event: &NamedEvent| {
                clocks.iter().any(|&clock| event.attr.is(pmu::SOFTWARE, clock))
            };
            let given = events.iter().position(is_clock).map(|index| events.remove(index));
            events.insert(0, given.map_or_else(|| parse("cpu-clock"), Ok)?);
            events.retain(|event| !event.attr.is(pmu::SOFTWARE, software::CONTEXT_SWITCHES));
            let mut event = parse("context-switches")?;
            event.attr =
                Attr { period_or_frequency: 1, ..event.attr.with(&[flag::CONTEXT_SWITCH]) };
            switches = Some(events.len() as u16);
            events.push(event);
        } else if is_default {
            events.push(parse("cycles")?);
        }
        for event in &mut events {
            complete(event, sampling.rate, kernel, warnings);
            check(event, kernel, warnings, is_default)?;
        }
        Ok(Self { events, switches, tracing_data: tracefs.tracing_data() })
    }

    /// The kernel spends a dump's full size in the ring, so it is small where BPF copies the rest.
    pub fn leave_stacks_to(&mut self, copier: &Copier) {
        let events = self.events.iter_mut().filter(|event| event.attr.takes_bpf());
        events.for_each(|event| event.attr.dump_size = copier.dump_size);
    }
}

/// Gives an event its rate, its fields and the modes that we may sample.
fn complete(event: &mut NamedEvent, rate: Option<Rate>, kernel: &Kernel, warnings: &Warnings) {
    let attr = &mut event.attr;
    attr.sample_type |= field::IP | field::CALLCHAIN | field::REGS_USER | field::STACK_USER;
    (attr.register_mask, attr.dump_size) = (kernel.register_mask, DUMP_SIZE);
    attr.read_format = kernel.read_format;
    let is_tracepoint = attr.pmu == pmu::TRACEPOINT;
    match rate {
        _ if attr.period_or_frequency != 0 => {}
        Some(Rate::Period(period)) => attr.period_or_frequency = period,
        None if is_tracepoint => attr.period_or_frequency = 1,
        None => set_frequency(attr, DEFAULT_FREQUENCY),
        Some(Rate::Frequency(frequency)) => set_frequency(attr, frequency),
    }
    // Given this field and a fixed period, the kernel samples a software event every time.
    if attr.has_flag(flag::FREQUENCY) || attr.period_or_frequency == 1 {
        attr.sample_type |= field::PERIOD;
    }
    if is_tracepoint {
        attr.sample_type |= field::RAW;
    }
    let limit = refusal::setting("max_sample_rate").map_or(u64::MAX, i64::unsigned_abs);
    if attr.has_flag(flag::FREQUENCY) && attr.period_or_frequency > limit {
        attr.period_or_frequency = limit;
        warnings.add(format!("sampling at {limit} Hz, which is kernel.perf_event_max_sample_rate"));
    }
    if !kernel.can_be_sampled && !event.has_modes && !is_tracepoint {
        *attr = attr.with(&[flag::EXCLUDE_KERNEL, flag::EXCLUDE_HV]);
        event.name += if event.name.contains([':', '/']) { "u" } else { ":u" };
    }
    // Newer kernels refuse an ordinary user who does not say this too.
    if attr.has_flag(flag::EXCLUDE_KERNEL) {
        *attr = attr.with(&[flag::EXCLUDE_CALLCHAIN_KERNEL]);
    }
}

fn set_frequency(attr: &mut Attr, frequency: u64) {
    *attr = Attr { period_or_frequency: frequency, ..attr.with(&[flag::FREQUENCY]) };
}

/// Tries an event on ourselves. Virtual machines and many boards cannot sample cycles.
fn check(
    event: &mut NamedEvent,
    kernel: &Kernel,
    warnings: &Warnings,
    is_default: bool,
) -> Result<()> {
    let attempts = kernel.cpus.iter().map(|&cpu| event.attr.open(Scope::CallingThread, cpu));
    let Some(error) = attempts.filter_map(Result::err).next() else { return Ok(()) };
    if refusal::is_denied(&error) || !event.attr.is(pmu::HARDWARE, 0) {
        return Err(refusal::explain(&error, &event.name, &event.attr, Scope::CallingThread));
    }
    if !is_default {
        warnings.add(format!("this machine cannot sample {}, so cpu-clock stands in", event.name));
    }
    event.name =
        if event.attr.has_flag(flag::EXCLUDE_KERNEL) { "cpu-clock:u" } else { "cpu-clock" }.into();
    event.attr = Attr {
        pmu: pmu::SOFTWARE,
        config: [software::CPU_CLOCK, 0, 0],
        precision: 0,
        ..event.attr
    };
    check(event, kernel, warnings, is_default)
}

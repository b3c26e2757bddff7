//! Every sample with its stack, as text or as JSON.

mod fields;
pub mod json;
pub mod text;

pub use fields::{Field, Fields, Selection};

use super::clock::WallClock;
use super::tracepoints::Tracepoint;
use crate::pipeline::{Analysis, PerfRecords, Unwound};
use crate::profile::MetricKind;
use std::borrow::Cow;
use xunwind_engine::stacks::waits::Waits;
use xunwind_engine::unwind::{SiteId, abi_by_binaries};
use xunwind_formats::perf::event::{Event, field};
use xunwind_formats::perf::tracing_data::Formats;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub fields: Selection,
    /// Whether the text's times have nine decimals rather than six.
    pub nanoseconds: bool,
    /// Whether the text's source files have their folders.
    pub full_source_path: bool,
    pub filter: crate::profile::FrameFilter,
}

/// What is printed for the samples of one event.
struct Plan {
    fields: Fields,
    tracepoint: Option<Tracepoint>,
}

/// What the fields `tod` and `wait` need.
struct Times<'a> {
    analysis: &'a Analysis,
    clock: Option<WallClock>,
    waits: Option<Waits>,
}

impl<'a> Times<'a> {
    fn new(records: &PerfRecords<'a>, selection: &Selection, plans: &[Plan]) -> Self {
        let analysis = records.analysis;
        let (name, warnings) = (&analysis.name, analysis.engine.warnings());
        let clock =
            selection.names(Field::Tod).then(|| WallClock::new(analysis.header.reference_time));
        if let Some(None) = clock {
            warnings.add(format!("{name} has no time of day; `perf record -k mono` adds it"));
        }
        let mut events = analysis.events.iter().zip(plans);
        let needs_waits =
            events.any(|(event, plan)| event.is_context_switch && plan.fields.has(Field::Wait));
        let waits = if needs_waits { records.waits() } else { None };
        if waits.is_none() && selection.names(Field::Wait) {
            warnings.add(format!(
                "{name} has no waits, or is a pipe; `xunwind record --wall` records them"
            ));
        }
        Self { analysis, clock: clock.flatten(), waits }
    }

    /// For the sample of a context switch: what the thread does next, and for how many nanoseconds.
    #[inline]
    fn wait_after(
        &self,
        Unwound { sample, task, .. }: &Unwound<'_>,
    ) -> Option<(&'static str, u64)> {
        let waits = self.waits.as_ref()?;
        let time = sample
            .time
            .filter(|_| self.analysis.events[usize::from(sample.event)].is_context_switch)?;
        let wait = waits.find(task.tid, time)?;
        let kind = if wait.is_preempted { MetricKind::Preempted } else { MetricKind::Waiting };
        Some((kind.state(), wait.times.end - wait.times.start))
    }
}

/// A plan for each event.
fn plans(
    records: &PerfRecords<'_>,
    selection: &Selection,
    usual: impl Fn(&Event) -> Fields,
) -> Vec<Plan> {
    let PerfRecords { analysis, metadata } = records;
    let (name, warnings) = (&analysis.name, analysis.engine.warnings());
    for (wanted, bit, flag) in [
        (Field::Cpu, field::CPU, "--sample-cpu"),
        (Field::Addr, field::ADDR, "-d"),
        (Field::Uregs, field::REGS_USER, "--user-regs"),
    ] {
        if selection.names(wanted) && !metadata.events.iter().any(|event| event.has(bit)) {
            warnings.add(format!("{name} has no {wanted} field; `perf record {flag}` adds it"));
        }
    }
    let formats = Formats::of(metadata);
    let plan = |event: &Event| {
        let fields = selection.applied_to(usual(event));
        let is_traced = fields.has(Field::Trace) && event.is_tracepoint();
        let format = if is_traced { formats.get(event.config) } else { None };
        let tracepoint = format.map(|format| Tracepoint::new(format, formats.model));
        Plan { fields, tracepoint }
    };
    metadata.events.iter().map(plan).collect()
}

/// How far the shown address is into the function, given how far the symbolized one is.
fn shown_offset(analysis: &Analysis, site: SiteId, address: u64, start: Option<u64>) -> u64 {
    let looked_back = analysis.engine.lookup_adjustment(site);
    let shown = address.wrapping_add(looked_back - analysis.engine.shown_adjustment(site));
    shown.wrapping_sub(start.unwrap_or(shown))
}

/// The user registers, named as the kernel's family names its slots.
fn named_registers<'a>(analysis: &'a Analysis, unwound: &Unwound<'_>) -> Vec<(Cow<'a, str>, u64)> {
    let Some(registers) = unwound.sample.registers.and_then(|registers| registers.slots()) else {
        return Vec::new();
    };
    let images = analysis.engine.images();
    let abi = (images.machine.usual_abi(true).or_else(|| images.machine.usual_abi(false)))
        .or_else(|| abi_by_binaries(images, &unwound.task.space, Some(registers.is_64)));
    let layout = abi.and_then(|abi| abi.sheet.layout_for(registers.mask));
    let name = |slot: u8| {
        let register = layout
            .and_then(|layout| layout.registers.iter().find(|register| register.slot == slot));
        register
            .map_or_else(|| format!("slot{slot}").into(), |register| register.name.as_str().into())
    };
    let slots = (0..64).filter(|slot| registers.mask >> slot & 1 != 0);
    slots.map(name).zip(registers.values.iter()).collect()
}

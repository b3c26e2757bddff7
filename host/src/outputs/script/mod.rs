//! Every sample with its stack, as text or as JSON.

mod fields;
pub mod json;
pub mod text;

pub use fields::{Field, Fields, Selection};

use super::tracepoints::{Tracepoint, Tracepoints};
use crate::pipeline::{Analysis, PerfRecords, Unwound};
use std::borrow::Cow;
use xunwind_engine::unwind::{SiteId, abi_by_binaries};
use xunwind_formats::perf::event::{Event, field};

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

/// A plan for each event.
fn plans(
    records: &PerfRecords<'_>,
    selection: &Selection,
    usual: fn(&Event) -> Fields,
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
    let tracepoints = Tracepoints::of(metadata);
    let plan = |event: &Event| {
        let fields = selection.applied_to(usual(event));
        let is_traced = fields.has(Field::Trace) && event.is_tracepoint();
        let tracepoint = if is_traced { tracepoints.get(event.config) } else { None };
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

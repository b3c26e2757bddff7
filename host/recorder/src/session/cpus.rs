//! The machine's CPUs, and the PMUs that count on them, as sysfs lists them.

use std::collections::BTreeSet;
use xunwind_capture::system::System;

pub const PMU_FOLDER: &str = "sys/bus/event_source/devices";

/// Far above the kernel's own limit, so that a mistyped range cannot fill the memory.
const MAX_CPU: u32 = 1 << 16;

pub type CpuSet = BTreeSet<u32>;

/// `state` is `online`, `present` or `possible`.
pub fn cpus(system: &dyn System, state: &str) -> Option<CpuSet> {
    parse_list(&system.read(format!("sys/devices/system/cpu/{state}"))?)
}

/// The CPUs of a PMU that does not serve them all.
pub fn cpus_of_pmu(system: &dyn System, name: &str) -> Option<CpuSet> {
    parse_list(&system.read(format!("{PMU_FOLDER}/{name}/cpus"))?)
}

/// The number that stands for a PMU in an event's `type`.
pub fn type_of_pmu(system: &dyn System, name: &str) -> Option<u32> {
    system.read(format!("{PMU_FOLDER}/{name}/type"))?.parse().ok()
}

/// The PMU of one kind of core in a hybrid processor.
pub struct CorePmu {
    pub name: String,
    pub number: u32,
    pub cpus: CpuSet,
}

/// A hybrid processor has `cpu_core`, `cpu_atom` and the like in place of `cpu`. Other machines have
/// none of these, and take a generic event on every CPU even if their cores differ.
pub fn hybrid_pmus(system: &dyn System) -> Vec<CorePmu> {
    let entries = system.root().join(PMU_FOLDER).read_dir().into_iter().flatten().flatten();
    let names: BTreeSet<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let core_pmu = |name: String| {
        let (number, cpus) = (type_of_pmu(system, &name)?, cpus_of_pmu(system, &name)?);
        Some(CorePmu { name, number, cpus })
    };
    names.into_iter().filter(|name| name.starts_with("cpu_")).filter_map(core_pmu).collect()
}

/// Reads a list such as `0-3,8`.
pub fn parse_list(list: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    for range in list.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse::<u32>().ok()?.min(MAX_CPU));
    }
    Some(cpus)
}

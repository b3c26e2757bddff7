//! What a recording says about itself. Its records are read with this too.

use super::kernel::Kernel;
use super::plan::{Plan, PlannedEvent};
use std::time::{SystemTime, UNIX_EPOCH};
use xunwind_capture::system::attr::NATIVE;
use xunwind_formats::perf::event::Event;
use xunwind_formats::perf::metadata::{Metadata, feature};

/// An event's id is its index + 1. `now` is the time on the records' clock.
pub fn of(plan: &Plan, kernel: &Kernel, now: u64) -> Metadata {
    let mut metadata = Metadata::new(NATIVE.big_endian);
    let mut descriptions = Vec::new();
    for (PlannedEvent { name, attr, .. }, id) in plan.events.iter().zip(1..) {
        let attr = attr.to_bytes();
        let mut event = Event::parse(attr.to_vec().into(), vec![id], NATIVE.big_endian);
        event.name.clone_from(name);
        metadata.events.push(event);
        descriptions.extend(
            [&attr[..], &NATIVE.u32(1), &NATIVE.string(name.as_bytes()), &NATIVE.u64(id)].concat(),
        );
    }
    let counts =
        [plan.events.len(), metadata.events[0].attr.len()].map(|count| NATIVE.u32(count as u32));
    let arguments: Vec<_> =
        std::env::args_os().map(|word| NATIVE.string(word.as_encoded_bytes())).collect();
    let cpu_counts =
        [kernel.cpu_limit, kernel.online_cpus.len() as u32].map(|count| NATIVE.u32(count));
    let system = rustix::system::uname();
    let features = [
        (feature::HOSTNAME, NATIVE.string(system.nodename().to_bytes())),
        (feature::OSRELEASE, NATIVE.string(system.release().to_bytes())),
        (
            feature::VERSION,
            NATIVE.string(concat!("xunwind ", env!("CARGO_PKG_VERSION")).as_bytes()),
        ),
        (feature::ARCH, NATIVE.string(system.machine().to_bytes())),
        (feature::CMDLINE, [&NATIVE.u32(arguments.len() as u32), &arguments.concat()[..]].concat()),
        (feature::NRCPUS, cpu_counts.concat()),
        (feature::CLOCK_DATA, clock_data(SystemTime::now(), now)),
        (feature::EVENT_DESC, [counts.as_flattened(), &descriptions].concat()),
    ];
    let tracing_data = plan.tracing_data.clone().map(|data| (feature::TRACING_DATA, data));
    for (number, payload) in features.into_iter().chain(tracing_data) {
        metadata.add_feature(number, payload.into());
    }
    metadata.finish();
    metadata
}

/// The feature that names one moment on the wall clock and on the records'.
pub fn clock_data(wall_time: SystemTime, time: u64) -> Vec<u8> {
    let wall_time = wall_time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let version_and_clock = [1, libc::CLOCK_MONOTONIC as u32].map(|field| NATIVE.u32(field));
    [version_and_clock.concat(), NATIVE.words([wall_time.as_nanos() as u64, time])].concat()
}

//! Reading all of an input, believing only the files that ran, and writing the result safely.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod cures;
mod debuginfod;
mod identity;
mod lost_data;
mod mappings;
mod output;
mod perf_maps;
mod sysroots;

use object::{Object, ObjectSymbol};
use std::fs::{self, File};
use std::time::SystemTime;
use xunwind_tests::perf_data::{context, feature};
use xunwind_tests::probe::{Identity, PID, Workshop, build_id};
use xunwind_tests::{Event, Mapping, PerfData, Sample};

const SECOND: u64 = 1_000_000_000;
const DUMP_SIZE: u32 = 8192;
/// A build of the probe with the same symbols in nearly the same places, and other frames.
const ANOTHER_BUILD: &str = "-DROOM=512";

/// A folder with the probe and its `perf.data`.
fn recorded(identity: Identity) -> Workshop {
    let shop = Workshop::default();
    shop.build("");
    shop.record("", identity, DUMP_SIZE);
    shop
}

/// A recording of a process whose only file is missing.
fn process(big_endian: bool, event: Event) -> PerfData {
    let mut recording = PerfData::new(big_endian, event);
    recording.arch("x86_64").exec(PID, "app");
    recording.mmap2(&Mapping::code(PID, 0x1000, 0x1000, "/gone/app"));
    recording
}

fn chain(pid: u32, time: u64, addresses: &[u64]) -> Sample {
    let callchain = [&[context::USER], addresses].concat();
    Sample { callchain, ..Sample::new(pid, time, addresses[0]) }
}

/// An empty recording of frame-pointer chains, in which the process has not begun.
fn from_this_machine() -> PerfData {
    let mut recording = PerfData::new(false, Event::frame_pointer());
    for (number, name) in [(feature::HOSTNAME, "hostname"), (feature::OSRELEASE, "osrelease")] {
        let ours = fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap();
        recording.string_feature(number, ours.trim());
    }
    recording.arch(std::env::consts::ARCH);
    recording
}

fn set_modified(shop: &Workshop, name: &str, time: SystemTime) {
    File::options().write(true).open(shop.path(name)).unwrap().set_modified(time).unwrap();
}

/// A mapping at `start` of all of a position-independent file, and the address of a function in it.
fn mapping_of(shop: &Workshop, file: &str, start: u64, function: &str) -> (Mapping, u64) {
    let bytes = shop.read(file);
    let address = object::File::parse(&*bytes).unwrap().symbol_by_name(function).unwrap().address();
    let (size, path) = ((address + 1).next_multiple_of(0x1000), shop.path(file));
    let mapping = Mapping::code(PID, start, size, path.to_str().unwrap());
    (Mapping { build_id: build_id(&bytes), ..mapping }, start + address)
}

/// Builds a library whose one function has this name. They all have it at the same address.
fn library(shop: &Workshop, file: &str, function: &str, start: u64) -> (Mapping, u64) {
    shop.try_build("through.c", file, &format!("-shared -fPIC -DNAME={function}")).unwrap();
    mapping_of(shop, file, start, function)
}

/// The sampled functions that `script` prints, and its warnings.
fn leaves(shop: &Workshop, flags: &str) -> (Vec<String>, String) {
    let outcome = shop.xunwind(&format!("script --no-inline {flags}")).succeeds();
    let samples = outcome.samples().into_iter();
    (samples.map(|sample| sample.frames[0].function.clone()).collect(), outcome.stderr)
}

//! Reading all of an input, believing only the files that ran, and writing the result safely.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod debuginfod;
mod lost_data;
mod output;
mod sysroots;

use xunwind_tests::perf_data::context;
use xunwind_tests::probe::{Identity, PID, Workshop};
use xunwind_tests::{Event, Mapping, PerfData, Sample};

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

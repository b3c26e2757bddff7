//! Times the library's call for one sample.

use crate::table;
use anyhow::Result;
use std::time::{Duration, Instant};
use xunwind::{Mapping, Options, Unwinder, UserState};
use xunwind_tests::Fixtures;

const PID: u32 = 1;

pub fn measure() -> Result<()> {
    table::heading(
        "The library's `Unwinder::unwind`, with symbols, on each instruction of a fixture",
    );
    let fixtures = Fixtures::unpack(&["arm64"]);
    let trace = fixtures.trace("arm64/O2");
    let mut unwinder =
        Unwinder::new("arm64", false, &Options::default().symfs(fixtures.sysroot()))?;
    for map in trace.maps.iter().filter(|map| map.executable) {
        let path = String::from_utf8(map.path.clone())?;
        unwinder.map(PID, Mapping::new(map.start..map.start + map.size, map.file_offset, path))?;
    }
    let mask = trace.machine.full_mask;
    let mut unwind_all = || -> usize {
        let frames = trace.steps.iter().map(|step| {
            // This machine's mask has no gaps.
            let (registers, stack) = (&step.registers[..mask.count_ones() as usize], &step.stack);
            let state =
                UserState { pid: PID, is_64: true, in_kernel: false, mask, registers, stack };
            unwinder.unwind(&state).frames.len()
        });
        frames.sum()
    };
    let samples = trace.steps.len() as f64;
    let report = |measure, time: Duration| {
        table::fact(measure, &format!("{:.2} µs", time.as_secs_f64() * 1e6 / samples));
    };

    let start = Instant::now();
    let frames = unwind_all();
    report("a call, at first", start.elapsed());
    let (start, mut rounds) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(1) {
        std::hint::black_box(unwind_all());
        rounds += 1;
    }
    report("a call, once the addresses are known", start.elapsed() / rounds);
    table::fact("frames in a stack", &format!("{:.1}", frames as f64 / samples));
    Ok(())
}

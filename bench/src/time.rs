//! What wakers cost, what a recorder costs that runs for days, and finding one minute of a day.

use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch};
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;

const FILES_OF_A_DAY: u64 = 1440;
/// Long enough for a rotation, and for the start to count little, as it does over days.
const BUSY_SECONDS: f64 = 100.0;

/// `xunwind` is a job without arguments, and `program` is `tests/programs/stalls.c`.
pub fn measure(stopwatch: &Stopwatch, xunwind: &Job, program: &Path, home: &Path) -> Result<()> {
    table::heading("Wakers, and recording for days");
    let record = |flags: &str| xunwind.clone().args("record -q -N -e cpu-clock").args(flags);
    // Waking a thread on another, idle processor costs far more, above all in a virtual machine.
    for (place, prefix) in [("one processor", "taskset 1"), ("any processor", "env")] {
        let passing = |job: Job| job.args(prefix).arg(program).args("pass 30000");
        let [with, without] = ["--wall", "--wall --no-wakers"].map(|flags| passing(record(flags)));
        let times = stopwatch.time([&with, &without, &passing(Job::new("env"))])?;
        let [with_cost, without_cost, own_cost] = times.map(|timing| timing.processor_seconds);
        table::seconds(
            &format!("the time that `--wall` adds, with wakers against without, on {place}"),
            [with_cost - own_cost, without_cost - own_cost],
            Target::AtMost(1.5),
        );
    }

    let spin = format!("'{}' spin {}", program.display(), BUSY_SECONDS * 1000.0);
    let busy = record("-F 19 --switch-output 1m --switch-max-size 1G -- sh -c");
    let (seconds, _) = stopwatch.own_processor_time(&busy.arg(format!("{spin} & {spin}; wait")))?;
    table::percent(
        "of one core, for two busy processes at 19 Hz",
        100.0 * seconds / BUSY_SECONDS,
        Target::AtMost(0.5),
    );

    let day = tempfile::tempdir_in(home)?;
    let recorder = record("--switch-output 1s -o").arg(day.path().join("perf.data"));
    stopwatch.read(&recorder.arg(program).args("spin 1900"), |_| ())?;
    // Only the header of a file that is out of range is read, so copies of one serve for the others.
    let files = fs::read_dir(&day)?.flatten().map(|entry| entry.path());
    let first = files.min().context("no file was finished")?;
    for number in 2..FILES_OF_A_DAY {
        fs::copy(&first, first.with_extension(format!("{number:016}")))?;
    }
    let [timing] =
        stopwatch.time([&xunwind.clone().args("report --time +1.4,").arg(day.path())])?;
    table::milliseconds(
        "`report` of one among 1,440 files",
        1000.0 * timing.seconds,
        Target::AtMost(200.0),
    );
    Ok(())
}

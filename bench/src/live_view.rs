//! What a refresh of the live view costs, early and late in a recording.

use crate::record::is_recorder_thread;
use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch, ThreadTimes};
use crate::viewer::SIZE;
use anyhow::{Result, ensure};
use std::path::Path;
use std::time::{Duration, Instant};
use xunwind_tests::Terminal;

/// The samples come this many times as fast as by default, so that ten minutes pass sooner.
const SPEED: u64 = 20;
const REFRESHES: u32 = 5;
/// A frame that takes longer than this to come is the first of a refresh.
const LEAST_PAUSE: Duration = Duration::from_millis(500);

/// `xunwind` is a job without arguments, and `program` is `bench/programs/main.cpp`.
pub fn measure(stopwatch: &Stopwatch, xunwind: &Job, program: &Path) -> Result<()> {
    table::heading("The live view");
    let [late, early] =
        [600, 10].map(|seconds| refresh_after(seconds, stopwatch, xunwind, program));
    table::seconds(
        "a refresh's processor time after ten minutes, against ten seconds",
        [late?, early?],
        Target::AtMost(1.5),
    );
    Ok(())
}

/// The program has ended by then, so this leaves out the work on new samples, which stays the same.
fn refresh_after(
    seconds: u64,
    stopwatch: &Stopwatch,
    xunwind: &Job,
    program: &Path,
) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let (done, milliseconds) = (folder.path().join("done"), 1000 * seconds / SPEED);
    let script = format!("\"$0\" 2 {milliseconds}; : > \"$1\"; exec sleep 1000");
    let view = xunwind.clone().args(&format!("view -e cpu-clock -F {} -- sh -c", 999 * SPEED));
    let command = stopwatch.command(&view.arg(script).arg(program).arg(&done));
    let mut terminal = Terminal::start(command, SIZE.0, SIZE.1);
    while !done.exists() {
        await_refreshes(&mut terminal, 1)?;
    }
    await_refreshes(&mut terminal, 3)?;
    let before = ThreadTimes::of(terminal.pid())?;
    await_refreshes(&mut terminal, REFRESHES)?;
    let after = ThreadTimes::of(terminal.pid())?;
    ensure!(terminal.press("q").wait().success(), "the viewer failed: {}", terminal.text());
    let is_viewer = |(name, _): &(&str, f64)| !is_recorder_thread(name);
    let times = after.since(&before).into_iter().filter(is_viewer);
    Ok(times.map(|(_, seconds)| seconds).sum::<f64>() / f64::from(REFRESHES))
}

fn await_refreshes(terminal: &mut Terminal, mut count: u32) -> Result<()> {
    while count > 0 {
        let start = Instant::now();
        ensure!(terminal.next_frame(), "the viewer failed: {}", terminal.text());
        count -= u32::from(start.elapsed() > LEAST_PAUSE);
    }
    Ok(())
}

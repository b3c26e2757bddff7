//! `xunwind record` beside `perf record --call-graph dwarf`.

use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch};
use crate::workloads::Cache;
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;

/// Has the recorded shell note the recorder's peak memory. What `wait4` reports would include the command's.
const NOTE_PEAK: &str = "grep VmHWM /proc/$PPID/status > peak";
/// The kernel takes as long to list its symbols as we take for 15,000 samples, so a short run says little.
const STEADY_MILLISECONDS: u32 = 20_000;

pub struct Recorders<'a> {
    pub stopwatch: &'a Stopwatch,
    pub cache: &'a Cache,
    /// A job without arguments.
    pub xunwind: Job,
    pub xunwind_path: &'a Path,
    pub perf: Option<&'a Path>,
}

/// What one recording cost its recorder.
struct Cost {
    seconds: f64,
    peak_mib: f64,
    file_mib: f64,
    messages: String,
}

impl Cost {
    fn lost_samples(&self) -> Option<u64> {
        self.messages.split_once(" samples were lost")?.0.rsplit(' ').next()?.parse().ok()
    }
}

pub fn is_recorder_thread(name: &str) -> bool {
    ["xunwind-rings", "xunwind-unwind", "xunwind-walker"].contains(&name)
}

/// The run with the median processor time.
fn median(mut costs: Vec<Cost>) -> Option<Cost> {
    costs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    let middle = costs.len() / 2;
    costs.into_iter().nth(middle)
}

impl Recorders<'_> {
    /// `unit` is a C++ program with debug information, and `workloads` is `tests/programs/recorded.c`.
    pub fn measure(&self, unit: &Path, workloads: &Path) -> Result<()> {
        table::heading("Recording");
        let compile = format!(
            "c++ -std=c++17 -O2 -g -c '{}' -o /dev/null",
            self.cache.path("unit.cpp").display()
        );
        let steady = format!("'{}' 1 {STEADY_MILLISECONDS}", unit.display());
        self.against_perf("a steady program", &steady, 4.0)?;
        self.against_perf("g++", &compile, 1.0)?;
        let alone = Job::new("sh").arg("-c").arg(&compile);
        let [recorded, alone] = self.stopwatch.time([&self.job("", &compile), &alone])?;
        table::duration(
            "g++ at the default rate, against g++ alone",
            recorded,
            alone,
            Target::AtMost(1.02),
        );

        let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
        let source = xunwind_tests::product::workspace().join("bench/programs/words.rs");
        let [rustc, source, unit, xunwind, workloads] =
            [&rustc, &source, unit, self.xunwind_path, workloads].map(Path::display);
        let often =
            |count, command: String| format!("for turn in $(seq {count}); do {command}; done");
        let programs = [
            ("g++", compile, 99.7),
            (
                "rustc",
                often(3, format!("'{rustc}' -O -g --edition 2024 --crate-type lib '{source}'")),
                99.7,
            ),
            (
                "gdb",
                often(2, format!("gdb -nx -batch -ex 'info functions' -ex 'info types' '{unit}'")),
                99.7,
            ),
            ("xunwind", often(30, format!("'{xunwind}' report -i g++.data")), 99.7),
            ("two callers 300 KiB above their leaves", format!("'{workloads}' deep 300"), 99.0),
        ];
        for (name, command, least) in programs {
            let messages = self.cost(&self.job("", &command))?.messages;
            let share = messages
                .split_once("% with whole")
                .and_then(|(before, _)| before.rsplit(' ').next());
            let share = share.context("no closing line")?.parse()?;
            table::percent(&format!("whole stacks: {name}"), share, Target::AtLeast(least));
            if name == "g++" {
                fs::rename(
                    self.cache.home().join("perf.data"),
                    self.cache.home().join("g++.data"),
                )?;
            }
        }
        Ok(())
    }

    /// `speed` is how many times as fast as perf we should be.
    fn against_perf(&self, name: &str, command: &str, speed: f64) -> Result<()> {
        let perf = self.perf.map(|perf| {
            let perf = Job::new(perf).args("record -N -e cpu-clock -F 4000 --call-graph dwarf");
            with_command(perf, command)
        });
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..self.stopwatch.runs {
            ours.push(self.cost(&self.job("-F 4000", command))?);
            if let Some(perf) = &perf {
                theirs.push(self.cost(perf)?);
            }
        }
        let peak_mib = ours.iter().map(|cost| cost.peak_mib).fold(0.0, f64::max);
        table::memory(&format!("{name} at 4 kHz: peak memory"), peak_mib, Target::AtMost(128.0));
        let lost: u64 = ours.iter().filter_map(Cost::lost_samples).sum();
        table::fact(&format!("{name} at 4 kHz: samples lost"), &lost.to_string());
        let (Some(ours), Some(theirs)) = (median(ours), median(theirs)) else { return Ok(()) };
        let both = |figure: fn(&Cost) -> String| [&ours, &theirs].map(figure);
        let (measure, times) = (
            "its own processor time, against perf's",
            both(|cost| format!("{:.2} s", cost.seconds)),
        );
        table::ratio(measure, times, theirs.seconds / ours.seconds, Target::AtLeast(speed));
        let sizes = both(|cost| format!("{:.2} MiB", cost.file_mib));
        table::smaller(
            "its file, against perf's",
            sizes,
            theirs.file_mib / ours.file_mib,
            Target::AtLeast(100.0),
        );
        Ok(())
    }

    fn job(&self, flags: &str, command: &str) -> Job {
        with_command(self.xunwind.clone().args("record -N -e cpu-clock").args(flags), command)
    }

    fn cost(&self, job: &Job) -> Result<Cost> {
        let (seconds, messages) = self.stopwatch.own_processor_time(job)?;
        let home = self.cache.home();
        let peak = fs::read_to_string(home.join("peak"))?;
        let peak_kib: f64 = peak.split_whitespace().nth(1).context("no peak")?.parse()?;
        let file_mib = fs::metadata(home.join("perf.data"))?.len() as f64 / f64::from(1 << 20);
        _ = fs::remove_file(home.join("perf.data.old"));
        Ok(Cost { seconds, peak_mib: peak_kib / 1024.0, file_mib, messages })
    }
}

fn with_command(recorder: Job, command: &str) -> Job {
    recorder.args("-- sh -c").arg(format!("{command}; {NOTE_PEAK}"))
}

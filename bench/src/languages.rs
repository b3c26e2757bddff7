//! Python's and Java's frames, beside py-spy, pystack and jstack.

use crate::stack::Conversation;
use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch};
use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use std::io::Read;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use xunwind_tests::languages::PYTHON;

/// About two seconds of work.
const ROUNDS: &str = "40000";
/// The rates that py-spy is tried at, until it takes nearly all of its samples.
const PY_SPY_RATES: [u32; 5] = [999, 500, 250, 100, 50];
/// Both recorders have attached after this long.
const START_TIME: Duration = Duration::from_millis(500);

/// What one run of the Python program cost, in seconds.
#[derive(Clone, Copy)]
struct Cost {
    program: f64,
    recorder: f64,
    /// The samples that py-spy says it took for each second of the program's work. It takes none of an idle thread.
    rate: f64,
}

fn program(name: &str) -> PathBuf {
    xunwind_tests::product::workspace().join("bench/programs").join(name)
}

/// `xunwind` is a job without arguments.
pub fn measure(stopwatch: &Stopwatch, xunwind: &Job) -> Result<()> {
    table::heading("Python and Java");
    measure_recording(stopwatch, xunwind)?;
    let python = Job::new(PYTHON).arg(program("service.py")).arg("0");
    let java = Job::new("java").arg(program("Waiters.java"));
    let contests = [
        (
            "Python, against `pystack remote --native`",
            python,
            Job::new("pystack").args("remote --native"),
            2.0,
        ),
        ("Java, against jstack", java, Job::new("jstack"), 5.0),
    ];
    for (name, program, peer, target) in contests {
        let waiting = Conversation::start(stopwatch.command(&program))?;
        let pid = waiting.pid().to_string();
        let [ours, theirs] =
            stopwatch.time([&xunwind.clone().args("stack -p").arg(&pid), &peer.arg(&pid)])?;
        table::speed(
            &format!("`stack -p` of 50 threads of {name}"),
            ours,
            theirs,
            Target::AtLeast(target),
        );
    }
    Ok(())
}

fn measure_recording(stopwatch: &Stopwatch, xunwind: &Job) -> Result<()> {
    let py_spy = |rate: u32| {
        Job::new("py-spy").args(&format!("record --native -f raw -o py-spy.txt -r {rate} -p"))
    };
    let mut rate = PY_SPY_RATES[0];
    for lower in &PY_SPY_RATES[1..] {
        if run(stopwatch, Some(&py_spy(rate)))?.rate >= 0.9 * f64::from(rate) {
            break;
        }
        rate = *lower;
    }
    let (ours, theirs) = (xunwind.clone().args("record -N -e cpu-clock -F 999 -p"), py_spy(rate));
    let mut costs = [const { Vec::new() }; 3];
    for _ in 0..stopwatch.runs {
        for (recorder, costs) in [None, Some(&ours), Some(&theirs)].into_iter().zip(&mut costs) {
            costs.push(run(stopwatch, recorder)?);
        }
    }
    let median = |figure: fn(&Cost) -> f64| {
        costs.each_ref().map(|costs| {
            let mut figures = Vec::from_iter(costs.iter().map(figure));
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        })
    };
    let [alone, ours, theirs] = median(|cost| cost.program);
    // A slowdown that is lost in the noise counts as 1%.
    let slowdowns = [ours, theirs].map(|seconds| (100.0 * (seconds / alone - 1.0)).max(1.0));
    let measure = format!("Python's slowdown, against py-spy at {rate} Hz");
    table::smaller(
        &measure,
        slowdowns.map(|percent| format!("{percent:.0}%")),
        slowdowns[1] / slowdowns[0],
        Target::AtLeast(2.0),
    );
    let [_, ours, theirs] = median(|cost| cost.recorder);
    let times = [ours, theirs].map(|seconds| format!("{seconds:.2} s"));
    table::smaller("the recorder's own processor time", times, theirs / ours, Target::AtLeast(2.0));
    Ok(())
}

/// `recorder` lacks only the pid.
fn run(stopwatch: &Stopwatch, recorder: Option<&Job>) -> Result<Cost> {
    let python = Job::new(PYTHON).arg(program("service.py")).arg(ROUNDS);
    let mut python = Conversation::start(stopwatch.command(&python))?;
    let Some(recorder) = recorder else {
        return Ok(Cost { program: python.ask()?.parse()?, recorder: 0.0, rate: 0.0 });
    };
    let mut command = stopwatch.command(&recorder.clone().arg(python.pid().to_string()));
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot run the recorder")?;
    std::thread::sleep(START_TIME);
    let program: f64 = python.ask()?.parse()?;
    kill_process(Pid::from_child(&child), Signal::INT)?;
    let mut messages = String::new();
    child.stdout.take().context("no pipe")?.read_to_string(&mut messages)?;
    let ended = wait4::Wait4::wait4(child)?;
    ensure!(ended.status.success(), "the recorder has failed: {command:?}");
    let recorder = (ended.rusage.utime + ended.rusage.stime).as_secs_f64();
    let count = messages.split_once("Samples: ").and_then(|(_, rest)| rest.split(' ').next());
    let samples: f64 = count.and_then(|count| count.parse().ok()).unwrap_or(0.0);
    Ok(Cost { program, recorder, rate: samples / program })
}

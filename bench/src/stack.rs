//! `xunwind stack` beside gdb and eu-stack.

use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch, warm};
use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

const THREADS: usize = 200;
const FEW_THREADS: usize = 10;
const MAX_PAUSE_MS: f64 = 2.0;

/// `xunwind` is a job without arguments, and `program` is `waiters`.
pub fn measure(stopwatch: &Stopwatch, xunwind: &Job, program: &Path) -> Result<()> {
    table::heading(&format!("Every thread's stack, with lines: C++ with {THREADS} threads"));
    let waiters = waiters(program, THREADS)?;
    let (pid, core) = (waiters.pid().to_string(), program.with_extension("core"));
    let gdb = || Job::new("gdb").args("-nx -batch -ex");
    let dump = gdb().arg(format!("gcore {}", core.display())).arg("-p").arg(&pid);
    stopwatch.read(&dump, |_| ())?;
    warm(&core)?;
    let backtraces = || gdb().arg("thread apply all bt").arg(program);
    let stack = || xunwind.clone().arg("stack");
    let eu_stack = || Job::new("eu-stack").args("-s -i");
    let live = |job: Job| job.arg("-p").arg(&pid);
    let contests = [
        (
            "a core",
            [stack().arg(&core), backtraces().arg(&core), eu_stack().arg("--core").arg(&core)],
        ),
        ("a live process", [stack(), backtraces(), eu_stack()].map(live)),
    ];
    for (target, jobs) in contests {
        let [ours, gdb, eu_stack] = stopwatch.time(jobs.each_ref())?;
        table::speed(&format!("{target}, against gdb"), ours, gdb, Target::AtLeast(10.0));
        let measure = format!("{target}, against `eu-stack -s -i`");
        table::speed(&measure, ours, eu_stack, Target::AtLeast(2.0));
    }
    let ours = stack().arg("--full").arg(&core);
    let gdb = gdb().arg("thread apply all bt full").arg(program).arg(&core);
    let [ours, gdb] = stopwatch.time([&ours, &gdb])?;
    table::speed("a core with `--full`, against gdb", ours, gdb, Target::AtLeast(10.0));
    fs::remove_file(&core)?;

    let mut waiters = self::waiters(program, FEW_THREADS)?;
    let job = stack().arg("-p").arg(waiters.pid().to_string());
    let pauses = (0..stopwatch.runs).map(|_| waiters.pause_during(|| stopwatch.read(&job, |_| ())));
    let mut pauses = pauses.collect::<Result<Vec<_>>>()?;
    pauses.sort_by(f64::total_cmp);
    let measure = format!("the pause of a process of {FEW_THREADS} threads");
    table::milliseconds(&measure, pauses[pauses.len() / 2], Target::AtMost(MAX_PAUSE_MS));
    Ok(())
}

fn waiters(program: impl AsRef<OsStr>, threads: usize) -> Result<Conversation> {
    let mut command = Command::new(program);
    command.arg(threads.to_string()).env_clear();
    Conversation::start(command)
}

/// A program that prints a line when it is ready, and then answers each line of its input.
pub struct Conversation {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Conversation {
    pub fn start(mut command: Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        ensure!(lines.next().is_some(), "the program did not start");
        Ok(Self { child, lines })
    }

    /// In milliseconds, as the process itself saw it.
    fn pause_during(&mut self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.ask()?;
        work()?;
        Ok(self.ask()?.parse::<f64>()? / 1000.0)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn ask(&mut self) -> Result<String> {
        self.child.stdin.as_mut().context("no pipe")?.write_all(b"\n")?;
        let answer = self.lines.next().context("the program has ended")?;
        Ok(answer?)
    }
}

impl Drop for Conversation {
    /// It ends with its input, which `wait` closes.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

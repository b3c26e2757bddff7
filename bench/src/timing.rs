//! Runs commands, and measures their wall time and peak memory.

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};
use wait4::Wait4;

/// A command is not run again once its runs have taken this long.
const ENOUGH_SECONDS: f64 = 15.0;

/// A command to time. Its output is thrown away.
#[derive(Clone, Default)]
pub struct Job {
    words: Vec<OsString>,
    /// The only registry of plugins. Without one, xunwind uses its built-ins.
    pub registry: Option<PathBuf>,
    /// A file that `cat` pipes into it.
    pub piped: Option<PathBuf>,
    /// A file that is dropped from the page cache before each run.
    pub cold: Option<PathBuf>,
}

impl Job {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::default().arg(program)
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.words.push(word.as_ref().to_owned());
        self
    }

    /// Adds arguments that have spaces between them.
    pub fn args(self, words: &str) -> Self {
        words.split_whitespace().fold(self, Self::arg)
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub seconds: f64,
    /// With that of the children that it has waited for.
    pub processor_seconds: f64,
    pub peak_mib: f64,
    /// It was stopped at the time limit, so it takes longer than this.
    pub stopped: bool,
}

pub struct Stopwatch {
    pub runs: usize,
    pub limit: Duration,
    /// The jobs' home and working directory.
    pub home: PathBuf,
}

impl Stopwatch {
    /// The median run of each job. They take turns, so that a slow spell weighs on all alike.
    pub fn time<const N: usize>(&self, jobs: [&Job; N]) -> Result<[Timing; N]> {
        self.time_over(self.runs, jobs)
    }

    pub fn time_over<const N: usize>(&self, runs: usize, jobs: [&Job; N]) -> Result<[Timing; N]> {
        let mut timings = [const { Vec::<Timing>::new() }; N];
        for _ in 0..runs {
            for (job, runs) in jobs.iter().zip(&mut timings) {
                if runs.iter().map(|run| run.seconds).sum::<f64>() < ENOUGH_SECONDS {
                    runs.push(self.time_once(job)?);
                }
            }
        }
        Ok(timings.map(|mut runs| {
            runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            let peak_mib = runs.iter().map(|run| run.peak_mib).fold(0.0, f64::max);
            Timing { peak_mib, ..runs[(runs.len() - 1) / 2] }
        }))
    }

    /// Passes each line of the job's output to `visit`.
    pub fn read(&self, job: &Job, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let mut child = self.spawn(job, Stdio::null(), Stdio::piped())?;
        let output = BufReader::with_capacity(1 << 16, child.stdout.take().context("no pipe")?);
        for line in output.split(b'\n') {
            visit(&line?);
        }
        self.check(job, child.wait()?.success())
    }

    /// The seconds for which the job itself ran, without its children, and its messages.
    pub fn own_processor_time(&self, job: &Job) -> Result<(f64, String)> {
        let mut child = self.spawn(job, Stdio::null(), Stdio::null())?;
        // Until it is reaped, its own times stand apart from its children's.
        waitid(
            WaitId::Pid(Pid::from_child(&child)),
            WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        )?;
        let stat = fs::read_to_string(format!("/proc/{}/stat", child.id()))?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        // After the name, these are utime and stime.
        let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        self.check(job, child.wait()?.success())?;
        let seconds = ticks / rustix::param::clock_ticks_per_second() as f64;
        Ok((seconds, fs::read_to_string(self.messages())?))
    }

    pub fn digest(&self, job: &Job) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        self.read(job, |line| std::hash::Hash::hash(line, &mut hasher))?;
        Ok(hasher.finish())
    }

    fn time_once(&self, job: &Job) -> Result<Timing> {
        if let Some(path) = &job.cold {
            let file = File::open(path)?;
            file.sync_all()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        let start = Instant::now();
        let cat = |path| Command::new("cat").arg(path).stdout(Stdio::piped()).spawn();
        let mut feeder = job.piped.as_ref().map(cat).transpose()?;
        let input = feeder.as_mut().and_then(|cat| cat.stdout.take());
        let child = self.spawn(job, input.map_or(Stdio::null(), Stdio::from), Stdio::null())?;

        let (pid, limit) = (Pid::from_child(&child), self.limit);
        let (running, ended) = mpsc::channel::<()>();
        let watchdog = thread::spawn(move || {
            ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)
                && kill_process(pid, Signal::KILL).is_ok()
        });
        let usage = child.wait4()?;
        let seconds = start.elapsed().as_secs_f64();
        drop(running);
        let stopped = watchdog.join().unwrap_or(false);
        if let Some(cat) = &mut feeder {
            cat.wait()?;
        }
        self.check(job, stopped || usage.status.success())?;
        let processor_seconds = (usage.rusage.utime + usage.rusage.stime).as_secs_f64();
        Ok(Timing {
            seconds,
            processor_seconds,
            peak_mib: usage.rusage.maxrss as f64 / f64::from(1 << 20),
            stopped,
        })
    }

    pub fn command(&self, job: &Job) -> Command {
        let mut command = Command::new(&job.words[0]);
        command.args(&job.words[1..]).current_dir(&self.home).env_clear().env("HOME", &self.home);
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(job.registry.iter().map(|registry| ("XUNWIND_REGISTRY", registry)));
        command
    }

    fn spawn(&self, job: &Job, input: Stdio, output: Stdio) -> Result<Child> {
        let mut command = self.command(job);
        command.stdin(input).stdout(output).stderr(File::create(self.messages())?);
        command.spawn().with_context(|| format!("cannot run {}", job.words[0].display()))
    }

    fn check(&self, job: &Job, succeeded: bool) -> Result<()> {
        ensure!(
            succeeded,
            "`{}` failed: {}",
            job.words.join(" ".as_ref()).display(),
            String::from_utf8_lossy(&fs::read(self.messages())?).lines().next().unwrap_or("")
        );
        Ok(())
    }

    fn messages(&self) -> PathBuf {
        self.home.join(format!("messages-{}", std::process::id()))
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.messages());
    }
}

/// By thread of a running process: its name, and the seconds for which it has run.
pub struct ThreadTimes(BTreeMap<OsString, (String, f64)>);

impl ThreadTimes {
    pub fn of(pid: u32) -> Result<Self> {
        let read = |thread: fs::DirEntry| {
            let text = |name| fs::read_to_string(thread.path().join(name)).ok();
            let nanoseconds: f64 = text("schedstat")?.split(' ').next()?.parse().ok()?;
            Some((thread.file_name(), (text("comm")?.trim_end().into(), nanoseconds / 1e9)))
        };
        let times: BTreeMap<_, _> =
            fs::read_dir(format!("/proc/{pid}/task"))?.flatten().filter_map(read).collect();
        ensure!(!times.is_empty(), "the kernel keeps no schedstat");
        Ok(Self(times))
    }

    /// Each thread's name, and the seconds for which it has run since `earlier`.
    pub fn since(&self, earlier: &Self) -> Vec<(&str, f64)> {
        let before = |tid| earlier.0.get(tid).map_or(0.0, |(_, seconds)| *seconds);
        self.0.iter().map(|(tid, (name, seconds))| (&**name, seconds - before(tid))).collect()
    }
}

/// Brings a file into the page cache.
pub fn warm(path: &Path) -> Result<()> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    while let size @ 1.. = file.fill_buf()?.len() {
        file.consume(size);
    }
    Ok(())
}

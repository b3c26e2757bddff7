//! `xunwind record`.

use super::{say, warn};
use crate::outputs::record::{Options, Recorder};
use crate::plugins::Plugins;
use crate::sources::recorder::{Rate, Sampling, Target};
use crate::text::printable_path;
use anstyle::AnsiColor;
use anyhow::{Context, Result};
use clap::{ArgGroup, Args, value_parser};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

const USUAL_FILE: &str = "perf.data";

const EXAMPLES: &str = "\
Examples:
  xunwind record ./app --its-flag && xunwind report
  xunwind record --wall -p 1234 -- sleep 10
  xunwind record --jit node server.js
  xunwind record -a -F 99 -o system.data";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("running").args(["pid", "all_cpus", "cgroup"])))]
#[command(group(ArgGroup::new("target").args(["pid", "all_cpus", "cgroup", "command"]).multiple(true).required(true)))]
pub struct RecordArgs {
    /// Write to this file. An earlier one becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = USUAL_FILE)]
    output: PathBuf,
    /// Take this many samples a second [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency)]
    freq: Option<u64>,
    /// Take a sample each time this many events have occurred
    #[arg(short, long, value_name = "N", conflicts_with = "freq", value_parser = value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,
    /// What to sample, as perf names it; may be repeated [default: cycles, or else cpu-clock]
    #[arg(short, long, value_name = "EVENT,...")]
    event: Vec<String>,
    /// Also take a stack whenever a thread blocks or is preempted, to show wall time
    #[arg(long)]
    wall: bool,
    /// Have the command's CPython, Node.js, Java and .NET name their own functions
    #[arg(long, conflicts_with = "running")]
    jit: bool,
    /// Record these running processes
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Record the whole system
    #[arg(short, long)]
    all_cpus: bool,
    /// Record this cgroup, such as system.slice/app.service
    #[arg(short = 'G', long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// The size of each CPU's ring, in pages or with K or M [default: up to 16M]
    #[arg(short, long, value_name = "PAGES", value_parser = parse_ring_size)]
    mmap_pages: Option<usize>,
    /// Do not copy the sampled binaries that have symbols to ~/.debug
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,
    /// Leave out the closing line
    #[arg(short, long)]
    quiet: bool,
    /// Accepted as in perf, and without effect
    #[arg(short, hide = true)]
    g: bool,
    /// Accepted as in perf, and without effect
    #[arg(long, hide = true)]
    call_graph: Option<String>,
    /// Take plugins from this registry alone
    #[arg(long, value_name = "FILE")]
    registry: Option<PathBuf>,
    /// The program to run, and its arguments. With -p, -a or --cgroup, it sets how long to record
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The exit status is the command's.
pub fn run(args: &RecordArgs) -> Result<ExitCode> {
    let stop = Arc::<AtomicBool>::default();
    catch_signals(&stop)?;
    let plugins = Plugins::discover(args.registry.as_deref())?;
    let mut recorder = Recorder::start(args.options(stop), plugins.into())?;
    let outcome = match recorder.finish() {
        Ok(outcome) => outcome,
        // The command's work is worth more than our file, so it runs on.
        Err(error) => {
            say(AnsiColor::Red, "", &format!("{error:#}; what was recorded before that is whole"));
            return recorder.wait_for_command().map(|_| ExitCode::FAILURE);
        }
    };
    let status = recorder.wait_for_command()?;
    outcome.warnings().iter().for_each(|line| warn(line));
    let cure = match args.jit {
        true => "it is too old for that, or was started without our environment",
        false => "start it with `xunwind record --jit`",
    };
    for runtime in &outcome.silent_runtimes {
        warn(&format!("{runtime} did not name its own functions: {cure}"));
    }
    if !args.quiet {
        let name = printable_path(&args.output);
        let input_flag = if name == USUAL_FILE { String::new() } else { format!(" -i {name}") };
        say(AnsiColor::Green, "", &outcome.line(&name, &input_flag));
    }
    // As a shell gives it.
    let code =
        status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    Ok(ExitCode::from(code.unwrap_or(0) as u8))
}

impl RecordArgs {
    fn options(&self, stop: Arc<AtomicBool>) -> Options {
        let target = match &self.cgroup {
            Some(path) => Target::Cgroup(path.clone()),
            None if self.all_cpus => Target::AllCpus,
            None if self.pid.is_empty() => Target::Command,
            None => Target::Processes(self.pid.clone()),
        };
        let command = self.command.split_first().map(|(program, arguments)| {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        });
        let sampling = Sampling {
            events: self.event.clone(),
            rate: self.freq.map(Rate::Frequency).or(self.count.map(Rate::Period)),
            has_wall_time: self.wall,
            ring_size: self.mmap_pages,
        };
        let (path, caches_binaries) = (self.output.clone(), !self.no_buildid_cache);
        Options { target, command, sampling, path, enables_jit: self.jit, caches_binaries, stop }
    }
}

fn catch_signals(stop: &Arc<AtomicBool>) -> Result<()> {
    // A hangup that `nohup` has us ignore must stay ignored, for the command too.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup = Some(SIGHUP).filter(|signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0);
    for signal in [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hangup) {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    // A file that is too large then makes the write fail, rather than kill us.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

pub fn parse_frequency(text: &str) -> Result<u64> {
    let frequency =
        if text.eq_ignore_ascii_case("max") { Some(u64::MAX) } else { text.trim().parse().ok() };
    frequency.filter(|&frequency| frequency > 0).context("expected a number above 0, or max")
}

fn parse_ring_size(text: &str) -> Result<usize> {
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = match text[digits.len()..].to_ascii_uppercase().as_str() {
        "" => Some(rustix::param::page_size()),
        "B" => Some(1),
        "K" => Some(1 << 10),
        "M" => Some(1 << 20),
        _ => None,
    };
    let size = unit.and_then(|unit| digits.trim().parse::<usize>().ok()?.checked_mul(unit));
    size.filter(|size| (1..=1 << 30).contains(size))
        .context("expected a size up to 1024M, such as 512 or 8M")
}

//! `xunwind record`.

pub mod command;
mod inherited;
mod switch_output;
mod witness;

pub use inherited::note_ignored_signals;

use super::{say, warn};
use anstyle::AnsiColor;
use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use command::{Interrupts, Launched};
use signal_hook::consts::{SIGINT, SIGXFSZ};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use switch_output::{SwitchArgs, amount, bytes_in};
use xunwind_capture::system::Linux;
use xunwind_engine::plugins::Plugins;
use xunwind_model::text::printable_path;
use xunwind_recorder::record::{Options, Recorded, Recorder};
use xunwind_recorder::session::{Rate, Request, Sampling, Target};

const USUAL_FILE: &str = "perf.data";

const EXAMPLES: &str = "\
Examples:
  xunwind record ./app --its-flag && xunwind report
  xunwind record --wall -p 1234 -- sleep 10
  xunwind record --jit node server.js
  xunwind record -a -F 99 -o system.data
  xunwind record -a -F 19 --switch-output 1m --switch-max-files 1440";

#[derive(Args)]
#[command(
    after_help = EXAMPLES,
    override_usage = "xunwind record [OPTIONS] <COMMAND...|-p PID,...|-a|--cgroup PATH>"
)]
#[command(group(ArgGroup::new("running").args(["pid", "all_cpus", "cgroup"])))]
#[command(group(ArgGroup::new("target").args(["pid", "all_cpus", "cgroup", "command"]).multiple(true).required(true)))]
pub struct RecordArgs {
    /// Write to this file. An earlier one becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = USUAL_FILE)]
    output: PathBuf,
    /// Take this many samples a second [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency)]
    freq: Option<u64>,
    /// Take a sample after every N events
    #[arg(short, long, value_name = "N", conflicts_with = "freq", value_parser = value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,
    /// What to sample, as perf names it; may be repeated [default: cycles, or else cpu-clock]
    #[arg(short, long, value_name = "EVENT,...")]
    event: Vec<String>,
    /// Record waits too: take a stack whenever a thread blocks or is preempted
    #[arg(long)]
    wall: bool,
    /// With --wall, do not record who ends each wait
    #[arg(long, requires = "wall")]
    no_wakers: bool,
    /// Name JIT code. It sets the variables that the command's Node.js, .NET, Erlang and Julia need
    #[arg(long, conflicts_with = "running")]
    jit: bool,
    /// Record these running processes. Their descendants are included
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Record the whole system
    #[arg(short, long)]
    all_cpus: bool,
    /// Record this cgroup, such as system.slice/app.service
    #[arg(short = 'G', long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// The size of each CPU's ring buffer. Give it in pages, or with K or M [default: up to 16M]
    #[arg(short, long, value_name = "PAGES", value_parser = parse_ring_size)]
    mmap_pages: Option<usize>,
    /// Do not copy sampled binaries to ~/.debug. Otherwise those with symbols are copied
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,
    /// Leave out the closing line
    #[arg(short, long)]
    quiet: bool,
    /// This has no effect
    #[arg(short, help_heading = "Accepted as in perf")]
    g: bool,
    /// Only dwarf is accepted, which is how stacks are always found
    #[arg(long, help_heading = "Accepted as in perf", value_name = "dwarf", value_parser = parse_call_graph)]
    call_graph: Option<String>,
    /// Take plugins from this registry alone
    #[arg(long, value_name = "FILE")]
    registry: Option<PathBuf>,
    /// The program to run, and its arguments. With -p, -a or --cgroup, it sets how long to record
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    switch: SwitchArgs,
}

/// The exit status is the command's.
pub fn run(args: &RecordArgs) -> Result<ExitCode> {
    let stop = Arc::<AtomicBool>::default();
    let interrupts = Interrupts::catch(&stop)?;
    // A file that is too large then makes the write fail, rather than kill us.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    let mut command = Launched::new(command::prepare(&args.command, args.jit))?;
    let plugins = Plugins::discover(args.registry.as_deref())?;
    let (rotation, listener) = args.switch.start(args.quiet)?.unzip();
    let options = Options { rotation, ..args.options(stop) };
    let is_timer = options.request.target != Target::Command;
    let recorder = Recorder::start(Arc::new(Linux::new()?), options, plugins.into(), None, || {
        command.launch()
    })?;
    let recorded = recorder.finish(|| command.wait(&interrupts));
    if let Some(listener) = listener {
        listener.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
    let recorded = match recorded {
        Ok(recorded) => recorded,
        // The command's work is worth more than our file, so it runs on.
        Err(error) => {
            say(AnsiColor::Red, "", &format!("{error:#}; what was recorded before that is whole"));
            command.wait(&interrupts)?;
            return Ok(ExitCode::FAILURE);
        }
    };
    args.print_summary(&recorded);
    // A command that only sets the time has not failed when we cut that short.
    let was_cut_short = is_timer && command.was_terminated();
    let status = if was_cut_short { None } else { command.status };
    // A shell ends its script after Ctrl-C only if the job has died of that signal.
    if status.is_some_and(|status| status.signal() == Some(SIGINT)) {
        drop(command);
        signal_hook::low_level::emulate_default_handler(SIGINT)?;
    }
    // As in a shell, a command that a signal killed has the status 128 plus that signal.
    let code =
        status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    Ok(ExitCode::from(code.unwrap_or(0) as u8))
}

impl RecordArgs {
    /// Prints the warnings and the closing line.
    fn print_summary(&self, Recorded { outcome, size, silent_runtimes }: &Recorded) {
        for line in &outcome.warnings() {
            warn(line);
        }
        let cure = if self.jit {
            "it is too old for that, could not be asked without harm, or was started without our environment"
        } else {
            "start it with `xunwind record --jit`"
        };
        for runtime in silent_runtimes {
            warn(&format!("{runtime} did not name its own functions: {cure}"));
        }
        if !self.quiet {
            let mut name = printable_path(&self.output).to_string();
            let mut input_flag =
                if name == USUAL_FILE { String::new() } else { format!(" -i {name}") };
            if self.switch.is_asked_for() {
                name += ".2*";
                input_flag = format!(" {name}");
            }
            say(AnsiColor::Green, "", &outcome.line((&name, *size), &input_flag));
        }
    }

    fn options(&self, stop: Arc<AtomicBool>) -> Options {
        let target = match &self.cgroup {
            Some(path) => Target::Cgroup(path.clone()),
            None if self.all_cpus => Target::AllCpus,
            None if self.pid.is_empty() => Target::Command,
            None => Target::Processes(self.pid.clone()),
        };
        let sampling = Sampling {
            events: self.event.clone(),
            rate: self.freq.map(Rate::Frequency).or(self.count.map(Rate::Period)),
            has_wall_time: self.wall,
            skips_wakers: self.no_wakers,
            ring_size: self.mmap_pages,
        };
        let (path, caches_binaries) = (self.output.clone(), !self.no_buildid_cache);
        Options {
            request: Request { target, sampling, stop },
            path,
            caches_binaries,
            rotation: None,
        }
    }
}

fn parse_call_graph(text: &str) -> Result<String> {
    let method = text.split(',').next().unwrap_or(text).trim();
    ensure!(
        method.eq_ignore_ascii_case("dwarf"),
        "xunwind always unwinds the stack itself. For another method, use `perf record \
         --call-graph {method}`, whose file xunwind reads too"
    );
    Ok(text.into())
}

pub fn parse_frequency(text: &str) -> Result<u64> {
    let frequency =
        if text.eq_ignore_ascii_case("max") { Some(u64::MAX) } else { text.trim().parse().ok() };
    frequency.filter(|&frequency| frequency > 0).context("expected a number above 0, or max")
}

fn parse_ring_size(text: &str) -> Result<usize> {
    let page_size = rustix::param::page_size() as u64;
    let size = amount(text, |unit| if unit.is_empty() { Some(page_size) } else { bytes_in(unit) });
    let size = size.and_then(|size| usize::try_from(size).ok());
    size.filter(|size| (1..=1 << 30).contains(size))
        .context("expected a size up to 1024M, such as 512 or 8M")
}

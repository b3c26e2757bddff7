//! Viewing a recording while it is being made, as `perf top` does.

use super::feed::Feed;
use super::{ViewerArgs, run_viewer};
use crate::cli::reader::Reader;
use crate::cli::record::command::{self, Interrupts, Launched};
use crate::cli::record::parse_frequency;
use crate::cli::warn;
use crate::profile::{Profile, TimeSpent};
use crate::viewer::{Selection, Session};
use anyhow::Result;
use clap::{ArgGroup, Args};
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use xunwind_capture::system::Linux;
use xunwind_model::text::printable;
use xunwind_recorder::record::{Options, Recorder, Relay};
use xunwind_recorder::session::{Rate, Request, Sampling, Target};

#[derive(Args)]
#[command(next_help_heading = "Live")]
#[command(group(ArgGroup::new("live").args(["processes", "all_cpus", "command"]).multiple(true).conflicts_with_all(["diff", "recordings", "inputs"])))]
pub struct LiveArgs {
    /// Watch these running processes
    #[arg(short = 'p', value_name = "PID,...", value_delimiter = ',')]
    processes: Vec<u32>,
    /// Watch the whole system
    #[arg(short, long, conflicts_with = "processes")]
    all_cpus: bool,
    /// Take this many samples a second [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency, requires = "live")]
    freq: Option<u64>,
    /// Also show the time that threads spend off the CPU
    #[arg(long, requires = "live")]
    wall: bool,
    /// Have the command's Node.js, .NET, Erlang and Julia name their own functions
    #[arg(long, requires = "command")]
    jit: bool,
    /// Keep the recording in this file
    #[arg(short, long, value_name = "FILE", requires = "live")]
    output: Option<PathBuf>,
    /// Run this and watch it. What it prints is shown when the viewer closes, which also ends it
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl LiveArgs {
    pub fn is_asked_for(&self) -> bool {
        self.all_cpus || !self.processes.is_empty() || !self.command.is_empty()
    }

    /// What is to be recorded, and its name for the title bar.
    fn target(&self) -> (Target, String) {
        if self.all_cpus {
            return (Target::AllCpus, "the whole system".into());
        }
        if self.processes.is_empty() {
            let line = self.command.join(" ".as_ref());
            return (Target::Command, printable(line.as_encoded_bytes()).into_owned());
        }
        let pids: Vec<_> = self.processes.iter().map(u32::to_string).collect();
        (Target::Processes(self.processes.clone()), format!("pid {}", pids.join(" ")))
    }

    /// The screen and the keyboard are the viewer's, so the command prints to files.
    fn command(&self, [output, errors]: &[File; 2]) -> io::Result<Option<Command>> {
        let Some(mut command) = command::prepare(&self.command, self.jit) else { return Ok(None) };
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        Ok(Some(command))
    }
}

/// Returns the signal that ended the viewer.
pub fn view(args: &ViewerArgs, mut reader: Reader, folders: &[PathBuf]) -> Result<Option<i32>> {
    let live = &args.live;
    // What the command prints may be secret, so these files have no names.
    let mut logs = [tempfile::tempfile()?, tempfile::tempfile()?];
    let private = Permissions::from_mode(0o700);
    let scratch = tempfile::Builder::new().prefix("xunwind-").permissions(private).tempdir()?;
    let path = live.output.clone().unwrap_or_else(|| scratch.path().join("perf.data"));
    let sampling = Sampling {
        events: std::mem::take(&mut reader.settings.filter.events),
        rate: live.freq.map(Rate::Frequency),
        has_wall_time: live.wall || args.view.metric.is_some_and(|time| time != TimeSpent::Cpu),
        ..Sampling::default()
    };
    let (target, name) = live.target();
    let stop = Arc::<AtomicBool>::default();
    let options = Options {
        request: Request { target, sampling, stop: stop.clone() },
        path: path.clone(),
        caches_binaries: live.output.is_some(),
        rotation: None,
    };
    let mut command = Launched::new(live.command(&logs)?)?;
    let (system, plugins) = (Arc::new(Linux::new()?), reader.plugins.clone());
    let (relay, parts) = Relay::new();
    let recorder =
        Recorder::start(system, options, plugins, Some(Box::new(relay)), || command.launch())?;

    let mut feed = Feed::new((&recorder, parts), reader.without_progress(), &path, name, folders)?;
    let subject = feed.refresh(false)?;
    // Which events there are is known only once they have samples.
    let event = args.view.metric.map(|time| time.measure_name().into());
    let selection = Selection { event, ..args.selection(&Profile::default())? };
    let viewed = std::thread::scope(|scope| {
        let (sender, updates) = mpsc::sync_channel(1);
        // Nothing is sent here. The feed stops when `_is_open` is dropped, after the viewer has closed.
        let (_is_open, closed) = mpsc::channel();
        scope.spawn(move || feed.run(&sender, &closed));
        run_viewer(Session { subject, baseline: None, selection, updates: Some(updates) })
    });

    stop.store(true, Ordering::Relaxed);
    let interrupts = Interrupts::catch(&stop)?;
    let recorded = recorder.finish(|| command.terminate().and_then(|()| command.wait(&interrupts)));
    command.terminate()?;
    command.wait(&interrupts)?;
    // The terminal may have gone, which is no reason to hide why the viewer ended.
    let _ = logs[0].rewind().and_then(|()| io::copy(&mut logs[0], &mut io::stdout()));
    let _ = logs[1].rewind().and_then(|()| io::copy(&mut logs[1], &mut io::stderr()));
    for warning in &recorded?.outcome.warnings() {
        warn(warning);
    }
    viewed
}

//! The flags that rotate the output, and the command that is run on each finished file.

use crate::cli::{say, warn};
use anstyle::AnsiColor;
use anyhow::{Context, Result};
use clap::{Args, value_parser};
use signal_hook::consts::SIGUSR2;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use xunwind_model::text::printable_path;
use xunwind_recorder::record::{Notice, Rotation, Trigger};

#[derive(Args)]
#[command(next_help_heading = "Recording for days")]
pub struct SwitchArgs {
    /// Begin a new file every so often: after a time such as 30s, 5m, 1h or 1d, at a size such as
    /// 100M, or with `signal` only on SIGUSR2. The finished file becomes FILE.TIMESTAMP
    #[arg(long, value_name = "TIME|SIZE", value_parser = parse_trigger)]
    switch_output: Option<Trigger>,
    /// Keep only this many finished files. Those of earlier recordings do not count
    #[arg(long, value_name = "N", requires = "switch_output", value_parser = value_parser!(u32).range(1..))]
    switch_max_files: Option<u32>,
    /// Keep the finished files within this size, such as 2G. The oldest FILE.TIMESTAMP is deleted
    /// first, even if it is of an earlier recording
    #[arg(long, value_name = "SIZE", requires = "switch_output", value_parser = parse_size)]
    switch_max_size: Option<u64>,
    /// Run this on each finished file. It is a shell command, and $1 is the file's path
    #[arg(long, value_name = "COMMAND", requires = "switch_output")]
    switch_command: Option<OsString>,
}

impl SwitchArgs {
    pub fn is_asked_for(&self) -> bool {
        self.switch_output.is_some()
    }

    /// Also starts the thread that acts on the finished files. It ends after the recorder.
    pub fn start(&self, is_quiet: bool) -> Result<Option<(Rotation, JoinHandle<()>)>> {
        let Some(trigger) = self.switch_output else { return Ok(None) };
        let is_asked_for = Arc::<AtomicBool>::default();
        signal_hook::flag::register(SIGUSR2, is_asked_for.clone())?;
        let (notices, received) = mpsc::channel();
        let command = self.switch_command.clone();
        let listener = thread::Builder::new().name("xunwind-files".into()).spawn(move || {
            for notice in received {
                match notice {
                    Notice::Warning(warning) => warn(&warning),
                    Notice::Finished(path) => act_on(&path, command.as_deref(), is_quiet),
                }
            }
        })?;
        let max_files = self.switch_max_files.map(|count| count as usize);
        let max_size = self.switch_max_size;
        Ok(Some((Rotation { trigger, is_asked_for, max_files, max_size, notices }, listener)))
    }
}

fn act_on(path: &Path, command: Option<&OsStr>, is_quiet: bool) {
    let name = printable_path(path);
    if !is_quiet {
        say(AnsiColor::Green, "", &format!("finished {name}"));
    }
    let Some(command) = command else { return };
    if !path.exists() {
        return warn(&format!("--switch-command is too slow: {name} was deleted before its turn"));
    }
    let mut shell = Command::new("/bin/sh");
    // Ctrl-C ends the recording, and must not end the work on its last files too.
    shell.arg("-c").arg(command).arg("sh").arg(path).stdin(Stdio::null()).process_group(0);
    match shell.status() {
        Ok(status) if status.success() => {}
        Ok(status) => warn(&format!("--switch-command failed on {name}, with {status}")),
        Err(error) => warn(&format!("cannot run --switch-command: {error}")),
    }
}

/// As in perf, `m` is minutes and `M` mebibytes.
fn parse_trigger(text: &str) -> Result<Trigger> {
    if text.trim().eq_ignore_ascii_case("signal") {
        return Ok(Trigger::Signal);
    }
    let time = amount(text, |unit| match unit {
        "s" | "S" => Some(1),
        "m" | "min" => Some(60),
        "h" | "H" => Some(60 * 60),
        "d" | "D" => Some(24 * 60 * 60),
        _ => None,
    });
    let trigger = time.map(|seconds| Trigger::Time(Duration::from_secs(seconds)));
    let trigger = trigger.or_else(|| parse_size(text).ok().map(Trigger::Size));
    trigger.context("expected a time such as 30s, 5m, 1h or 1d, a size such as 100M, or signal")
}

fn parse_size(text: &str) -> Result<u64> {
    amount(text, bytes_in).context("expected a size such as 500K, 100M or 2G")
}

pub fn bytes_in(unit: &str) -> Option<u64> {
    match unit.to_ascii_uppercase().as_str() {
        "B" => Some(1),
        "K" | "KB" | "KIB" => Some(1 << 10),
        "M" | "MB" | "MIB" => Some(1 << 20),
        "G" | "GB" | "GIB" => Some(1 << 30),
        _ => None,
    }
}

/// A number above 0, times the unit that follows it.
pub fn amount(text: &str, value_of_unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let number = digits.trim().parse::<u64>().ok().filter(|&number| number > 0)?;
    number.checked_mul(value_of_unit(&text[digits.len()..])?)
}

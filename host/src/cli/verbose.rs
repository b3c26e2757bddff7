//! `--verbose`: printing the debug lines of our own crates on standard error.

use log::LevelFilter;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use xunwind_model::text::printable;

/// The names of all our crates start with this. Other crates' lines might show a server's credentials.
const OWN_CRATES: &str = "xunwind";

/// Where the lines wait while the viewer has the screen. It is a file, since a live viewer may run for days.
static HELD_LINES: Mutex<Option<File>> = Mutex::new(None);

/// Installs the logger. It reads no environment variable, since `RUST_LOG` is meant for the program
/// that is being profiled.
pub fn enable() {
    env_logger::Builder::new()
        .filter_module(OWN_CRATES, LevelFilter::Debug)
        .format(|out, record| {
            let message = record.args().to_string();
            writeln!(out, "xunwind: debug: {}", printable(message.as_bytes()))
        })
        .target(env_logger::Target::Pipe(Box::new(Destination)))
        .init();
}

pub fn is_enabled() -> bool {
    log::max_level() >= LevelFilter::Debug
}

/// Runs work that draws on the terminal, and prints its debug lines only when it has ended.
pub fn hold_lines_during<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    // A pipe may lead to the terminal too, so only a file gets the lines at once.
    if !is_enabled() || stderr_is_file() {
        return work();
    }
    *HELD_LINES.lock() = Some(tempfile::tempfile()?);
    let result = work();
    let mut held = HELD_LINES.lock();
    if let Some(mut lines) = held.take() {
        // The terminal may have gone, which is no reason to hide the work's own result.
        let _ = lines.rewind().and_then(|()| io::copy(&mut lines, &mut io::stderr()));
    }
    result
}

fn stderr_is_file() -> bool {
    let stderr = io::stderr().as_fd().try_clone_to_owned().map(File::from);
    stderr.and_then(|file| file.metadata()).is_ok_and(|status| status.is_file())
}

/// Standard error, unless the lines are being held.
struct Destination;

impl Write for Destination {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match &mut *HELD_LINES.lock() {
            Some(file) => file.write(line),
            None => io::stderr().write(line),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Recording: samples are unwound as they come, and written without their stack memory.

mod beyond_dump;
mod binaries;
mod cache;
mod changed;
mod file;
mod jit_logs;
mod names;
mod outcome;
mod samples;
mod writer;

pub use outcome::Outcome;

use crate::engine::{Live, Settings};
use crate::pipeline::THREAD_STACK_SIZE;
use crate::plugins::Plugins;
use crate::runtimes::{Launch, jit_environment};
use crate::sources::recorder::{self, Sampling, Session, Target};
use crate::text::printable_path;
use anyhow::{Context, Result, anyhow};
use cache::Cache;
use file::{Destination, GrowingFile};
use jit_logs::JitLogs;
use names::Names;
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use writer::Writer;

/// After Ctrl-C, which it gets too, a command has this long to end by itself.
const GRACE: Duration = Duration::from_millis(500);

pub struct Options {
    pub target: Target,
    /// With another target than [`Target::Command`], it only sets how long to record.
    pub command: Option<Command>,
    pub sampling: Sampling,
    pub path: PathBuf,
    /// Whether the command's runtimes are told to describe their JIT code.
    pub enables_jit: bool,
    /// Whether sampled binaries are copied to `~/.debug`.
    pub caches_binaries: bool,
    /// Setting it ends the recording.
    pub stop: Arc<AtomicBool>,
}

/// A recording that runs on threads of its own, and prints nothing. Dropping it ends it, and its
/// command.
pub struct Recorder {
    path: PathBuf,
    stop: Arc<AtomicBool>,
    writer: Option<JoinHandle<io::Result<Outcome>>>,
    command: Option<Child>,
    file_lock: Arc<Mutex<()>>,
}

impl Recorder {
    /// When it returns, the file is there and the command runs.
    pub fn start(options: Options, plugins: Arc<Plugins>) -> Result<Self> {
        let Options { target, mut command, sampling, path, enables_jit, caches_binaries, stop } =
            options;
        let destination =
            Destination::prepare(&path).map_err(|error| write_failure(&path, &error))?;
        if let Some(command) = command.as_mut().filter(|_| enables_jit) {
            command.envs(jit_environment(&Launch::of(command)));
        }
        // Names are kept as their binaries spell them.
        let mut settings = Settings::default();
        (settings.symbols.inline, settings.symbols.demangle) = (false, false);
        let live = Live::new(recorder::description(), plugins, settings)?.with_current_code();
        let (machine, warnings) = (&live.engine().images.machine, &live.engine().warnings);
        let places = live.engine().images.locator.attachments.kept.clone();
        let jit_logs = JitLogs::new(places, "/proc".into(), (SystemTime::now(), recorder::now()));
        let (session, command) =
            Session::start((target, command), &sampling, machine, warnings, stop.clone())?;
        let mut recorder = Self { path, stop, writer: None, command, file_lock: Arc::default() };

        let file = GrowingFile::create(destination, &session.metadata);
        let file = file.map_err(|error| write_failure(&recorder.path, &error))?;
        recorder.file_lock = file.lock.clone();
        let names = Names::new(caches_binaries.then(Cache::in_home).flatten());
        let thread =
            thread::Builder::new().name("xunwind-unwind".into()).stack_size(THREAD_STACK_SIZE);
        recorder.writer =
            Some(thread.spawn(move || Writer::new(session, live, file, names, jit_logs).run())?);
        Ok(recorder)
    }

    pub fn has_ended(&self) -> bool {
        self.writer.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// The file is whole for as long as this is held, which should be briefly.
    pub fn pause_writes(&self) -> MutexGuard<'_, ()> {
        self.file_lock.lock()
    }

    /// Waits for the recording to end. Call it once.
    pub fn finish(&mut self) -> Result<Outcome> {
        let written = self.writer.take().context("the recording has ended")?.join();
        let written = written.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        written.map_err(|error| write_failure(&self.path, &error))
    }

    /// Waits for the command. Once we have been told to stop, it is terminated, and has no status.
    pub fn wait_for_command(&mut self) -> Result<Option<ExitStatus>> {
        let Some(mut command) = self.command.take() else { return Ok(None) };
        let mut stopped = None;
        while stopped.is_none_or(|stopped: Instant| stopped.elapsed() < GRACE) {
            if let Some(status) = command.try_wait()? {
                return Ok(Some(status));
            }
            stopped = stopped.or(self.stop.load(Ordering::Relaxed).then(Instant::now));
            thread::sleep(Duration::from_millis(10));
        }
        kill_process(Pid::from_child(&command), Signal::TERM)?;
        // One that takes longer, or ignores that, is left to itself.
        let terminated = Instant::now();
        while terminated.elapsed() < 4 * GRACE && command.try_wait()?.is_none() {
            thread::sleep(Duration::from_millis(10));
        }
        Ok(None)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.writer.take().map(JoinHandle::join);
        _ = self.wait_for_command();
    }
}

fn write_failure(path: &Path, error: &io::Error) -> anyhow::Error {
    let cure = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "; free some space, or give -o a file on another disk"
        }
        ErrorKind::FileTooLarge => "; raise `ulimit -f`, or lower -F",
        _ => "",
    };
    anyhow!("cannot write {}: {error}{cure}", printable_path(path))
}

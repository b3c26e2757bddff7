//! Recording to perf.data: samples are unwound as they come, and written without their stack memory.

mod cache;
mod carry_over;
mod file;
mod names;
mod relay;
mod rotation;
mod writer;

use crate::live::{Consumer, LiveSource, Outcome};
use crate::session::Request;
use anyhow::{Context, Result, anyhow};
use cache::Cache;
use file::{Destination, GrowingFile};
use names::Names;
use parking_lot::{Mutex, MutexGuard};
pub use relay::{Part, Relay};
use rotation::Rotator;
pub use rotation::{Notice, Rotation, Trigger};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use writer::Rotating;
pub use writer::Writer;
use xunwind_capture::system::System;
use xunwind_engine::engine::Settings;
use xunwind_engine::engine::THREAD_STACK_SIZE;
use xunwind_engine::plugins::Plugins;
use xunwind_model::text::printable_path;

pub struct Options {
    pub request: Request,
    pub path: PathBuf,
    /// Whether sampled binaries are copied: to `~/.debug`, or beside the files of a rotation.
    pub caches_binaries: bool,
    pub rotation: Option<Rotation>,
}

/// A recording that has ended.
pub struct Recorded {
    pub outcome: Outcome,
    /// Of all its files, in bytes.
    pub size: u64,
    /// The runtimes that had frames, if none of them described its JIT code.
    pub silent_runtimes: Vec<&'static str>,
}

/// The source and the writer of a recording. When it returns, the file is there and the command runs.
/// `launch` starts the command if there is one, and returns its pid.
pub fn begin(
    system: Arc<dyn System>,
    Options { request, path, caches_binaries, rotation }: Options,
    plugins: Arc<Plugins>,
    launch: impl FnOnce() -> Result<Option<u32>> + Send,
) -> Result<(LiveSource, Writer)> {
    let failure = |error| write_failure(&path, &error);
    let destination = Destination::prepare(&path).map_err(failure)?;
    let rotator = rotation.map(|rotation| Rotator::new(rotation, &path, system.now()));
    let rotator = rotator.transpose().map_err(failure)?;
    // Names are stored as their binaries spell them.
    let mut settings =
        Settings { paths: xunwind_capture::process::full_search(), ..Settings::default() };
    (settings.symbols.inline, settings.symbols.demangle) = (false, false);
    let source = LiveSource::start(system.clone(), request, (plugins, settings), launch)?;
    let file = GrowingFile::create(destination, source.metadata()).map_err(failure)?;
    let cache = match &rotator {
        _ if !caches_binaries => None,
        Some(rotator) => rotator.cache(),
        None => Cache::in_home(),
    };
    let rotating = rotator.map(|rotator| Rotating::new(rotator, system, source.metadata().clone()));
    Ok((source, Writer::new(file, Names::new(cache), rotating)))
}

/// A recording that runs on threads of its own, and prints nothing. Dropping it ends it.
pub struct Recorder {
    path: PathBuf,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<(LiveSource, Consumers)>>>,
    file_lock: Arc<Mutex<()>>,
}

struct Consumers {
    writer: Writer,
    viewer: Option<Box<dyn Consumer>>,
}

impl Consumers {
    fn all(&mut self) -> Vec<&mut (dyn Consumer + 'static)> {
        let mut all: Vec<&mut dyn Consumer> = vec![&mut self.writer];
        all.extend(self.viewer.as_deref_mut());
        all
    }
}

impl Recorder {
    /// See [`begin`]. `viewer` sees the recording after the writer.
    pub fn start(
        system: Arc<dyn System>,
        options: Options,
        plugins: Arc<Plugins>,
        viewer: Option<Box<dyn Consumer>>,
        launch: impl FnOnce() -> Result<Option<u32>> + Send,
    ) -> Result<Self> {
        let (path, stop) = (options.path.clone(), options.request.stop.clone());
        let (mut source, writer) = begin(system, options, plugins, launch)?;
        let file_lock = writer.file.lock.clone();
        source.drain_on_own_thread()?;
        let mut consumers = Consumers { writer, viewer };
        let record = move || source.run(&mut consumers.all()).map(|()| (source, consumers));
        let builder = thread::Builder::new().name("xunwind-unwind".into());
        let thread = Some(builder.stack_size(THREAD_STACK_SIZE).spawn(record)?);
        Ok(Self { path, stop, thread, file_lock })
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// The file is whole for as long as this is held, which should be briefly.
    pub fn pause_writes(&self) -> MutexGuard<'_, ()> {
        self.file_lock.lock()
    }

    /// Waits for the recording to end. If that went well, `await_command` is called, and the file
    /// gets what the command's runtimes have written as it ended.
    pub fn finish(mut self, await_command: impl FnOnce() -> io::Result<()>) -> Result<Recorded> {
        let failure = |error| write_failure(&self.path, &error);
        let joined = self.thread.take().context("the recording has ended")?.join();
        let (source, mut consumers) =
            joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(failure)?;
        await_command()?;
        let outcome = source.finish(&mut consumers.all()).map_err(failure)?;
        consumers.writer.close().map_err(failure)?;
        Ok(Recorded {
            outcome,
            size: consumers.writer.size(),
            silent_runtimes: consumers.writer.silent_runtimes(),
        })
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.stop.store(true, Ordering::Relaxed);
            _ = thread.join();
        }
    }
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn write_failure(path: &Path, error: &io::Error) -> anyhow::Error {
    let cure = match error.kind() {
        _ if is_disk_full(error) => "; free some space, or give -o a file on another disk",
        ErrorKind::FileTooLarge => "; raise `ulimit -f`, or lower -F",
        _ => "",
    };
    anyhow!("cannot write {}: {error}{cure}", printable_path(path))
}

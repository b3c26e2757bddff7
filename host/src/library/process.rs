//! The threads of a running process.

use super::{Options, Recording, Sample};
use crate::pipeline::{Analysis, CountingUnwinder, SnapshotSource};
use anyhow::anyhow;
use xunwind_capture::process;
use xunwind_engine::api::{Error, ErrorKind};
use xunwind_engine::engine::Engine;

/// A running process at one moment, as `xunwind stack -p` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Process {
    /// A sample for each thread. The main thread comes first.
    pub threads: Vec<Sample>,
    /// What the command line would warn of, such as a thread that could not be stopped.
    pub warnings: Vec<String>,
}

impl Process {
    /// Stops another process with ptrace for as long as it takes to copy its stacks, and unwinds them.
    /// A thread of its own does the tracing, and has ended when this returns.
    pub fn snapshot(pid: u32, options: &Options) -> Result<Self, Error> {
        let warning = options.check_paths()?;
        if open(pid)?.pid == std::process::id() {
            return Err(ErrorKind::InvalidInput.of(anyhow!(
                "process {pid} is the caller, which cannot stop itself: \
                 copy each thread's context in a signal handler instead"
            )));
        }
        let read_stacks = |engine: &Engine, source: &SnapshotSource| {
            source.unwind_each(engine, &mut CountingUnwinder::default(), |_, _, _| ());
        };
        let analysis =
            Analysis::of_process(pid, options.plugins()?, &options.settings(), &read_stacks);
        let mut samples =
            Recording::of(analysis.map_err(|cause| ErrorKind::Io.of(cause))?, warning);
        let threads = samples.by_ref().collect();
        Ok(Self { threads, warnings: samples.finish() })
    }
}

pub(super) fn open(pid: u32) -> Result<process::Process, Error> {
    process::Process::open(pid).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => {
            ErrorKind::NotFound.of(anyhow!("there is no process {pid}"))
        }
        _ => unreadable(pid, error.into()),
    })
}

pub(super) fn unreadable(pid: u32, cause: anyhow::Error) -> Error {
    ErrorKind::Io.of(cause.context(format!("process {pid}")))
}

//! All that the recorder asks of the running machine.
//!
//! [`Linux`] makes the system calls and decides nothing. Tests put a canned machine in its place,
//! so the rest of the recorder runs without a kernel and without root.

pub mod attr;
mod bpf;
mod linux;
mod ring;
mod stops;
mod syscalls;

pub use bpf::{BpfError, FIRST_DEPTH, MAX_DEPTH, PAGE_SIZE, THREAD_STATE_ADDRESS};
pub use linux::Linux;

use crate::process::Process;
use attr::Attr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_engine::runtimes::frame_chain::FrameChain;
use xunwind_formats::snapshot::RegisterLayout;
use xunwind_model::sample::DwarfRegisters;
use xunwind_plugin_api::UserStackPointer;

pub trait System: Send + Sync + 'static {
    /// The folder that holds `proc` and `sys`.
    fn root(&self) -> &Path;

    /// The time on the clock that records have, in nanoseconds.
    fn now(&self) -> u64;

    /// The time between two ticks of the kernel's timer, in nanoseconds.
    fn tick(&self) -> u64;

    /// The machine's memory, in bytes.
    fn memory_size(&self) -> u64;

    /// Opens an event on the calling thread and closes it again, to see whether the kernel takes it.
    fn try_event(&self, attr: &Attr, cpu: u32) -> io::Result<()>;

    /// `size` is a power of two.
    fn map_ring(&self, cpu: u32, size: usize) -> io::Result<Box<dyn Ring>>;

    /// Loads the BPF program that copies deep stacks. Events that are opened later run it.
    fn load_stack_copy(&self, settings: &CopySettings) -> Result<Arc<dyn StackCopy>, BpfError>;

    /// Traces a process, and stops each of its threads for a moment whenever a sample of it is due.
    /// That is how an interpreter's frames are copied without BPF.
    fn stop_at_samples(&self, request: StopRequest) -> io::Result<Box<dyn Stops>>;

    /// Names the command that we have launched.
    fn watch_command(&self, pid: u32);

    /// The command stays for its owner to reap.
    fn has_command_exited(&self) -> bool;

    /// Returns when a ring is a quarter full, the command exits, or `nanoseconds` have passed.
    fn wait(&self, nanoseconds: u64);
}

impl dyn System {
    pub fn procfs(&self) -> PathBuf {
        self.root().join("proc")
    }

    /// The process that has a thread with this id.
    pub fn process(&self, tid: u32) -> io::Result<Process> {
        Process::open_in(&self.procfs(), tid)
    }

    /// A small file of `proc` or `sys`, without its line end.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(std::fs::read_to_string(self.root().join(path)).ok()?.trim_end().into())
    }

    /// The value of `kernel.perf_NAME`.
    pub fn perf_setting(&self, name: &str) -> Option<i64> {
        self.read(format!("proc/sys/kernel/perf_{name}"))?.parse().ok()
    }
}

/// The ring buffer into which the kernel writes records of one CPU.
pub trait Ring: Send {
    /// Opens an event on this ring's CPU, whose records come here.
    fn open_event(&self, attr: &Attr, scope: Scope<'_>) -> io::Result<Box<dyn Event>>;

    /// Calls `each` on the records that are there now, and gives their room back. Returns the least
    /// room that was free meanwhile, in bytes.
    fn drain(&mut self, each: &mut dyn FnMut(&[u8])) -> usize;
}

/// An open perf event, together with those that tasks have inherited from it.
pub trait Event: Send {
    /// The id in its records.
    fn id(&self) -> u64;

    fn set_enabled(&self, is_enabled: bool);

    /// Has a tracepoint skip the hits that do not match an expression.
    fn set_filter(&self, filter: &str) -> io::Result<()>;

    /// The words that its `read_format` asks for.
    fn read(&self) -> io::Result<Vec<u64>>;

    /// Whether its thread has exited, and so have all that inherited it.
    fn has_ended(&self) -> bool;
}

/// Whose activity an event counts.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    CallingThread,
    Thread(u32),
    Everything,
    Cgroup(&'a File),
}

/// The BPF program that copies the part of a stack which the kernel's dump lacks.
pub trait StackCopy: Send + Sync {
    /// The size of the kernel's dumps that the program counts on.
    fn dump_size(&self) -> u32;

    /// A thread without bounds is copied as at its start.
    fn set_bounds(&self, tid: u32, bounds: Option<Bounds>);

    fn has_bounds(&self, tid: u32) -> bool;

    /// From now on, the frames of the process's interpreter are copied too, or with `None` no longer.
    fn set_interpreter(&self, pid: u32, interpreter: Option<Interpreter>) -> Result<(), BpfError>;

    /// The program stops copying on a CPU once it has written this many pages there in all.
    fn set_page_limit(&self, cpu: u32, limit: u64);
}

/// How far a thread's stack is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// Where the stack ends, or 0. Holes below it are skipped.
    pub top: u64,
    /// How much is copied at most.
    pub depth: u64,
}

/// What the BPF program is built for.
#[derive(Clone, Copy)]
pub struct CopySettings {
    pub stack_pointer: UserStackPointer,
    /// Where Go's `g` is among the registers.
    pub goroutine_offset: Option<u16>,
    pub is_64: bool,
    /// CPUs have the numbers below this.
    pub cpu_limit: u32,
    /// How many nanoseconds it may take for a sample, on the moving average that the kernel keeps.
    pub time_budget: Option<u32>,
}

/// A process whose interpreter's frames the BPF program copies.
#[derive(Clone, Copy)]
pub struct Interpreter {
    pub chain: FrameChain,
    /// The device and the inode of its pid namespace.
    pub namespace: (u64, u64),
    /// Differs from that of every other, since each needs the names of its code objects.
    pub seed: u64,
}

pub struct StopRequest {
    pub process: Process,
    pub chain: FrameChain,
    /// The events at whose samples it stops: one for each PMU of a hybrid processor.
    pub events: Vec<Attr>,
    pub registers: Arc<RegisterLayout>,
}

/// A process that is traced. Dropping it lets the process go.
pub trait Stops: Send {
    /// The stops up to this time that have not been taken before, in their order.
    fn take(&self, until: u64) -> Vec<StoppedThread>;

    /// Whether some thread is never stopped, because we could open no more files.
    fn lacks_descriptors(&self) -> bool;

    /// Whether the process has been let go, because it has ended or is about to execute a program.
    fn has_ended(&self) -> bool;
}

/// What was copied of a thread while it was stopped.
pub struct StoppedThread {
    pub tid: u32,
    pub time: u64,
    pub registers: DwarfRegisters,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
    /// The interpreter's record of the thread, and by address the memory that this leads to.
    pub thread_state: Option<u64>,
    pub pieces: Vec<(u64, Arc<[u8]>)>,
}

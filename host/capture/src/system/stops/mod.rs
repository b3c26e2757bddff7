//! Stopping a thread at its sample, which an ordinary user may do to a process of their own.
//!
//! Each thread gets a perf event that sends it a signal. As its tracer we see the signal first, copy
//! what the sample needs, and discard the signal. Only samples in user mode send one, so no system call
//! is interrupted. The signal is one that is ignored by default, in case we should die meanwhile.
//!
//! The tracing is done by a thread of its own, and the kernel lets go of the process when that ends.

mod copy;
mod reports;

use super::attr::{Attr, pmu};
use super::syscalls::EventFd;
use super::{Scope, StopRequest, StoppedThread, Stops};
use crate::process::Process;
use crate::process::ptrace_calls::{Request, request};
use copy::Copier;
use foldhash::HashMap;
use parking_lot::Mutex;
use reports::Report;
use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use xunwind_formats::perf::event::flag;

const SIGNAL: i32 = libc::SIGURG;
/// While this many bytes wait for the unwinder, nothing more is copied.
const MAX_WAITING_SIZE: usize = 16 << 20;
const HW_BREAKPOINT_X: u32 = 4;
const WAKE_INTERVAL: Duration = Duration::from_micros(200);

pub struct Tracer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    is_ending: AtomicBool,
    lacks_descriptors: AtomicBool,
    /// With the size of their stacks.
    stops: Mutex<(VecDeque<StoppedThread>, usize)>,
}

impl Tracer {
    /// `now` gives the time on the clock of the samples.
    pub fn start(request: StopRequest, now: impl Fn() -> u64 + Send + 'static) -> io::Result<Self> {
        let (shared, (sender, attached)) = (Arc::<Shared>::default(), mpsc::channel());
        let theirs = shared.clone();
        let trace = move || match Tracing::attach(request, &theirs, &now) {
            Ok(mut tracing) => {
                _ = sender.send(Ok(()));
                tracing.run();
            }
            Err(error) => _ = sender.send(Err(error)),
        };
        let thread = thread::Builder::new().name("xunwind-trace".into()).spawn(trace)?;
        let tracer = Self { shared, thread: Some(thread) };
        attached.recv().map_err(io::Error::other)?.map(|()| tracer)
    }
}

impl Stops for Tracer {
    fn take(&self, until: u64) -> Vec<StoppedThread> {
        let (stops, size) = &mut *self.shared.stops.lock();
        let taken = Vec::from_iter(stops.drain(..stops.partition_point(|stop| stop.time <= until)));
        *size -= taken.iter().map(|stop| stop.stack.len()).sum::<usize>();
        taken
    }

    fn lacks_descriptors(&self) -> bool {
        self.shared.lacks_descriptors.load(Ordering::Relaxed)
    }

    fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        self.shared.is_ending.store(true, Ordering::Relaxed);
        // It may be just about to wait, and would then miss a single signal.
        while !thread.is_finished() {
            reports::interrupt_wait(&thread);
            thread::sleep(WAKE_INTERVAL);
        }
        _ = thread.join();
    }
}

struct Tracing<'a> {
    process: Process,
    attrs: Vec<Attr>,
    /// The address of the C library's `execve`.
    execve: Option<u64>,
    threads: HashMap<u32, ThreadEvents>,
    copier: Copier,
    shared: &'a Shared,
    now: &'a dyn Fn() -> u64,
}

struct ThreadEvents {
    _sampling: Vec<EventFd>,
    /// A set-uid program that is executed under a tracer lacks its privileges. So a breakpoint has us
    /// let go just before, where the processor has one to spare.
    before_exec: Option<EventFd>,
}

impl<'a> Tracing<'a> {
    fn attach(
        request: StopRequest,
        shared: &'a Shared,
        now: &'a dyn Fn() -> u64,
    ) -> io::Result<Self> {
        let StopRequest { process, chain, events: attrs, registers } = request;
        let (copier, execve) = (Copier::new(&process, chain, registers)?, execve_in(&process));
        let mut tracing =
            Self { process, attrs, execve, threads: HashMap::default(), copier, shared, now };
        tracing.seize_all()?;
        Ok(tracing)
    }

    /// Goes on until no thread is new. Those that a traced thread starts are traced from their start.
    fn seize_all(&mut self) -> io::Result<()> {
        let mut tried = foldhash::HashSet::default();
        loop {
            let mut new = self.process.threads()?;
            new.retain(|&tid| tried.insert(tid));
            if new.is_empty() {
                return Ok(());
            }
            for tid in new {
                match request(Request::SeizeAndFollow, tid) {
                    Ok(()) => self.add_thread(tid),
                    Err(error) if self.threads.is_empty() && tid == self.process.pid => {
                        return Err(error);
                    }
                    Err(error) => log::debug!("cannot trace thread {tid}: {error}"),
                }
            }
        }
    }

    fn add_thread(&mut self, tid: u32) {
        let open = |attr: Attr| {
            let attr = attr.with(&[flag::EXCLUDE_KERNEL, flag::EXCLUDE_HV]);
            let event = EventFd::open(attr.to_bytes(), Scope::Thread(tid), None);
            let ready = event.and_then(|event| {
                event.send_signal(SIGNAL, tid).and(event.enable()).map(|()| event)
            });
            if ready.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE)) {
                self.shared.lacks_descriptors.store(true, Ordering::Relaxed);
            }
            ready.inspect_err(|error| log::debug!("no event stops thread {tid}: {error}")).ok()
        };
        // Some processors want the size of a pointer as a breakpoint's length, and others 4.
        let breakpoint = |address| {
            [size_of::<usize>() as u64, 4].into_iter().find_map(|length| {
                let (config, breakpoint_type) = ([0, address, length], HW_BREAKPOINT_X);
                open(Attr {
                    config,
                    breakpoint_type,
                    period_or_frequency: 1,
                    ..Attr::new(pmu::BREAKPOINT, 0)
                })
            })
        };
        let _sampling = self.attrs.iter().copied().filter_map(open).collect();
        self.threads
            .insert(tid, ThreadEvents { _sampling, before_exec: self.execve.and_then(breakpoint) });
    }

    fn run(&mut self) {
        while !self.shared.is_ending.load(Ordering::Relaxed) {
            match reports::next_report(true) {
                Ok(Some((tid, report))) if !self.handle(tid, report) => break,
                Err(error) if error.kind() != io::ErrorKind::Interrupted => break,
                _ => {}
            }
        }
        // A signal of ours that a thread has stopped for would be delivered once we are gone.
        self.threads.clear();
        while let Ok(Some((tid, Report::Signal(SIGNAL)))) = reports::next_report(false)
            && reports::signalling_file(tid).is_some()
            && request(Request::Continue { signal: 0 }, tid).is_ok()
        {}
    }

    /// Returns whether the tracing goes on.
    fn handle(&mut self, tid: u32, report: Report) -> bool {
        let resume = match report {
            // The main thread's exit is left for its parent to collect, which may be ourselves.
            Report::Exit if tid == self.process.pid => return false,
            Report::Exit => {
                self.threads.remove(&tid);
                return reports::collect_exit(tid).is_ok();
            }
            Report::Exec => return false,
            Report::GroupStop => Request::Listen,
            Report::Other if self.threads.contains_key(&tid) => Request::Continue { signal: 0 },
            Report::Other if self.process.thread_stat(tid).is_none() => Request::Detach,
            Report::Other => {
                self.add_thread(tid);
                Request::Continue { signal: 0 }
            }
            Report::Signal(SIGNAL) if let Some(file) = reports::signalling_file(tid) => {
                let before_exec =
                    self.threads.get(&tid).and_then(|events| events.before_exec.as_ref());
                if before_exec.is_some_and(|event| event.0.as_raw_fd() == file) {
                    self.threads.clear();
                    _ = request(Request::Detach, tid);
                    return false;
                }
                self.copy(tid);
                Request::Continue { signal: 0 }
            }
            Report::Signal(signal) => Request::Continue { signal },
        };
        // It fails only if the thread has been killed meanwhile.
        _ = request(resume, tid);
        true
    }

    fn copy(&mut self, tid: u32) {
        if self.shared.stops.lock().1 > MAX_WAITING_SIZE {
            return;
        }
        let Some(stop) = self.copier.copy(&self.process, tid, (self.now)()) else { return };
        // Whoever takes the stops up to some time must get them all, so the time is read under the lock.
        let (stops, size) = &mut *self.shared.stops.lock();
        *size += stop.stack.len();
        stops.push_back(StoppedThread { time: (self.now)(), ..stop });
    }
}

fn execve_in(process: &Process) -> Option<u64> {
    let regions = process.code_regions().ok()?;
    let is_libc = |name: &[u8]| {
        [&b"/libc."[..], b"/ld-musl"].iter().any(|part| memchr::memmem::find(name, part).is_some())
    };
    let region = regions.iter().find(|region| is_libc(&region.name))?;
    let file = process.binary(region)?;
    Some(
        file.defined_symbol("execve")?
            .value
            .wrapping_add(file.load_bias(region.range.start, region.offset)?),
    )
}

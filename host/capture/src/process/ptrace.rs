//! Stopping a process's threads for a moment.
//!
//! Nothing here detaches. The tracing is done by a thread of its own, and the kernel lets go of
//! every tracee when that thread ends. So an error, a panic and our own death all leave the process
//! as success does, and a thread that never stopped, which cannot be detached, is let go too.

use super::ptrace_calls::{Request, request};
use super::{Process, status_field};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

/// A thread usually stops within this, so there is no need to ask what keeps it.
const USUAL_TIME: Duration = Duration::from_millis(1);
/// On a busy machine, yielding instead would give the processor away for a whole time slice.
const POLL_INTERVAL: Duration = Duration::from_micros(20);
/// A thread that is in uninterruptible sleep after this long is left there.
const SLEEPER_TIMEOUT: Duration = Duration::from_millis(20);
/// Any other thread only waits for a processor, and is given this long.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Stopped,
    /// It is in the kernel, and will not return to its own code while we hold the others.
    Unstoppable,
}

/// The threads of a process that is being held.
pub struct Tracees(pub BTreeMap<u32, State>);

/// Runs `copy` while the process is held. The process goes on before this returns.
pub fn while_stopped<T: Send>(
    process: &Process,
    copy: impl FnOnce(&Tracees) -> io::Result<T> + Send,
) -> io::Result<T> {
    on_tracer_thread(|| stop(process).and_then(|tracees| copy(&tracees)))
}

fn on_tracer_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let trace = || (Path::new("/proc/thread-self").canonicalize(), work());
    let joined = thread::scope(|scope| scope.spawn(trace).join());
    let (tracer, result) = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    // A thread can be joined a moment before the kernel is done with it.
    let started = Instant::now();
    while tracer.as_ref().is_ok_and(|folder| folder.exists()) && started.elapsed() < TIMEOUT {
        thread::sleep(POLL_INTERVAL);
    }
    result
}

/// Goes on until no thread is new, since those that ran may have started others.
fn stop(process: &Process) -> io::Result<Tracees> {
    // A thread that has exited has no state.
    let mut seen = BTreeMap::new();
    loop {
        let mut new = process.threads()?;
        new.retain(|tid| !seen.contains_key(tid));
        if new.is_empty() {
            let living = seen.into_iter().filter_map(|(tid, state)| Some((tid, state?)));
            return Ok(Tracees(living.collect()));
        }
        seen.extend(new.iter().map(|&tid| (tid, None)));
        // Seizing does not stop a thread, so all of it is done before the first interrupt.
        let mut seized = Vec::new();
        for tid in new {
            match request(Request::Seize, tid) {
                Ok(()) => seized.push(tid),
                Err(_) if matches!(scheduler_state(process, tid), None | Some('Z' | 'X')) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        seized.retain(|&tid| request(Request::Interrupt, tid).is_ok());
        let started = Instant::now();
        for tid in seized {
            seen.insert(tid, await_stop(process, tid, started));
        }
    }
}

/// `None` if the thread has exited.
fn await_stop(process: &Process, tid: u32, started: Instant) -> Option<State> {
    // A thread may stop for a signal first. Collecting that report would discard the signal, while
    // only looking at it has the kernel deliver it when we are gone.
    let options = WaitIdOptions::STOPPED
        | WaitIdOptions::EXITED
        | WaitIdOptions::NOHANG
        | WaitIdOptions::NOWAIT;
    let pid = Pid::from_raw(tid as i32)?;
    loop {
        if let Some(status) = waitid(WaitId::Pid(pid), options).ok()? {
            return (status.trapped() || status.stopped()).then_some(State::Stopped);
        }
        let waited = started.elapsed();
        if waited < USUAL_TIME {
            thread::sleep(POLL_INTERVAL);
            continue;
        }
        match scheduler_state(process, tid)? {
            // The exit of a main thread is not reported while other threads live.
            'Z' | 'X' => return None,
            'D' | 'I' if waited > SLEEPER_TIMEOUT => return Some(State::Unstoppable),
            _ if waited > TIMEOUT => return Some(State::Unstoppable),
            _ => thread::sleep(POLL_INTERVAL),
        }
    }
}

/// The letter that `ps` shows.
fn scheduler_state(process: &Process, tid: u32) -> Option<char> {
    status_field(&process.thread_file(tid, "status").ok()?, "State")?.chars().next()
}

//! Why a process crashed, where its core proves it.

mod cxx;
mod fault;
mod glibc;
mod go;
mod rust;

use super::Inspection;
use super::memory::MAX_MESSAGE_SIZE;
use std::fmt;
use xunwind_model::text::printable;

#[derive(Clone)]
pub enum Cause {
    /// What glibc printed before it aborted.
    AbortMessage(String),
    /// C++ called `std::terminate` for an exception of this type.
    Exception {
        type_name: String,
        message: Option<String>,
    },
    /// C++ called `std::terminate`, and no exception was found.
    Terminate,
    /// Rust's or Go's, with its message if memory still holds that.
    Panic(Option<String>),
    /// With the functions of the recursion that filled the stack, if one did, and its frames' count.
    StackOverflow {
        functions: Vec<String>,
        frames: usize,
    },
    NullCall {
        caller: String,
    },
    /// Threads that each wait for the next, and the last for the first.
    Deadlock(Vec<u32>),
}

pub fn find(inspection: &Inspection<'_>) -> Option<Cause> {
    let deadlock = || inspection.deadlocks.first().cloned().map(Cause::Deadlock);
    let Some(signal) = &inspection.snapshot.signal else { return deadlock() };
    // Threads that happen to be deadlocked are not why another one faulted or aborted.
    let is_from_outside = signal.sender.is_some() || signal.name == "SIGQUIT";
    let thread = inspection.threads.first().filter(|thread| thread.task.tid == signal.tid);
    let crash = thread.filter(|_| signal.sender.is_none()).and_then(|thread| {
        fault::stack_overflow(inspection, thread, signal)
            .or_else(|| cxx::uncaught_exception(inspection, thread))
            .or_else(|| rust::panic(inspection, thread))
            .or_else(|| go::panic(inspection, thread))
            // The message stays in memory if the program survives an abort, so it proves the least.
            .or_else(|| glibc::abort_message(inspection, thread, signal))
            .or_else(|| fault::null_call(inspection, thread))
    });
    crash.or_else(|| deadlock().filter(|_| is_from_outside))
}

/// A message from the process's memory, on one line and safe to print.
fn message(bytes: &[u8]) -> String {
    let ending = if bytes.len() >= MAX_MESSAGE_SIZE { "…" } else { "" };
    format!("{}{ending}", printable(bytes.trim_ascii()))
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// How many functions of a recursion are named.
        const NAMED: usize = 6;
        match self {
            Self::AbortMessage(message) => out.write_str(message),
            Self::Exception { type_name, message: None } => {
                write!(out, "uncaught exception {type_name}")
            }
            Self::Exception { type_name, message: Some(message) } => {
                write!(out, "uncaught exception {type_name}: {message}")
            }
            Self::Terminate => out.write_str("std::terminate was called"),
            Self::Panic(None) => out.write_str("panic"),
            Self::Panic(Some(message)) => write!(out, "panic: {message}"),
            Self::StackOverflow { functions, .. } if functions.is_empty() => {
                out.write_str("stack overflow")
            }
            Self::StackOverflow { functions, frames } => {
                let more = if functions.len() > NAMED { ", ..." } else { "" };
                let names = functions[..functions.len().min(NAMED)].join(", ");
                write!(out, "stack overflow, after {frames} frames of {names}{more}")
            }
            Self::NullCall { caller } => write!(out, "call through a null pointer in {caller}"),
            Self::Deadlock(threads) => match &threads[..] {
                [only] => {
                    write!(out, "deadlock: thread {only} waits for a mutex that it holds itself")
                }
                _ => {
                    let owners = threads.iter().cycle().skip(1).take(threads.len());
                    let owners: Vec<_> = owners.map(ToString::to_string).collect();
                    write!(
                        out,
                        "deadlock: thread {} waits for {}",
                        threads[0],
                        owners.join(", which waits for ")
                    )
                }
            },
        }
    }
}

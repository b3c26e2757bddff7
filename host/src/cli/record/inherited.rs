//! Giving the command the signal dispositions and the limits that it would have got from the shell.
#![allow(unsafe_code)]

use rustix::process::{getrlimit, setrlimit};
use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use xunwind_capture::system::Linux;

/// The real-time signals are left out, since we never change their dispositions.
const SIGNALS: std::ops::Range<c_int> = 1..32;

/// A bit for each signal.
static IGNORED_AT_START: AtomicU32 = AtomicU32::new(0);

/// Call it before Rust's runtime starts, which ignores SIGPIPE and forgets whether it was so before.
pub fn note_ignored_signals() {
    for signal in SIGNALS {
        // SAFETY: all zeros are a valid `sigaction`, and without a new one the call changes nothing.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            action.sa_sigaction
        };
        if handler == libc::SIG_IGN {
            IGNORED_AT_START.fetch_or(1 << signal, Ordering::Relaxed);
        }
    }
}

pub fn was_ignored(signal: c_int) -> bool {
    IGNORED_AT_START.load(Ordering::Relaxed) >> signal & 1 != 0
}

/// Call it before the recorder raises our limits.
pub fn pass_on_to(command: &mut Command) {
    let limits = Linux::RAISED_LIMITS.map(|resource| (resource, getrlimit(resource)));
    let restore = move || {
        for signal in SIGNALS.filter(|&signal| was_ignored(signal)) {
            // SAFETY: it installs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        for (resource, limit) in limits {
            setrlimit(resource, limit)?;
        }
        Ok(())
    };
    // SAFETY: between the fork and the exec, `restore` makes only system calls and allocates nothing.
    // While SIGCHLD is ignored, the kernel would discard the command's status.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(restore);
    }
}

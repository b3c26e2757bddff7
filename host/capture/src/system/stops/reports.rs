//! Waiting for what happens to tracees, in forms that no safe library offers.
#![allow(unsafe_code)]

use crate::process::ptrace_calls::checked;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Once;
use std::thread::JoinHandle;

/// The values of `si_code` with which the kernel tells of an event on a file: `POLL_IN` to `POLL_HUP`.
const POLL_CODES: std::ops::RangeInclusive<i32> = 1..=6;

/// What has happened to a tracee.
#[derive(Clone, Copy)]
pub enum Report {
    Exit,
    Exec,
    /// It is about to take this signal.
    Signal(i32),
    /// It has stopped as under job control.
    GroupStop,
    /// It is new, has started a thread, or has been continued.
    Other,
}

/// If the signal that a thread has stopped for tells of an event on a file, the descriptor that this
/// had in the process which asked for the signal.
pub fn signalling_file(tid: u32) -> Option<i32> {
    /// The start of a `siginfo_t` for such a signal.
    #[repr(C)]
    struct PollInfo {
        number_error_and_code: [libc::c_int; 3],
        band: libc::c_long,
        file: libc::c_int,
    }
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the kernel writes one `siginfo_t`, which is larger than a `PollInfo`. Both are valid
    // with any bytes.
    unsafe {
        checked(libc::ptrace(
            libc::PTRACE_GETSIGINFO,
            tid as libc::pid_t,
            0usize,
            info.as_mut_ptr(),
        ))
        .ok()?;
        let is_from_file = POLL_CODES.contains(&info.assume_init_ref().si_code);
        is_from_file.then(|| (*info.as_ptr().cast::<PollInfo>()).file)
    }
}

/// The next report of a thread that the calling thread traces. It is only looked at, and so comes
/// again until that thread is resumed or collected.
pub fn next_report(should_wait: bool) -> io::Result<Option<(u32, Report)>> {
    let waiting = if should_wait { 0 } else { libc::WNOHANG };
    let (tid, code, status) = wait(libc::P_ALL, 0, libc::WNOWAIT | libc::__WNOTHREAD | waiting)?;
    let report = match (code, status >> 8, status & 0xff) {
        (libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED, ..) => Report::Exit,
        (_, 0, signal) => Report::Signal(signal),
        (_, libc::PTRACE_EVENT_EXEC, _) => Report::Exec,
        (_, libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Report::GroupStop,
        _ => Report::Other,
    };
    Ok((tid != 0).then_some((tid, report)))
}

/// A traced thread that has exited stays until its tracer does this.
pub fn collect_exit(tid: u32) -> io::Result<()> {
    wait(libc::P_PID, tid, libc::WNOHANG).map(drop)
}

/// Returns the thread's id, `si_code` and `si_status`.
fn wait(kind: libc::idtype_t, id: u32, options: i32) -> io::Result<(u32, i32, i32)> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the kernel writes one `siginfo_t` with the fields of a `SIGCHLD`, or leaves it zeroed.
    unsafe {
        checked(
            libc::waitid(kind, id, info.as_mut_ptr(), libc::WEXITED | libc::__WALL | options)
                .into(),
        )?;
        let info = info.assume_init();
        Ok((info.si_pid() as u32, info.si_code, info.si_status()))
    }
}

/// Makes a [`next_report`] that a thread of ours is waiting in fail as interrupted.
pub fn interrupt_wait(thread: &JoinHandle<()>) {
    extern "C" fn ignore(_: libc::c_int) {}
    static HANDLER: Once = Once::new();
    // SAFETY: the handler does nothing, and zeros are a valid `sigaction` without `SA_RESTART`. The
    // handle shows that the thread has not been joined, so its id is still valid.
    unsafe {
        HANDLER.call_once(|| {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
            action.sa_sigaction = ignore as extern "C" fn(libc::c_int) as usize;
            libc::sigaction(libc::SIGURG, &raw const action, std::ptr::null_mut());
        });
        libc::pthread_kill(thread.as_pthread_t(), libc::SIGURG);
    }
}

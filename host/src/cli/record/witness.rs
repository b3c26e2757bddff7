//! Telling a signal that was sent to our whole process group from one that was sent to us alone.
//!
//! The command has got the first kind too, and a second signal might cut its cleanup short. The other
//! kind we have to pass on. Nothing in a signal says which it is, so an idle child of ours stays in
//! the group with its signals blocked, and `/proc` shows those that have reached it.
#![allow(unsafe_code)]

use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process, waitpid};
use std::ffi::c_int;
use std::io;
use xunwind_capture::process::Process;

pub struct Witness(Pid);

impl Witness {
    /// Call it on the main thread, before any event is opened.
    pub fn start() -> io::Result<Self> {
        let parent = getpid();
        // SAFETY: the sets are filled before they are read. The child makes only system calls, and
        // never returns.
        let pid = unsafe {
            let [mut all, mut usual] = [std::mem::zeroed::<libc::sigset_t>(); 2];
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut usual);
            let pid = libc::fork();
            if pid == 0 {
                // With another name, `pkill xunwind` misses the child, and so counts as sent to us alone.
                libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                while getppid() == Some(parent) {
                    libc::pause();
                }
                libc::_exit(0);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const usual, std::ptr::null_mut());
            pid
        };
        // A fork that fails returns -1.
        match Pid::from_raw(pid.max(0)) {
            Some(pid) => Ok(Self(pid)),
            None => Err(io::Error::last_os_error()),
        }
    }

    /// Whether this signal has been sent to the whole group.
    pub fn has_seen(&self, signal: c_int) -> bool {
        let process = Process::open(self.0.as_raw_pid() as u32);
        process.is_ok_and(|process| process.has_pending(signal))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if kill_process(self.0, Signal::KILL).is_ok() {
            _ = waitpid(Some(self.0), WaitOptions::empty());
        }
    }
}

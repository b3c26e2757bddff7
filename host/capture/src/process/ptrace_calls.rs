//! The requests of `ptrace`, which no safe library offers in these forms.
#![allow(unsafe_code)]
#![cfg_attr(not(feature = "perf-events"), allow(dead_code))]

use std::collections::BTreeMap;
use std::io;

/// More than any general or floating-point register set.
const MAX_REGISTER_SET_SIZE: usize = 2048;

#[derive(Clone, Copy)]
pub enum Request {
    Seize,
    /// The same, and its new threads and its exec are reported.
    SeizeAndFollow,
    Interrupt,
    /// Delivers the signal, unless it is 0.
    Continue {
        signal: i32,
    },
    /// Leaves it in its group stop, which `SIGCONT` then ends as usual.
    Listen,
    Detach,
}

#[cfg(target_os = "linux")]
pub fn request(request: Request, tid: u32) -> io::Result<()> {
    let (request, data) = match request {
        Request::Seize => (libc::PTRACE_SEIZE, 0),
        Request::SeizeAndFollow => {
            (libc::PTRACE_SEIZE, libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC)
        }
        Request::Interrupt => (libc::PTRACE_INTERRUPT, 0),
        Request::Continue { signal } => (libc::PTRACE_CONT, signal),
        Request::Listen => (libc::PTRACE_LISTEN, 0),
        Request::Detach => (libc::PTRACE_DETACH, 0),
    };
    // SAFETY: these requests take a number, and touch no memory of ours.
    checked(unsafe { libc::ptrace(request, tid as libc::pid_t, 0usize, data as usize) })
}

/// What a core file would have in a stopped thread's notes of these types.
#[cfg(target_os = "linux")]
pub fn register_sets(tid: u32, note_types: &[u32]) -> BTreeMap<u32, Vec<u8>> {
    let set = |&note_type: &u32| {
        let mut bytes = vec![0u8; MAX_REGISTER_SET_SIZE];
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel writes to the `iovec`, and to the buffer that this describes.
        let result = unsafe {
            libc::ptrace(
                libc::PTRACE_GETREGSET,
                tid as libc::pid_t,
                note_type as usize,
                &raw mut vector,
            )
        };
        if let Err(error) = checked(result) {
            log::debug!("cannot read the register set {note_type:#x} of thread {tid}: {error}");
            return None;
        }
        bytes.truncate(vector.iov_len);
        Some((note_type, bytes))
    };
    note_types.iter().filter_map(set).collect()
}

pub fn checked(result: libc::c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(not(target_os = "linux"))]
pub fn request(_: Request, _: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn register_sets(_: u32, _: &[u32]) -> BTreeMap<u32, Vec<u8>> {
    BTreeMap::new()
}

//! Failures that no caller can handle: memory runs out, or a mapped file shrinks. Each ends the
//! program with a message and exit code 1, in place of a crash. Only the recorder outlives a file that shrinks.
#![allow(unsafe_code)]

use mimalloc::sys::mi_register_error;
use parking_lot::Mutex;
use std::ffi::{c_int, c_void};
use std::fmt;
use std::io::{self, Write};
use std::ptr::null_mut;
use xunwind_capture::process::Process;
use xunwind_debuginfo::limits;
use xunwind_debuginfo::limits::OutOfMemory;
use xunwind_debuginfo::mapped::guarded;
use xunwind_model::text::printable;

pub fn install() {
    limits::on_exhaustion(out_of_memory);
    // SAFETY: no other thread runs yet, the handlers have the signatures that their callers expect,
    // and all zeros are a valid `sigaction`.
    unsafe {
        mi_register_error(Some(on_allocator_error), null_mut());
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, null_mut());
    }
}

fn out_of_memory() -> ! {
    exit_with(format_args!("{OutOfMemory}"))
}

extern "C" fn on_allocator_error(error: c_int, _: *mut c_void) {
    if error == libc::ENOMEM {
        out_of_memory();
    }
}

/// It may allocate, although it is a signal handler: the signal comes from this thread's own read of
/// a mapped input, so it cannot have interrupted the allocator.
extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel passes a valid pointer.
    let address = unsafe { (*info).si_addr() } as u64;
    if guarded::replace_with_zeros(address as usize) {
        return;
    }
    let regions = Process::open(std::process::id()).and_then(|process| process.regions());
    let file = regions.iter().flatten().find(|region| region.range.contains(&address));
    let name = file.map_or("an input".into(), |region| printable(&region.name));
    exit_with(format_args!("{name} shrank or became unreadable while it was being read"))
}

/// Allocates nothing, and waits for no lock that the failed code may hold.
fn exit_with(message: fmt::Arguments<'_>) -> ! {
    // Of several threads that fail at once, only the first prints its message.
    static LINE: Mutex<[u8; 8192]> = Mutex::new([0; _]);
    let mut buffer = LINE.lock();
    #[cfg(feature = "viewer")]
    let _ = crate::viewer::restore_terminal();
    let mut line = io::Cursor::new(&mut buffer[..]);
    let _ = writeln!(line, "xunwind: {message}");
    let _ = rustix::io::write(io::stderr(), &line.get_ref()[..line.position() as usize]);
    // SAFETY: it has no preconditions. Unlike `exit`, it runs no destructor under other threads.
    unsafe { libc::_exit(1) }
}

//! Every thread of a running process or a core file.

use crate::arguments::{self, required};
use crate::error::guard;
use crate::options::{self, xunwind_options};
use crate::owned::{Owned, Storage};
use crate::stack::{Locations, xunwind_sample};
use std::ffi::c_char;
use xunwind::{Core, Process, Sample, Signal};

/// The threads of a process or a core.
#[repr(C)]
pub struct xunwind_threads {
    /// The thread that took the signal comes first, or else the main thread.
    pub threads: *const xunwind_sample,
    pub thread_count: usize,
    /// Lines about trouble that has shortened stacks. NULL follows the last.
    pub warnings: *const *const c_char,
    /// The signal that a core was dumped for, and its address, in words. NULL if there is none.
    pub signal_message: *const c_char,
    /// That signal as the core's architecture numbers it, or 0.
    pub signal: u32,
    pub reserved: [u32; 9],
}

fn give(threads: &[Sample], warnings: &[String], signal: Option<Signal>) -> *mut xunwind_threads {
    let (mut storage, mut locations) = (Storage::default(), Locations::default());
    let samples = threads.iter().map(|thread| locations.sample(thread, &mut storage)).collect();
    storage.keep(locations);
    let view = xunwind_threads {
        threads: storage.array(samples),
        thread_count: threads.len(),
        warnings: storage.strings(warnings),
        signal_message: storage.optional_string(signal.as_ref().map(Signal::to_string).as_deref()),
        signal: signal.map_or(0, |signal| signal.number.into()),
        reserved: [0; _],
    };
    Owned::give(view, storage)
}

/// The stacks of another process, which is stopped with ptrace for a moment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_process_threads(
    pid: u32,
    options: *const xunwind_options,
) -> *mut xunwind_threads {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let process = Process::snapshot(pid, &unsafe { options::read(options) }?)?;
        Ok(give(&process.threads, &process.warnings, None))
    })
}

/// The stacks of a core file of any architecture. It may be compressed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_core_threads(
    path: *const c_char,
    options: *const xunwind_options,
) -> *mut xunwind_threads {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let (path, options) = unsafe { (arguments::path(path), options::read(options)?) };
        let core = Core::open(required(path, "path")?, &options)?;
        Ok(give(&core.threads, &core.warnings, core.signal))
    })
}

/// Frees the threads, with all that they point to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_threads_free(threads: *mut xunwind_threads) {
    // SAFETY: the header asks for a result of this library.
    unsafe { Owned::free(threads) }
}

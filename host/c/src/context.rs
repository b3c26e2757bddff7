//! The step that is safe in a signal handler.

use crate::error::guard;
use crate::options::{self, xunwind_options};
use crate::owned::free;
use std::ffi::c_void;
use xunwind::ContextReader;

/// Knows the `ucontext_t` of the machine that we run on. Any number of handlers may use it at once.
pub struct xunwind_context_reader(ContextReader);

/// Makes a reader. Call it before the signal comes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_context_reader_new(
    options: *const xunwind_options,
) -> Option<Box<xunwind_context_reader>> {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let options = unsafe { options::read(options) }?;
        Ok(Some(Box::new(xunwind_context_reader(ContextReader::new(&options)?))))
    })
}

/// Copies the interrupted thread's registers into `buffer`, with as much of its stack as fits, and
/// returns the size of the copy. `context` is the third argument of a handler with `SA_SIGINFO`.
///
/// It is async-signal-safe, so it sets no error. It returns 0 if a pointer is NULL, or if not even the
/// registers fit. They take less than 1 KiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_context_copy(
    reader: Option<&xunwind_context_reader>,
    context: *const c_void,
    buffer: *mut c_void,
    size: usize,
) -> usize {
    match reader {
        // SAFETY: the caller gives its handler's context, and a buffer of that size.
        Some(reader) if !context.is_null() && !buffer.is_null() => unsafe {
            reader.0.copy(context, std::slice::from_raw_parts_mut(buffer.cast(), size))
        },
        _ => 0,
    }
}

/// Frees a reader that no handler can use any more.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_context_reader_free(reader: Option<Box<xunwind_context_reader>>) {
    free(reader);
}

//! The calling thread's last error, and the guard that keeps panics out of C.

use crate::text::c_string;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use xunwind::ErrorKind;

/// What sort of thing went wrong. Later versions may add codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum xunwind_error {
    /// No call has failed on this thread.
    XUNWIND_OK = 0,
    /// A file, a folder or a process does not exist.
    XUNWIND_ERROR_NOT_FOUND = 1,
    /// The system refused to read a file or a process, or failed to.
    XUNWIND_ERROR_IO = 2,
    /// A file is not what it should be, or is damaged.
    XUNWIND_ERROR_INVALID_DATA = 3,
    /// An argument or an option makes no sense.
    XUNWIND_ERROR_INVALID_INPUT = 4,
    /// A binary is another build than the one that was asked for.
    XUNWIND_ERROR_BUILD_ID_DIFFERS = 5,
    /// No plugin serves the architecture.
    XUNWIND_ERROR_PLUGIN_MISSING = 6,
    /// A registry or a plugin's library cannot be used.
    XUNWIND_ERROR_PLUGIN_UNUSABLE = 7,
    /// xunwind has a bug. Free the handle that was in use.
    XUNWIND_ERROR_INTERNAL = 8,
    /// Only the message can say what it was.
    XUNWIND_ERROR_OTHER = 9,
}

use xunwind_error::*;

pub struct Failure {
    code: xunwind_error,
    message: CString,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn invalid_input(message: String) -> Self {
        Self { code: XUNWIND_ERROR_INVALID_INPUT, message: c_string(message.as_bytes()) }
    }
}

impl From<xunwind::Error> for Failure {
    fn from(error: xunwind::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NotFound => XUNWIND_ERROR_NOT_FOUND,
            ErrorKind::Io => XUNWIND_ERROR_IO,
            ErrorKind::InvalidData => XUNWIND_ERROR_INVALID_DATA,
            ErrorKind::InvalidInput => XUNWIND_ERROR_INVALID_INPUT,
            ErrorKind::BuildIdDiffers => XUNWIND_ERROR_BUILD_ID_DIFFERS,
            ErrorKind::PluginMissing => XUNWIND_ERROR_PLUGIN_MISSING,
            ErrorKind::PluginUnusable => XUNWIND_ERROR_PLUGIN_UNUSABLE,
            _ => XUNWIND_ERROR_OTHER,
        };
        Self { code, message: c_string(error.to_string().as_bytes()) }
    }
}

thread_local! {
    static LAST_FAILURE: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// Runs the body of an exported function. If that fails or panics, this notes why, and returns NULL,
/// false or 0.
#[inline(always)]
pub fn guard<T: Default>(body: impl FnOnce() -> Result<T>) -> T {
    let failure = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let cause = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            let message = c_string(format!("xunwind panicked: {cause}").as_bytes());
            Failure { code: XUNWIND_ERROR_INTERNAL, message }
        }
    };
    // A thread that is exiting may have lost its variables.
    let _ = LAST_FAILURE.try_with(|last| last.replace(Some(failure)));
    T::default()
}

fn last_failure<T>(read: impl FnOnce(&Failure) -> T) -> Option<T> {
    LAST_FAILURE.try_with(|last| last.borrow().as_ref().map(read)).ok().flatten()
}

/// The code of the last call that failed on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_error_code() -> xunwind_error {
    last_failure(|failure| failure.code).unwrap_or(XUNWIND_OK)
}

/// Its message, which is one line. It is valid until another call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_error_message() -> *const c_char {
    last_failure(|failure| failure.message.as_ptr()).unwrap_or(c"no call has failed".as_ptr())
}

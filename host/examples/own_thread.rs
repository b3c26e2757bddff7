//! Unwinds one of its own threads, as a profiler or a crash reporter would. The signal handler only
//! copies. The stack is unwound afterwards, to addresses, and those are named later still.
//!
//! `cargo run --example own_thread`
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock};
use xunwind::{ContextReader, Options, SavedThread, Symbolizer, Unwinder};

static READER: OnceLock<ContextReader> = OnceLock::new();
static BUFFER: Mutex<[u8; 1 << 16]> = Mutex::new([0; _]);

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // A handler must never wait for a lock.
    if let (Some(reader), Ok(mut buffer)) = (READER.get(), BUFFER.try_lock()) {
        // SAFETY: `context` is the handler's own.
        unsafe { reader.copy(context, &mut *buffer) };
    }
}

#[inline(never)]
fn work() {
    // SAFETY: zeros are a valid `sigaction`, and the handler does only what is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGPROF, &action, std::ptr::null_mut());
        libc::raise(libc::SIGPROF);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::default().built_in_plugins().source_lines(true);
    let reader = ContextReader::new(&options)?;
    READER.get_or_init(|| reader);
    std::thread::spawn(work).join().map_err(|_| "the thread panicked")?;

    let buffer = BUFFER.lock()?;
    let saved = SavedThread::parse(&*buffer)?;
    let mut unwinder = Unwinder::for_process(std::process::id(), &options)?;
    let stack = unwinder.unwind_addresses(saved.state());

    // The rest needs only these three values of each frame, so it can run on another machine.
    let symbolizer = Symbolizer::new(&options)?;
    for frame in stack.frames() {
        let symbols = symbolizer.open(frame.module(), frame.build_id())?;
        let function = symbols.at_file_offset(frame.file_offset()).function;
        let line = function.line.map(|line| format!(" at {}:{}", line.file, line.line));
        println!("{}{}", function.name.as_deref().unwrap_or("?"), line.unwrap_or_default());
    }
    if stack.stop().is_incomplete() { Err(stack.stop().to_string().into()) } else { Ok(()) }
}

//! The library on running processes: a child, and the threads of this test.
#![allow(unsafe_code, reason = "signal handlers")]

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, thread};
use xunwind::{
    ContextReader, ErrorKind, Options, Process, Registers, SavedThread, Stack, Stop, Symbolizer,
    ThreadState, Unwinder,
};

fn options() -> Options {
    Options::default().built_in_plugins()
}

static READER: LazyLock<ContextReader> = LazyLock::new(|| ContextReader::new(&options()).unwrap());

fn own_unwinder() -> Unwinder {
    Unwinder::for_process(std::process::id(), &options()).unwrap()
}

fn count_frames(stack: &Stack, function: &str) -> usize {
    let names = stack.frames.iter().filter_map(|frame| frame.location.function.name.as_deref());
    names.filter(|name| name.ends_with(function)).count()
}

fn wait_for<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(30), "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

fn handle(signal: c_int, handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)) {
    LazyLock::force(&READER);
    // SAFETY: zeros are a valid `sigaction`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

/// Runs `work` on a thread with a stack of 128 KiB. Rust's stack for handlers is too small for code
/// that is not optimised, so the thread gets a larger one.
fn spawn<T: Send + 'static>(work: fn() -> T) -> thread::JoinHandle<T> {
    let with_handler_stack = move || {
        let room = vec![0u8; 1 << 16].leak();
        let stack =
            libc::stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: room.len() };
        // SAFETY: that memory is never freed.
        assert_eq!(unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) }, 0);
        work()
    };
    thread::Builder::new().stack_size(1 << 17).spawn(with_handler_stack).unwrap()
}

#[inline(never)]
fn raise_at_depth(signal: c_int, depth: usize) {
    if depth == 1 {
        // SAFETY: the signal has a handler.
        unsafe { libc::raise(signal) };
    } else {
        raise_at_depth(signal, black_box(depth - 1));
    }
    black_box(());
}

fn stand_still() -> ! {
    loop {
        thread::sleep(Duration::from_secs(60));
    }
}

#[test]
fn a_handler_s_copy_costs_no_allocation_and_unwinds_after_its_thread_has_ended() {
    static BUFFERS: Mutex<([u8; 1 << 16], [u8; 1600])> = Mutex::new(([0; _], [0; _]));
    extern "C" fn copy(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        let (large, small) = &mut *BUFFERS.lock().unwrap();
        // SAFETY: `context` is the handler's own.
        unsafe {
            assert_eq!(READER.copy(context, &mut small[..16]), 0);
            READER.copy(context, large);
            READER.copy(context, small);
        }
    }
    handle(libc::SIGUSR1, copy);
    let signalled = || allocation_counter::measure(|| raise_at_depth(libc::SIGUSR1, 30));
    assert_eq!(spawn(signalled).join().unwrap().count_total, 0);

    let (large, small) = &*BUFFERS.lock().unwrap();
    let mut unwinder = own_unwinder();
    let whole = unwinder.unwind_thread(&SavedThread::parse(large).unwrap().state());
    assert_eq!((whole.stop, count_frames(&whole, "raise_at_depth")), (Stop::Root, 30));
    // What it is told to drop of the process that it follows, it finds again.
    let drops: [fn(&mut Unwinder, u32); 2] =
        [Unwinder::forget, |unwinder, pid| unwinder.unmap(pid, 0..u64::MAX)];
    for drop_mappings in drops {
        drop_mappings(&mut unwinder, std::process::id());
        let again = unwinder.unwind_thread(&SavedThread::parse(large).unwrap().state());
        assert_eq!((again.stop, again.frames.len()), (Stop::Root, whole.frames.len()));
    }
    let part = unwinder.unwind_thread(&SavedThread::parse(small).unwrap().state());
    assert_eq!(part.stop, Stop::DumpExhausted);
    assert!(!part.frames.is_empty() && whole.frames.starts_with(&part.frames));
    for size in [0, 8, 100, 1599] {
        assert_eq!(SavedThread::parse(&small[..size]).unwrap_err().kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn a_stack_that_has_overflowed_is_copied() {
    static BUFFER: Mutex<[u8; 1 << 19]> = Mutex::new([0; _]);
    static SIZE: OnceLock<usize> = OnceLock::new();
    extern "C" fn copy(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: `context` is the handler's own.
        SIZE.get_or_init(|| unsafe { READER.copy(context, &mut *BUFFER.lock().unwrap()) });
        stand_still();
    }
    #[inline(never)]
    fn overflow(depth: usize) -> usize {
        if depth == usize::MAX { 0 } else { black_box([overflow(depth + 1); 20])[0] }
    }
    handle(libc::SIGSEGV, copy);
    spawn(|| overflow(0));
    let size = *wait_for(|| SIZE.get());
    // SAFETY: a later fault must end the test, and this installs no code.
    unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
    let buffer = BUFFER.lock().unwrap();
    let stack = own_unwinder().unwind_thread(&SavedThread::parse(&buffer[..size]).unwrap().state());
    assert_eq!(stack.stop, Stop::Root);
    assert!(count_frames(&stack, "::overflow") > 100, "{stack:?}");
}

#[test]
fn a_thread_that_stands_still_needs_only_its_registers() {
    static REGISTERS: OnceLock<Registers> = OnceLock::new();
    extern "C" fn wait(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: `context` is the handler's own.
        let _ = REGISTERS.set(unsafe { READER.registers(context) });
        stand_still();
    }
    let mut unwinder = own_unwinder();
    handle(libc::SIGUSR2, wait);
    spawn(|| raise_at_depth(libc::SIGUSR2, 5));
    let state = ThreadState::new(std::process::id(), wait_for(|| REGISTERS.get()));
    let stack = unwinder.unwind_thread(&state);
    assert_eq!((stack.stop, count_frames(&stack, "raise_at_depth")), (Stop::Root, 5));

    assert_eq!(unwinder.unwind_thread(&state.stack(&[0])).stop, Stop::DumpExhausted);
    let unreadable = unwinder.unwind_thread(&state.memory(&|_, _| false)).stop;
    assert_eq!(unreadable, Stop::MemoryMissing);
    assert!(unreadable.to_string().contains("could not be read"));
}

#[test]
fn the_vdso_is_named_later() {
    // SAFETY: these only look names up.
    let entry = unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let names = [c"__vdso_clock_gettime", c"__kernel_clock_gettime"];
        names.map(|name| libc::dlsym(vdso, name.as_ptr()) as u64).into_iter().max().unwrap()
    };
    if entry == 0 {
        return xunwind_tests::skip("this process has no vdso with clock_gettime");
    }
    let (pid, mut unwinder) = (std::process::id(), own_unwinder());
    let registers = unwinder.registers(pid, &[("pc", entry), ("sp", 0x1000)]).unwrap();
    let stack = unwinder.unwind_addresses(ThreadState::new(pid, &registers));
    let frame = stack.frames().next().unwrap();
    assert_eq!(frame.module().to_str(), Some("[vdso]"));
    let symbolizer = Symbolizer::new(&options()).unwrap();
    let symbols = symbolizer.open(frame.module(), frame.build_id()).unwrap();
    let name = symbols.at_file_offset(frame.file_offset()).function.name;
    assert!(name.as_deref().is_some_and(|name| name.contains("clock_gettime")), "{name:?}");
    for (build_id, kind) in
        [(Some(&[7; 20][..]), ErrorKind::NotFound), (None, ErrorKind::InvalidInput)]
    {
        assert_eq!(symbolizer.open("[vdso]", build_id).err().unwrap().kind(), kind);
    }
}

/// A shell that becomes `cat` when it has read a line. Both end with their input.
fn shell() -> Child {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "read line; exec /bin/cat"]).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
}

/// Waits until the child is this program and reads its input. Returns its stack pointer and program counter.
fn blocked(child: &Child, program: &str) -> [u64; 2] {
    let read = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", child.id())).unwrap();
    let call = wait_for(|| {
        let (is_program, call) = (read("comm").trim() == program, read("syscall"));
        (is_program && call.starts_with(&format!("{} 0x0 ", libc::SYS_read))).then_some(call)
    });
    let words: Vec<_> = call.split_whitespace().collect();
    words.last_chunk().unwrap().map(|word| u64::from_str_radix(&word[2..], 16).unwrap())
}

#[test]
fn a_child_is_followed_through_an_exec_and_agrees_with_its_snapshot() {
    let mut child = shell();
    let pid = child.id();
    blocked(&child, "sh");
    let mut unwinder = Unwinder::for_process(pid, &options()).unwrap();
    writeln!(child.stdin.as_ref().unwrap()).unwrap();
    let [sp, pc] = blocked(&child, "cat");

    let process = Process::snapshot(pid, &options()).unwrap();
    let [main] = &process.threads[..] else { panic!("{process:?}") };
    assert_eq!((&*main.comm, main.tid, main.stack.stop), ("cat", pid, Stop::Root));
    let registers = unwinder.registers(pid, &[("pc", pc), ("sp", sp)]).unwrap();
    let followed = unwinder.unwind_thread(&ThreadState::new(pid, &registers));
    // Two registers may not reach the root.
    assert!(main.stack.frames.starts_with(&followed.frames), "{followed:?} {main:?}");
    assert!(followed.frames.iter().any(|frame| frame.location.module.ends_with("/cat")));

    child.wait().unwrap();
    unwinder.refresh();
    let ended = unwinder.unwind_thread(&ThreadState::new(pid, &registers));
    assert_eq!((&ended.frames[0], ended.stop), (&followed.frames[0], Stop::MemoryMissing));
    assert_eq!(Process::snapshot(pid, &options()).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn registers_have_perf_s_names() {
    let mut unwinder = Unwinder::new("x86_64", false, &options()).unwrap();
    let registers = unwinder.registers(1, &[("ip", 1), ("sp", 2), ("BP", 3), ("r15", 4)]).unwrap();
    assert_eq!(registers.program_counter(), 1);
    assert_eq!(
        [7, 6, 15, 3].map(|number| registers.get(number)),
        [Some(2), Some(3), Some(4), None]
    );
    for (values, words) in [(("x0", 1), "no register \"x0\""), (("sp", 1), "pc was not given")] {
        let error = unwinder.registers(1, &[values]).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words));
    }
}

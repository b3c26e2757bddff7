//! The `xunwind` program.

/// With the system's allocator, page faults take a tenth of a run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Rust's runtime allocates and ignores SIGPIPE before `main`, so this runs as one of the loader's initialisers.
// SAFETY: the function needs nothing that the runtime sets up.
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = xunwind::cli::before_main;

fn main() -> std::process::ExitCode {
    xunwind::cli::main()
}

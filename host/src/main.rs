//! The `xunwind` program.

/// It asks for huge pages. With the system's allocator, page faults take a tenth of a run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    xunwind::cli::main()
}

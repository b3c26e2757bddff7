//! The `xunwind` program.

fn main() -> std::process::ExitCode {
    xunwind::cli::main()
}

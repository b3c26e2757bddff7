//! Records workloads and times xunwind beside perf and samply.

mod c_library;
mod debug_files;
mod languages;
mod library;
mod live_view;
mod parts;
mod perf_file;
mod record;
mod replay;
mod stack;
mod table;
mod time;
mod timing;
mod viewer;
mod workloads;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use parts::{Bench, Part};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use timing::Stopwatch;
use workloads::Cache;

/// Records workloads and times xunwind beside perf and samply.
///
/// Needs perf, a C++ compiler, binutils, zstd, Node.js, gdb, eu-stack, a JDK with its debug files, py-spy, pystack, libdw, libunwind and about 12 GB of disk.
#[derive(Parser)]
struct Options {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// The perf to compare with. It also records; without it, the one on PATH does
    #[arg(long, value_name = "PROGRAM")]
    perf: Option<PathBuf>,
    /// The samply to compare with
    #[arg(long, value_name = "PROGRAM")]
    samply: Option<PathBuf>,
    /// The xunwind to time, with its plugins and libxunwind_c.so beside it [default: a release build of this checkout]
    #[arg(long, value_name = "PROGRAM")]
    xunwind: Option<PathBuf>,
    /// Where programs and recordings are kept between runs [default: target/bench]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Recordings for the `foreign` part, each with its `sysroot` and `buildid` folders beside it.
    /// The first is the baseline [default: the test fixtures]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    foreign: Vec<PathBuf>,
    /// Runs of each command, of which the median counts. A slow command gets fewer
    #[arg(long, value_name = "N", default_value = "7")]
    runs: NonZero<usize>,
    /// Stop a command after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    limit: u64,
    /// Make the recordings, and time nothing
    #[arg(long)]
    record_only: bool,
    /// Measure this part alone. The benchmark runs itself with it
    #[arg(long, hide = true)]
    only: Option<Part>,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let (record_only, only) = (options.record_only, options.only);
    let parts = match options.parts.as_slice() {
        [] => Part::value_variants().to_vec(),
        chosen => chosen.to_vec(),
    };
    let bench = prepare(options)?;
    if let Some(part) = only {
        return bench.measure(part).map(|()| ExitCode::SUCCESS);
    }
    if record_only {
        for part in parts {
            bench.record(part)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    // Everything is recorded first, so that no write to disk is under way during a timing.
    ensure!(run_again("--record-only")?, "cannot make the recordings");
    rustix::fs::sync();
    describe_machine(&bench)?;
    let mut code = ExitCode::SUCCESS;
    for part in parts.iter().filter_map(Part::to_possible_value) {
        if !run_again(&format!("--only={}", part.get_name()))? {
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

/// Returns whether it succeeded. Each step has a process of its own, because Linux counts a parent's
/// peak memory as its children's too.
fn run_again(flag: &str) -> Result<bool> {
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command.arg(flag).args(std::env::args_os().skip(1)).status()?.success())
}

fn prepare(options: Options) -> Result<Bench> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no workspace")?;
    let this = std::env::current_exe()?;
    let target = this.ancestors().nth(2).context("no target folder")?;
    if options.xunwind.is_none() && !options.record_only && options.only.is_none() {
        let mut cargo = xunwind_tests::product::cargo();
        // With this package in it too, the build shares what `cargo run --release` has compiled.
        cargo.args(["build", "--release", "-p", "xunwind", "-p", "xunwind-c"]);
        cargo.args(["-p", env!("CARGO_PKG_NAME")]);
        cargo.arg("--target-dir").arg(target);
        ensure!(cargo.current_dir(workspace).status()?.success(), "cannot build xunwind");
    }
    let perf = options.perf.map(locate).transpose()?;
    let cache = Cache::open(
        &options.cache.unwrap_or(target.join("bench")),
        perf.as_deref().unwrap_or("perf".as_ref()),
    )?;
    let limit = Duration::from_secs(options.limit);
    Ok(Bench {
        stopwatch: Stopwatch { runs: options.runs.get(), limit, home: cache.home() },
        xunwind: locate(options.xunwind.unwrap_or(target.join("release/xunwind")))?,
        registry: workspace.join("registry.toml"),
        perf,
        samply: options.samply.map(locate).transpose()?,
        foreign: options.foreign.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
        cache,
    })
}

/// Programs run in the cache's folder, so a relative path would lose them. A bare name is on PATH.
fn locate(program: PathBuf) -> Result<PathBuf> {
    Ok(if program.iter().count() > 1 { std::path::absolute(program)? } else { program })
}

fn describe_machine(bench: &Bench) -> Result<()> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model.trim());
    print!("{model}, {} cores", std::thread::available_parallelism()?);
    for program in [&bench.xunwind].into_iter().chain(&bench.perf).chain(&bench.samply) {
        let version = Command::new(program).arg("--version").output();
        let version = version.with_context(|| format!("cannot run {}", program.display()))?;
        print!("; {}", String::from_utf8_lossy(&version.stdout).trim());
    }
    println!(". Wall time, median of up to {} runs, and peak memory.", bench.stopwatch.runs);
    Ok(())
}

//! The flags that say which recordings to read, and how.

use super::reader::Reader;
use super::times::Times;
use super::warn;
use crate::pipeline::Settings;
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_capture::process::full_search;
use xunwind_debuginfo::cache::Cache;
use xunwind_debuginfo::dwarf::Detail;
use xunwind_debuginfo::limits;
use xunwind_engine::engine;
use xunwind_engine::engine::THREAD_STACK_SIZE;
use xunwind_engine::images::{Layout, SearchPaths, Sysroot};
use xunwind_engine::plugins::Plugins;
use xunwind_engine::symbols::SymbolOptions;
use xunwind_formats::filter::Filter;

/// Each thread takes about 10 MiB, and more gain little, since a part of the work is serial.
const MAX_USUAL_THREADS: usize = 8;

#[derive(Args, Clone)]
pub struct InputArgs {
    /// The recording or core file; - is standard input. Several are merged, and so are those in the
    /// folder of a rotation [default: perf.data]
    #[arg(value_name = "RECORDING")]
    pub recordings: Vec<PathBuf>,
    /// The same as RECORDING, as perf spells it
    #[arg(short, long = "input", value_name = "FILE")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: ReadingArgs,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Binaries and symbols")]
pub struct SearchArgs {
    /// Look for the recorded machine's files under this folder; with DIR,flat, by their names alone.
    /// May be repeated
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    /// perf's build-id cache, or a tarball of `perf archive` [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// Search this folder for binaries and debug files, by build id; may be repeated
    #[arg(long, value_name = "DIR")]
    binaries: Vec<PathBuf>,
    /// Fetch what is missing from these debuginfod servers [default: $DEBUGINFOD_URLS]
    #[arg(long, value_name = "URLS", require_equals = true)]
    #[expect(
        clippy::option_option,
        reason = "this is how clap spells a flag whose value is optional"
    )]
    debuginfod: Option<Option<String>>,
    /// The recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// The recorded kernel's image
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// Take plugins from this registry alone
    #[arg(long, value_name = "FILE")]
    registry: Option<PathBuf>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Unwinding")]
pub struct ReadingArgs {
    /// The architecture, if the recording does not name it
    #[arg(long, value_name = "NAME")]
    arch: Option<String>,
    /// The program of a core file that does not name it, or names another path
    #[arg(long, value_name = "PROGRAM")]
    pub exe: Option<PathBuf>,
    /// Leave out inlined frames
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,
    /// Show inlined frames, which is the default
    #[arg(long, help_heading = "Accepted as in perf")]
    inline: bool,
    /// Leave C++ and Rust names mangled
    #[arg(long)]
    no_demangle: bool,
    /// End stacks at this many frames, not counting inlined ones [default: 8192; in a core, 4194304]
    #[arg(long, value_name = "N")]
    max_stack: Option<NonZeroUsize>,
    /// How many threads to use [default: one for each core, up to 8]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// This has no effect: a recording is read whoever owns it
    #[arg(short, long, help_heading = "Accepted as in perf")]
    force: bool,
    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
struct FilterArgs {
    /// Only this event; may be repeated
    #[arg(short, long, value_name = "NAME")]
    event: Vec<String>,
    /// Only threads with these names
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    comms: Vec<String>,
    /// Only these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_name = "TID,...", value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only samples on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "CPU,...", value_delimiter = ',', value_parser = parse_cpus)]
    cpu: Vec<RangeInclusive<u32>>,
    /// Only between these times, of which either may be left out: +37,+38 in seconds from the start,
    /// 03:00,03:05 or "2027-01-04 03:00,03:05" by the time of day, or seconds as `script` prints them.
    /// Or a share of the recording: 20%-50%, or 10%/2 for the second tenth
    #[arg(long, value_name = "START,STOP", value_parser = Times::parse)]
    time: Vec<Times>,
}

fn parse_cpus(text: &str) -> Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse()?..=last.trim().parse()?;
    ensure!(!range.is_empty(), "it stops before it starts");
    Ok(range)
}

impl SearchArgs {
    pub fn plugins(&self) -> Result<Arc<Plugins>> {
        Plugins::discover(self.registry.as_deref()).map(Arc::new)
    }

    pub fn paths(&self) -> Result<SearchPaths> {
        let paths = SearchPaths {
            symfs: self.symfs.iter().map(|value| sysroot(value)).collect(),
            buildid_dir: self.buildid_dir.clone(),
            binaries: self.binaries.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),
            debuginfod: self.servers()?,
            cache: Cache::of_user(),
            ..full_search()
        };
        if let Some(warning) = paths.check()? {
            warn(&warning);
        }
        Ok(paths)
    }

    fn servers(&self) -> Result<Vec<String>> {
        let Some(given) = &self.debuginfod else { return Ok(Vec::new()) };
        ensure!(cfg!(feature = "debuginfod"), "--debuginfod: this build lacks that feature");
        let list =
            given.clone().or_else(|| std::env::var("DEBUGINFOD_URLS").ok()).unwrap_or_default();
        let words: Vec<_> = list.split_whitespace().map(String::from).collect();
        ensure!(!words.is_empty(), "--debuginfod needs servers: give =URL, or set DEBUGINFOD_URLS");
        Ok(words)
    }

    /// The files among these that an output must not replace.
    fn files(&self) -> impl Iterator<Item = &Path> {
        let single = [&self.kallsyms, &self.vmlinux, &self.registry, &self.buildid_dir];
        let all = single.into_iter().flatten().chain(&self.binaries);
        all.map(PathBuf::as_path).filter(|path| !path.is_dir())
    }
}

/// Reads `DIR[,flat|,hierarchy]`.
fn sysroot(value: &Path) -> Sysroot {
    for (suffix, layout) in [(",flat", Layout::Flat), (",hierarchy", Layout::Hierarchy)] {
        if let Some(folder) = value.as_os_str().as_bytes().strip_suffix(suffix.as_bytes()) {
            return Sysroot { folder: OsStr::from_bytes(folder).into(), layout };
        }
    }
    Sysroot::new(value)
}

impl InputArgs {
    pub fn paths(&self) -> Vec<&Path> {
        let given: Vec<_> =
            self.inputs.iter().chain(&self.recordings).map(PathBuf::as_path).collect();
        if given.is_empty() { vec![Path::new("perf.data")] } else { given }
    }

    /// Every file that is read because a flag names it.
    pub fn files(&self) -> Vec<&Path> {
        self.reading.files(&self.paths())
    }
}

impl ReadingArgs {
    /// The recordings, and every other file that is read because a flag names it.
    pub fn files<'a>(&'a self, recordings: &[&'a Path]) -> Vec<&'a Path> {
        recordings.iter().copied().chain(self.search.files()).collect()
    }

    /// Where binaries are looked for, with another `--symfs`.
    pub fn paths_under(&self, symfs: &Path) -> Result<SearchPaths> {
        SearchArgs { symfs: vec![symfs.into()], ..self.search.clone() }.paths()
    }

    /// Call it once: it starts the threads.
    pub fn reader(&self, detail: Detail) -> Result<Reader> {
        self.start_threads()?;
        let FilterArgs { event, comms, pid, tid, cpu, time } = self.filter.clone();
        let engine = engine::Settings {
            paths: self.search.paths()?,
            arch: self.arch.clone(),
            program: self.exe.clone(),
            symbols: SymbolOptions {
                inline: !self.no_inline,
                demangle: !self.no_demangle,
                qualify: true,
                detail,
            },
            max_depth: self.max_stack.map(NonZeroUsize::get),
        };
        let filter =
            Filter { events: event, comms, pids: pid, tids: tid, cpus: cpu, ..Filter::default() };
        let settings = Settings { engine, filter };
        Ok(Reader::new(self.search.plugins()?, settings, time))
    }

    fn start_threads(&self) -> Result<()> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let jobs = self.jobs.map_or(cores.min(MAX_USUAL_THREADS), usize::from);
        let threads =
            rayon::ThreadPoolBuilder::new().num_threads(jobs).stack_size(THREAD_STACK_SIZE);
        let started = threads.build_global();
        if started.is_err() {
            // If a limit on memory is the cause, this ends the program with a message that says so.
            _ = limits::check_headroom();
        }
        started
            .with_context(|| format!("cannot start {jobs} threads: raise `ulimit -u`, or lower -j"))
    }
}

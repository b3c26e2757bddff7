//! The flags that say which recordings to read, and how.

use super::progress::Progress;
use super::times::Times;
use super::warn;
use crate::images::SearchPaths;
use crate::pipeline::{Analysis, DEFAULT_MAX_DEPTH, Filter, Settings, Summary};
use crate::plugins::Plugins;
use crate::profile::{Profile, ProfileBuilder};
use crate::recording::Recording;
use crate::symbols::SymbolOptions;
use crate::symbols::dwarf::Detail;
use crate::text::printable_path;
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Demangling and expression evaluation recurse.
const THREAD_STACK_SIZE: usize = 16 << 20;

#[derive(Args, Clone)]
pub struct InputArgs {
    /// The recording; - is standard input. Several are merged
    #[arg(short, long = "input", value_name = "FILE", default_value = "perf.data")]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: ReadingArgs,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Binaries and symbols")]
pub struct SearchArgs {
    /// Look for the recorded machine's files under this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// perf's build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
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
pub struct ReadingArgs {
    /// The architecture, if the recording does not name it
    #[arg(long, value_name = "NAME")]
    arch: Option<String>,
    /// Leave out inlined frames
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,
    /// Show inlined frames, which is the default
    #[arg(long, hide = true)]
    inline: bool,
    /// Leave C++ and Rust names mangled
    #[arg(long)]
    no_demangle: bool,
    /// End stacks at this many frames, not counting inlined ones
    #[arg(long, value_name = "N", default_value_t = NonZeroUsize::new(DEFAULT_MAX_DEPTH).unwrap())]
    max_stack: NonZeroUsize,
    /// How many threads to use [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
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
    /// Only between these times, in seconds as `script` prints them; either may be left out. Or a
    /// share of the recording: 20%-50%, or 10%/2 for the second tenth
    #[arg(long, value_name = "START,STOP", value_parser = Times::parse)]
    time: Vec<Times>,
}

impl SearchArgs {
    pub fn plugins(&self) -> Result<Arc<Plugins>> {
        Plugins::discover(self.registry.as_deref()).map(Arc::new)
    }

    /// A mistyped path would otherwise show only as missing symbols.
    pub fn paths(&self) -> Result<SearchPaths> {
        let existing = |path: &Option<PathBuf>, flag: &str, is_folder: bool| {
            let Some(path) = path else { return Ok(None) };
            let name = printable_path(path);
            let found = path.metadata().with_context(|| format!("{flag} {name}"))?;
            let wanted = if is_folder { "a folder" } else { "a file" };
            ensure!(found.is_dir() == is_folder, "{flag} {name}: not {wanted}");
            Ok(Some(path.clone()))
        };
        // A cache need not exist yet.
        if let Err(error) = existing(&self.buildid_dir, "--buildid-dir", true) {
            warn(&format!("{error:#}"));
        }
        Ok(SearchPaths {
            symfs: existing(&self.symfs, "--symfs", true)?,
            buildid_dir: self.buildid_dir.clone(),
            kallsyms: existing(&self.kallsyms, "--kallsyms", false)?,
            vmlinux: existing(&self.vmlinux, "--vmlinux", false)?,
        })
    }

    /// The files among these that an output must not replace.
    fn files(&self) -> impl Iterator<Item = &Path> {
        [&self.kallsyms, &self.vmlinux, &self.registry].into_iter().filter_map(Option::as_deref)
    }
}

impl InputArgs {
    /// Every file that is read because a flag names it.
    pub fn files(&self) -> Vec<&Path> {
        self.reading.files(&self.inputs)
    }
}

impl ReadingArgs {
    /// The recordings, and every other file that is read because a flag names it.
    pub fn files<'a>(&'a self, recordings: &'a [PathBuf]) -> Vec<&'a Path> {
        recordings.iter().map(PathBuf::as_path).chain(self.search.files()).collect()
    }

    /// Call it once: it starts the threads.
    pub fn reader(&self, detail: Detail) -> Result<Reader> {
        let jobs = self.jobs.map_or(0, usize::from);
        rayon::ThreadPoolBuilder::new()
            .num_threads(jobs)
            .stack_size(THREAD_STACK_SIZE)
            .build_global()?;
        let FilterArgs { event, comms, pid, tid, time } = self.filter.clone();
        let settings = Settings {
            paths: self.search.paths()?,
            arch: self.arch.clone(),
            symbols: SymbolOptions { inline: !self.no_inline, demangle: !self.no_demangle, detail },
            max_depth: self.max_stack.get(),
            filter: Filter { events: event, comms, pids: pid, tids: tid, times: Vec::new() },
        };
        Ok(Reader { plugins: self.search.plugins()?, settings, times: time, shows_progress: true })
    }
}

/// Opens recordings as the flags say.
pub struct Reader {
    plugins: Arc<Plugins>,
    pub settings: Settings,
    times: Vec<Times>,
    /// Not while results stream to a terminal or a pager, which a bar would garble.
    pub shows_progress: bool,
}

impl Reader {
    /// Lets `work` read one recording, then prints the warnings.
    pub fn analyse<T>(
        &self,
        path: &Path,
        work: impl FnOnce(&Analysis) -> Result<(T, Summary)>,
    ) -> Result<T> {
        let mut settings = self.settings.clone();
        for times in &self.times {
            settings.filter.times.extend(times.ranges_in(path)?);
        }
        let recording = Recording::open(path)?;
        let size = recording.size;
        let mut analysis = Analysis::new(recording, self.plugins.clone(), &settings)?;
        let progress = self.shows_progress.then(|| Progress::follow(&mut analysis, size));
        let (result, summary) = work(&analysis)?;
        drop(progress);
        analysis.warnings(&summary).iter().for_each(|line| warn(line));
        Ok(result)
    }

    /// One profile of all the recordings.
    pub fn profile(&self, paths: &[PathBuf], keeps_timeline: bool) -> Result<Profile> {
        let mut builder = ProfileBuilder::new(keeps_timeline);
        for path in paths {
            self.analyse(path, |analysis| Ok(((), builder.add(analysis)?)))?;
        }
        Ok(builder.finish())
    }
}

//! The parts of the benchmark, and their targets.

use crate::perf_file::PerfFile;
use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch, warm};
use crate::workloads::{self, Cache};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::fs;
use std::path::{Path, PathBuf};

const MEMORY_TARGET: Target = Target::AtMost(256.0);
const FOREIGN_SAMPLES: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// Over 200,000 samples of threaded C++ with deep inlining
    Large,
    /// Under 10,000 samples of the same
    Small,
    /// A parallel build
    Processes,
    /// Node.js with a jitdump
    Jit,
    /// A program with hundreds of megabytes of DWARF
    DebugInfo,
    /// The JVM with its distribution's compressed debug file, without and with the cache
    DebugFiles,
    /// A usual recording against ten times its samples
    Growth,
    /// One thread against two
    Threads,
    /// Dynamic plugins against built-in ones
    Plugins,
    /// The large workload under `perf record -z`
    Compressed,
    /// The large workload through a pipe
    Piped,
    /// The large workload from a cold page cache
    Cold,
    /// Every other command, on the large workload
    Commands,
    /// `annotate`, `report --tree` and each filter against `report`, on the large workload
    Queries,
    /// The viewer's first screen and its keys, on the large workload
    Viewer,
    /// The same on 300,000 distinct stacks
    ViewerStacks,
    /// A refresh of the live view after ten minutes' samples, against one after ten seconds'
    LiveView,
    /// Frames a second for each architecture
    Foreign,
    /// The library's one-sample calls against framehop's, and the C library's against libdw's and libunwind's
    Library,
    /// `stack` on a core and a live process, against gdb and eu-stack
    Stack,
    /// `record` against `perf record`, and its share of whole stacks. Run it as root
    Record,
    /// The recorder on machines of up to 128 CPUs, whose rings replay the small workload
    Replay,
    /// Python's and Java's frames, against py-spy, pystack and jstack. Run it as root
    Languages,
    /// The cost of wakers and of a recorder that rotates its files. Run it as root
    Time,
}

pub struct Bench {
    pub cache: Cache,
    pub stopwatch: Stopwatch,
    pub xunwind: PathBuf,
    pub registry: PathBuf,
    pub perf: Option<PathBuf>,
    pub samply: Option<PathBuf>,
    pub foreign: Vec<PathBuf>,
}

impl Bench {
    /// Makes the recordings that a part needs.
    pub fn record(&self, part: Part) -> Result<Vec<PathBuf>> {
        let cache = &self.cache;
        Ok(match part {
            Part::Large
            | Part::Queries
            | Part::Viewer
            | Part::Threads
            | Part::Plugins
            | Part::Cold => {
                vec![cache.large()?]
            }
            Part::LiveView => vec![cache.program()?],
            Part::Replay => vec![cache.replayed()?],
            Part::Small | Part::Library => vec![cache.small()?],
            Part::ViewerStacks => vec![cache.distinct_stacks()?],
            Part::Jit => vec![cache.jit()?],
            Part::Processes => vec![cache.processes()?],
            Part::DebugInfo => vec![cache.debug_info()?],
            Part::DebugFiles => vec![cache.java("java-1.data")?, cache.java("java-2.data")?],
            Part::Growth => <[_; 2]>::from(cache.growth()?).into(),
            Part::Compressed => <[_; 2]>::from(cache.compressed()?).into(),
            Part::Piped => vec![cache.piped()?],
            Part::Commands => vec![cache.large()?, cache.small()?],
            Part::Foreign => self.foreign.clone(),
            Part::Record => vec![cache.program()?, cache.test_program("recorded")?],
            Part::Stack => vec![cache.waiters()?],
            Part::Languages => Vec::new(),
            Part::Time => vec![cache.test_program("stalls")?],
        })
    }

    pub fn measure(&self, part: Part) -> Result<()> {
        let files = self.record(part)?;
        for file in &files {
            warm(file)?;
        }
        match part {
            Part::Large => self.large(&files[0]),
            Part::Small => {
                self.short_recording("Small", &files[0], &[8.0, 35.0, 45.0], MEMORY_TARGET)
            }
            Part::Processes => {
                self.short_recording("Many processes", &files[0], &[5.0, 12.0, 25.0], MEMORY_TARGET)
            }
            Part::Jit => self.short_recording("A JIT compiler", &files[0], &[3.0], MEMORY_TARGET),
            Part::DebugInfo => self.short_recording(
                "Big debug information",
                &files[0],
                &[2.0, 8.0, 8.0],
                Target::None,
            ),
            Part::DebugFiles => crate::debug_files::measure(
                &self.stopwatch,
                &self.xunwind(""),
                self.perf.as_deref(),
                [&files[0], &files[1]],
            ),
            Part::Queries => self.queries(&files[0]),
            Part::Viewer => self.viewer("the large workload", &files[0]),
            Part::ViewerStacks => self.viewer("300,000 distinct stacks", &files[0]),
            Part::Growth => self.growth(&files[0], &files[1]),
            Part::Threads => self.threads(&files[0]),
            Part::Plugins => self.plugins(&files[0]),
            Part::Compressed => self.compressed(&files[0], &files[1]),
            Part::Piped => self.piped(&files[0]),
            Part::Cold => self.cold(&files[0]),
            Part::Commands => self.commands(&files[0], &files[1]),
            Part::Foreign if files.is_empty() => self.architectures(&workloads::fixtures()?.1),
            Part::Foreign => self.architectures(&files),
            Part::Languages => crate::languages::measure(&self.stopwatch, &self.xunwind("")),
            Part::Time => crate::time::measure(
                &self.stopwatch,
                &self.xunwind(""),
                &files[0],
                &self.cache.home(),
            ),
            Part::LiveView => {
                crate::live_view::measure(&self.stopwatch, &self.xunwind(""), &files[0])
            }
            Part::Replay => crate::replay::measure(&files[0]),
            Part::Library => crate::library::measure(&files[0], &self.xunwind.with_file_name("")),
            Part::Record => {
                let recorders = crate::record::Recorders {
                    stopwatch: &self.stopwatch,
                    cache: &self.cache,
                    xunwind: self.xunwind(""),
                    xunwind_path: &self.xunwind,
                    perf: self.perf.as_deref(),
                };
                recorders.measure(&files[0], &files[1])
            }
            Part::Stack => crate::stack::measure(&self.stopwatch, &self.xunwind(""), &files[0]),
        }
    }

    fn xunwind(&self, words: &str) -> Job {
        let mut job = Job::new(&self.xunwind).args(words);
        job.registry = Some(self.registry.clone());
        job
    }

    fn on(&self, file: &Path, words: &str) -> Job {
        self.xunwind(words).arg("-i").arg(file)
    }

    fn large(&self, file: &Path) -> Result<()> {
        heading_with_size("Large", file)?;
        self.against_peers(file, "fold", &[12.0, 40.0, 80.0], MEMORY_TARGET)?;
        let [fold, cat] =
            self.stopwatch.time([&self.on(file, "fold"), &Job::new("cat").arg(file)])?;
        table::duration("`fold` against `cat`", fold, cat, Target::AtMost(2.0));
        Ok(())
    }

    fn short_recording(
        &self,
        title: &str,
        file: &Path,
        ratios: &[f64],
        memory: Target,
    ) -> Result<()> {
        heading_with_size(title, file)?;
        self.against_peers(file, "fold --no-inline", ratios, memory)
    }

    /// `ratios` are the targets of `fold`, `script` and `report`. Those that have none are not run.
    fn against_peers(&self, file: &Path, fold: &str, ratios: &[f64], memory: Target) -> Result<()> {
        let peer = |program: &Option<PathBuf>, words: &str| {
            program.as_ref().map(|program| Job::new(program).args(words).arg(file))
        };
        let contests = [
            (fold, "samply import", peer(&self.samply, "import --save-only -o x.json")),
            ("script", "perf script", peer(&self.perf, "script --inline -i")),
            ("report", "perf report --stdio", peer(&self.perf, "report --stdio -i")),
        ];
        let mut peak_mib: f64 = 0.0;
        for ((words, name, theirs), &ratio) in contests.into_iter().zip(ratios) {
            let ours = self.on(file, words);
            let timing = if let Some(theirs) = theirs {
                let [ours, theirs] = self.stopwatch.time([&ours, &theirs])?;
                let measure = format!("`{words}` against `{name}`");
                table::speed(&measure, ours, theirs, Target::AtLeast(ratio));
                ours
            } else {
                let [ours] = self.stopwatch.time([&ours])?;
                table::row([&format!("`{words}`"), &table::cost(ours), "", "", ""]);
                ours
            };
            peak_mib = peak_mib.max(timing.peak_mib);
        }
        table::memory("peak memory of these", peak_mib, memory);
        Ok(())
    }

    fn growth(&self, usual: &Path, tenfold: &Path) -> Result<()> {
        heading_with_size("Growth", tenfold)?;
        for words in ["fold", "script"] {
            let [ten, one] =
                self.stopwatch.time([&self.on(tenfold, words), &self.on(usual, words)])?;
            let measure = format!("`{words}` against a tenth of the samples");
            table::duration(&measure, ten, one, Target::AtMost(11.0));
            table::memory("growth of its peak memory", ten.peak_mib - one.peak_mib, Target::None);
        }
        Ok(())
    }

    fn threads(&self, file: &Path) -> Result<()> {
        table::heading("Threads, on the large workload");
        for words in ["fold", "script"] {
            let [one, two] = ["-j 1", "-j 2"].map(|threads| self.on(file, words).args(threads));
            let [parallel, serial] = self.stopwatch.time([&two, &one])?;
            let measure = format!("`{words} -j 2` against `-j 1`");
            table::speed(&measure, parallel, serial, Target::AtLeast(1.6));
            // Amdahl's law, solved for two threads.
            let share = (2.0 * parallel.seconds / serial.seconds - 1.0).clamp(0.0, 1.0);
            table::fact("its serial share", &format!("{:.0}%", 100.0 * share));
            ensure!(
                self.stopwatch.digest(&one)? == self.stopwatch.digest(&two)?,
                "the output of `{words}` depends on the number of threads"
            );
            table::fact("its output", "identical");
        }
        Ok(())
    }

    fn plugins(&self, file: &Path) -> Result<()> {
        table::heading("Plugins, on the large workload");
        let dynamic = self.on(file, "fold");
        let mut built_in = dynamic.clone();
        built_in.registry = None;
        // The usual number of runs cannot tell 2% from noise.
        let [dynamic, built_in] =
            self.stopwatch.time_over(10 * self.stopwatch.runs, [&dynamic, &built_in])?;
        table::duration(
            "`fold`, dynamic against built in",
            dynamic,
            built_in,
            Target::AtMost(1.02),
        );
        Ok(())
    }

    fn compressed(&self, file: &Path, stream: &Path) -> Result<()> {
        table::heading("The large workload, compressed");
        let zstd = Job::new("zstd").args("-d -c").arg(stream);
        let [fold, zstd] = self.stopwatch.time([&self.on(file, "fold"), &zstd])?;
        table::speed("`fold` against `zstd -d`", fold, zstd, Target::AtLeast(0.8));
        Ok(())
    }

    fn piped(&self, file: &Path) -> Result<()> {
        table::heading("The large workload, through a pipe");
        let mut jobs = [self.xunwind("fold -i -"), Job::new("cat")];
        for job in &mut jobs {
            job.piped = Some(file.to_owned());
        }
        let [fold, cat] = self.stopwatch.time(jobs.each_ref())?;
        table::duration("`fold -i -` against `cat`", fold, cat, Target::None);
        Ok(())
    }

    fn cold(&self, file: &Path) -> Result<()> {
        table::heading("The large workload, from a cold page cache");
        let mut jobs = [self.on(file, "fold"), Job::new("cat").arg(file)];
        for job in &mut jobs {
            job.cold = Some(file.to_owned());
        }
        let [fold, cat] = self.stopwatch.time(jobs.each_ref())?;
        table::duration("`fold` against `cat`", fold, cat, Target::None);
        Ok(())
    }

    fn commands(&self, large: &Path, small: &Path) -> Result<()> {
        table::heading("Other commands against `fold`, on the large workload");
        let output = self.cache.path("output");
        let to_file = |words| (words, self.on(large, words).arg("-o").arg(&output));
        let jobs = [
            to_file("fold --no-inline"),
            to_file("flamegraph"),
            to_file("export --format pprof"),
            to_file("export --format firefox"),
            to_file("inject"),
            ("doctor", self.on(large, "doctor")),
            ("types", self.on(large, "types")),
            ("diff SMALL LARGE", self.xunwind("diff").arg(small).arg(large)),
            ("plugins list", self.xunwind("plugins list")),
        ];
        let [fold] = self.stopwatch.time([&self.on(large, "fold")])?;
        let mut outcome = Ok(());
        for (words, job) in jobs {
            // One command that fails does not keep the others from being timed.
            match self.stopwatch.time([&job]) {
                Ok([timing]) => table::duration(&format!("`{words}`"), timing, fold, Target::None),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        fs::remove_file(output)?;
        outcome
    }

    fn queries(&self, file: &Path) -> Result<()> {
        table::heading("Queries against `report`, on the large workload");
        let filters =
            ["--focus", "--ignore", "--hide", "--show"].map(|flag| format!("report {flag} std::"));
        let others = ["annotate main", "report --tree"].map(String::from);
        for words in others.iter().chain(&filters) {
            let [query, report] =
                self.stopwatch.time([&self.on(file, words), &self.on(file, "report")])?;
            table::duration(&format!("`{words}`"), query, report, Target::AtMost(1.5));
        }
        Ok(())
    }

    fn viewer(&self, title: &str, file: &Path) -> Result<()> {
        crate::viewer::measure(
            title,
            &self.stopwatch,
            &self.on(file, "view"),
            &self.on(file, "report"),
        )
    }

    fn architectures(&self, files: &[PathBuf]) -> Result<()> {
        table::heading("Architectures: `fold --no-inline` on repeated samples, without start-up");
        let repeated = self.cache.path("repeated.data");
        let mut first = None;
        for file in files {
            let recording = PerfFile::open(file)?;
            recording
                .repeat(1 + FOREIGN_SAMPLES.div_ceil(recording.samples()?.max(1)), &repeated)?;
            let job = |input, words| with_binaries_beside(file, self.on(input, words));
            let frames_in = |input| {
                let mut frames = 0u64;
                let count = |line: &[u8]| frames += u64::from(line.starts_with(b"\t"));
                self.stopwatch.read(&job(input, "script --no-inline"), count).map(|()| frames)
            };
            let frames = frames_in(&repeated)?.saturating_sub(frames_in(file)?);
            // The recording by itself has the same start-up.
            let jobs = [&repeated, file].map(|input| job(input, "fold --no-inline"));
            let [timing, once] = self.stopwatch.time(jobs.each_ref())?;
            let rate = frames as f64 / (timing.seconds - once.seconds);
            let name = file.iter().rev().take(2).collect::<Vec<_>>();
            table::row([
                &name.iter().rev().collect::<PathBuf>().to_string_lossy(),
                &table::cost(timing),
                &format!("{:.1} M frames/s", rate / 1e6),
                &format!("{:.2}x as fast", rate / *first.get_or_insert(rate)),
                "",
            ]);
            fs::remove_file(&repeated)?;
        }
        Ok(())
    }
}

fn with_binaries_beside(recording: &Path, mut job: Job) -> Job {
    for (flag, name) in [("--symfs", "sysroot"), ("--buildid-dir", "buildid")] {
        let folder = recording.with_file_name(name);
        if folder.is_dir() {
            job = job.arg(flag).arg(folder);
        }
    }
    job
}

fn heading_with_size(title: &str, file: &Path) -> Result<()> {
    let (samples, size) = (PerfFile::open(file)?.samples()?, fs::metadata(file)?.len());
    table::heading(&format!("{title}: {samples} samples, {} MB", size / 1_000_000));
    Ok(())
}

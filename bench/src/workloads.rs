//! Builds and records the workloads, each once.

use crate::perf_file::PerfFile;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use xunwind_tests::fixtures::Fixtures;

const SOURCES: [(&str, &str); 4] = [
    ("main.cpp", include_str!("../programs/main.cpp")),
    ("unit.cpp", include_str!("../programs/unit.cpp")),
    ("build-job.cpp", include_str!("../programs/build-job.cpp")),
    ("waiters.cpp", include_str!("../programs/waiters.cpp")),
];

/// The first is the baseline.
const FIXTURES: [&str; 10] = [
    "x86_64",
    "i386",
    "arm-thumb",
    "arm64",
    "sparc64",
    "s390x",
    "ppc64le",
    "riscv64",
    "loongarch64",
    "mips64el",
];

const SAMPLES_A_SECOND: u64 = 9999;
const LARGE_SAMPLES: u64 = 200_000;
const BIG_PROGRAM_SIZE: u64 = 400 << 20;
const JIT_FUNCTIONS: usize = 3000;
const BUILD_JOBS: usize = 64;

/// The folder of programs and recordings that is kept between runs.
pub struct Cache {
    folder: PathBuf,
    recorder: PathBuf,
}

impl Cache {
    pub fn open(folder: &Path, recorder: &Path) -> Result<Self> {
        fs::create_dir_all(folder.join("home"))
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let cache = Self { folder: folder.canonicalize()?, recorder: recorder.to_owned() };
        for (name, text) in SOURCES {
            let source = cache.make(name, |path| Ok(fs::write(path, text)?))?;
            ensure!(
                fs::read_to_string(source)? == text,
                "{} holds the workloads of another version: delete it",
                folder.display()
            );
        }
        Ok(cache)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The home of every tool. It has their build-id cache, and none sees the user's settings.
    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// Threaded C++ with deep inlining.
    pub fn large(&self) -> Result<PathBuf> {
        let file = self.record_program("large.data", LARGE_SAMPLES, &[])?;
        let samples = PerfFile::open(&file)?.samples()?;
        ensure!(
            samples >= LARGE_SAMPLES,
            "{} has only {samples} samples, as perf lost or throttled some: delete it and run again",
            file.display()
        );
        Ok(file)
    }

    pub fn distinct_stacks(&self) -> Result<PathBuf> {
        self.make("distinct-stacks.data", crate::viewer::write_distinct_stacks)
    }

    /// The large workload under `perf record -z`, and its zstd stream alone.
    pub fn compressed(&self) -> Result<(PathBuf, PathBuf)> {
        let file = self.record_program("compressed.data", LARGE_SAMPLES, &["-z"])?;
        let stream = self.make("compressed.zst", |to| PerfFile::open(&file)?.extract_zstd(to))?;
        Ok((file, stream))
    }

    /// The large workload as perf writes it to a pipe.
    pub fn piped(&self) -> Result<PathBuf> {
        self.make("piped.data", |to| {
            let mut perf = self.perf_record(Path::new("-"), SAMPLES_A_SECOND);
            run(perf.arg(self.program()?).args(arguments(LARGE_SAMPLES)).stdout(File::create(to)?))
        })
    }

    pub fn small(&self) -> Result<PathBuf> {
        self.record_program("small.data", 7_000, &[])
    }

    /// The small workload, with dumps as large as those of our recorder.
    pub fn replayed(&self) -> Result<PathBuf> {
        let call_graph = format!("dwarf,{}", crate::replay::DUMP_SIZE);
        self.record_program("replayed.data", 7_000, &["--call-graph", &call_graph])
    }

    /// A recording of a usual size, and one with the same stacks ten times over.
    pub fn growth(&self) -> Result<(PathBuf, PathBuf)> {
        let usual = self.record_program("usual.data", 40_000, &[])?;
        let tenfold = self.make("tenfold.data", |to| PerfFile::open(&usual)?.repeat(10, to))?;
        Ok((usual, tenfold))
    }

    /// A program whose threads are blocked.
    pub fn waiters(&self) -> Result<PathBuf> {
        let flags = ["-std=c++20", "-O2", "-g", "-pthread", "waiters.cpp", "-o"];
        self.make("waiters", |to| run(self.command("c++").args(flags).arg(to)))
    }

    /// One of the C programs of the recorder's tests.
    pub fn test_program(&self, name: &str) -> Result<PathBuf> {
        let source = xunwind_tests::product::workspace().join(format!("tests/programs/{name}.c"));
        self.make(name, |to| {
            run(self.command("cc").args(["-O2", "-pthread", "-o"]).args([to, &source]))
        })
    }

    /// A parallel build: the compiler is a huge stripped binary with deep stacks.
    pub fn processes(&self) -> Result<PathBuf> {
        self.make("processes.data", |to| {
            let jobs: String =
                (0..BUILD_JOBS).map(|n| format!("-DDEPTH={}\n", 8 + n % 24)).collect();
            fs::write(self.path("build-jobs"), jobs)?;
            run(self
                .perf_record(to, 999)
                .args(["xargs", "-a", "build-jobs", "-P", "4", "-n", "1"])
                .args(["c++", "-O2", "-c", "build-job.cpp", "-o", "/dev/null"]))
        })
    }

    /// Node.js with a jitdump, on thousands of small functions that it compiles at several tiers.
    pub fn jit(&self) -> Result<PathBuf> {
        self.make("jit.data", |to| {
            let step = |number| {
                format!(
                    "function step{number}(sum) {{ \
                     for (let i = 0; i < 200; i++) sum = (sum * {number} + i) % 65521; return sum; }}"
                )
            };
            let steps: Vec<_> = (0..JIT_FUNCTIONS).map(step).collect();
            let script = format!(
                "const steps = [{}];
                 const descend = (sum, depth) =>
                   depth ? descend(steps[(sum + depth * 977) % steps.length](sum), depth - 1) + 1 : sum;
                 for (let end = Date.now() + 4000, turn = 0; Date.now() < end; turn++) descend(turn, 12);",
                steps.join(",\n")
            );
            fs::write(self.path("steps.js"), script)?;
            run(self.perf_record(to, 3999).args(["-k", "mono", "node", "--perf-prof", "steps.js"]))
        })
    }

    /// A short run of a program with hundreds of megabytes of DWARF.
    pub fn debug_info(&self) -> Result<PathBuf> {
        self.make("debug-info.data", |to| {
            let unit = self.unit_with_local_symbols()?;
            // The object's relocations, which are not linked in, are about half of it.
            let copies = BIG_PROGRAM_SIZE * 2 / fs::metadata(&unit)?.len();
            let program = self.link("big-program", &vec![unit; copies as usize])?;
            run(self.perf_record(to, SAMPLES_A_SECOND).arg(program).args(arguments(20_000)))
        })
    }

    /// A run of the JVM, whose samples fall in hundreds of its units.
    pub fn java(&self, name: &str) -> Result<PathBuf> {
        let source = xunwind_tests::product::workspace().join("bench/programs/Counter.java");
        self.make(name, |to| run(self.perf_record(to, 999).arg("java").arg(source)))
    }

    fn record_program(&self, name: &str, samples: u64, flags: &[&str]) -> Result<PathBuf> {
        self.make(name, |to| {
            let mut perf = self.perf_record(to, SAMPLES_A_SECOND);
            run(perf.args(flags).arg(self.program()?).args(arguments(samples)))
        })
    }

    fn perf_record(&self, output: &Path, frequency: u64) -> Command {
        let mut perf = self.command(&self.recorder);
        perf.args(["record", "-e", "cpu-clock", "--call-graph", "dwarf", "-F"]);
        perf.arg(frequency.to_string()).arg("-o").arg(output);
        // So that perf keeps up on busy cores. Only root may do either.
        if rustix::process::geteuid().is_root() {
            perf.args(["-m", "4M", "--realtime", "1"]);
        }
        perf
    }

    pub fn program(&self) -> Result<PathBuf> {
        self.link("program", &[self.compile("unit")?])
    }

    /// Such an object can be linked any number of times, and each copy brings its own DWARF.
    fn unit_with_local_symbols(&self) -> Result<PathBuf> {
        self.make("local-unit.o", |to| {
            let unit = self.compile("unit")?;
            run(self
                .command("ld")
                .args(["-r", "--force-group-allocation", "-o"])
                .args([to, &unit]))?;
            run(self.command("objcopy").arg("--keep-global-symbol=none").arg(to))
        })
    }

    fn compile(&self, stem: &str) -> Result<PathBuf> {
        self.make(&format!("{stem}.o"), |to| {
            let flags = ["-std=c++17", "-O2", "-g", "-c", &format!("{stem}.cpp"), "-o"];
            let mut compiler = self.command("c++");
            // GCC's unique symbols cannot be made local; Clang has none and ignores the flag.
            run(compiler.arg("-fno-gnu-unique").args(flags).arg(to))
        })
    }

    fn link(&self, name: &str, units: &[PathBuf]) -> Result<PathBuf> {
        self.make(name, |to| {
            let main = self.compile("main")?;
            run(self.command("c++").args(["-pthread", "-o"]).args([to, &main]).args(units))
        })
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        // Stack dumps hold the environment.
        command.current_dir(&self.folder).env_clear().env("HOME", self.home());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.stdin(Stdio::null());
        command
    }

    /// The file of this name, which `write` makes unless an earlier run finished it.
    fn make(&self, name: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.path(name);
        if !path.exists() {
            eprintln!("making {}", path.display());
            let unfinished = self.path(&format!("unfinished-{name}"));
            write(&unfinished).with_context(|| format!("cannot make {name}"))?;
            fs::rename(unfinished, &path)?;
        }
        Ok(path)
    }
}

/// A recording of each architecture's test fixture, and the folder that they lie in until it is dropped.
pub fn fixtures() -> Result<(Fixtures, Vec<PathBuf>)> {
    let fixtures = Fixtures::unpack(&FIXTURES);
    let write = |target: &&str| {
        let file = fixtures.sysroot().join(target).join("O2.data");
        fs::write(&file, fixtures.trace(&format!("{target}/O2")).recording().to_file())?;
        std::os::unix::fs::symlink("..", file.with_file_name("sysroot"))?;
        Ok(file)
    };
    let files = FIXTURES.iter().map(write).collect::<Result<_>>()?;
    Ok((fixtures, files))
}

/// Four threads, for long enough to give this many samples and a tenth to spare.
fn arguments(samples: u64) -> [String; 2] {
    ["4".to_owned(), (samples * 1100 / SAMPLES_A_SECOND).to_string()]
}

/// Runs a command to its end. Its messages are shown only if it fails.
fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", messages.trim());
    Ok(())
}

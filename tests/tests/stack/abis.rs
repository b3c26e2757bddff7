//! Cores of every ABI, written from the registers and stacks that the fixtures' traces hold.

use crate::{assert_holds, threads};
use std::fs;
use std::path::PathBuf;
use xunwind::{Options, Recording};
use xunwind_tests::core_file::{Core, NT_FILE, PID};
use xunwind_tests::{Fixtures, Run, Trace, xunwind};

/// How many of a trace's steps become cores.
const STEPS: usize = 12;

/// A fixture, and the core of its deepest step that is outside a signal handler.
pub struct Case {
    pub target: &'static str,
    pub fixtures: Fixtures,
    pub core: Core,
    pub truth: Vec<u64>,
}

impl Case {
    pub fn new(target: &'static str) -> Self {
        let fixtures = Fixtures::unpack(&[target]);
        let trace = fixtures.trace(&format!("{target}/O2"));
        let index =
            (0..trace.steps.len() / 2).max_by_key(|&index| trace.steps[index].callers.len());
        let core = Core::at(&trace, &trace.steps[index.unwrap()], fixtures.sysroot());
        Self { truth: trace.truths().swap_remove(index.unwrap()), target, core, fixtures }
    }

    pub fn save(&self, bytes: &[u8]) -> PathBuf {
        let path = self.fixtures.sysroot().join("core");
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn stack_of(&self, bytes: &[u8]) -> Run {
        let run = xunwind(["stack", "--no-inline"]).arg(self.save(bytes));
        run.option("--symfs", self.fixtures.sysroot())
    }

    pub fn stack(&self) -> Run {
        self.stack_of(&self.core.to_file())
    }
}

fn check(target: &'static str) {
    let case = Case::new(target);
    assert_eq!(threads(case.stack()).0[0].addresses(), case.truth);
    let text = case.stack().succeeds().stdout;
    let expected =
        "SIGSEGV at address 0x1234 (address not mapped) in thread 100\nProcess 100 (walk)";
    assert!(text.starts_with(expected), "{text}");
    // Unoptimised code needs the frame pointer, and optimised code the other saved registers.
    for build in ["O0", "O2"] {
        check_steps(&case, &case.fixtures.trace(&format!("{target}/{build}")));
    }
}

fn check_steps(case: &Case, trace: &Trace) {
    let sysroot = case.fixtures.sysroot();
    let options = Options::default().symfs(sysroot).inline(false);
    for (step, truth) in trace.steps.iter().zip(trace.truths()).step_by(trace.steps.len() / STEPS) {
        let path = case.save(&Core::at(trace, step, sysroot).to_file());
        let [sample] = &Vec::from_iter(Recording::open(path, &options).unwrap())[..] else {
            panic!("one thread is one sample");
        };
        assert_eq!((sample.pid, sample.tid, &*sample.comm), (PID, PID, "walk"));
        // The library gives return addresses, and a trace the addresses just before them.
        let found = Vec::from_iter(sample.stack.frames.iter().map(|frame| frame.address));
        let is_right =
            found.iter().zip(&truth).all(|(found, truth)| found.wrapping_sub(*truth) <= 1);
        assert!(is_right && found.len() == truth.len(), "{found:x?}, not {truth:x?}");
    }
}

macro_rules! targets {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name).replace('_', "-").replace("x86-64", "x86_64").leak());
        }
    )*};
}

targets! {
    x86_64 x32 i386 arm_a32 arm_thumb armeb arm64 arm64_pac_a arm64_be sparc64 sparc32plus sparc32
    s390x s390 ppc ppc64 ppc64le riscv64 riscv32 loongarch64 csky
    mips mipsel mipsn32 mipsn32el mips64 mips64el alpha hppa
}

#[test]
fn other_commands_take_a_thread_as_a_sample() {
    let case = Case::new("s390x");
    let path = case.save(&case.core.to_file());
    let run =
        |command| xunwind([command]).option("-i", &path).option("--symfs", case.fixtures.sysroot());
    let folded = run("fold").succeeds().stdout;
    assert!(folded.starts_with("walk;_start;") && folded.ends_with(" 1\n"), "{folded}");
    assert_holds(&run("report").succeeds().stdout, &["100.0"]);
    assert_holds(&run("flamegraph").succeeds().stdout, &["<svg", "_start"]);
    assert_holds(&run("doctor").option("--format", "json").succeeds().stdout, &["\"complete\": 1"]);
    assert_holds(
        &run("inject").option("-o", path.with_extension("data")).exits_with(1).stderr,
        &["is a core file"],
    );
}

#[test]
fn the_library_gives_the_signal_with_the_threads() {
    let case = Case::new("mips");
    let options = Options::default().symfs(case.fixtures.sysroot());
    let core = xunwind::Core::open(case.save(&case.core.to_file()), &options).unwrap();
    let signal = core.signal.unwrap();
    assert_eq!((&*signal.name, signal.tid, signal.fault_address), ("SIGSEGV", PID, Some(0x1234)));
    assert_eq!((core.threads[0].stack.frames.len(), core.warnings.len()), (case.truth.len(), 0));
    let error = xunwind::Core::open(case.save(b"text"), &options).unwrap_err();
    assert_eq!(error.kind(), xunwind::ErrorKind::InvalidData);
}

#[test]
fn a_core_without_paths_takes_its_program_from_exe() {
    let mut case = Case::new("sparc32");
    case.core.notes.retain(|(kind, _)| *kind != NT_FILE);
    case.core.loads[0].bytes.clear();
    let (found, warnings) = threads(case.stack());
    assert_eq!((found[0].frames.len(), &*found[0].stop), (1, "binary-missing"));
    assert_holds(&warnings, &["--exe"]);

    let with = |build: &str| case.stack().option("--exe", case.fixtures.sysroot().join(build));
    assert_eq!(threads(with("sparc32/O2/walk")).0[0].addresses(), case.truth);
    let (found, warnings) = threads(with("sparc32/O0/walk"));
    assert_eq!((found[0].frames.len(), found[0].frames[0]["sym"].as_str()), (1, None));
    assert_holds(&warnings, &["O0/walk seems not to be the file that ran"]);
}

#[test]
fn another_build_is_refused() {
    let case = Case::new("x32");
    let folder = case.fixtures.sysroot().join("x32");
    let given = threads(case.stack().option("--exe", folder.join("O0/walk")));
    fs::copy(folder.join("O0/walk"), folder.join("O2/walk")).unwrap();
    for (found, warnings) in [given, threads(case.stack())] {
        assert_eq!((found[0].frames.len(), &*found[0].stop), (1, "build-id-differs"));
        assert_holds(&warnings, &["is another build"]);
    }
}

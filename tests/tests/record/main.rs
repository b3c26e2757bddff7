//! `xunwind record`, on programs that run for a fraction of a second.

mod accounting;
mod files;
mod jit;
mod languages;
mod rotation;
mod signals;
mod stacks;
mod stalls;
mod targets;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;
use xunwind_tests::product::{binary, workspace};
use xunwind_tests::{Run, has_programs, skip, xunwind};

const NOBODY: u32 = 65534;

/// A folder that holds the workloads as `app`, and is the home of every call.
struct Folder(TempDir);

impl Folder {
    /// `None` if the test cannot run here.
    fn new() -> Option<Self> {
        let folder = has_programs(&["cc"]).then(|| Self(TempDir::new().unwrap()))?;
        let trial = folder.call("record -o /dev/null /bin/true").run();
        // Only the kernel's refusal is a reason to skip.
        if trial.stderr.contains("cannot record anything") {
            skip(trial.stderr.trim());
            return None;
        }
        assert_eq!(trial.code, 0, "{}", trial.stderr);
        // This warning has the verifier's log.
        assert!(!trial.stderr.contains("verifier"), "{}", trial.stderr);
        folder.build("-O2 -g");
        Some(folder)
    }

    /// For the tests of what takes BPF, the kernel's frames or another user.
    fn of_root() -> Option<Self> {
        if !is_root() {
            skip("it needs root");
        }
        is_root().then(Self::new)?
    }

    fn build(&self, flags: &str) {
        self.build_from("recorded.c", flags);
    }

    /// Makes `app` one of the programs in `tests/programs`.
    fn build_from(&self, source: &str, flags: &str) {
        let mut compiler = Command::new("cc");
        compiler.arg(workspace().join("tests/programs").join(source)).args(flags.split(' '));
        assert!(
            compiler.arg("-pthread").arg("-o").arg(self.path("app")).status().unwrap().success()
        );
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn call(&self, words: &str) -> Run {
        xunwind(words.split(' ')).in_folder(&self.0).env("HOME", self.0.path())
    }

    fn json(&self, words: &str) -> serde_json::Value {
        serde_json::from_str(&self.call(words).option("--format", "json").succeeds().stdout)
            .unwrap()
    }

    /// A call without root's privileges.
    fn call_as_user(&self, words: &str) -> Run {
        let mut call = self.call(words);
        if is_root() {
            fs::set_permissions(&self.0, Permissions::from_mode(0o777)).unwrap();
            // The checkout may be closed to other users.
            let copy = self.path("xunwind");
            assert!(
                copy.exists()
                    || Command::new("cp").arg(binary()).arg(&copy).status().unwrap().success()
            );
            call.command = Command::new(copy);
            call.command
                .args(words.split(' '))
                .current_dir(&self.0)
                .env_clear()
                .uid(NOBODY)
                .gid(NOBODY);
        }
        call
    }

    /// Records a workload that goes on until the file has such a stack, and gives the stacks of what it
    /// does after that. By then the recorder has learnt from it, however busy the machine is.
    fn stacks_after_warm_up(&self, words: &str, frames: &[&str]) -> Stacks {
        _ = fs::remove_file(self.path("perf.data"));
        let mut call = self.call(words).env("WARM_UP", "1").command;
        let mut recorder = call.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        wait_until(&format!("a stack has {frames:?}"), || {
            Stacks::parse(&self.call("fold").run().stdout).weight(frames) > 0.0
        });
        drop(recorder.stdin.take());
        assert!(recorder.wait().unwrap().success());
        self.stacks("--comms warm")
    }

    /// The stacks that `fold` gives with these flags. A busy machine may leave any share unsampled.
    fn stacks(&self, flags: &str) -> Stacks {
        let mut stacks = self.all_weights(flags);
        stacks.0.retain(|(stack, _)| !stack.contains(";[unsampled];"));
        stacks
    }

    /// What `fold` gives with these flags.
    fn all_weights(&self, flags: &str) -> Stacks {
        Stacks::parse(&self.call(format!("fold {flags}").trim()).succeeds().stdout)
    }
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[derive(Debug)]
struct Stacks(Vec<(String, f64)>);

impl Stacks {
    fn parse(folded: &str) -> Self {
        let lines = folded.lines().filter_map(|line| line.rsplit_once(' '));
        Self(lines.map(|(stack, weight)| (format!("{stack};"), weight.parse().unwrap())).collect())
    }

    /// The weight of the stacks that have all of these frames.
    fn weight(&self, frames: &[&str]) -> f64 {
        let has = |stack: &str| frames.iter().all(|frame| stack.contains(&format!(";{frame};")));
        self.0.iter().filter(|(stack, _)| has(stack)).map(|(_, weight)| weight).sum()
    }

    #[track_caller]
    fn assert_share(&self, frames: &[&str], least: f64) {
        let share = self.weight(frames) / self.weight(&[]);
        assert!(
            share >= least,
            "{frames:?} have a share of {share} in {:.2000}",
            format!("{self:?}")
        );
    }
}

//! `stack -p`, on a program that is built afresh.
#![cfg(target_os = "linux")]

use crate::{Thread, assert_all_whole, assert_holds, threads};
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use xunwind_tests::probe::Workshop;
use xunwind_tests::product::binary;
use xunwind_tests::{Run, has_programs, skip, xunwind};

const NOBODY: u32 = 65534;

struct Hung {
    shop: Workshop,
    child: Child,
}

impl Hung {
    fn new(mode: &str) -> Self {
        Self::start(build("").unwrap(), &format!("./threads {mode}"), |_| ())
    }

    /// `line` must end by becoming the program.
    fn start(shop: Workshop, line: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {line} hang")]).current_dir(&shop.root).env_clear();
        prepare(&mut shell);
        let child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut hung = Self { shop, child };
        hung.signals_so_far();
        hung.await_states("SD");
        hung
    }

    /// It answers only while it runs.
    fn signals_so_far(&mut self) -> i32 {
        let mut count = [0; 4];
        self.child.stdin.as_mut().unwrap().write_all(b"?").unwrap();
        self.child.stdout.as_mut().unwrap().read_exact(&mut count).unwrap();
        i32::from_ne_bytes(count)
    }

    /// Waits until each thread is in one of these states.
    fn await_states(&self, states: &str) {
        let is_there = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("stat")).unwrap();
            states.contains(&stat.rsplit_once(") ").unwrap().1[..1])
        };
        let tasks = || fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let pause = || std::thread::sleep(Duration::from_millis(5));
        assert!(
            (0..10_000).any(|_| tasks().all(is_there) || (pause(), false).1),
            "never in {states}"
        );
    }

    fn stack(&self) -> Run {
        xunwind(["stack", "-p", &self.child.id().to_string()])
    }

    #[track_caller]
    fn assert_whole_and_running(&mut self, worker: &str) {
        let (found, warnings) = threads(self.stack());
        assert_all_whole(&found, worker);
        assert_eq!((found[0].tid, &*warnings), (self.child.id().into(), ""));
        self.signals_so_far();
    }

    fn signal(&self, name: &str) {
        let line = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }
}

impl Drop for Hung {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn build(flags: &str) -> Option<Workshop> {
    let shop = Workshop::default();
    shop.try_build("threads.c", "threads", &format!("-pthread {flags}")).ok()?;
    Some(shop)
}

/// Under Yama, only root may trace a process that is not its descendant.
pub fn may_trace() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or("0".into());
    scope.trim() == "0" || has_root()
}

fn has_root() -> bool {
    let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
    if !is_root {
        skip("it needs root");
    }
    is_root
}

#[test]
fn a_deadlock_shows_each_distinct_stack_once() {
    if may_trace() {
        let mut hung = Hung::new("wait");
        hung.assert_whole_and_running("end worker");
        hung.await_states("S");
        let text = hung.stack().succeeds().stdout;
        assert_holds(&text, &["Cause: deadlock: ", "\n3 threads ", "own_deadlock at threads.c:"]);
        assert_eq!(text.matches("waiting for a mutex that thread ").count(), 2, "{text}");
        assert_eq!(text.matches("own_idle").count(), 1, "{text}");
    }
}

#[test]
fn stacks_that_lead_elsewhere_are_followed() {
    if may_trace() {
        Hung::new("altstack").assert_whole_and_running("end handler raise worker");
        Hung::new("coroutine").assert_whole_and_running("end coroutine resume worker");
        Hung::new("deep")
            .assert_whole_and_running(&format!("end {}worker", "recurse ".repeat(20_000)));
    }
}

#[test]
fn a_stripped_program_that_was_deleted_keeps_its_frames() {
    if !may_trace() {
        return;
    }
    let depths = |hung: &Hung| {
        let depth = |thread: &Thread| (thread.frames.len(), thread.stop.clone());
        Vec::from_iter(threads(hung.stack().arg("--no-inline")).0.iter().map(depth))
    };
    let mut stripped = Hung::start(build("-s").unwrap(), "./threads wait", |_| ());
    fs::remove_file(stripped.shop.path("threads")).unwrap();
    assert_eq!(depths(&stripped), depths(&Hung::new("wait")));
    stripped.signals_so_far();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_process_is_read() {
    match build("-m32") {
        Some(shop) if may_trace() => {
            Hung::start(shop, "./threads altstack", |_| ())
                .assert_whole_and_running("end handler raise worker");
        }
        Some(_) => {}
        None => skip("cc cannot build 32-bit programs"),
    }
}

#[test]
fn a_process_in_its_own_namespaces_is_read_through_its_root() {
    let shop = build("").unwrap();
    if !has_programs(&["unshare"]) || !may_trace() {
        return;
    }
    if shop.try_run("unshare -rm true").is_none() {
        return skip("namespaces are not allowed");
    }
    // Outside, its path leads to another program.
    shop.write("inside/threads", shop.read("threads"));
    shop.try_build("threads.c", "inside/threads", "-pthread -O0").unwrap();
    let script = "mount -t tmpfs none inside && cp threads inside && exec inside/threads wait $0";
    let line = format!("unshare -rm sh -c '{script}'");
    Hung::start(shop, &line, |_| ()).assert_whole_and_running("end worker");
}

#[test]
fn a_thread_that_cannot_be_stopped_is_reported() {
    if may_trace() {
        let mut hung = Hung::new("vfork");
        let (found, warnings) = threads(hung.stack());
        assert_holds(&warnings, &[&format!("thread {} could not be stopped", found[6].tid)]);
        assert!("fork worker".starts_with(&found[6].own_functions()), "{found:#?}");
        assert!(found[..6].iter().all(|thread| thread.stop == "root"));
        hung.signals_so_far();
    }
}

#[test]
fn a_stopped_process_stays_stopped() {
    if may_trace() {
        let mut hung = Hung::new("wait");
        hung.signal("STOP");
        hung.await_states("T");
        assert_all_whole(&threads(hung.stack()).0, "end worker");
        hung.await_states("T");
        hung.signal("CONT");
        hung.signals_so_far();
    }
}

#[test]
fn no_signal_is_lost_even_if_we_are_killed() {
    if !may_trace() {
        return;
    }
    let mut hung = Hung::new("vfork");
    // The kernel drops signals once too many are pending, so the sender lets the program catch up.
    let flood = "n=0
        while [ ! -e enough ] && kill -s 34 $0; do
            n=$((n + 1))
            while [ $((n % 4096)) = 0 ] && [ ! -e enough ] &&
                grep -q '^ShdPnd:.*[1-9a-f]' /proc/$0/status; do :; done
        done
        echo $n";
    let mut sender = Command::new("sh");
    sender.args(["-c", flood, &hung.child.id().to_string()]).current_dir(&hung.shop.root);
    let sender = sender.stdout(Stdio::piped()).spawn().unwrap();
    for round in 0..6 {
        // The thread in `vfork` has the others held for long enough to be caught at it.
        let mut tracer =
            hung.stack().command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let status = format!("/proc/{}/status", hung.child.id());
        while tracer.try_wait().unwrap().is_none() {
            if round % 2 == 0 && fs::read_to_string(&status).unwrap().contains("tracing stop") {
                tracer.kill().unwrap();
            }
        }
    }
    hung.shop.write("enough", "");
    let sent = String::from_utf8(sender.wait_with_output().unwrap().stdout).unwrap();
    hung.await_states("SD");
    assert_eq!(hung.signals_so_far().to_string(), sent.trim());
}

#[test]
fn a_refusal_names_the_cure() {
    assert_holds(&xunwind(["stack", "-p", "4194305"]).exits_with(1).stderr, &["no such process"]);
    if has_root() {
        let hung = Hung::new("wait");
        let refused = as_nobody(&hung).exits_with(1).stderr;
        assert_holds(&refused, &["another user", "run this program as root"]);
    }
}

#[test]
fn a_deleted_library_is_unwound_without_privilege() {
    if !has_root()
        || fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope != b"0\n")
    {
        return;
    }
    let shop = build("-shared -fPIC").unwrap();
    shop.run("mv threads libthreads.so");
    shop.run("cc -o threads ./libthreads.so");
    fs::set_permissions(&shop.root, PermissionsExt::from_mode(0o755)).unwrap();
    let hung = Hung::start(shop, "./threads wait", |shell| _ = shell.uid(NOBODY).gid(NOBODY));
    let addresses = || {
        Vec::from_iter(threads(as_nobody(&hung).arg("--no-inline")).0.iter().map(Thread::addresses))
    };
    let before = addresses();
    fs::remove_file(hung.shop.path("libthreads.so")).unwrap();
    hung.await_states("S");
    assert_eq!(addresses(), before);
}

/// The checkout may be closed to that user, so it runs a copy with its built-in plugins.
fn as_nobody(hung: &Hung) -> Run {
    fs::set_permissions(&hung.shop.root, PermissionsExt::from_mode(0o755)).unwrap();
    let mut install = Command::new("install");
    assert!(install.arg(binary()).arg(&hung.shop.root).status().unwrap().success());
    let mut run = hung.stack();
    run.command = Command::new(hung.shop.path("xunwind"));
    run.command.args(["stack", "-p", &hung.child.id().to_string()]).env_clear();
    run.command.current_dir("/").uid(NOBODY).gid(NOBODY);
    run
}

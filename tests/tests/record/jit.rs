//! JIT code: whose names it gets, and that asking for them does no harm.

use crate::{Folder, wait_until};
use std::fs;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use xunwind_tests::product::workspace;
use xunwind_tests::{has_programs, skip};

/// The status with which `compiler` says that it cannot choose a pid.
const PID_REFUSED: i32 = 77;

fn with_compiler(folder: Option<Folder>) -> Option<Folder> {
    let folder = folder?;
    let mut cc = Command::new("cc");
    cc.arg(workspace().join("tests/programs/compiler.c")).args(["-O2", "-o"]);
    assert!(cc.arg(folder.path("compiler")).status().unwrap().success());
    Some(folder)
}

/// The distinct names of the JIT code that the thread of this name was sampled in.
fn jit_names(folder: &Folder, thread: &str) -> Vec<String> {
    let script = folder.call(&format!("script --comms {thread}")).run();
    let leaves = script.samples().into_iter().filter_map(|sample| sample.frames.into_iter().next());
    let in_jit_code =
        leaves.filter(|frame| frame.module.ends_with(".map") || frame.module.ends_with(".dump"));
    let mut names: Vec<_> = in_jit_code.map(|frame| frame.function).collect();
    names.sort();
    names.dedup();
    names
}

/// The path of that thread's perf map, which is removed at the end.
fn map_of(folder: &Folder, thread: &str) -> tempfile::TempPath {
    let pids = folder.call(&format!("script -F pid --comms {thread}")).succeeds().stdout;
    let path = format!("/tmp/perf-{}.map", pids.split_whitespace().next().unwrap());
    tempfile::TempPath::try_from_path(path).unwrap()
}

/// Lets the compiler go on once the recording has these names for its thread.
fn await_names(folder: &Folder, recorder: &mut Child, thread: &str, names: &[&str]) {
    wait_until(&format!("{thread} has {names:?}"), || {
        recorder.try_wait().unwrap().is_some() || jit_names(folder, thread) == names
    });
    _ = recorder.stdin.as_mut().unwrap().write_all(b"\n");
}

#[test]
fn a_map_from_before_or_after_its_process_is_used_only_beside_the_recording() {
    let Some(folder) = with_compiler(Folder::new()) else { return };
    let script = "map=/tmp/perf-$$.map; echo 10000000 100 earlier > $map; \
                  touch -d 2001-01-01 $map; exec ./compiler silent";
    let call = folder.call("record -N /bin/sh -c").arg(script);
    call.env("PATH", "/usr/bin:/bin").stdin("\n").succeeds();
    let map = map_of(&folder, "silent");
    assert_eq!(jit_names(&folder, "silent"), ["[unknown]"]);

    fs::write(&map, "10000000 100 later\n").unwrap();
    assert_eq!(jit_names(&folder, "silent"), ["[unknown]"]);

    fs::copy(&map, folder.0.path().join(map.file_name().unwrap())).unwrap();
    assert_eq!(jit_names(&folder, "silent"), ["later"]);
}

#[test]
fn a_process_that_still_runs_may_write_its_map_after_the_recording() {
    let Some(folder) = with_compiler(Folder::new()) else { return };
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "read line; exec ./compiler silent"]).current_dir(&folder.0).env_clear();
    let mut process = shell.stdin(Stdio::piped()).spawn().unwrap();
    let mut call = folder.call(&format!("record -qN -p {} /bin/cat", process.id())).command;
    let mut recorder = call.stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the recorder has started", || folder.path("perf.data").exists());
    process.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    wait_until("there are samples", || !jit_names(&folder, "silent").is_empty());
    assert!(recorder.wait().unwrap().success());

    let map = map_of(&folder, "silent");
    fs::write(&map, "10000000 100 on_request\n").unwrap();
    let names = jit_names(&folder, "silent");
    process.wait().unwrap();
    assert_eq!(names, ["on_request"]);
}

#[test]
fn processes_with_one_pid_have_their_own_names() {
    let Some(folder) = with_compiler(Folder::of_root()) else { return };
    let mut call = folder.call("record -qN ./compiler same-pid first second silent").command;
    let mut recorder = call.stdin(Stdio::piped()).spawn().unwrap();
    let expected = [("first", "first"), ("second", "second"), ("silent", "[unknown]")];
    for (thread, name) in expected {
        await_names(&folder, &mut recorder, thread, &[name]);
    }
    let status = recorder.wait().unwrap();
    let _map = map_of(&folder, "first");
    if status.code() == Some(PID_REFUSED) {
        return skip("clone3 cannot choose a pid here");
    }
    for (thread, name) in expected {
        assert_eq!(jit_names(&folder, thread), [name]);
    }
}

#[test]
fn a_jitdump_from_another_time_namespace_has_the_right_names() {
    let Some(folder) = with_compiler(Folder::of_root()) else { return };
    if !Command::new("unshare").args(["-T", "true"]).status().is_ok_and(|status| status.success()) {
        return skip("time namespaces cannot be made here");
    }
    for offset in ["1000", "-1"] {
        _ = fs::remove_file(folder.path("perf.data"));
        let words =
            format!("record -qN unshare -fT --monotonic={offset} ./compiler jitdump one two");
        let mut call = folder.call(&words).env("PATH", "/usr/bin:/bin").command;
        let mut recorder = call.stdin(Stdio::piped()).spawn().unwrap();
        await_names(&folder, &mut recorder, "two", &["two"]);
        assert!(recorder.wait().unwrap().success());
        assert_eq!([jit_names(&folder, "one"), jit_names(&folder, "two")], [["one"], ["two"]]);
    }
}

#[test]
fn node_prints_no_log_and_names_its_code_in_a_folder_that_it_cannot_write() {
    let Some(folder) = Folder::new().filter(|_| has_programs(&["node"])) else { return };
    let release = Command::new("node").args(["-p", "parseInt(process.versions.node)"]).output();
    let release: u32 = String::from_utf8(release.unwrap().stdout).unwrap().trim().parse().unwrap();
    let program = "function hot() { for (let i = 0; i < 3e8; i++); } hot(); console.log('ok')";
    if release > 22 {
        return skip("this Node.js logs whenever it names its code");
    }
    // Not even root can make a file in /proc.
    let call = folder.call("record -qN --jit /bin/sh -c").arg("cd /proc && node -e \"$0\"");
    let recorded = call.arg(program).env("PATH", std::env::var_os("PATH").unwrap()).succeeds();
    let _map = map_of(&folder, "node");
    assert_eq!(recorded.stdout, "ok\n");
    assert!(folder.stacks("").weight(&["hot"]) > 0.0);
}

//! Python's and Java's own frames, from programs that were started with no flags.

use crate::Folder;
use serde_json::Value;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use xunwind_tests::has_programs;
use xunwind_tests::languages::{PYTHON, Source};

const PYTHON_FUNCTIONS: [&str; 10] = [
    "spin",
    "left",
    "left_leaf",
    "right",
    "right_leaf",
    "first",
    "second",
    "fresh",
    "fresh_one",
    "fresh_two",
];

fn samples(folder: &Folder) -> Vec<Value> {
    let printed = folder.call("script --format jsonl -F +srcline,+pid").succeeds().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn with_python(folder: Option<Folder>) -> Option<Folder> {
    let folder = folder.filter(|_| has_programs(&[PYTHON]))?;
    fs::copy(Source::new("interpreted.py").path, folder.path("interpreted.py")).unwrap();
    Some(folder)
}

/// Both the process and the thread of its forked child must have every leaf.
#[track_caller]
fn assert_python_stacks(folder: &Folder) {
    let (source, mut leaves) = (Source::new("interpreted.py"), std::collections::BTreeSet::new());
    for sample in &samples(folder) {
        let calls = source.checked_calls(sample, &PYTHON_FUNCTIONS);
        if sample["incomplete"] == false && !calls.is_empty() {
            assert_eq!(calls.last(), Some(&"spin"), "{sample}");
        }
        match calls[..] {
            ["fresh_one", _, caller, ..] => assert_eq!(caller, "first", "{sample}"),
            ["fresh_two", _, caller, ..] => assert_eq!(caller, "second", "{sample}"),
            ["left_leaf", _, ..] => assert!(sample.to_string().contains("qsort"), "{sample}"),
            _ => {}
        }
        let leaf =
            calls.first().filter(|name| name.ends_with("_leaf") || name.starts_with("fresh_"));
        leaves.extend(leaf.map(|name| (sample["pid"].as_u64(), name.to_string())));
    }
    assert_eq!(leaves.len(), 2 * 4, "{leaves:?}");
}

#[test]
fn python_s_frames_are_copied_at_each_sample_and_reach_every_view() {
    let Some(folder) = with_python(Folder::of_root()) else { return };
    folder.call(&format!("record -N {PYTHON} interpreted.py spin /bin/true")).succeeds();
    assert_python_stacks(&folder);
    let folded = folder.call("fold").succeeds().stdout;
    assert!(folded.contains(";spin;right;right_leaf "), "{folded}");
    let annotated = folder.call("annotate spin").succeeds().stdout;
    assert!(annotated.contains("list(right())  # spin calls right"), "{annotated}");
    let leaf = folder.json("annotate right_leaf");
    assert!(leaf["self"].as_u64() > leaf["callees"].as_u64(), "{leaf:#}");

    assert!(!folder.call("inject -o injected.data").succeeds().stderr.contains("stack dumps"));
    assert_eq!(folder.call("fold injected.data").succeeds().stdout, folded);
    if has_programs(&["perf"]) {
        let mut perf = Command::new("perf");
        let output = perf.args(["script", "-F", "pid"]).current_dir(&folder.0).output().unwrap();
        let count = output.stdout.iter().filter(|&&byte| byte == b'\n').count();
        assert_eq!(count, samples(&folder).len(), "{output:?}");
    }
}

#[test]
fn an_ordinary_user_gets_python_s_frames_and_the_next_program_runs_untraced() {
    let Some(folder) = with_python(Folder::new()) else { return };
    let words =
        format!("record -N {PYTHON} interpreted.py spin /bin/grep TracerPid /proc/self/status");
    assert_eq!(folder.call_as_user(&words).succeeds().stdout, "TracerPid:\t0\n");
    assert_python_stacks(&folder);
}

#[test]
fn a_traced_python_keeps_its_signals_and_a_set_uid_program_its_privileges() {
    let Some(folder) = with_python(Folder::of_root()) else { return };
    fs::copy("/usr/bin/id", folder.path("id")).unwrap();
    fs::set_permissions(folder.path("id"), fs::Permissions::from_mode(0o4755)).unwrap();
    let script = "import os, signal, time\n\
                  seen = []\n\
                  signal.signal(signal.SIGURG, lambda *_: seen.append(1))\n\
                  while time.process_time() < 0.4: pass\n\
                  os.kill(os.getpid(), signal.SIGURG)\n\
                  print(len(seen), flush=True)\n\
                  os.execv('id', ['id', '-u'])";
    let call =
        |words: &str| folder.call_as_user(&format!("record -N {words}{PYTHON} -c")).arg(script);
    // A first event that is no clock has nothing traced. The folder may not allow set-uid programs.
    let untraced = call("-e page-faults ").succeeds().stdout;
    assert_eq!(call("").succeeds().stdout, untraced);
    assert!(
        untraced.starts_with("1\n")
            && folder.call("script").succeeds().stdout.contains("([Python])")
    );
}

#[test]
fn a_wait_has_python_s_frames() {
    let Some(folder) = with_python(Folder::new()) else { return };
    let script =
        "import time\ndef nap(): time.sleep(0.4)\nwhile time.process_time() < 0.2: pass\nnap()";
    folder.call_as_user(&format!("record -N --wall {PYTHON} -c")).arg(script).succeeds();
    assert!(folder.stacks("").weight(&["nap"]) > 0.0);
}

#[test]
fn java_s_frames_are_interpreted_compiled_and_inlined() {
    let Some(folder) = Folder::new().filter(|_| has_programs(&["java", "javac"])) else { return };
    let source = Source::new("Compiled.java");
    assert!(
        Command::new("javac")
            .arg("-d")
            .arg(folder.0.path())
            .arg(&source.path)
            .status()
            .unwrap()
            .success()
    );
    let functions = ["spin", "outer", "inlined", "leaf", "other"];
    for (flags, has_inlined_leaf) in [
        ("-Xint", false),
        ("-Xmixed", false),
        ("-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints", true),
    ] {
        folder
            .call(&format!("record -N java {flags} Compiled spin"))
            .env("PATH", std::env::var_os("PATH").unwrap())
            .succeeds();
        let (mut whole, mut short, mut inlined_leaves) = (0, 0, 0);
        for sample in &samples(&folder) {
            let calls = source.checked_calls(sample, &functions);
            if !calls.is_empty() && sample["incomplete"] == false {
                assert_eq!(calls.last(), Some(&"spin"), "{sample}");
                whole += 1;
            }
            short += usize::from(!calls.is_empty() && sample["incomplete"] == true);
            let leaf = &sample["frames"][0];
            inlined_leaves += usize::from(leaf["dso"] == "[Java]" && leaf["inlined"] == true);
        }
        assert!(whole > 20 * short && whole > 0, "{flags}: {whole} whole and {short} short");
        assert_eq!(inlined_leaves > 0, has_inlined_leaf, "{flags}");
    }
}

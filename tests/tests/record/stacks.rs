//! Deep stacks, waits and events.

use crate::{Folder, Stacks};
use std::process::Command;
use xunwind_tests::product::workspace;
use xunwind_tests::{Outcome, has_programs, skip};

const CUT: &str = "[incomplete: dump-exhausted]";

#[track_caller]
fn assert_right(stacks: &Stacks) {
    assert_eq!(
        stacks.weight(&["left", "right_leaf"]) + stacks.weight(&["right", "left_leaf"]),
        0.0
    );
}

#[track_caller]
fn assert_whole_and_right(stacks: &Stacks) {
    assert_right(stacks);
    stacks.assert_share(&["main", "left", "left_leaf"], 0.02);
    stacks.assert_share(&["main"], 0.97);
}

/// Goes by the closing line of a recording of deep stacks. It gives these cures only where the kernel
/// refuses even a trivial program.
fn lacks_bpf(line: &str) -> bool {
    let lacks = ["CAP_BPF", "takes BPF", "locked memory"].iter().any(|cure| line.contains(cure));
    if lacks {
        skip(line.trim());
    }
    lacks
}

#[test]
fn root_gets_whole_stacks_far_past_the_kernel_s_dump() {
    let Some(folder) = Folder::of_root() else { return };
    let line = folder.call("record -e cpu-clock -F 499 ./app deep 300").succeeds().stderr;
    if lacks_bpf(&line) {
        return;
    }
    let stacks = folder.stacks("");
    assert_whole_and_right(&stacks);
    // Nearly all of this leaf's time is the kernel's.
    stacks.assert_share(&["main", "right", "right_leaf", "vfs_read"], 0.02);

    // A few holes are crossed from the first sample on, and more once the stack's top is known.
    folder.call("record -e cpu-clock ./app hole 100").succeeds();
    assert_whole_and_right(&folder.stacks(""));
    let stacks = folder.stacks_after_warm_up("record -e cpu-clock ./app hole 1500", &["left_leaf"]);
    assert_whole_and_right(&stacks);
}

#[test]
fn a_stack_that_is_larger_than_the_ring_is_cut_and_its_sample_is_kept() {
    let Some(folder) = Folder::of_root() else { return };
    let line = folder.call("record -e cpu-clock -F 49 -m 2M ./app deep 2500").succeeds().stderr;
    assert!(!line.contains("were lost"), "{line}");
    // Samples on the way down may fit, and chance decides how many those are.
    let stacks = folder.stacks("");
    assert!(stacks.weight(&[CUT, "descend"]) > 0.0);
    assert!(stacks.weight(&["main", "left_leaf"]) + stacks.weight(&["main", "right_leaf"]) <= 0.0);
}

#[test]
fn a_thread_s_frames_are_not_cut_at_the_root_of_a_coroutine_within_its_stack() {
    let Some(folder) = Folder::of_root() else { return };
    folder.call("record -e cpu-clock -F 4000 ./app coroutine").succeeds();
    let stacks = folder.stacks("");
    stacks.assert_share(&["main", "after_coroutine", "count_up"], 0.1);
    assert!(stacks.weight(&[CUT, "after_coroutine"]) <= 0.0);
}

#[test]
fn a_page_that_cannot_be_copied_is_crossed_while_it_does_not_change() {
    let Some(folder) = Folder::of_root() else { return };
    if lacks_bpf(&folder.call("record ./app deep 300").succeeds().stderr) {
        return;
    }
    // The page must be read before a sample and after it.
    let stacks = folder.stacks_after_warm_up("record ./app absent", &["past_absent_page"]);
    stacks.assert_share(&["on_shared_stack", "past_absent_page"], 0.9);
}

#[test]
fn a_new_thread_s_first_samples_are_whole_at_any_usual_depth() {
    let Some(folder) = Folder::of_root() else { return };
    let line = folder.call("record -e cpu-clock -F 499 ./app threads 700").succeeds().stderr;
    if !lacks_bpf(&line) {
        let stacks = folder.stacks("");
        let (whole, all) = (stacks.weight(&["brief", "left_leaf"]), stacks.weight(&["left_leaf"]));
        assert!(all > 0.0 && whole >= 0.97 * all, "{whole} of {all}");
    }
}

#[test]
fn root_follows_go_s_system_stack_back_to_its_goroutine() {
    let Some(folder) = Folder::of_root().filter(|_| has_programs(&["go"])) else { return };
    if lacks_bpf(&folder.call("record ./app deep 300").succeeds().stderr) {
        return;
    }
    let mut go = Command::new("go");
    go.args(["build", "-ldflags=-s -w", "-o"]).arg(folder.path("collected"));
    assert!(go.arg(workspace().join("tests/programs/collected.go")).status().unwrap().success());
    folder.call("record ./collected").succeeds();
    let stacks = folder.stacks("");
    for (callee, caller) in [
        ("runtime.gcBgMarkWorker.func2", "runtime.gcBgMarkWorker"),
        ("runtime.copystack", "runtime.goexit"),
    ] {
        let (whole, all) = (stacks.weight(&[callee, caller]), stacks.weight(&[callee]));
        assert!(all > 0.0 && whole >= 0.7 * all, "{callee}: {whole} of {all}");
    }
}

#[test]
fn jit_code_without_a_frame_is_unwound_by_what_its_process_has() {
    let Some(folder) = Folder::new() else { return };
    let stacks = folder.stacks_after_warm_up("record ./app jit", &["compiled_function"]);
    assert!(stacks.weight(&["main", "compiled_function"]) > 0.0, "{stacks:?}");
}

#[test]
fn an_ordinary_user_gets_64_kib_and_is_told_what_gives_more() {
    let Some(folder) = Folder::new() else { return };
    folder.call_as_user("record ./app deep 40").succeeds();
    assert_whole_and_right(&folder.stacks(""));

    let line = folder.call_as_user("record ./app deep 300").succeeds().stderr;
    assert!(line.contains("were cut: as root"), "{line}");
    let stacks = folder.stacks("");
    stacks.assert_share(&[CUT, "descend"], 0.5);
    assert_eq!(stacks.weight(&[CUT, "main"]), 0.0);
    assert!(folder.call("doctor").succeeds().stdout.contains("as root, `xunwind record`"));
}

/// The program has printed its own measure of each call.
#[track_caller]
fn assert_wall_times(folder: &Folder, recorded: &Outcome, names: &[&str]) {
    let stacks = folder.stacks("");
    let times = recorded.stdout.lines().filter_map(|line| line.split_once(' '));
    let times: Vec<(&str, f64)> = times.map(|(name, time)| (name, time.parse().unwrap())).collect();
    for name in names {
        let (_, measured) = times.iter().find(|(other, _)| other == name).unwrap();
        let ratio = stacks.weight(&["main", name]) / measured;
        assert!((0.9..1.1).contains(&ratio), "{name} has {ratio} of its time in {stacks:?}");
    }
    let all: f64 = times.iter().map(|(_, time)| time).sum();
    assert!(stacks.weight(&["never_woken"]) > 0.5 * all, "{stacks:?}");
}

#[test]
fn wall_time_agrees_with_the_program_s_own_clock() {
    let Some(folder) = Folder::of_root() else { return };
    let recorded = folder.call("record --wall ./app waits").succeeds();
    assert_wall_times(&folder, &recorded, &["asleep", "on_lock", "on_cpu"]);
}

#[test]
fn an_ordinary_user_gets_the_stacks_of_long_waits() {
    let Some(folder) = Folder::new() else { return };
    let recorded = folder.call_as_user("record --wall ./app waits").succeeds();
    // A busy machine may keep the recorder from looking during the shorter waits.
    let stacks = folder.stacks("");
    assert!(stacks.weight(&["never_woken"]) >= 0.5e9, "{stacks:?} {}", recorded.stderr);
    assert_eq!(
        stacks.weight(&["never_woken", "main"]) + stacks.weight(&["asleep", "on_lock"]),
        0.0
    );
}

#[test]
fn a_count_makes_each_sample_stand_for_that_many_events() {
    let Some(folder) = Folder::new() else { return };
    let samples = |count: u64| {
        folder.call(&format!("record -e faults -c {count} ./app faults 1000")).succeeds();
        let samples = folder.call("script -F period").succeeds().stdout;
        assert!(samples.split_whitespace().all(|period| period == count.to_string()));
        samples.split_whitespace().count()
    };
    let (often, seldom) = (samples(10), samples(40));
    assert!(often > 2 * seldom && seldom > 0, "{often} {seldom}");
}

#[test]
fn a_tracepoint_has_its_fields_and_its_stack() {
    let Some(folder) = Folder::of_root() else { return };
    let recorded = folder.call("record -e sched:sched_process_fork ./app family").run();
    if recorded.stderr.contains("/sys/kernel/tracing") {
        return skip("there is no tracefs");
    }
    let samples = folder.call("script").succeeds().samples();
    assert_eq!(samples.len(), 2);
    assert!(samples[0].heading.contains("sched:sched_process_fork: comm=app"), "{samples:?}");
    assert!(samples[0].functions().contains(&"main"));
}

#[test]
fn samples_that_find_no_room_are_counted_and_no_mapping_goes_with_them() {
    let Some(folder) = Folder::new() else { return };
    // With the recorder stopped, the smallest ring is full at once.
    let script = "kill -STOP $PPID; ./app spin 100; kill -CONT $PPID; ./app spin 100";
    let recorded = folder.call("record -m 128K /bin/sh -c").arg(script).succeeds();
    assert!(recorded.stderr.contains("samples were lost"), "{}", recorded.stderr);
    let read = folder.call("fold").succeeds();
    assert!(read.stderr.contains("dropped") || read.stderr.contains("lost"), "{}", read.stderr);
    assert!(read.stdout.contains(";main;first_build") && !read.stdout.contains("not-mapped"));
}

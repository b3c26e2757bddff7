//! Single waits, and who ended them.

use crate::{Folder, wait_until};
use serde_json::Value;
use std::io::Write;
use std::process::{Command, Stdio};
use xunwind_tests::skip;

/// `None` if the kernel cannot tell the wakers.
fn folder() -> Option<Folder> {
    let folder = Folder::of_root()?;
    let trial = folder.call("record -o /dev/null -e sched:sched_waking /bin/true").run();
    if trial.code != 0 {
        skip(trial.stderr.trim());
        return None;
    }
    folder.build_from("stalls.c", "-O1 -g");
    Some(folder)
}

fn has(frames: &Value, function: &str) -> bool {
    frames.as_array().unwrap().iter().any(|frame| frame["sym"] == function)
}

fn longest(folder: &Folder, flags: &str) -> Value {
    folder.json(format!("stalls {flags}").trim())["stalls"][0].clone()
}

#[test]
fn an_event_loops_stalls_come_before_its_waits_for_work() {
    let Some(folder) = folder() else { return };
    folder.call("record --wall ./app loop").succeeds();
    let wait = longest(&folder, "--metric waiting");
    assert!(
        has(&wait["frames"], "insert") && has(&wait["waker"]["frames"], "save_table"),
        "{wait:#}"
    );
    assert!(wait["frames"][0]["sym"].as_str().unwrap().contains("futex"), "{wait:#}");
    assert!(wait["waker"]["kind"] == "thread" && wait["waker"]["tid"] != wait["tid"], "{wait:#}");
    let stretch = longest(&folder, "--metric cpu");
    assert!(stretch["kind"] == "running" && has(&stretch["frames"], "compact"), "{stretch:#}");
    assert!(stretch["duration_ns"].as_u64().unwrap() >= 199_000_000, "{stretch:#}");
    assert!(has(&longest(&folder, "--show-idle")["frames"], "await_work"));
    assert_eq!(longest(&folder, "--show-idle --focus poll")["waker"]["kind"], "timer");

    let chosen = format!("--tid {} --time {}", wait["tid"], wait["time"].as_str().unwrap());
    folder.stacks(&chosen).assert_share(&["insert"], 0.99);
    let (plain, joined) = (folder.all_weights(""), folder.all_weights("--wakers"));
    let holder = ["insert", "[woken by app]", "save_table"];
    assert!(joined.weight(&holder) >= wait["duration_ns"].as_f64().unwrap());
    assert_eq!((plain.weight(&[]), plain.weight(&holder)), (joined.weight(&[]), 0.0));
    assert_eq!(folder.all_weights("--metric waiting").weight(&["schedule"]), 0.0);
    assert!(folder.all_weights("--show-scheduler").weight(&["insert", "schedule"]) > 0.0);

    let report = folder.call("report").succeeds().stdout;
    let (busy, idle) = report.split_once("Threads that only idled").unwrap();
    assert!(!busy.contains("pause") && idle.contains("pause"), "{report}");
    let text = folder.call("script --focus insert").succeeds().stdout;
    assert!(text.contains("context-switches: waiting ") && !text.contains("wakers"), "{text}");
}

#[test]
fn a_process_that_is_not_recorded_is_named_so_and_leaves_no_frame() {
    let Some(folder) = folder() else { return };
    let mut reader = Command::new(folder.path("app"));
    let mut reader = reader.arg("read").env_clear().stdin(Stdio::piped()).spawn().unwrap();
    let mut recorder =
        folder.call(&format!("record -q --wall -p {}", reader.id())).command.spawn().unwrap();
    wait_until("the wait is in the file", || folder.call("fold").run().stdout.contains("read"));
    reader.stdin.take().unwrap().write_all(b"x").unwrap();
    assert!(reader.wait().unwrap().success() && recorder.wait().unwrap().success());
    let waker = &longest(&folder, "--show-idle --metric waiting")["waker"];
    assert_eq!((&waker["kind"], &waker["pid"]), (&"unrecorded".into(), &std::process::id().into()));
    let wakeups = folder.json("script -e wakers");
    let frames =
        wakeups.as_array().unwrap().iter().flat_map(|sample| sample["frames"].as_array().unwrap());
    assert!(frames.clone().count() > 0 && frames.into_iter().all(|frame| frame["kernel"] == true));
}

#[test]
fn wakers_are_found_in_a_pid_namespace() {
    let Some(folder) = folder() else { return };
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc"]).env_clear().current_dir(&folder.0);
    if !Command::new("unshare")
        .args(unshare.get_args())
        .arg("true")
        .status()
        .is_ok_and(|status| status.success())
    {
        return skip("it needs unshare and a pid namespace");
    }
    unshare.arg(xunwind_tests::product::binary()).args("record -q -N --wall ./app loop".split(' '));
    assert!(unshare.status().unwrap().success());
    let wait = longest(&folder, "--metric waiting");
    assert!(has(&wait["waker"]["frames"], "save_table"), "{wait:#}");
}

#[test]
fn a_wait_that_an_exit_ends_has_its_waker_in_every_file_that_it_spans() {
    let Some(folder) = folder() else { return };
    folder.call("record --wall --switch-output 1B ./app join 1500").succeeds();
    let wait = longest(&folder, ". --show-idle --metric waiting --focus join_between_work");
    assert!(wait["waker"]["kind"] == "thread" && wait["waker"]["tid"] != wait["tid"], "{wait:#}");
    let woken = folder.all_weights(". --wakers").weight(&["join_between_work", "[woken by app]"]);
    assert!(woken >= wait["duration_ns"].as_f64().unwrap() && woken > 1.4e9, "{woken}");

    // No stretch of running leads across the time that was left out.
    let end = wait["time"].as_str().unwrap().split_once(',').unwrap().1;
    let chosen = folder.call("stalls . --metric cpu --format json");
    let chosen = chosen.option("--time", format!("+0,+0.3 {end},")).succeeds().stdout;
    let stretches = serde_json::from_str::<Value>(&chosen).unwrap()["stalls"].clone();
    let lengths = stretches.as_array().unwrap().iter().map(|stall| stall["duration_ns"].as_f64());
    let lengths = Vec::from_iter(lengths.flatten().filter(|&length| length > 1e8));
    assert!(lengths.len() == 2 && lengths[0] < 1.5e9, "{stretches:#}");
}

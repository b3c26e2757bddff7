//! Time off the CPU, from samples of context switches and the switch records.

use crate::exports::{Pprof, parse_folded};
use crate::{Saved, Scene, items};
use xunwind_tests::perf_data::field;
use xunwind_tests::{Event, Sample};

const SECOND: u64 = 1_000_000_000;
pub const SWITCH: u32 = 14;
const SWITCH_CPU_WIDE: u32 = 15;
pub const IN: u16 = 0;
pub const BLOCKED: u16 = 0x2000;
const PREEMPTED: u16 = 0x6000;

/// A clock, and the samples of context switches.
fn recording() -> Scene {
    const CONTEXT_SWITCH: u64 = 1 << 26;
    let clock = Event::frame_pointer().sampling(field::IDENTIFIER);
    let mut scene = Scene::of(clock.clone());
    let (name, flags) = ("context-switches".into(), clock.flags | CONTEXT_SWITCH);
    scene.recording.event(Event { name, config: 3, ids: vec![2], flags, ..clock });
    scene
}

pub fn switch(scene: &mut Scene, kind: u32, tid: u32, misc: u16, seconds: u64) {
    let mut body = scene.recording.bytes();
    if kind == SWITCH_CPU_WIDE {
        body.u32(99).u32(99);
    }
    scene.recording.at(seconds * SECOND).kernel_record(kind, misc, 1, tid, &mut body);
}

/// The thread leaves the CPU in `stack`.
fn leave(scene: &mut Scene, kind: u32, tid: u32, stack: &str, misc: u16, seconds: u64) {
    scene.recording.at(0);
    let sample = Sample { event: 1, tid, time: seconds * SECOND - 1, ..scene.next(stack, 1) };
    scene.recording.sample(&sample);
    switch(scene, kind, tid, misc, seconds);
}

/// One thread works, sleeps and is preempted. The other blocks for good.
pub fn saved(kind: u32) -> Saved {
    let mut scene = recording();
    scene.add(1, "main;work", SECOND);
    for (stack, misc, from, to) in
        [("main;sleep", BLOCKED, 2, 12), ("main;work", PREEMPTED, 13, 15)]
    {
        leave(&mut scene, kind, 1, stack, misc, from);
        switch(&mut scene, kind, 1, IN, to);
    }
    leave(&mut scene, kind, 2, "lock", BLOCKED, 16);
    scene.recording.at(20 * SECOND).exit(1, 1);
    scene.save()
}

fn seconds(saved: &Saved, flags: &str) -> String {
    let folded = parse_folded(&saved.text(&format!("fold {flags}")));
    let lines =
        folded.iter().map(|(stack, weight)| format!("{stack} {}", (weight + SECOND / 2) / SECOND));
    lines.collect::<Vec<_>>().join(", ")
}

#[test]
fn a_switch_weighs_the_time_off_the_cpu() {
    for saved in [SWITCH, SWITCH_CPU_WIDE].map(saved) {
        assert_eq!(seconds(&saved, ""), "app;main;sleep 10, app;main;work 3, worker;lock 4");
        assert_eq!(seconds(&saved, "--metric cpu"), "app;main;work 1");
        assert_eq!(seconds(&saved, "--metric waiting"), "app;main;sleep 10, worker;lock 4");
        assert_eq!(seconds(&saved, "--metric preempted"), "app;main;work 2");
        assert_eq!(seconds(&saved, "-e context-switches"), seconds(&saved, "--metric off-cpu"));
        assert_eq!(seconds(&saved, "--time 9,14"), "app;main;sleep 3, app;main;work 1");
    }
    let report = saved(SWITCH).text("report");
    let (busy, idle) = report.split_once("Threads that only idled (1)").unwrap();
    assert!(busy.contains("wall: 13.00 s") && !busy.contains("lock") && idle.contains("lock"));
    let rows = &saved(SWITCH).json("report --format json")["rows"];
    assert_eq!((&rows[1]["function"], &rows[1]["idle_self"]), (&"work".into(), &0.into()));
    let outcome = saved(SWITCH).call("report --show-idle").succeeds();
    let heading = "wall: 17.00 s in 4 samples\n5.9% running, 82.4% waiting, 11.8% preempted";
    assert!(outcome.stdout.starts_with(heading) && outcome.stderr.is_empty(), "{outcome:?}");
    let pprof = Pprof::read(&saved(SWITCH).bytes("export --format pprof"));
    assert!(
        ["state", "waiting", "nanoseconds"]
            .iter()
            .all(|text| pprof.strings.contains(&text.to_string()))
    );
}

#[test]
fn a_program_that_only_waits_has_a_wall_time_and_one_without_switches_says_so() {
    let mut scene = recording();
    leave(&mut scene, SWITCH, 1, "sleep", BLOCKED, 1);
    switch(&mut scene, SWITCH, 1, IN, 3);
    assert_eq!(seconds(&scene.save(), "--metric wall"), "app;sleep 2");
    let said =
        Scene::new().add(1, "a", 1).save().call("fold --metric waiting").exits_with(1).stderr;
    assert!(said.contains("record --wall"), "{said}");
}

#[test]
fn firefox_counts_no_cpu_use_for_a_wait() {
    let profile = saved(SWITCH).json("export --format firefox");
    assert_eq!(
        profile["threads"][0]["samples"]["threadCPUDelta"],
        serde_json::json!([1_000_000, 0, 0])
    );
}

#[test]
fn perfs_off_cpu_totals_stay_within_the_recording() {
    let event = Event { name: "offcpu-time".into(), config: 10, ..Event::frame_pointer() };
    let mut scene = Scene::of(event);
    let total = Sample { time: 0xffff_ffff_0000_0001, ..scene.next("lock", 500) };
    scene.add(1, "sleep", 2000).recording.sample(&total);
    let profile = scene.save().json("export --format firefox");
    let samples = &profile["threads"][0]["samples"];
    assert_eq!(samples["threadCPUDelta"], serde_json::json!([0, 0]));
    assert!(items(&samples["timeDeltas"]).all(|delta| delta.as_f64().unwrap() < 1.0), "{samples}");
}

#[test]
fn stalls_are_single_waits_and_the_stretches_between_them() {
    let listed = |flags: &str| {
        let found = saved(SWITCH).json(&format!("stalls --format json {flags}"));
        let describe = |stall: &serde_json::Value| {
            let seconds = (stall["duration_ns"].as_u64().unwrap() + SECOND / 2) / SECOND;
            format!("{} {} {seconds}", stall["kind"], stall["frames"][0]["sym"]).replace('"', "")
        };
        items(&found["stalls"]).map(describe).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(listed("--metric off-cpu"), "waiting sleep 10, preempted work 2");
    assert_eq!(listed("--show-idle -n 2"), "waiting sleep 10, waiting lock 4");
    assert_eq!(listed("--time 9,14 --ignore work"), "waiting sleep 3");
    let waits = saved(SWITCH).json("script --format json -e context-switches");
    assert_eq!(
        (&waits[0]["state"], &waits[0]["wait_ns"]),
        (&"waiting".into(), &(10 * SECOND).into())
    );
    let said = Scene::new().add(1, "a", 1).save().call("stalls").exits_with(1).stderr;
    assert!(said.contains("record --wall"), "{said}");
}

//! Weight that the recorder counted but could not sample.

use crate::exports::parse_folded;
use crate::wall_time::{BLOCKED, IN, SWITCH, switch};
use crate::{Saved, Scene, lines};
use serde_json::json;
use xunwind_tests::perf_data::{field, kind};
use xunwind_tests::{Event, Mapping, Sample};

const SECOND: u64 = 1_000_000_000;
/// Stop reasons, as files hold them.
const ROOT: u16 = 1;
const THROTTLED: u16 = 129;
const LOST: u16 = 130;
const WAIT: u16 = 133;

/// An event as `xunwind record` writes it.
fn own_event() -> Event {
    let regs_user = u64::from(u32::from_be_bytes(*b"XUNW")) << 32 | 1;
    Event { regs_user, stack_user: 8192, ..Event::frame_pointer().sampling(field::IDENTIFIER) }
}

fn add(scene: &mut Scene, sample: &Sample, stop: u16) {
    let mut body = scene.recording.bytes();
    body.u64s(&[sample.event as u64 + 1, sample.ip]).u32(sample.pid).u32(sample.tid);
    body.u64s(&[sample.time, sample.period, sample.callchain.len() as u64]).u64s(&sample.callchain);
    let mode = if sample.in_kernel { 1 } else { 2 };
    scene.recording.record(kind::SAMPLE, mode | stop << 3, &body.bytes);
}

fn recording(sampled: u64, throttled: u64, lost: u64) -> Saved {
    let mut scene = Scene::of(own_event());
    let sample = scene.next("main;work", sampled);
    add(&mut scene, &sample, ROOT);
    for (period, stop) in [(throttled, THROTTLED), (lost, LOST)] {
        add(&mut scene, &Sample { period, ..Sample::new(1, 2 * SECOND, 0) }, stop);
    }
    scene.save()
}

#[test]
fn every_output_has_a_root_and_a_leaf_that_names_the_cause() {
    let saved = recording(300, 600, 100);
    let unsampled =
        "app;[unsampled];[unsampled: lost] 100\napp;[unsampled];[unsampled: throttled] 600\n";
    assert_eq!(saved.text("fold"), format!("{unsampled}app;main;work 300\n"));
    assert!(saved.text("fold --own-code").contains(unsampled));
    assert!(saved.text("fold --max-stack 1").contains("app;[unsampled: throttled] 600"));
    for words in [
        "report",
        "report --own-code",
        "flamegraph",
        "script",
        "script --format jsonl",
        "diff perf.data perf.data -n 0",
    ] {
        let text = saved.text(words);
        assert!(text.contains("[unsampled: throttled]"), "{words}: {text}");
    }
    for format in ["pprof", "firefox"] {
        let bytes = saved.bytes(&format!("export --format {format}"));
        let mut plain = Vec::new();
        let unzipped = std::io::copy(&mut flate2::read::GzDecoder::new(&bytes[..]), &mut plain);
        let text = String::from_utf8_lossy(if unzipped.is_ok() { &plain } else { &bytes });
        assert!(text.contains("[unsampled: throttled]"), "{format}");
    }
    saved.text("inject -o injected.data");
    assert_eq!(saved.text("fold injected.data"), saved.text("fold"));
}

#[test]
fn a_view_warns_once_of_more_than_a_hundredth() {
    let warnings = recording(300, 600, 100).call("report").succeeds().stderr;
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    assert!(warnings.contains("70.0% of the weight") && warnings.contains("throttled"));
    assert_eq!(recording(990, 6, 4).call("report").succeeds().stderr, "");
}

#[test]
fn annotate_and_types_look_for_no_code_in_it() {
    let saved = recording(300, 600, 100);
    assert_eq!(saved.json("annotate --format json")["function"], "work");
    let types = saved.call("types --by-instruction --format json").succeeds();
    let row = types.stdout.lines().find(|line| line.contains("[unsampled]")).unwrap();
    assert!(row.contains(r#""reason":"unsampled""#) && row.contains(r#""weight":700"#), "{row}");
    assert!(!types.stderr.contains("for [unsampled]"), "{}", types.stderr);
}

#[test]
fn doctor_lists_it_by_cause_and_apart_from_the_stacks() {
    let saved = recording(300, 600, 100);
    let diagnosis = saved.json("doctor --format json");
    let counts = ["samples", "complete", "as_recorded", "unsampled_samples"];
    assert_eq!(counts.map(|key| diagnosis[key].as_u64().unwrap()), [3, 1, 0, 2]);
    assert_eq!(diagnosis["complete_share"], json!(1.0));
    assert_eq!(lines(&diagnosis["unsampled"], &["cause", "share"]), ["throttled 0.6", "lost 0.1"]);
    assert!(!diagnosis["modules"].to_string().contains("unsampled"));
    let text = saved.text("doctor");
    assert!(text.contains("60.0% of the weight") && text.contains("perf_event_max_sample_rate"));
}

#[test]
fn a_wait_without_a_stack_weighs_as_much_as_it_lasted() {
    const CONTEXT_SWITCH: u64 = 1 << 26;
    let mut scene = Scene::of(own_event());
    let (name, flags) = ("context-switches".into(), own_event().flags | CONTEXT_SWITCH);
    scene.recording.event(Event { name, config: 3, ids: vec![2], flags, ..own_event() });
    let asleep = scene.next("main;sleep", 1);
    for (sample, stop, from, to) in [(asleep, ROOT, 2, 3), (Sample::new(1, 0, 0), WAIT, 4, 7)] {
        add(&mut scene, &Sample { event: 1, time: from * SECOND - 1, ..sample }, stop);
        switch(&mut scene, SWITCH, 1, BLOCKED, from);
        switch(&mut scene, SWITCH, 1, IN, to);
    }
    let saved = scene.save();
    let folded = saved.call("fold").succeeds();
    assert_eq!(parse_folded(&folded.stdout)["app;[unsampled];[unsampled: wait]"], 3 * SECOND);
    assert!(folded.stderr.contains("75.0% of the weight"), "{}", folded.stderr);
    let diagnosis = saved.json("doctor --format json");
    assert_eq!(lines(&diagnosis["unsampled"], &["cause", "share"]), ["wait 0.75"]);
}

#[test]
fn a_mapping_that_the_recorder_calls_lost_is_said_to_be() {
    let mut scene = Scene::of(own_event());
    scene.recording.mmap2(&Mapping::code(1, 0x1000, 0x1000, "[lost mapping]"));
    add(&mut scene, &Sample::new(1, SECOND, 0x1800), 0);
    let outcome = scene.save().call("fold").succeeds();
    assert_eq!(outcome.stdout, "app;[lost mapping] 1\n");
    assert!(outcome.stderr.contains("records were lost"), "{}", outcome.stderr);
}

//! `xunwind doctor`.

use serde_json::{Value, json};
use std::fs;
use xunwind_tests::perf_data::{context, field, kind};
use xunwind_tests::probe::{build_id, to_hex};
use xunwind_tests::{Event, Fixtures, PerfData, Trace};

fn walk() -> (Fixtures, Trace) {
    let fixtures = Fixtures::unpack(&["x86_64"]);
    let trace = fixtures.trace("x86_64/O0");
    (fixtures, trace)
}

fn diagnose(fixtures: &Fixtures, recording: &PerfData) -> Value {
    let outcome = fixtures.xunwind("doctor", recording).option("--format", "json").succeeds();
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn with_dumps(trace: &Trace, size: u32) -> PerfData {
    let mut recording = PerfData::new(false, Event::dwarf(trace.machine.full_mask, size));
    trace.start_process(recording.arch("x86_64"), 100);
    for sample in trace.samples(100) {
        recording.sample(&sample);
    }
    recording
}

#[test]
fn a_sound_recording_has_its_sources_and_its_losses_listed() {
    let (fixtures, trace) = walk();
    let mut recording = trace.recording();
    let diagnosis = diagnose(&fixtures, recording.lost(7));
    assert_eq!(diagnosis["complete"], trace.steps.len());
    assert_eq!((&diagnosis["complete_share"], &diagnosis["reasons"]), (&json!(1.0), &json!([])));
    assert_eq!(diagnosis["lost_records"], 7);
    let (program, file) = (&diagnosis["modules"][0], fixtures.sysroot().join("x86_64/O0/walk"));
    assert_eq!(program["binary"], json!(file));
    assert_eq!(program["cfi"][0], json!({"kind": ".eh_frame", "file": file}));
    assert_eq!(program["symbols"], json!([{"kind": ".symtab", "file": file}]));
    assert!(program["unwound_by"]["cfi"].as_u64() > Some(0));

    let text = |jobs| fixtures.xunwind("doctor", &recording).option("-j", jobs).succeeds().stdout;
    assert!(
        text("1").contains("100% of stacks are complete") && text("1").contains("lost 7 records")
    );
    assert_eq!(text("1"), text("4"));
}

#[test]
fn small_dumps_get_a_size_that_completes_them() {
    let (fixtures, trace) = walk();
    let diagnosis = diagnose(&fixtures, &with_dumps(&trace, 128));
    let reason = &diagnosis["reasons"][0];
    assert_eq!(
        (&reason["reason"], &reason["count"]),
        (&json!("dump-exhausted"), &diagnosis["incomplete"])
    );
    let size = reason["dump_size"]["bytes"].as_u64().unwrap();
    assert!(reason["cures"][0].as_str().unwrap().contains(&format!("dwarf,{size}")));
    assert_eq!(diagnose(&fixtures, &with_dumps(&trace, size as u32))["incomplete"], 0);
    assert_ne!(diagnose(&fixtures, &with_dumps(&trace, size as u32 - 2048))["incomplete"], 0);
}

#[test]
fn where_no_stack_is_complete_the_size_is_a_lower_bound() {
    let (fixtures, mut trace) = walk();
    trace.steps.retain(|step| step.callers.len() > 3);
    let size = &diagnose(&fixtures, &with_dumps(&trace, 16))["reasons"][0]["dump_size"];
    assert_eq!(size["is_lower_bound"], true);
}

#[test]
fn a_missing_file_is_named_with_its_build_id() {
    let (fixtures, trace) = walk();
    let (name, mut recording) = ("/x86_64/O0/libwalk.so", trace.recording());
    let path = fixtures.sysroot().join(&name[1..]);
    let id = [build_id(&fs::read(&path).unwrap()), vec![1]].concat()[1..].to_vec();
    recording.build_id(name, &id);
    for reason in ["build-id-differs", "binary-missing"] {
        let found = &diagnose(&fixtures, &recording)["reasons"][0];
        assert_eq!(
            (&found["reason"], &found["modules"][0]["name"]),
            (&json!(reason), &json!(name))
        );
        let cure = found["cures"][0].as_str().unwrap();
        assert!(cure.contains(name) && cure.contains(&to_hex(&id)), "{cure}");
        _ = fs::remove_file(&path);
    }
}

#[test]
fn a_register_that_was_left_out_is_named() {
    const FRAME_POINTER: u64 = 1 << 6;
    let (fixtures, trace) = walk();
    let recording =
        trace.recording_of(trace.machine.full_mask & !FRAME_POINTER, trace.samples(100));
    let reason = &diagnose(&fixtures, &recording)["reasons"][0];
    assert_eq!(reason["reason"], "register-unknown");
    assert_eq!(reason["registers"].to_string().to_lowercase(), r#"["bp"]"#);
}

#[test]
fn a_handler_on_another_stack_is_told_from_a_dump_that_the_kernel_cut() {
    let (fixtures, mut trace) = walk();
    // The handler's stack moves far away, and the kernel's signal frame still points to the old one.
    let samples =
        fixtures.xunwind("script", &trace.recording()).arg("--no-inline").succeeds().samples();
    let entry = samples.iter().position(|sample| sample.frames[0].function == "on_signal").unwrap();
    trace.steps = vec![trace.steps[entry].clone()];
    trace.steps[0].registers[trace.machine.sp_slot] -= 1 << 30;
    let reason = &diagnose(&fixtures, &trace.recording())["reasons"][0];
    assert!(reason["cures"][0].as_str().unwrap().contains("a stack of its own"), "{reason}");
}

/// A file of `xunwind record`, with one sample in `walk` that has this stop code.
fn own_recording(trace: &Trace, event: Event, stop: u16) -> PerfData {
    const VERSION: u32 = 5;
    let regs_user = u64::from(u32::from_be_bytes(*b"XUNW")) << 32 | 1;
    let event = Event { regs_user, stack_user: 8192, ..event.sampling(field::CALLCHAIN) };
    let mut recording = PerfData::new(false, event);
    trace.start_process(recording.arch(trace.machine.uname), 100);
    let (ip, mut body) = (trace.truths()[0][0], recording.bytes());
    body.u64(ip).u32(100).u32(100).u64s(&[1, 1, 2, context::USER, ip]);
    recording.string_feature(VERSION, "xunwind 1").record(kind::SAMPLE, 2 | stop << 3, &body.bytes);
    recording
}

#[test]
fn our_own_recordings_get_only_cures_that_our_recorder_acts_on() {
    let (fixtures, trace) = walk();
    let cures = |event: &Event, stop| {
        let diagnosis = diagnose(&fixtures, &own_recording(&trace, event.clone(), stop));
        diagnosis["reasons"][0]["cures"].to_string()
    };
    let clock = Event::default();
    let cycles = Event { name: "cycles".into(), kind: 0, ..Event::default() };
    let switches = Event { name: "context-switches".into(), config: 3, ..Event::default() };
    let (exhausted, switched, no_binary, no_registers, no_frame_pointer) = (2, 3, 4, 8, 256 + 6);
    assert!(cures(&clock, switched).contains("`perf record --call-graph fp`"));
    assert!(cures(&cycles, exhausted).contains("`-e cpu-clock`"));
    assert!(!cures(&clock, exhausted).contains("cpu-clock"));
    assert!(cures(&clock, no_binary).contains("record again"));
    for stop in [no_registers, no_frame_pointer] {
        assert!(cures(&switches, stop).contains("perf_event_paranoid"));
        assert!(!(cures(&switches, stop) + &cures(&clock, stop)).contains("--user-regs"));
    }
}

#[test]
fn a_vector_length_is_named_and_not_blamed_on_the_cfi() {
    // A file has room for DWARF numbers up to 255.
    for (target, name, column) in [("riscv64", "vlenb", 255), ("arm64", "vg", 46)] {
        let fixtures = Fixtures::unpack(&[target]);
        let trace = fixtures.trace(&format!("{target}/O2"));
        let recording = own_recording(&trace, Event::default(), 256 + column);
        let reason = &diagnose(&fixtures, &recording)["reasons"][0];
        assert_eq!(reason["registers"], json!([name]));
        let cures = reason["cures"].to_string();
        assert!(cures.contains(name) && cures.contains("perf cannot sample"), "{cures}");
        assert!(!cures.contains("CFI") && !cures.contains("--user-regs"), "{cures}");
    }
}

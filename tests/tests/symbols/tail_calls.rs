//! Functions that left the stack by a tail call.

use crate::{library_frames, record_through, workshop_with};
use xunwind_tests::has_programs;
use xunwind_tests::probe::Workshop;

const ENTRIES: [&str; 3] = ["probe_chain", "probe_ambiguous", "probe_indirect"];
const PROVEN: [&str; 3] = ["chain;near;far;last", "ambiguous;before_fork;last", "indirect;last"];

/// `second` is the object or the library that has the second unit.
fn recorded(compiler: &str, second: &str) -> Workshop {
    let shop = workshop_with("tail_calls.c");
    let (build, kind) = (
        format!("{compiler} -O2 -g -fPIC -Wl,--build-id -w tail_calls.c"),
        if second.ends_with(".so") { "-shared" } else { "-c" },
    );
    let second = shop.path(second).display().to_string();
    shop.run(&format!("{build} -DSECOND_UNIT {kind} -o {second}"));
    shop.run(&format!("{build} {second} -shared -o lib.so"));
    record_through(&shop, &ENTRIES);
    shop
}

#[test]
fn only_the_tail_calls_that_must_have_run_are_restored() {
    for compiler in ["cc", "cc -gdwarf-4", "cc -gsplit-dwarf"] {
        for second in ["second.o", "second.so"] {
            assert_eq!(
                library_frames(&recorded(compiler, second), ""),
                PROVEN,
                "{compiler} {second}"
            );
        }
    }
}

#[test]
fn clang_s_call_sites_are_believed_only_where_they_are_whole() {
    if has_programs(&["clang-19"]) {
        assert_eq!(library_frames(&recorded("clang-19", "second.o"), ""), PROVEN);
    }
}

#[test]
fn tail_calls_have_their_origin_and_come_and_go_with_inlined_frames() {
    let shop = recorded("cc", "second.o");
    let left_out = ["chain;last", "ambiguous;last", "indirect;last"];
    assert_eq!(library_frames(&shop, "--no-inline"), left_out);

    let json = shop.xunwind("script --format json -F +srcline").succeeds().stdout;
    let samples: serde_json::Value = serde_json::from_str(&json).unwrap();
    let frames = samples[0]["frames"].as_array().unwrap();
    let own = frames.iter().filter(|frame| frame["dso"].as_str().unwrap().ends_with("/lib.so"));
    let restored = own.filter(|frame| frame["origin"] == "tail-call");
    let source = String::from_utf8(shop.read("tail_calls.c")).unwrap();
    let lines = restored.map(|frame| frame["line"].as_u64().unwrap() as usize - 1);
    let lines: Vec<_> = lines.map(|line| source.lines().nth(line).unwrap().trim()).collect();
    assert_eq!(lines, ["return probe_last(next);", "return probe_far(next);"]);

    shop.xunwind("inject -o injected.data").succeeds();
    assert_eq!(library_frames(&shop, "-i injected.data"), PROVEN);
    assert_eq!(library_frames(&shop, "-i injected.data --no-inline"), left_out);
}

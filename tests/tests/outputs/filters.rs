//! The filters on frames and stacks.

use crate::exports::{Pprof, firefox_folded, parse_folded};
use crate::{Saved, Scene, items, lines};
use xunwind_tests::perf_data::field;
use xunwind_tests::{Event, Sample};

fn scene() -> Saved {
    let mut scene = Scene::new();
    scene.add(1, "main;parse;lex;malloc", 1).add(1, "main;parse;list;item;list;item;malloc", 20);
    scene.add(1, "main;draw;ns::fill<int, 2>(int, int)", 300).add(1, "idle", 4000).save()
}

#[test]
fn every_view_has_the_same_filters() {
    let saved = scene();
    for (flags, expected) in [
        ("--focus ^lex$ --focus fill --hide ::", "main;draw 300|main;parse;lex;malloc 1"),
        ("--focus malloc --ignore item", "main;parse;lex;malloc 1"),
        ("--focus malloc --hide malloc|l[ei]|item", "main;parse 21"),
        ("--show parse|draw|idle", "draw 300|idle 4000|parse 21"),
        ("--focus item --collapse-recursion", "main;parse;list;item;malloc 20"),
        ("--symbols ns::fill,parse --show main", "main 300"),
        ("--dsos idle", "idle 4000"),
    ] {
        let expected = parse_folded(&format!("app;{}", expected.replace('|', "\napp;")));
        let with = |command: &str| format!("{command} {flags}");
        assert_eq!(parse_folded(&saved.text(&with("fold"))), expected, "{flags}");
        assert_eq!(Pprof::read(&saved.bytes(&with("export --format pprof"))).folded(), expected);
        assert_eq!(firefox_folded(&saved.json(&with("export --format firefox"))), expected);
        let weight: u64 = expected.values().sum();
        assert_eq!(saved.json(&with("report --format json"))["weight"], weight);
        assert_eq!(saved.json(&with("diff perf.data --format json"))["weight"]["old"], weight);
        if !flags.contains("recursion") {
            let samples = saved.json(&with("script --format json"));
            let stacks = items(&samples).map(|sample| {
                let names =
                    lines(&sample["frames"], &["sym"]).into_iter().rev().collect::<Vec<_>>();
                format!("app;{} {}\n", names.join(";"), sample["period"])
            });
            assert_eq!(parse_folded(&stacks.collect::<String>()), expected);
            let printed = saved.call(&with("script")).succeeds().samples();
            let frames = items(&samples).map(|sample| lines(&sample["frames"], &["sym"]));
            assert!(frames.eq(printed.iter().map(|sample| sample.functions())), "{flags}");
        }
        assert!(saved.text(&with("flamegraph")).contains(&format!("data-weight=\"{weight}\"")));
    }
}

#[test]
fn hidden_weight_goes_to_the_nearest_shown_caller_or_to_the_last_row() {
    let saved = scene();
    let report = saved.json("report --format json --show main|list");
    assert_eq!(
        lines(&report["rows"], &["function", "self", "total"]),
        ["main 301 321", "list 20 20", "[hidden] 4000 4000"]
    );
    assert!(saved.text("fold --show main").starts_with("app 4000\n"));
    assert!(saved.text("report --focus main").contains("in 3 samples (7.4% of all)"));
}

#[test]
fn collapsing_recursion_loses_no_function() {
    let saved = Scene::new().add(1, "main;fold;job;fold;eval;eval;fold;eval;fold;sin", 1).save();
    assert_eq!(saved.text("fold --collapse-recursion"), "app;main;fold;job;fold;eval;fold;sin 1\n");
}

#[test]
fn a_filter_that_passes_nothing_says_what_there_is() {
    let saved = scene();
    let said = saved.call("fold --focus absent").succeeds().stderr;
    assert!(said.contains("no stack passes the filter; the hottest functions: idle,"), "{said}");
    saved.call("fold --focus (").exits_with(2);
    let kept =
        saved.call("fold").option("--symbols", "ns::fill<int, 2>(int, int), idle").succeeds();
    assert_eq!(kept.stdout.lines().count(), 2);
}

#[test]
fn own_code_is_told_by_its_source_file() {
    let (saved, weight) = Saved::of_program("x86_64");
    let own = parse_folded(&saved.text("fold --own-code --own walk.c"));
    assert_eq!(own, parse_folded(&saved.text("fold --show walk\\.c")));
    assert_eq!(own.values().sum::<u64>(), weight);
    assert_ne!(own, parse_folded(&saved.text("fold")));
    assert!(own.keys().any(|stack| stack.contains("with_inlined;inlined_outer")));
}

#[test]
fn a_recording_needs_no_flag_and_perfs_force_is_accepted() {
    let saved = scene();
    std::fs::rename(saved.path("perf.data"), saved.path("a.data")).unwrap();
    assert_eq!(saved.text("fold -f a.data a.data"), saved.text("fold -i a.data -i a.data"));
    assert_eq!(saved.bytes("inject a.data"), saved.bytes("inject -i a.data"));
    assert_eq!(saved.json("report a.data --format json")["weight"], 4321);
}

#[test]
fn cpus_are_chosen_where_they_were_recorded() {
    let mut scene = Scene::of(Event::frame_pointer().sampling(field::CPU));
    for cpu in 0..4 {
        let sample = Sample { cpu, ..scene.next("a", 10u64.pow(cpu)) };
        scene.recording.sample(&sample);
    }
    let saved = scene.save();
    assert_eq!(saved.text("fold -C 0,2-3"), "app;a 1101\n");
    assert!(saved.call("script --cpu 7").succeeds().stderr.contains("its CPUs: 0, 1, 2, 3"));
    assert!(self::scene().call("fold --cpu 0").succeeds().stderr.contains("--sample-cpu"));
}

#[test]
fn types_counts_only_the_chosen_samples() {
    let (saved, _) = Saved::of_program("x86_64");
    for flags in ["--focus ^with_inlined$", "--symbols with_inlined"] {
        let instructions = saved.text(&format!("types --by-instruction --format json {flags}"));
        let samples =
            |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["samples"].as_u64();
        let report = saved.json(&format!("report --format json {flags}"));
        assert_eq!(
            instructions.lines().map(samples).sum::<Option<u64>>(),
            report["samples"].as_u64()
        );
        assert_ne!(instructions, saved.text("types --by-instruction --format json"));
    }
}

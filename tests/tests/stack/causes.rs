//! Why a program crashed or hangs, and the groups of many cores.
#![cfg(target_os = "linux")]

use crate::crashes::{build, crash};
use serde_json::Value;
use std::fs;
use xunwind_tests::has_programs;
use xunwind_tests::probe::Workshop;

fn json(shop: &Workshop, cores: &str) -> Value {
    let printed = shop.xunwind(&format!("stack --format json {cores}")).succeeds().stdout;
    serde_json::from_str(&printed).unwrap()
}

fn cause(shop: &Workshop) -> String {
    let text = shop.xunwind("stack core").succeeds().stdout;
    assert!(!text.contains('\x1b'), "{text:?}");
    text.lines().next().unwrap().strip_prefix("Cause: ").unwrap_or_default().into()
}

#[test]
fn an_abort_has_the_cause_that_its_core_proves() {
    if !has_programs(&["g++"]) {
        return;
    }
    let shop = Workshop::default();
    shop.write("aborts.cpp", include_str!("../../programs/aborts.cpp"));
    for level in ["-O0", "-O2"] {
        shop.run(&format!("g++ -g {level} aborts.cpp -o aborts"));
        for (mode, expected) in [
            ("assert", "aborts: aborts.cpp:"),
            ("throw", "uncaught exception std::out_of_range: no row"),
            ("noexcept", "uncaught exception std::out_of_range: no row"),
            ("handled", "std::terminate was called"),
            ("plain", ""),
        ] {
            if !crash(&shop, &format!("aborts {mode}")) {
                return;
            }
            let found = cause(&shop);
            let is_right = found.starts_with(expected) && found.is_empty() == expected.is_empty();
            assert!(is_right, "{level} {mode}: {found:?}");
        }
        crash(&shop, "aborts long");
        assert!(cause(&shop).ends_with("x…"));
    }
}

#[test]
fn a_fault_is_not_blamed_on_other_threads_deadlock() {
    let shop = build("");
    for (mode, expected) in
        [("store", ""), ("null-call", "call through a null pointer in own_call")]
    {
        if !crash(&shop, &format!("threads {mode}")) {
            return;
        }
        assert_eq!(cause(&shop), expected);
        let printed = json(&shop, "core");
        let threads = printed["threads"].as_array().unwrap();
        let waiting = Vec::from_iter(threads.iter().filter(|thread| thread["waits_for"].is_u64()));
        let [first, second] = waiting[..] else { panic!("{printed}") };
        assert_eq!((&first["waits_for"], &second["waits_for"]), (&second["tid"], &first["tid"]));
    }
}

#[test]
fn a_go_panic_has_its_message() {
    if !has_programs(&["go"]) {
        return;
    }
    let shop = Workshop::default();
    shop.write("system_stack.go", include_str!("../../programs/system_stack.go"));
    shop.run("go build -o program system_stack.go");
    if crash(&shop, "program panic") {
        assert_eq!(cause(&shop), "panic: no row for panic");
    }
}

#[test]
fn a_signature_survives_a_rebuild() {
    let mut signatures = Vec::new();
    for level in ["-O0", "-O2"] {
        let shop = build(level);
        for (name, mode) in [("a", "null-call"), ("b", "store"), ("c", "store")] {
            if !crash(&shop, &format!("threads {mode}")) {
                return;
            }
            fs::rename(shop.path("core"), shop.path(name)).unwrap();
        }
        let printed = json(&shop, "a b c");
        let groups = printed["groups"].as_array().unwrap();
        let cores = Vec::from_iter(groups.iter().map(|group| group["cores"].to_string()));
        assert_eq!(cores, [r#"["b","c"]"#, r#"["a"]"#]);
        signatures.push(Vec::from_iter(groups.iter().map(|group| group["signature"].clone())));
    }
    assert_eq!(signatures[0], signatures[1]);
}

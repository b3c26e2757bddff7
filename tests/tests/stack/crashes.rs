//! Real crashes of a program that is built afresh, as the kernel, gdb and qemu-user dump them.
#![cfg(target_os = "linux")]

use crate::{Thread, assert_all_whole, assert_holds, threads};
use std::fs;
use std::process::{Command, Stdio};
use xunwind_tests::has_programs;
use xunwind_tests::probe::Workshop;

pub fn build(flags: &str) -> Workshop {
    let shop = Workshop::default();
    shop.try_build("threads.c", "threads", &format!("-pthread {flags}")).expect("cc builds it");
    shop
}

/// Runs a command that leaves a core in the workshop, and calls that `core`.
pub fn dump(shop: &Workshop, line: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -c unlimited; exec {line}")]).current_dir(&shop.root);
    shell.env_clear().stdin(Stdio::null()).output().unwrap();
    let names = fs::read_dir(&shop.root).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = names.map(|name| name.into_string().unwrap());
    let newest = names.find(|name| name.starts_with("core.") || name.ends_with(".core"));
    newest.inspect(|name| fs::rename(shop.path(name), shop.path("core")).unwrap());
}

fn dump_with_gdb(shop: &Workshop, program: &str) {
    let passing = "-ex 'handle SIGUSR1 SIGURG nostop pass'";
    dump(shop, &format!("gdb -nx -batch {passing} -ex run -ex 'gcore core' --args ./{program}"));
}

/// Has the kernel dump the program, or gdb where the kernel's cores go elsewhere.
pub fn crash(shop: &Workshop, program: &str) -> bool {
    let _ = fs::remove_file(shop.path("core"));
    if fs::read_to_string("/proc/sys/kernel/core_pattern").is_ok_and(|name| name == "core\n") {
        dump(shop, &format!("./{program}"));
    }
    if !shop.path("core").exists() && has_programs(&["gdb"]) {
        dump_with_gdb(shop, program);
    }
    shop.path("core").exists()
}

#[test]
fn each_kind_of_crash_keeps_its_callers() {
    let shop = build("");
    for (mode, expected) in [
        ("store", "inlined end worker"),
        ("null-call", "call worker"),
        ("data-call", "call worker"),
        ("altstack", "inlined end handler raise worker"),
        ("coroutine", "inlined end coroutine resume worker"),
    ] {
        if !crash(&shop, &format!("threads {mode}")) {
            return;
        }
        let (found, warnings) = threads(shop.xunwind("stack core"));
        assert_eq!((&*found[0].own_functions(), &*warnings), (expected, ""), "{mode}");
        assert_all_whole(&found, expected);
    }
}

#[test]
fn the_text_leads_with_the_signal_and_folds_a_recursion() {
    let shop = build("");
    if !crash(&shop, "threads store") {
        return;
    }
    let text = shop.xunwind("stack core").succeeds().stdout;
    assert!(text.starts_with("SIGSEGV at address 0x18 (address not mapped) in thread "), "{text}");
    assert_holds(&text, &["(threads), 7 threads", " own_inlined at threads.c:", " (inlined)\n"]);

    crash(&shop, "threads overflow");
    let text = shop.xunwind("stack core").succeeds().stdout;
    assert!(text.lines().count() < 100 && !text.contains("incomplete"), "{text}");
    assert_holds(&text, &["more frames of own_recurse", "own_worker"]);
    assert!(threads(shop.xunwind("stack core")).0[0].frames.len() > 30_000);
}

/// Where calls push, a function's return address lies above its variables.
#[test]
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
fn an_overwritten_stack_ends_without_a_false_frame() {
    let shop = build("-fno-stack-protector -U_FORTIFY_SOURCE");
    for (mode, expected) in
        [("smashed", "end fill smash"), ("zeroed", "end fill zero"), ("nudged", "end nudge")]
    {
        if !crash(&shop, &format!("threads {mode}")) {
            return;
        }
        let crashed = threads(shop.xunwind("stack core --no-inline")).0.swap_remove(0);
        assert_eq!((&*crashed.own_functions(), &*crashed.stop), (expected, "implausible-caller"));
        assert_eq!(crashed.frames.len(), expected.split(' ').count());
    }
}

#[test]
fn a_rebuilt_program_without_a_build_id_is_refused() {
    let shop = build("-Wl,--build-id=none");
    if !crash(&shop, "threads store") {
        return;
    }
    assert_all_whole(&threads(shop.xunwind("stack core")).0, "inlined end worker");
    fs::remove_file(shop.path("threads")).unwrap();
    assert_holds(&threads(shop.xunwind("stack core")).1, &["threads: it was not found", "--symfs"]);
    shop.try_build("threads.c", "threads", "-pthread -O1 -Wl,--build-id=none").unwrap();
    let (found, warnings) = threads(shop.xunwind("stack core"));
    assert!(found.iter().all(|thread| thread.own_functions().is_empty()));
    assert_holds(&warnings, &["differs from the pages of it"]);
}

#[test]
fn gcore_s_core_is_read() {
    if has_programs(&["gdb"]) {
        let shop = build("");
        dump_with_gdb(&shop, "threads data-call");
        let found = threads(shop.xunwind("stack core")).0;
        assert_eq!(found[0].own_functions(), "call worker");
        assert_all_whole(&found, "call worker");
    }
}

#[test]
fn qemu_s_core_is_read_through_the_link_map() {
    let qemu = format!("qemu-{}", std::env::consts::ARCH);
    if !has_programs(&[&qemu]) {
        return;
    }
    // Where the headers share a segment with the code, qemu leaves them out.
    for flags in ["", "-Wl,-z,noseparate-code", "-static"] {
        let shop = build(flags);
        dump(
            &shop,
            &format!("sh -c 'echo 0 >/proc/self/coredump_filter; exec {qemu} ./threads altstack'"),
        );
        let found = threads(shop.xunwind("stack").arg(shop.path("core")).in_folder("/")).0;
        assert_eq!(found[0].own_functions(), "inlined end handler raise worker", "{flags}");
        assert_all_whole(&found, "inlined end handler raise worker");
    }
}

#[test]
fn go_s_system_stack_leads_back_to_its_goroutine() {
    if !has_programs(&["go"]) {
        return;
    }
    let shop = Workshop::default();
    shop.write("system_stack.go", include_str!("../../programs/system_stack.go"));
    shop.run("go build -o program system_stack.go");
    for (mode, innermost) in
        [("cgo", "foreign _Cfunc_own_foreign"), ("overflow", "recurse"), ("fatal", "")]
    {
        if !crash(&shop, &format!("program {mode}")) {
            return;
        }
        let found = threads(shop.xunwind("stack core")).0;
        let is_main = |thread: &&Thread| thread.own_functions().ends_with("fail main");
        let main = found.iter().find(is_main).unwrap_or_else(|| panic!("{mode}: {found:#?}"));
        assert!(main.own_functions().starts_with(innermost), "{}", main.own_functions());
        assert!(main.frames.iter().any(|frame| frame["origin"] == "saved-context"));
        assert_eq!(main.stop, "root");
    }
}

#[test]
fn a_go_callback_leads_back_through_c_to_its_goroutine() {
    if !has_programs(&["go", "gdb"]) {
        return;
    }
    let shop = Workshop::default();
    shop.write("callback.go", include_str!("../../programs/callback.go"));
    shop.run("go build -o program callback.go");
    // gdb stops it before Go's signal handler runs.
    dump_with_gdb(&shop, "program");
    let found = threads(shop.xunwind("stack core")).0.swap_remove(0);
    assert_eq!(
        (&*found.own_functions(), &*found.stop),
        ("visit walk _Cfunc_own_walk main", "root")
    );
}

//! The goroutines of a Go program, which no thread's stack shows.
#![cfg(target_os = "linux")]

use crate::assert_holds;
use crate::crashes::crash;
use crate::live::may_trace;
use fastrand::Rng;
use serde_json::Value;
use std::io::Read;
use std::process::{Command, Stdio};
use xunwind_tests::mutation;
use xunwind_tests::probe::Workshop;
use xunwind_tests::{Run, has_programs};

fn build(flags: &str) -> Option<Workshop> {
    let shop = has_programs(&["go"]).then(Workshop::default)?;
    shop.write("goroutines.go", include_str!("../../programs/goroutines.go"));
    shop.run(&format!("go build {flags} -o program goroutines.go"));
    Some(shop)
}

#[track_caller]
fn assert_all_listed(stack: Run) {
    let printed = stack.option("--format", "json").succeeds().stdout;
    let printed: Value = serde_json::from_str(&printed).unwrap();
    let groups = printed["goroutines"].as_array().unwrap();
    let in_function = |name: &str| {
        groups.iter().find(|group| {
            group["frames"].as_array().is_some_and(|all| all.iter().any(|it| it["sym"] == name))
        })
    };
    for (name, count, states) in [
        ("main.receive", 300, &["chan receive"][..]),
        ("main.lock", 1, &["semacquire", "sync.Mutex.Lock"]),
        ("main.sleep", 1, &["sleep"]),
    ] {
        let group = in_function(name).unwrap_or_else(|| panic!("no {name} in {printed}"));
        assert_eq!(group["ids"].as_array().unwrap().len(), count, "{name}");
        assert!(states.contains(&group["state"].as_str().unwrap()), "{group}");
        assert_eq!(group["stop"], "root", "{group}");
    }
    assert_eq!(in_function("main.finish"), None);
    // This one is on a thread, so what it last saved is stale.
    assert_eq!(in_function("main.run"), None);
    assert!(groups.iter().any(|group| group["frames"].is_null()), "{printed}");
}

#[test]
fn a_live_program_s_goroutines_are_listed_even_if_it_is_stripped() {
    for flags in ["", "-ldflags=-s -buildmode=pie"] {
        let Some(shop) = may_trace().then(|| build(flags)).flatten() else { return };
        let mut program = Command::new(shop.path("program"));
        program.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = program.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let stack = || shop.xunwind(&format!("stack -p {}", child.id()));
        assert_all_listed(stack());
        assert_holds(&stack().succeeds().stdout, &["\n300 goroutines ", ", ... [chan receive]:\n"]);
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_core_s_goroutines_are_listed_and_damage_to_them_is_survived() {
    let Some(shop) = build("") else { return };
    if !crash(&shop, "program <goroutines.go") {
        return;
    }
    assert_all_listed(shop.xunwind("stack core"));
    let core = shop.read("core");
    // The program's variables and its heap are the first memory in a core.
    let damageable = 8 << 10..core.len().min(4 << 20);
    for seed in mutation::seeds().take(10) {
        let (mut damaged, mut random) = (core.clone(), Rng::with_seed(seed));
        for _ in 0..2000 {
            damaged[random.usize(damageable.clone())] = random.u8(..);
        }
        shop.write("core", damaged);
        assert_eq!(mutation::survives("stack core", &shop.root).err(), None, "seed {seed}");
    }
}

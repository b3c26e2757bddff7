//! Steps a program that is linked with a real C library, and checks the stack at each new pair of
//! instruction and caller. The C library is not ours to commit, so this compiles and steps afresh:
//! `cargo test --workspace --test with_libc -- --nocapture`.
//!
//! It takes machines with compare-and-swap, because a lock made of exclusive loads cannot be stepped.

use std::process::Command;
use xunwind_tests::{Fixtures, Score, has_programs};

/// Start-up code before the first frame, and a few hand-written functions, have no usable rule.
const FLOOR: f64 = 98.0;

fn check(target: &str, triple: &str, qemu: &str) {
    if !has_programs(&[&format!("{triple}-gcc-12"), qemu]) {
        return;
    }
    let fixtures = Fixtures::unpack(&[]);
    let mut recipe = Command::new(env!("CARGO_BIN_EXE_recipe"));
    assert!(recipe.args(["with-libc", target]).arg(fixtures.sysroot()).status().unwrap().success());
    let trace = fixtures.trace(".");
    let score = if trace.machine.full_mask == 0 {
        Score::by_library(&trace, fixtures.sysroot())
    } else {
        fixtures.score(&trace.recording(), &trace.truths())
    };
    println!("{target}: {} samples, {score:#}", trace.steps.len());
    assert!(trace.steps.len() > 5000 && score.wrong == 0 && score.percent_exact() >= FLOOR);
}

#[test]
fn x86_64() {
    check("x86_64", "x86_64-linux-gnu", "qemu-x86_64");
}

#[test]
fn s390x() {
    check("s390x", "s390x-linux-gnu", "qemu-s390x");
}

#[test]
fn hppa() {
    check("hppa", "hppa-linux-gnu", "qemu-hppa");
}

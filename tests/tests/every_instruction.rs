//! A sample at every instruction of a program, for every ABI. Run with `--nocapture` for the scores.

use xunwind_tests::{Fixtures, Score};

/// The least share of exact stacks in a program that has no unwind information at all.
const FLOOR_WITHOUT_CFI: f64 = 95.0;
/// The same for the smallest register mask, which leaves out the scratch registers of prologues.
const FLOOR_WITH_MINIMAL_MASK: f64 = 97.0;
/// The same for what /proc shows of a sleeping thread, in code that keeps frame pointers. Frames
/// with `alloca` cannot be left then, nor can a leaf whose return address is in a register.
const FLOOR_WITH_SP_AND_PC: f64 = 45.0;

fn check(target: &str) {
    let fixtures = Fixtures::unpack(&[target]);
    let mut failures = Vec::new();
    let mut judge = |run: &str, score: &Score, floor: f64| {
        println!("{run}: {score}");
        if score.wrong > 0 || score.percent_exact() < floor {
            failures.push(format!("{run}: {score:#}"));
        }
    };
    for build in fixtures.builds(target) {
        let trace = fixtures.trace(&build);
        let floor = if build.contains("no-cfi") { FLOOR_WITHOUT_CFI } else { 100.0 };
        if trace.machine.full_mask == 0 {
            judge(&build, &Score::by_library(&trace, fixtures.sysroot()), floor);
            continue;
        }
        let mut runs = vec![("", trace.machine.full_mask, floor)];
        if build.ends_with("/O2") {
            runs.push((", minimal mask", trace.machine.minimal_mask, FLOOR_WITH_MINIMAL_MASK));
        }
        // csky's program spends most of its steps under a realigned frame.
        let has_floor = build.ends_with("O0") && target != "csky";
        let least = if has_floor { FLOOR_WITH_SP_AND_PC } else { 0.0 };
        runs.push((", sp and pc", 1 << trace.machine.sp_slot | 1 << trace.machine.pc_slot, least));
        for (variant, mask, floor) in runs {
            let recording = trace.recording_of(mask, trace.samples(100));
            let score = fixtures.score(&recording, &trace.truths());
            judge(&format!("{build}{variant}"), &score, floor);
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

macro_rules! targets {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(&stringify!($name).replace('_', "-").replace("x86-64", "x86_64"));
        }
    )*};
}

targets! {
    x86_64 x32 i386
    arm_a32 arm_thumb arm_exidx armeb
    arm64 arm64_pac_a arm64_pac_b arm64_be
    sparc64 sparc32plus sparc32
    s390x s390
    ppc ppc64 ppc64le
    riscv64 riscv32
    loongarch64 csky alpha hppa
    mips mipsel mipsn32 mipsn32el mips64 mips64el
}

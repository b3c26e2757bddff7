//! doctor's advice must lead to the real fix.

use crate::{chain, from_this_machine, library, recorded};
use xunwind_tests::probe::{Identity, PID, Workshop};
use xunwind_tests::{Event, Fixtures, Machine, Mapping, PerfData, Sample, skip};

const START: u64 = 0x7000_0000;

/// Its text as one line, however it was wrapped.
fn doctor(shop: &Workshop, flags: &str) -> String {
    let text = shop.xunwind(&format!("doctor {flags}")).succeeds().stdout;
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn a_debug_file_in_use_and_a_flag_that_was_given_are_not_asked_for() {
    let (shop, mut recording) = (Workshop::default(), from_this_machine());
    let (mapping, _) = library(&shop, "lib.so", "function", START);
    shop.write("perf.data", recording.mmap2(&mapping).sample(&chain(PID, 1, &[START])).to_file());
    shop.run("mkdir debug empty");
    shop.run("objcopy --only-keep-debug lib.so debug/lib.debug");
    shop.run("objcopy --strip-all lib.so");
    assert!(
        doctor(&shop, "").contains("give its debug file to `--binaries`, or try `--debuginfod`")
    );
    let in_use = doctor(&shop, "--binaries debug");
    assert!(in_use.contains("without a name") && !in_use.contains("for names"), "{in_use}");
    let given =
        doctor(&shop, &format!("--binaries empty --debuginfod=file://{}", shop.root.display()));
    assert!(given.contains("for names") && !given.contains("`--"), "{given}");
}

#[test]
fn a_sysroot_that_was_given_is_not_asked_for() {
    let shop = recorded(Identity::BuildId);
    shop.run("mkdir -p a/b/empty");
    let advice = doctor(&shop, "--symfs a/b/empty");
    assert!(advice.contains("add the recorded file") && !advice.contains("`--symfs"), "{advice}");
}

#[test]
fn a_stack_that_fails_after_a_missing_vdso_is_blamed_on_that() {
    let (shop, machine) = (Workshop::default(), Machine::named("x86_64"));
    let mut recording = PerfData::new(false, Event::dwarf(machine.full_mask, 64));
    recording.arch("x86_64").exec(PID, "app").mmap2(&Mapping::code(PID, START, 4096, "//anon"));
    recording.mmap2(&Mapping::code(PID, 1 << 40, 8192, "[vdso]"));
    // The frame pointer leads out of the vdso, and then nowhere.
    let (mut registers, sp, pc) = (vec![0; 24], 0x1_0000, (1 << 40) + 0x800);
    (registers[machine.sp_slot], registers[machine.pc_slot], registers[6]) = (sp, pc, sp + 32);
    let stack = recording.bytes().u64s(&[1, 1, 1, 1, 8, START + 0x100, 1, 1]).bytes.clone();
    recording.sample(&Sample { abi: 2, registers, stack, ..Sample::new(PID, 1, pc) });
    shop.write("perf.data", recording.to_file());
    let advice = doctor(&shop, "");
    assert!(advice.contains("[implausible-caller]"), "{advice}");
    assert!(advice.contains("cure: for [vdso], copy") && !advice.contains("is wrong"), "{advice}");
    shop.run("mkdir cache");
    assert!(!doctor(&shop, "--buildid-dir cache").contains("`--buildid-dir`"));
}

#[test]
fn a_runtime_without_a_perf_map_is_told_how_to_write_one() {
    let (shop, mut recording) = (Workshop::default(), from_this_machine());
    recording.mmap2(&Mapping::code(PID, 0x1000, 4096, "/gone/bin/node"));
    recording.mmap2(&Mapping::code(PID, START, 4096, "//anon")).sample(&chain(PID, 1, &[START]));
    shop.write("perf.data", recording.to_file());
    let advice = doctor(&shop, "");
    assert!(advice.contains("record --jit") && advice.contains("NODE_OPTIONS="), "{advice}");
}

#[test]
fn an_architecture_s_own_tables_are_listed() {
    let fixtures = Fixtures::unpack(&["arm-exidx"]);
    let recording = fixtures.trace("arm-exidx/O2").recording();
    assert!(fixtures.xunwind("doctor", &recording).succeeds().stdout.contains(".ARM.exidx"));
}

#[test]
fn go_is_not_blamed_on_wrong_unwind_information() {
    let fixtures = Fixtures::unpack(&["x86_64"]);
    let mut trace = fixtures.trace("x86_64/O2");
    let shop = Workshop::default();
    shop.write("mark", "\u{ff} Go buildinf:");
    let program = fixtures.sysroot().join("x86_64/O2/walk");
    let mark = format!("objcopy --add-section .go.buildinfo=mark {}", program.display());
    if shop.try_run(&mark).is_none() {
        return skip("objcopy cannot change x86-64 files");
    }
    trace.steps.truncate(200);
    let samples = trace.samples(PID).map(|sample| Sample { stack: vec![7; 512], ..sample });
    let recording = trace.recording_of(trace.machine.full_mask, samples);
    let advice = fixtures.xunwind("doctor", &recording).succeeds().stdout;
    assert!(advice.contains("cure: Go's runtime"), "{advice}");
}

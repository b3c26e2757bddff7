//! Precise events, whose address may be that of an earlier instruction than their stack.

use std::collections::BTreeSet;
use xunwind_tests::perf_data::context;
use xunwind_tests::{Event, Fixtures, PerfData, Sample, Trace};

/// `cycles:pp`.
fn precise(trace: &Trace, samples: impl IntoIterator<Item = Sample>) -> PerfData {
    const PRECISE_IP: u64 = 2 << 15;
    let event = Event { pads_dumps: false, ..Event::dwarf(trace.machine.full_mask, 62_000) };
    let event =
        Event { name: "cycles:pp".into(), kind: 0, flags: event.flags | PRECISE_IP, ..event };
    let mut recording = PerfData::new(trace.big_endian, event);
    trace.start_process(recording.arch(trace.machine.uname), 100);
    for sample in samples {
        recording.sample(&sample);
    }
    recording
}

/// Each step's registers and stack, with the address of the step `distance` before it.
fn skidded(trace: &Trace, distance: usize, has_chain: bool) -> Vec<Sample> {
    let exact = Vec::from_iter(trace.samples(100));
    let skid = |(index, later): (usize, &Sample)| {
        let mut sample = Sample { ip: exact[index].ip, ..later.clone() };
        sample.registers[trace.machine.pc_slot] = sample.ip;
        if has_chain {
            let callers = trace.steps[index + distance].callers.iter().rev().map(|call| call + 1);
            sample.callchain = [context::USER, later.ip].into_iter().chain(callers).collect();
        }
        sample
    };
    exact[distance..].iter().enumerate().map(skid).collect()
}

/// The functions of each sample's stack.
fn stacks(fixtures: &Fixtures, recording: &PerfData) -> Vec<Vec<String>> {
    let samples = fixtures.xunwind("script", recording).arg("--no-inline").succeeds().samples();
    samples.iter().map(|sample| sample.functions().into_iter().map(Into::into).collect()).collect()
}

#[test]
fn precise_samples_that_fit_their_stacks_lose_nothing() {
    for target in ["x86_64", "i386", "x32", "arm64", "s390x"] {
        let fixtures = Fixtures::unpack(&[target]);
        for build in fixtures.builds(target) {
            let trace = fixtures.trace(&build);
            let timer = fixtures.score(&trace.recording(), &trace.truths());
            let score = fixtures.score(&precise(&trace, trace.samples(100)), &trace.truths());
            assert_eq!((score.exact, score.wrong), (timer.exact, 0), "{build}: {score:#}");
        }
    }
}

/// The callers in `found` that are given a callee which they never call. No signal is delivered
/// between an instruction and its interrupt, so the stacks around trampolines are left out.
fn false_callers(truths: &[Vec<String>], found: &[Vec<String>]) -> BTreeSet<String> {
    let calls = |stacks: &[Vec<String>]| -> BTreeSet<[String; 2]> {
        stacks.iter().flat_map(|stack| stack.array_windows().cloned()).collect()
    };
    let false_calls = (&calls(found) - &calls(truths)).into_iter();
    let ordinary = false_calls.filter(|call| !call.iter().any(|name| name.contains("trampoline")));
    ordinary.map(|[_, caller]| caller).collect()
}

#[test]
fn a_direct_call_is_given_no_callee_but_its_own() {
    let fixtures = Fixtures::unpack(&["x86_64"]);
    // Nothing tells where a call through a pointer has led. `never_returns` calls a function whose
    // code runs on into it, past a system call.
    let by_pointer = ["indirect_caller", "indirect_tail_caller", "library_apply", "never_returns"];
    let by_pointer = BTreeSet::from(by_pointer.map(String::from));
    for (build, distance) in [("O0", 1), ("O0", 3), ("O2", 3)] {
        let trace = fixtures.trace(&format!("x86_64/{build}"));
        let truths = stacks(&fixtures, &trace.recording());
        let samples = skidded(&trace, distance, false);
        let trusted =
            stacks(&fixtures, &trace.recording_of(trace.machine.full_mask, samples.clone()));
        assert!(!false_callers(&truths, &trusted).is_subset(&by_pointer));
        let recording = precise(&trace, samples);
        let found = false_callers(&truths, &stacks(&fixtures, &recording));
        assert!(found.is_subset(&by_pointer), "{build}, {distance}: {found:?}");
        let diagnosis = fixtures.xunwind("doctor", &recording).succeeds().stdout;
        assert!(diagnosis.contains("[skid]") && diagnosis.contains("-e cpu-clock"), "{diagnosis}");
    }
}

#[test]
fn the_kernel_s_chain_tells_whose_stack_it_is() {
    let fixtures = Fixtures::unpack(&["x86_64"]);
    for build in ["x86_64/O0", "x86_64/O2"] {
        let trace = fixtures.trace(build);
        let truths = stacks(&fixtures, &trace.recording());
        let exact =
            |found: &[Vec<String>]| found.iter().zip(&truths).filter(|(a, b)| a == b).count();
        let [without, with] = [false, true]
            .map(|has_chain| stacks(&fixtures, &precise(&trace, skidded(&trace, 3, has_chain))));
        assert_eq!(false_callers(&truths, &with), BTreeSet::new(), "{build}");
        assert!(exact(&with) > exact(&without) + truths.len() / 10, "{build}");
    }
}

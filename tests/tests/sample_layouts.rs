//! The same instructions, as other kernels and other versions of perf would have recorded them.

use xunwind_tests::{Fixtures, PerfData, Sample, Trace};

#[track_caller]
fn assert_exact(fixtures: &Fixtures, recording: &PerfData, truths: &[Vec<u64>]) {
    let score = fixtures.score(recording, truths);
    assert!(score.exact == truths.len(), "{score:#}");
}

/// An arm64 kernel gives sp, lr and pc in the slots of both families, and nothing of use between.
fn on_arm64(mut sample: Sample) -> Sample {
    let [sp, lr, pc] = [13, 14, 15].map(|slot| sample.registers[slot]);
    sample.registers[16..30].fill(0xdead_beef);
    sample.registers[30..33].copy_from_slice(&[lr, sp, pc]);
    sample
}

#[test]
fn arm_on_an_arm64_kernel_unwinds_from_either_copy() {
    let fixtures = Fixtures::unpack(&["arm-thumb"]);
    let trace = fixtures.trace("arm-thumb/O2");
    for mask in [0xffff, 0x1_fff8_1fff, 0x1_ffff_ffff] {
        let mut recording = trace.recording_of(mask, trace.samples(100).map(on_arm64));
        assert_exact(&fixtures, recording.arch("aarch64"), &trace.truths());
    }
}

/// Runs a native process and 32-bit ones, whose samples `convert` rewrites, turn and turn about.
fn check_mixed(targets: &[&str], convert: fn(Sample) -> Sample) {
    let fixtures = Fixtures::unpack(targets);
    let traces: Vec<Trace> = targets.iter().map(|t| fixtures.trace(&format!("{t}/O2"))).collect();
    let mut recording = traces[0].empty_recording(traces[0].machine.full_mask);
    let mut samples = Vec::new();
    for (trace, pid) in traces.iter().zip(100..) {
        trace.start_process(&mut recording, pid);
        let own =
            trace.samples(pid).map(|sample| if pid == 100 { sample } else { convert(sample) });
        samples.extend(own.zip(trace.truths()));
    }
    samples.sort_by_key(|(sample, _)| sample.time);
    let (samples, truths): (Vec<_>, Vec<_>) = samples.into_iter().unzip();
    for (sample, time) in samples.into_iter().zip(1..) {
        recording.sample(&Sample { time, ..sample });
    }
    assert_exact(&fixtures, &recording, &truths);
}

#[test]
fn x86_64_mixes_with_i386_and_x32() {
    check_mixed(&["x86_64", "i386", "x32"], |sample| sample);
}

#[test]
fn arm64_mixes_with_arm() {
    check_mixed(&["arm64", "arm-a32", "arm-thumb"], on_arm64);
}

#[test]
fn sparc64_mixes_with_sparc32() {
    check_mixed(&["sparc64", "sparc32plus", "sparc32"], |sample| sample);
}

#[test]
fn s390x_mixes_with_31_bit_tasks() {
    check_mixed(&["s390x", "s390"], |sample| sample);
}

#[test]
fn ppc64_mixes_with_ppc() {
    check_mixed(&["ppc64", "ppc"], |sample| sample);
}

fn sign_extended(sample: Sample) -> Sample {
    let registers = sample.registers.iter().map(|&value| value as i32 as u64).collect();
    Sample { registers, ..sample }
}

#[test]
fn riscv64_mixes_with_riscv32_although_the_kernel_calls_both_64_bit() {
    check_mixed(&["riscv64", "riscv32"], |sample| sign_extended(Sample { abi: 2, ..sample }));
}

#[test]
fn mips_n64_mixes_with_n32_and_o32() {
    check_mixed(&["mips64", "mipsn32", "mips"], sign_extended);
}

/// The third proposal for sparc puts the PC first, and starts the dump at the unbiased stack pointer.
#[test]
fn sparc_unwinds_in_its_later_layout() {
    let targets = ["sparc64", "sparc32plus", "sparc32"];
    let fixtures = Fixtures::unpack(&targets);
    for target in targets {
        let trace = fixtures.trace(&format!("{target}/O2"));
        let samples = trace.samples(100).zip(&trace.steps).map(|(mut sample, step)| {
            sample.registers[0] = sample.registers.remove(trace.machine.pc_slot);
            Sample { stack: step.stack.clone(), ..sample }
        });
        assert_exact(&fixtures, &trace.recording_of(0x7_ffff, samples), &trace.truths());
    }
}

//! Seeded damage to recordings and binaries must give no crash, no hang and no runaway memory.
#![cfg(target_os = "linux")]

use fastrand::Rng;
use object::{Object, ObjectSection};
use std::fs;
use std::ops::Range;
use xunwind_tests::Fixtures;
use xunwind_tests::mutation::{mutate, seeds, survives};

const TARGETS: [&str; 10] = [
    "x86_64",
    "i386",
    "arm-exidx",
    "arm64",
    "ppc64",
    "s390x",
    "sparc64",
    "mipsel",
    "riscv64",
    "loongarch64",
];
const COMMANDS: [&str; 9] = [
    "script",
    "script -F +srcline",
    "fold",
    "report",
    "flamegraph",
    "export --format pprof -o out",
    "inject -o out",
    "doctor",
    "types",
];
const COMPRESSED: u32 = 81;

/// The headers at either end of a file, and each section, so that small tables get their share.
fn regions(bytes: &[u8]) -> Vec<Range<usize>> {
    let size = bytes.len();
    let mut regions =
        vec![0..size, 0..size.min(400), 0..size.min(1500), size.saturating_sub(2000)..size];
    if let Ok(file) = object::File::parse(bytes) {
        let places =
            file.sections().filter_map(|section| section.file_range()).filter(|place| place.1 > 0);
        regions.extend(places.map(|(start, size)| start as usize..(start + size) as usize));
    }
    regions
}

#[test]
fn damaged_inputs_are_survived() {
    let fixtures = Fixtures::unpack(&TARGETS);
    let traces = TARGETS.map(|target| fixtures.trace(&format!("{target}/O2")));
    let (root, mut failures) = (fixtures.sysroot(), Vec::new());
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let index = random.usize(..TARGETS.len());
        let trace = &traces[index];
        let samples = trace.samples(100).filter(|_| random.u32(..24) == 0);
        let mut recording = trace.recording_of(trace.machine.full_mask, samples);
        if random.u32(..4) == 0 {
            let packed = zstd::encode_all(&recording.take_records()[..], 1).unwrap();
            for piece in packed.chunks(4096) {
                recording.record(COMPRESSED, 0, piece);
            }
        }
        let container = if random.bool() { recording.to_file() } else { recording.to_pipe() };
        fs::write(root.join("perf.data"), container).unwrap();

        let victim = ["perf.data", "perf.data", "walk", "walk", "libwalk.so"][random.usize(..5)];
        let built = root.join(TARGETS[index]).join("O2").join(victim);
        let path = if built.exists() { built } else { root.join("perf.data") };
        let whole = fs::read(&path).unwrap();
        let mut damaged = whole.clone();
        mutate(&mut damaged, &regions(&whole), random);
        fs::write(&path, damaged).unwrap();

        let command = COMMANDS[random.usize(..COMMANDS.len())];
        let failure = survives(command, root).err();
        failures
            .extend(failure.map(|failure| format!("seed {seed}, {command}, {victim}: {failure}")));
        fs::write(&path, whole).unwrap();
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

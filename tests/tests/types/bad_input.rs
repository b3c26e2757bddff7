//! Binaries that lack something, or are damaged.

use crate::build::{Build, PID, json_lines, touched};
use object::{Object, ObjectSection};
use std::fs;
use std::ops::Range;
use xunwind_tests::{Event, Fixtures, Mapping, Sample};

fn section(elf: &[u8], name: &str) -> Range<usize> {
    let (start, size) =
        object::File::parse(elf).unwrap().section_by_name(name).unwrap().file_range().unwrap();
    start as usize..(start + size) as usize
}

#[test]
fn binaries_that_lack_something_are_named_and_the_others_still_resolved() {
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, "types/x86_64-forms-gcc-O2");
    let mut bare = fs::read(build.binary()).unwrap();
    let name = bare.windows(12).position(|bytes| bytes == b".debug_info\0").unwrap();
    bare[name] = b'_';
    fs::write(fixtures.sysroot().join("bare"), bare).unwrap();

    let mut recording = build.recording(Event::default());
    let sample = build.sample(build.first_in("argument"));
    recording.sample(&sample);
    for (pid, path) in [(PID + 1, "/bare"), (PID + 2, "/absent")] {
        recording
            .mmap2(&Mapping { pid, path: path.into(), ..build.map.clone() })
            .sample(&Sample::new(pid, 2, sample.ip));
    }
    let seen: Vec<_> =
        json_lines(build.types(&recording).arg("--by-instruction")).iter().map(touched).collect();
    assert_eq!(seen, ["binary missing", "no debug information", "struct owner score"]);
    let warnings = build.types(&recording).succeeds().stderr;
    assert!(
        warnings.contains("no debug information (build with -g), so no types, for /bare\n"),
        "{warnings}"
    );
    assert!(
        warnings.contains("no binary (see --symfs and --vmlinux), so no types, for /absent\n"),
        "{warnings}"
    );
}

#[test]
fn an_architecture_without_a_decoder_is_reported() {
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, "types/aarch64-forms-gcc-O2");
    let registry = fixtures.sysroot().join("empty.toml");
    fs::write(&registry, "version = 1").unwrap();
    let outcome = build.types(&build.every_instruction()).option("--registry", registry).succeeds();
    assert!(outcome.stderr.contains("no plugin with a decoder"), "{}", outcome.stderr);
    assert!(outcome.stdout.contains("100.00%") && outcome.stdout.contains("not decoded"));
}

#[test]
fn a_recording_without_samples_is_an_empty_result() {
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, "types/x86_64-forms-gcc-O2");
    let outcome = build.types(&build.recording(Event::default())).succeeds();
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("no samples"), "{outcome:?}");
}

/// References within a unit are 4-byte offsets. Copying them about makes typedefs, arrays and
/// structs that contain themselves.
#[test]
fn cyclic_and_damaged_debug_information_is_survived() {
    let fixtures = Fixtures::unpack(&["types"]);
    let mut random = fastrand::Rng::with_seed(6);
    for name in ["x86_64-forms-gcc-O2", "aarch64-shapes-clang-O2", "ppc64le-depot-clang-O2"] {
        let build = Build::new(&fixtures, &format!("types/{name}"));
        let (whole, recording) = (fs::read(build.binary()).unwrap(), build.every_instruction());
        let info = section(&whole, ".debug_info");
        let word = |at: usize| u32::from_le_bytes(*whole[at..].first_chunk().unwrap()) as usize;
        let references: Vec<_> = (info.start + 12..info.end - 4)
            .filter(|&at| (32..info.len()).contains(&word(at)))
            .collect();
        for round in 0..6 {
            let mut damaged = whole.clone();
            for _ in 0..references.len() / 40 * (1 - round % 2) {
                let [to, from] = [(); 2].map(|()| references[random.usize(..references.len())]);
                damaged.copy_within(from..from + 4, to);
            }
            for (name, count) in [(".debug_info", 2), (".debug_loclists", 30), (".text", 100)] {
                let bytes = section(&whole, name);
                (0..count * (round % 2))
                    .for_each(|_| damaged[random.usize(bytes.clone())] = random.u8(..));
            }
            fs::write(build.binary(), damaged).unwrap();
            let answers = json_lines(build.types(&recording).arg("--by-instruction"));
            assert_eq!(answers.len(), build.keyed.len());
            assert!(
                build
                    .types(&recording)
                    .option("--type", ["node", "Circle", "town"][round % 3])
                    .run()
                    .code
                    <= 1
            );
        }
    }
}

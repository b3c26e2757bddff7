//! Mappings that lost records may have replaced, and text that has moved to anonymous memory.

use crate::{chain, leaves, library, mapping_of, process};
use xunwind_tests::probe::{PID, Workshop};
use xunwind_tests::{Event, Mapping, PerfData};

const START: u64 = 0x7000_0000;

fn empty() -> PerfData {
    let mut recording = process(false, Event::frame_pointer());
    recording.arch(std::env::consts::ARCH);
    recording
}

#[test]
fn a_library_that_takes_turns_with_others_has_no_names_after_a_loss() {
    let shop = Workshop::default();
    let [(a, address), (b, _)] = ["a", "b"].map(|name| library(&shop, name, name, START));
    let (steady, steady_address) = library(&shop, "steady", "steady", 2 * START);
    // Each letter maps a library, `-` maps data, and `!` is a loss and `?` a hole. Each has a sample.
    for (turns, expected) in [
        ("ab!a", "a b [unknown] a"),
        ("a-b?", "a [unknown] b [unknown]"),
        ("a!a", "a [unknown] a"),
        ("!a!b", "[unknown] a [unknown] b"),
        ("a!!", "a a a"),
    ] {
        let mut recording = empty();
        recording.mmap2(&steady);
        for (turn, time) in turns.chars().zip((10..).step_by(10)) {
            match turn {
                'a' => recording.at(time).mmap2(&a),
                'b' => recording.at(time).mmap2(&b),
                '-' => recording.at(time).mmap2(&Mapping { executable: false, ..b.clone() }),
                '!' => recording.at(time).lost(1),
                _ => recording.raw(&[0; 512]),
            };
            recording.sample(&chain(PID, time + 1, &[address])).finished_round();
        }
        shop.write("perf.data", recording.sample(&chain(PID, 99, &[steady_address])).to_file());
        let (names, warnings) = leaves(&shop, "");
        assert_eq!(names.join(" "), format!("{expected} steady"), "{turns}");
        assert_eq!(warnings.contains("took turns"), turns != "a!!", "{turns}: {warnings}");
    }
}

#[test]
fn text_keeps_its_names_on_anonymous_pages_unless_it_may_have_been_unloaded() {
    let shop = Workshop::default();
    let needed = library(&shop, "libneeded.so", "needed", 2 * START);
    let optional = library(&shop, "liboptional.so", "optional", 3 * START);
    shop.build("-pie -fPIE -Wl,--no-as-needed -L. -lneeded");
    let files = [mapping_of(&shop, "probe", START, "main"), needed, optional];
    for way in ["executable", "writable first", "before the recording"] {
        let mut recording = empty();
        recording.exec(PID, "probe");
        for ((file, address), time) in files.iter().zip((10..).step_by(10)) {
            let copy = Mapping::code(PID, address & !0xfff, 0x1000, "//anon");
            match way {
                "executable" => recording.at(time).mmap2(file),
                "writable first" => recording
                    .at(time)
                    .mmap2(file)
                    .mmap2(&Mapping { executable: false, ..copy.clone() }),
                // The text may start in the file's first page, so the part before it is made up.
                _ => recording.mmap2(&Mapping {
                    start: copy.start - 1,
                    size: 1,
                    file_offset: (copy.start - 1).wrapping_sub(file.start),
                    ..file.clone()
                }),
            };
            recording.mmap2(&copy).sample(&chain(PID, time + 1, &[*address]));
        }
        shop.write("perf.data", recording.to_file());
        assert_eq!(leaves(&shop, "").0, ["main", "needed", "[unknown]"], "{way}");
    }
}

#[test]
fn many_mappings_and_forks_of_them_stay_apart() {
    let (shop, mut recording) = (Workshop::default(), empty());
    let start = |number: u32| START + 0x2000 * u64::from(number * 7919 % 3000);
    let path = |number: u32| format!("/gone/{number}");
    for number in 0..3000 {
        recording.mmap2(&Mapping::code(PID, start(number), 0x1000, path(number)));
    }
    let mut expected = Vec::new();
    for (number, time) in (0..3000).zip(1..) {
        let child = PID + 1 + number;
        recording.at(time).fork(PID, child, child);
        recording.mmap2(&Mapping::code(child, start(number), 0x1000, "/gone/own"));
        recording.sample(&chain(child, time, &[start(number), start(number + 1) + 1]));
        expected.push(["/gone/own".into(), path((number + 1) % 3000)]);
    }
    shop.write("perf.data", recording.to_file());
    let samples = shop.xunwind("script").succeeds().samples().into_iter();
    let found = samples.map(|sample| [0, 1].map(|index| sample.frames[index].module.clone()));
    assert!(found.eq(expected));
}

use crate::{Saved, lines};
use std::fs;
use std::os::unix::fs::MetadataExt;
use xunwind_tests::perf_data::{context, field};
use xunwind_tests::{Event, PerfData, Sample};

const SECRET: &[u8; 16] = b"password=hunter2";

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// A sample in the kernel, whose dump and registers are full of a secret.
fn secretive(time: u64) -> Sample {
    Sample {
        in_kernel: true,
        callchain: vec![context::KERNEL, 0xffff_ffff_8100_0010, 0xffff_ffff_8100_0020],
        abi: 2,
        registers: [vec![u64::from_le_bytes(*b"registry"); 7], vec![0x7000, 0x1234]].concat(),
        stack: SECRET.repeat(512),
        raw: b"raw!".into(),
        weight: 77,
        ..Sample::new(1, time, 0xffff_ffff_8100_0010)
    }
}

fn dwarf() -> Event {
    Event::dwarf(0xff_0fff, 8192).sampling(field::RAW | field::WEIGHT)
}

#[test]
fn stacks_survive_in_either_byte_order_and_container() {
    for target in ["x86_64", "s390x", "ppc"] {
        let (saved, _) = Saved::of_program(target);
        let script = saved.text("script");
        saved.text("inject -o file.data");
        assert_eq!(saved.path("file.data").metadata().unwrap().mode() & 0o077, 0);
        let hint = saved.call("fold file.data").succeeds().stderr;
        assert!(hint.contains("`xunwind doctor file.data` says more"), "{hint}");
        saved.text("inject -i file.data -o again.data");
        let mut piped = saved.call("inject").command;
        fs::write(saved.path("pipe.data"), piped.output().unwrap().stdout).unwrap();
        saved
            .call("inject -i - -o unpiped.data")
            .stdin(fs::read(saved.path("pipe.data")).unwrap())
            .succeeds();
        for name in ["file", "again", "pipe", "unpiped"] {
            assert!(saved.text(&format!("script -i {name}.data")) == script, "{target} {name}");
        }
    }
}

#[test]
fn stop_reasons_survive_and_files_without_them_still_open() {
    let mut recording = PerfData::new(false, dwarf());
    recording.arch("x86_64").comm(1, 1, "app").sample(&secretive(1));
    let saved = Saved::new(&recording.to_file());
    let stops =
        |file: &str| lines(&saved.json(&format!("script --format json -i {file}")), &["stop"]);
    let mut injected = saved.bytes("inject");
    assert_eq!(stops("perf.data"), ["not-mapped"]);
    assert_eq!(stops("result"), ["not-mapped"]);

    // Version 0.1 left `sample_regs_user` at 0, and a later version may mean other things.
    let attr_start = u64::from_le_bytes(*injected[24..].first_chunk().unwrap()) as usize;
    for mark in [*b"\0\0\0\0\0\0\0\0", *b"\x02\0\0\0WNUX"] {
        injected[attr_start + 80..][..8].copy_from_slice(&mark);
        fs::write(saved.path("other.data"), &injected).unwrap();
        assert_eq!(stops("other.data"), ["as-recorded"]);
    }
}

#[test]
fn stack_memory_goes_and_all_else_stays() {
    const UNKNOWN_RECORD: u32 = 60;
    const COMPRESSED: u32 = 81;
    let mut recording = PerfData::new(false, dwarf());
    recording.arch("x86_64").feature(200, b"unknown feature!").comm(1, 1, "app");
    recording.kernel_record(UNKNOWN_RECORD, 0, 1, 1, recording.bytes().raw(b"unknown record!!"));
    for time in 1..=100 {
        recording.sample(&secretive(time));
    }
    let uncompressed = recording.to_file();
    let records = recording.take_records();
    let in_folder = Saved::new(&[]);
    fs::remove_file(in_folder.path("perf.data")).unwrap();
    fs::create_dir(in_folder.path("perf.data")).unwrap();
    fs::write(
        in_folder.path("perf.data/data"),
        recording.clone().feature(24, &1u64.to_le_bytes()).to_file(),
    )
    .unwrap();
    fs::write(in_folder.path("perf.data/data.0"), &records).unwrap();
    recording.feature(27, &[0; 20]).record(
        COMPRESSED,
        0,
        &zstd::encode_all(&records[..], 1).unwrap(),
    );

    for saved in [Saved::new(&uncompressed), Saved::new(&recording.to_pipe()), in_folder] {
        let injected = saved.bytes("inject");
        assert!(injected.len() * 20 < uncompressed.len());
        assert!(!contains(&injected, &SECRET[..8]) && !contains(&injected, b"registry"));
        assert!(contains(&injected, b"unknown record!!"));
        assert_eq!(saved.text("script -i result"), saved.text("script"));

        let word = |at: usize| u64::from_le_bytes(*injected[at..].first_chunk().unwrap());
        let features: Vec<_> =
            (0..256).filter(|bit| word(72 + bit / 64 * 8) >> (bit % 64) & 1 != 0).collect();
        assert_eq!(features, [3, 6, 12, 200]);
        let attr_start = word(24) as usize;
        assert_eq!(word(attr_start + 24) & (field::REGS_USER | field::STACK_USER), 0);
        assert_ne!(word(attr_start + 88) as u32, 0, "the dump size marks the chains as unwound");
        let attr = &injected[attr_start..][..word(16) as usize - 16];
        let copies = injected.windows(attr.len()).filter(|window| *window == attr).count();
        assert_eq!(copies, 2, "the event's description has the new attr too");
        // The fields on either side of what was removed now meet.
        assert!(contains(
            &injected,
            &[&4u32.to_le_bytes()[..], b"raw!", &77u64.to_le_bytes()].concat()
        ));
    }
}

#[test]
fn a_group_keeps_its_periods_whatever_is_filtered_out() {
    const GROUP_WITH_IDS: u64 = 0b1100;
    let event = Event { read_format: GROUP_WITH_IDS, ..dwarf().sampling(field::READ | field::ID) };
    let mut recording = PerfData::new(true, event.clone());
    recording.event(Event { name: "page-faults".into(), ids: vec![2], ..event }).arch("s390x");
    for (second, clock, faults) in [(1, 10, 1), (2, 30, 1), (3, 70, 6)] {
        recording.sample(&Sample {
            read: vec![2, clock, 1, faults, 2],
            ..secretive(second * 1_000_000_000)
        });
    }
    let saved = Saved::new(&recording.to_file());
    let periods = |flags: &str| {
        saved.text(&format!("inject -o chains.data {flags}"));
        lines(&saved.json("script --format json -i chains.data"), &["period"]).join(" ")
    };
    assert_eq!(periods(""), "10 1 20 40 5");
    assert_eq!(periods("--time 2.5,"), "40 5");
    assert_eq!(periods("--event page-faults"), "1 5");
}

#[test]
fn deferred_chains_are_kept() {
    const CALLCHAIN_DEFERRED: u32 = 22;
    let event = Event::frame_pointer();
    let flags = event.flags | xunwind_tests::perf_data::flag::DEFER_CALLCHAIN;
    let mut recording = PerfData::new(false, Event { flags, ..event });
    let callchain = vec![context::KERNEL, 0xffff_ffff_8100_0010, context::USER_DEFERRED, 9];
    recording.sample(&Sample { callchain, ..secretive(1) }).at(2);
    recording.kernel_record(
        CALLCHAIN_DEFERRED,
        2,
        1,
        1,
        recording.bytes().u64s(&[9, 2, 0x10, 0x20]),
    );
    let saved = Saved::new(&recording.to_file());
    saved.bytes("inject");
    assert_eq!(
        saved.call("script -i result").succeeds().samples()[0].addresses()[1..],
        [0x10, 0x20]
    );
}

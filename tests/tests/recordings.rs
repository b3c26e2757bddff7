//! Containers, sample fields and the order of records.

use xunwind_tests::perf_data::{KERNEL_PID, context, field, flag, kind};
use xunwind_tests::{Event, Fixtures, Mapping, Outcome, PerfData, Sample, xunwind};

const PID: u32 = 7;

fn process(big_endian: bool, event: Event) -> PerfData {
    let mut recording = PerfData::new(big_endian, event);
    recording.arch("x86_64").exec(PID, "one").mmap2(&Mapping::code(
        PID,
        0x1000,
        0x1000,
        "/gone/one",
    ));
    recording
}

fn on_file(command: &str, bytes: &[u8], flags: &[&str]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    xunwind([command].iter().chain(flags)).option("-i", file.path()).run()
}

fn script(recording: &PerfData) -> Outcome {
    let outcome = on_file("script", &recording.to_file(), &[]);
    assert_eq!(outcome.code, 0, "{}", outcome.stderr);
    outcome
}

fn stacks(outcome: &Outcome) -> Vec<Vec<u64>> {
    outcome.samples().iter().map(|sample| sample.addresses()).collect()
}

fn chain(time: u64, addresses: &[u64]) -> Sample {
    let callchain = [&[context::USER], addresses].concat();
    Sample { callchain, ..Sample::new(PID, time, addresses[0]) }
}

/// Moves the records so far into compressed ones of either type, cut wherever they happen to end.
fn compress(recording: &mut PerfData, is_second_type: bool) {
    use std::io::Write;
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for piece in recording.take_records().chunks(30_001) {
        encoder.write_all(piece).unwrap();
        encoder.flush().unwrap();
        let packed = std::mem::take(encoder.get_mut());
        if is_second_type {
            let mut body = recording.bytes();
            body.u64(packed.len() as u64).padded(&packed, packed.len().next_multiple_of(8));
            recording.record(83, 0, &body.bytes);
        } else {
            recording.record(81, 0, &packed);
        }
    }
}

#[test]
fn every_container_and_thread_count_gives_the_same_text() {
    let fixtures = Fixtures::unpack(&["s390x", "arm64"]);
    let symfs = fixtures.sysroot().to_str().unwrap();
    for build in ["s390x/O2", "arm64/O2"] {
        let plain = fixtures.trace(build).recording();
        for command in ["script", "fold"] {
            let expected =
                on_file(command, &plain.to_file(), &["--symfs", symfs, "-j", "1"]).stdout;
            assert!(expected.contains("tiny_leaf"));
            let mut packed = [plain.clone(), plain.clone()];
            compress(&mut packed[0], false);
            compress(&mut packed[1], true);
            for recording in [&plain, &packed[0], &packed[1]] {
                for bytes in [recording.to_file(), recording.to_pipe()] {
                    let flags = ["--symfs", symfs, "-j", "3"];
                    assert!(on_file(command, &bytes, &flags).stdout == expected);
                    let piped =
                        xunwind([command, "-i", "-"].iter().chain(&flags)).stdin(bytes).succeeds();
                    assert!(piped.stdout == expected);
                }
            }
        }
    }
}

#[test]
fn every_sample_field_is_stepped_over_in_both_byte_orders() {
    for big_endian in [false, true] {
        let fields =
            (0..25).map(|bit| 1 << bit).sum::<u64>() & !(field::WEIGHT | field::STACK_USER);
        let (read_format, branch_sample_type) = (0b1_0011, 1 << 17 | 1 << 19);
        let event = Event { read_format, branch_sample_type, regs_intr: 7, ..Event::default() };
        let mut recording = process(big_endian, event.sampling(fields));
        recording.sample(&Sample {
            cpu: 3,
            period: 42,
            read: vec![1, 2, 3, 4],
            raw: vec![9; 13],
            branch_stack: vec![1, 0, 5, 6, 7, 8],
            ..chain(2_000_001_999, &[0x1010, 0x1020])
        });
        let samples = script(&recording).samples();
        assert_eq!(samples[0].heading, "one       7 [003]     2.000001:         42 cpu-clock: ");
        assert_eq!(samples[0].addresses(), [0x1010, 0x1020]);
    }
}

#[test]
fn branch_counters_follow_the_branches_of_every_member_of_a_group() {
    const GROUP_DESC: u32 = 17;
    const COUNTERS: u64 = 1 << 19;
    let event = |id, branch_sample_type| {
        let event = Event { ids: vec![id], branch_sample_type, regs_user: 1, ..Event::default() };
        event.sampling(field::ID | field::BRANCH_STACK | field::REGS_USER)
    };
    let mut recording = process(false, event(1, 0));
    recording.event(event(2, COUNTERS)).event(event(3, 0));
    let mut groups = recording.bytes();
    recording.feature(GROUP_DESC, &groups.u32(1).string("{anon_group}").u32(0).u32(2).bytes);
    for (event, counters) in [&[1][..], &[1], &[]].into_iter().enumerate() {
        let branch_stack = [&[1, 5, 6, 7], counters].concat();
        let sample = Sample { abi: 2, registers: vec![0xabc], ..Sample::new(PID, 1, 0x1010) };
        recording.sample(&Sample { event, branch_stack, ..sample });
    }
    for bytes in [recording.to_file(), recording.to_pipe()] {
        let printed = on_file("script", &bytes, &["-F", "uregs"]).stdout;
        assert_eq!(printed.matches(":0xabc ").count(), 3, "{printed}");
    }
}

#[test]
fn the_simd_block_does_not_hide_the_stack() {
    let fixtures = Fixtures::unpack(&["x86_64"]);
    let trace = fixtures.trace("x86_64/O2");
    let (mask, index) = (trace.machine.full_mask, trace.steps.len() / 2);
    let mut recording = trace.recording_of(mask, []);
    let sample = trace.samples(100).nth(index).unwrap();
    let mut body = recording.bytes();
    body.u64(sample.ip).u32(100).u32(100).u64s(&[sample.time, 1, 0, 2 | 4]);
    for slot in (0..64).filter(|slot| mask >> slot & 1 != 0) {
        body.u64(sample.registers.get(slot).copied().unwrap_or(0));
    }
    let size = sample.stack.len().next_multiple_of(8);
    body.u64s(&[2, 2, 1, 1])
        .u64s(&[0; 5])
        .u64(size as u64)
        .padded(&sample.stack, size)
        .u64(size as u64);
    recording.record(kind::SAMPLE, 2, &body.bytes);
    let outcome = fixtures.xunwind("script", &recording).arg("--no-inline").succeeds();
    assert_eq!(stacks(&outcome), [trace.truths()[index].clone()]);
}

#[test]
fn a_mapping_applies_by_its_time_not_its_place() {
    let mut recording = process(false, Event::frame_pointer());
    recording.sample(&chain(30, &[0x1010])).sample(&chain(10, &[0x1020])).finished_round();
    recording.at(20).mmap2(&Mapping::code(PID, 0x1000, 0x1000, "/gone/two")).finished_round();
    let samples = script(&recording).samples();
    let seen: Vec<_> = samples
        .iter()
        .map(|sample| (sample.frames[0].address, &*sample.frames[0].module))
        .collect();
    assert_eq!(seen, [(0x1020, "/gone/one"), (0x1010, "/gone/two")]);
}

#[test]
fn a_fork_copies_mappings_and_an_exec_drops_them() {
    let mut recording = process(true, Event::frame_pointer());
    let child = |time| Sample { pid: 8, tid: 8, ..chain(time, &[0x1010]) };
    recording.at(1).fork(PID, 8, 8).sample(&child(2)).at(3).exec(8, "two").sample(&child(4));
    recording.at(5).exit(PID, PID).sample(&chain(6, &[0x1010]));
    let samples = script(&recording).samples();
    let seen: Vec<_> =
        samples.iter().map(|sample| (&sample.heading[..3], &*sample.frames[0].module)).collect();
    assert_eq!(seen, [("one", "/gone/one"), ("two", "[unknown]"), ("one", "/gone/one")]);
}

#[test]
fn the_files_of_a_directory_are_merged_by_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut recording = process(false, Event::frame_pointer());
    std::fs::write(folder.path().join("data"), recording.to_file()).unwrap();
    for number in 0..3 {
        recording.take_records();
        for round in 0..4 {
            let time = 1 + number + 3 * round;
            recording.sample(&chain(time, &[0x1000 + time]));
        }
        if number == 1 {
            compress(&mut recording, true);
        }
        std::fs::write(folder.path().join(format!("data.{number}")), recording.take_records())
            .unwrap();
    }
    for input in [folder.path(), &folder.path().join("data")] {
        let outcome = xunwind(["script"]).option("-i", input).succeeds();
        assert_eq!(stacks(&outcome).concat(), (0x1001..=0x100c).collect::<Vec<_>>());
    }
}

#[test]
fn a_group_gives_each_member_that_counted() {
    const GROUP_WITH_IDS: u64 = 0b1100;
    let leader =
        Event { read_format: GROUP_WITH_IDS, ..Event::default() }.sampling(field::READ | field::ID);
    let mut recording = process(false, leader.clone());
    recording.event(Event { name: "faults".into(), ids: vec![2], ..leader });
    for (time, clock, faults) in [(1, 100, 5), (2, 250, 5)] {
        recording.sample(&Sample {
            read: vec![2, clock, 1, faults, 2],
            ..Sample::new(PID, time, 0x1010)
        });
    }
    let outcome = script(&recording);
    let counted =
        |line: &str| line.split_whitespace().skip(3).take(2).collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = outcome.stdout.lines().map(counted).collect();
    assert_eq!(lines, ["100 cpu-clock:", "5 faults:", "150 cpu-clock:"]);
    let folded = on_file("fold", &recording.to_file(), &[]);
    assert_eq!(folded.stdout, "one;[one] 250\n");
    assert!(folded.stderr.contains("faults"));
}

#[test]
fn a_deferred_chain_completes_the_samples_that_wait_for_it() {
    let event = Event::frame_pointer();
    let mut recording =
        process(false, Event { flags: event.flags | flag::DEFER_CALLCHAIN, ..event });
    recording.mmap(&Mapping::code(KERNEL_PID, 0xf000, 0x1000, "[kernel.kallsyms]_text"));
    for (time, cookie) in [(1, 77), (2, 77), (4, 78)] {
        let callchain = vec![context::KERNEL, 0xf000 + time, context::USER_DEFERRED, cookie];
        recording.sample(&Sample {
            in_kernel: true,
            callchain,
            ..Sample::new(PID, time, 0xf000 + time)
        });
    }
    let mut body = recording.bytes();
    recording.at(3).kernel_record(22, 0, PID, PID, body.u64s(&[77, 2, 0x1010, 0x1020]));
    let expected = [vec![0xf001, 0x1010, 0x1020], vec![0xf002, 0x1010, 0x1020], vec![0xf004]];
    assert_eq!(stacks(&script(&recording)), expected);
}

#[test]
fn a_branch_call_stack_gives_the_callers() {
    let event = Event { branch_sample_type: 1 << 11, ..Event::frame_pointer() };
    let mut recording = process(false, event.sampling(field::BRANCH_STACK));
    let branch_stack = vec![2, 0x1100, 0x1000, 0, 0x1200, 0x10f0, 0];
    recording.sample(&Sample { branch_stack, ..chain(1, &[0x1010, 0xbad]) });
    assert_eq!(stacks(&script(&recording)), [[0x1010, 0x1100, 0x1200]]);
}

#[test]
fn an_off_cpu_sample_is_the_sleeping_task_s() {
    let event = Event { name: "offcpu-time".into(), ..Event::default() };
    let mut recording = process(false, event.sampling(field::RAW));
    let mut raw = recording.bytes();
    raw.u32(PID).u32(PID).u64s(&[5000, 3, context::USER, 0x1010, 0x1020, 0]);
    recording.sample(&Sample { raw: raw.bytes, ..Sample::new(99, 1, 0) });
    let samples = script(&recording).samples();
    assert!(samples[0].heading.starts_with("one ") && samples[0].heading.contains(" 5000 "));
    assert_eq!(samples[0].addresses(), [0x1010, 0x1020]);
}

#[test]
fn unknown_records_and_trailing_payloads_are_skipped() {
    let mut recording = process(false, Event::frame_pointer());
    let mut auxtrace = recording.bytes();
    recording.record(71, 0, &auxtrace.u64s(&[24, 0, 0, 0, 0]).bytes).raw(&[0xff; 24]);
    recording.record(200, 0, &[0xff; 16]).feature(200, &[0xff; 5]).sample(&chain(1, &[0x1010]));
    let outcome = script(&recording);
    assert_eq!((stacks(&outcome), &*outcome.stderr), (vec![vec![0x1010]], ""));
}

#[test]
fn a_killed_writer_leaves_every_whole_sample() {
    let fixtures = Fixtures::unpack(&["s390x"]);
    let trace = fixtures.trace("s390x/O2");
    let recording = trace.recording();
    let whole = stacks(&fixtures.xunwind("script", &recording).arg("--no-inline").succeeds());
    assert!(whole.iter().any(|stack| stack.len() > 3));
    let mut bytes = recording.to_file();
    let word = |at: usize| u64::from_be_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
    let data_end = word(40) + word(48);
    bytes.truncate(data_end - 20);
    let symfs = fixtures.sysroot().to_str().unwrap();
    for knows_size in [true, false] {
        if !knows_size {
            bytes[48..56].fill(0);
        }
        // The architecture is lost with the features, and comes from the binaries.
        let outcome = on_file("script", &bytes, &["--no-inline", "--symfs", symfs]);
        assert!(stacks(&outcome) == whole[..whole.len() - 1]);
        assert_eq!(outcome.stderr.matches("cut short").count(), 1);
    }
    let lost = on_file("script", &bytes, &[]);
    assert!(lost.stderr.contains("give --arch"), "{}", lost.stderr);
    assert!(stacks(&lost).iter().all(|stack| stack.len() == 1), "no architecture is guessed");
}

#[test]
fn what_is_no_recording_gets_one_line() {
    let header = process(false, Event::default()).to_file();
    for bytes in [&b""[..], b"#!/bin/sh\necho hello world\n", &header[..50], &header[..130]] {
        let outcome = on_file("script", bytes, &[]);
        assert_eq!((outcome.code, outcome.stderr.lines().count()), (1, 1), "{}", outcome.stderr);
    }
    assert!(xunwind(["fold", "-i", "absent.data"]).exits_with(1).stderr.contains("absent.data"));
}

#[test]
fn no_samples_is_an_empty_result() {
    for recording in [process(false, Event::default()), PerfData::new(true, Event::default())] {
        let outcome = script(&recording);
        assert_eq!((&*outcome.stdout, outcome.stderr.lines().count()), ("", 1));
        assert!(outcome.stderr.contains("no samples"));
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let fixtures = Fixtures::unpack(&["s390x"]);
    let mut run = fixtures.xunwind("script", &fixtures.trace("s390x/O2").recording());
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = run.command.stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]));
}

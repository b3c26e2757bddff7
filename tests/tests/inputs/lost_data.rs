//! Holes, files that shrink, and limits on memory.

use crate::{chain, leaves, library, process};
use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};
use xunwind_tests::probe::{PID, Workshop};
use xunwind_tests::product::binary;
use xunwind_tests::{Event, Mapping, PerfData, Sample};

const DUMP_SIZE: usize = 1024;
/// Each sample's time in nanoseconds is its number plus this.
const START: u64 = 1_000_000_000;

fn dumping(big_endian: bool) -> PerfData {
    process(big_endian, Event::dwarf(0x1c0, DUMP_SIZE as u32))
}

fn sample(time: u64, stack: Vec<u8>) -> Sample {
    Sample { abi: 2, stack, ..Sample::new(PID, time, 0x1010) }
}

/// The bytes of a sample's record.
fn record(big_endian: bool, sample: &Sample) -> Vec<u8> {
    let mut recording = dumping(big_endian);
    recording.take_records();
    recording.sample(sample).take_records()
}

#[test]
fn only_the_records_that_a_hole_touches_are_lost() {
    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..12 {
        let (big_endian, filling) = (round % 2 == 1, if round % 4 == 3 { 0xff } else { 0 });
        let header_size = dumping(big_endian).take_records().len();
        let mut recording = dumping(big_endian);
        for number in 0..600 {
            // As in the kernel's ring buffer, each dump holds the start of an older sample, and
            // those follow each other as true ones do.
            let mut stale = record(big_endian, &sample(number, vec![1; 8]));
            stale.rotate_right(512);
            recording.sample(&sample(START + number, stale[..DUMP_SIZE].to_vec()));
        }
        let size = record(big_endian, &sample(0, Vec::new())).len();
        let mut bytes = if round % 3 == 0 { recording.to_pipe() } else { recording.to_file() };
        let records = recording.take_records();
        let first =
            bytes.windows(64).position(|start| start == &records[..64]).unwrap() + header_size;
        let holes = [random.usize(1..20), random.usize(24..28), random.usize(60..150)];
        let holes = holes.map(|block| block * 4096..block * 4096 + 4096 * random.usize(1..3));
        for hole in holes.iter() {
            bytes[hole.clone()].fill(filling);
        }

        let shop = Workshop::default();
        shop.write("perf.data", bytes);
        let outcome = shop.xunwind("script -F time --ns").succeeds();
        assert!(outcome.stderr.contains("in 2 more places"), "{}", outcome.stderr);
        let time = |line: &str| line.trim().replace(['.', ':'], "").parse::<u64>().unwrap();
        let printed: Vec<_> = outcome.stdout.lines().map(time).collect();
        let is_whole = |number: &u64| {
            let start = first + *number as usize * size;
            holes.iter().all(|hole| hole.end <= start || start + size <= hole.start)
        };
        let whole: Vec<_> = (0..600).filter(is_whole).map(|number| START + number).collect();
        assert_eq!(printed, whole, "round {round}");
    }
}

/// A recording of some megabytes.
fn large() -> Workshop {
    let (shop, mut recording) = (Workshop::default(), process(false, Event::frame_pointer()));
    for time in 1..40_000 {
        recording.sample(&chain(PID, time, &[0x1010; 30]));
        if time % 1000 == 0 {
            recording.finished_round();
        }
    }
    shop.write("perf.data", recording.to_file());
    shop
}

#[test]
fn a_recording_that_changes_while_it_is_read_is_named() {
    for (lost_bytes, code, cause) in
        [(8 << 20, 1, "shrank"), (8, 0, "written to while it was read")]
    {
        let shop = large();
        let mut command = shop.xunwind("script -j 1 -F time").command;
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // It cannot get far while nobody reads its output.
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let file = File::options().write(true).open(shop.path("perf.data")).unwrap();
        file.set_len(file.metadata().unwrap().len() - lost_bytes).unwrap();
        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("perf.data") && said.contains(cause), "{said}");
        assert_eq!(output.status.code(), Some(code));
    }
}

#[test]
fn under_a_memory_limit_the_result_is_whole_or_the_limit_is_named() {
    let shop = large();
    let whole = shop.xunwind("fold").succeeds().stdout;
    let codes = [90, 130, 170, 220, 1100].map(|mib| {
        let line = format!("ulimit -v {}; exec \"$0\" fold -j 4", mib << 10);
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &line]).arg(binary()).env_clear().current_dir(&shop.root);
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(0) => assert!(output.stdout == whole.as_bytes(), "{said}"),
            Some(1) => assert!(said.contains(&format!("a limit of {mib} MiB")), "{said}"),
            _ => panic!("at {mib} MiB: {said}"),
        }
        output.status.code()
    });
    assert_eq!((codes[0], codes[4]), (Some(1), Some(0)));
}

/// By default Linux allows a process 65,530 mappings.
#[test]
fn more_binaries_than_a_process_may_map_all_give_their_names() {
    const COUNT: u32 = 66_000;
    let (shop, mut recording) = (Workshop::default(), PerfData::new(false, Event::frame_pointer()));
    let (file, address) = library(&shop, "lib.so", "function", 0x7000_0000);
    recording.arch(std::env::consts::ARCH);
    for pid in 1..=COUNT {
        let path = shop.path(&pid.to_string());
        std::os::unix::fs::symlink("lib.so", &path).unwrap();
        let mapping = Mapping::code(pid, file.start, file.size, path.to_str().unwrap());
        recording.at(pid.into()).mmap2(&mapping).sample(&chain(pid, COUNT.into(), &[address]));
    }
    shop.write("perf.data", recording.to_file());
    let (names, warnings) = leaves(&shop, "");
    let named = names.iter().filter(|name| *name == "function").count();
    assert_eq!((named, &*warnings), (COUNT as usize, ""));
}

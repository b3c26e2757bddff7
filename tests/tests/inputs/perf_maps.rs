//! Whose perf map a file is.

use crate::{SECOND, chain, from_this_machine, leaves, set_modified};
use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use xunwind_tests::jitdump::JitDump;
use xunwind_tests::probe::Workshop;
use xunwind_tests::{Event, Mapping, PerfData, skip};

/// Above the highest pid that Linux gives, so no running process has it.
const PID: u32 = 5_000_000;
const HEAP: u64 = 0x7000_0000;

/// A process that compiles at `HEAP`. It starts at `time`, or for 0 before the recording.
fn compile(recording: &mut PerfData, pid: u32, time: u64, heap: u64) {
    recording.at(time).exec(pid, "vm").mmap2(&Mapping::code(pid, heap, 4096, "//anon"));
    recording.sample(&chain(pid, time + 1, &[heap]));
}

#[test]
fn a_child_has_its_own_names_before_its_parent_s() {
    let (shop, mut recording) = (Workshop::default(), from_this_machine());
    compile(&mut recording, PID, 0, HEAP);
    for child in [PID + 1, PID + 2] {
        recording.at(5).fork(PID, child, child);
        recording.sample(&chain(child, 6, &[HEAP])).sample(&chain(child, 6, &[HEAP + 16]));
    }
    shop.write("perf.data", recording.to_file());
    shop.write(format!("perf-{PID}.map"), "70000000 10 parent\n70000010 10 shared\n");
    shop.write(format!("perf-{}.map", PID + 1), "70000000 10 child\n");
    assert_eq!(leaves(&shop, "").0, ["parent", "child", "shared", "parent", "shared"]);
}

#[test]
fn a_map_that_is_older_than_its_process_is_another_s() {
    const CLOCK_DATA: u32 = 29;
    let (now, map) = (SystemTime::now(), format!("perf-{PID}.map"));
    // When the process starts, how long perf's file took to write, and whether that has the wall time.
    for (start, writing, has_clock, expected) in [
        (SECOND, 11, false, "[unknown]"),
        (SECOND, 0, true, "[unknown]"),
        (0, 11, false, "compiled"),
        (SECOND, 0, false, "compiled"),
    ] {
        let (shop, mut recording) = (Workshop::default(), from_this_machine());
        compile(&mut recording, PID, start, HEAP);
        recording.at(10 * SECOND).exit(PID, PID);
        if has_clock {
            let wall = now.duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
            recording.feature(
                CLOCK_DATA,
                &recording.bytes().u32(1).u32(1).u64s(&[wall, 0]).bytes.clone(),
            );
        }
        shop.write("perf.data", recording.to_file());
        let Ok(created) = shop.path("perf.data").metadata().unwrap().created() else {
            return skip("the file system keeps no birth times");
        };
        set_modified(&shop, "perf.data", created.max(now) + Duration::from_secs(writing));
        shop.write(&map, "70000000 10 compiled\n");
        set_modified(&shop, &map, now - Duration::from_secs(5));
        let (names, warnings) = leaves(&shop, "");
        assert_eq!(names, [expected], "{start} {writing} {has_clock}");
        assert_eq!(warnings.contains("older than process"), expected == "[unknown]");
    }
}

#[test]
fn the_map_of_an_ended_container_is_known_by_its_addresses() {
    let (shop, mut recording) = (Workshop::default(), from_this_machine());
    for (pid, heap) in [(PID, HEAP), (PID + 1, 2 * HEAP), (PID + 2, 3 * HEAP), (PID + 3, 3 * HEAP)]
    {
        compile(&mut recording, pid, 0, heap);
    }
    shop.write("perf.data", recording.to_file());
    shop.write("one/tmp/perf-1.map", "70000000 10 first\n");
    shop.write("others/perf-1.map", "e0000000 10 second\n");
    shop.write("others/perf-7.map", "150000000 10 ambiguous\n");
    let names = leaves(&shop, "--symfs one --binaries others").0;
    assert_eq!(names, ["first", "second", "[unknown]", "[unknown]"]);
}

#[test]
fn the_map_of_a_running_container_is_read_from_inside_it() {
    let shop = Workshop::default();
    fs::create_dir(shop.path("inner")).unwrap();
    let script =
        "mount --bind inner /tmp && echo 70000000 10 inside > /tmp/perf-$$.map && echo && exec cat";
    let before_start = SystemTime::now();
    let mut unshare = Command::new("unshare");
    unshare.args(["-rpfm", "sh", "-c", script]).current_dir(&shop.root);
    let Ok(mut container) = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn() else {
        return skip("unshare is not installed");
    };
    if container.stdout.as_mut().unwrap().read_exact(&mut [0]).is_err() {
        container.wait().unwrap();
        return skip("namespaces cannot be made here");
    }
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", container.id()));
    let mut recording = from_this_machine();
    compile(&mut recording, children.unwrap().trim().parse().unwrap(), 0, HEAP);
    shop.write("perf.data", recording.to_file());
    // A file's time lags by up to a tick of the kernel's clock, so it may seem to precede the process.
    let lag = Duration::from_millis(10);
    set_modified(&shop, "perf.data", SystemTime::now() - lag);
    let names = leaves(&shop, "").0;
    set_modified(&shop, "perf.data", before_start - Duration::from_secs(1));
    let names_of_earlier_process = leaves(&shop, "").0;
    drop(container.stdin.take());
    container.wait().unwrap();
    assert_eq!(names, ["inside"]);
    assert_eq!(names_of_earlier_process, ["[unknown]"]);
}

#[test]
fn a_jitdump_from_another_time_namespace_names_only_code_that_had_its_address_to_itself() {
    let (mapped, path) = (5000 * SECOND, format!("/gone/jit-{PID}.dump"));
    for (written, expected) in [
        (mapped, ["first", "alone"]),
        (mapped + 1000 * SECOND, ["[unknown]", "alone"]),
        (mapped - 1000 * SECOND, ["[unknown]", "alone"]),
    ] {
        let shop = Workshop::default();
        let mut recording = PerfData::new(false, Event::frame_pointer().monotonic());
        recording.arch("x86_64").at(mapped).exec(PID, "vm");
        recording.mmap2(&Mapping::code(PID, HEAP, 4096, "//anon"));
        recording.mmap2(&Mapping::code(PID, 0x1000, 4096, path.as_str()));
        recording.sample(&chain(PID, mapped + 5, &[HEAP]));
        recording.sample(&chain(PID, mapped + 6, &[HEAP + 64]));
        shop.write("perf.data", recording.to_file());
        let mut dump = JitDump::new(false, 62, PID);
        dump.load(written + 1, HEAP, 0, "first", &[0x90; 16]);
        dump.load(written + 2, HEAP + 64, 1, "alone", &[0x90; 16]);
        dump.load(written + 9, HEAP, 2, "second", &[0x90; 16]);
        shop.write(format!("jit-{PID}.dump"), &dump.0.bytes);
        assert_eq!(leaves(&shop, "").0, expected);
    }
}

//! Files that are at the recorded path, but did not run.

use crate::{DUMP_SIZE, SECOND, chain, from_this_machine, leaves, library, set_modified};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};
use xunwind_tests::perf_data::feature;
use xunwind_tests::probe::{Identity, PID, Workshop, own_functions};
use xunwind_tests::{Event, Mapping, PerfData, skip};

const START: u64 = 0x7000_0000;

#[test]
fn a_late_build_id_is_only_that_of_the_file_that_was_last_at_the_path() {
    let shop = Workshop::default();
    let (file, address) = library(&shop, "app", "last", START);
    let path = String::from_utf8(file.path.clone()).unwrap();
    let last = shop.path("app").metadata().unwrap().ino();
    let other = last + 1;
    // The order of the mappings proves nothing, since a file may be put back without being run.
    for (is_from_here, inodes, expected) in [
        (true, [other, other, last], "[unknown] [unknown] last"),
        (true, [last, other, last], "last [unknown] last"),
        (true, [last, other, other], "last [unknown] [unknown]"),
        (false, [last, other, other], "[unknown] [unknown] [unknown]"),
        (false, [other, other, other], "last last last"),
    ] {
        let elsewhere = || PerfData::new(false, Event::frame_pointer());
        let mut recording = if is_from_here { from_this_machine() } else { elsewhere() };
        recording.build_id(&path, &file.build_id).build_id(&path, &file.build_id);
        for (inode, time) in inodes.into_iter().zip((10..).step_by(10)) {
            let mapping = Mapping { inode, build_id: Vec::new(), ..file.clone() };
            recording.at(time).exec(PID, "app").mmap2(&mapping);
            recording.sample(&chain(PID, time + 1, &[address]));
        }
        shop.write("perf.data", recording.to_file());
        let (names, _) = leaves(&shop, "");
        assert_eq!(names.join(" "), expected);
        let report = shop.xunwind("report --symbols last").run().stdout;
        let count = names.iter().filter(|name| *name == "last").count();
        let heading = if count == 0 { "no samples".into() } else { format!(" in {count} sample") };
        assert!(report.contains(&heading), "{report}");
    }
}

#[test]
fn a_file_that_changed_after_it_was_mapped_is_refused() {
    // Whether the recording has the file's inode, and how long into the recording the file changed.
    for (is_same_inode, changed, expected) in
        [(false, 0, "[unknown]"), (true, 8, "[unknown]"), (true, 2, "app")]
    {
        let shop = Workshop::default();
        shop.write("perf.data", "");
        let Ok(created) = shop.path("perf.data").metadata().unwrap().created() else {
            return skip("the file system keeps no birth times");
        };
        let (file, address) = library(&shop, "app", "app", START);
        let inode = shop.path("app").metadata().unwrap().ino() + u64::from(!is_same_inode);
        let mut recording = from_this_machine();
        recording
            .build_id(str::from_utf8(&file.path).unwrap(), &file.build_id)
            .at(1)
            .exec(PID, "app");
        recording.at(3 * SECOND).mmap2(&Mapping { inode, build_id: Vec::new(), ..file });
        shop.write("perf.data", recording.sample(&chain(PID, 100 * SECOND, &[address])).to_file());
        set_modified(&shop, "perf.data", created + Duration::from_secs(101));
        set_modified(&shop, "app", created + Duration::from_secs(changed));
        let (names, warnings) = leaves(&shop, "");
        assert_eq!(names, [expected]);
        assert_eq!(warnings.contains("replaced during the recording"), expected != "app");
    }
}

#[test]
fn a_copy_in_which_return_addresses_follow_no_call_gives_no_name_at_all() {
    let shop = Workshop::default();
    shop.build("-Wl,--build-id=none");
    let mappings = shop.record("", Identity::Inode, DUMP_SIZE);
    let unwound = shop.xunwind("script --no-inline").succeeds().samples().remove(0);
    let mut own = unwound.frames.iter().filter(|frame| frame.module.ends_with("/probe"));
    let leaf = own.next().unwrap().address;
    let addresses = Vec::from_iter([leaf].into_iter().chain(own.map(|frame| frame.address + 1)));
    let mut chains = PerfData::new(false, Event::frame_pointer());
    chains.arch(std::env::consts::ARCH).at(1).exec(PID, "probe");
    for mapping in mappings.iter() {
        chains.mmap2(mapping);
    }
    // Nothing is wrong with the samples that come first, which fill many batches.
    for time in 2..2000 {
        chains.sample(&chain(PID, time, if time < 1990 { &addresses[..1] } else { &addresses }));
    }
    shop.write("chains.data", chains.to_file());
    let runs = || {
        let piped = shop.xunwind("script --symfs / -i -").stdin(chains.to_pipe());
        let files = ["-i perf.data", "-i chains.data -j 1", "-i chains.data -j 4"];
        let files = files.map(|flags| shop.xunwind(&format!("script --symfs / {flags}")));
        files.into_iter().chain([piped]).map(|run| run.succeeds())
    };
    for outcome in runs() {
        assert!(
            own_functions(&outcome).iter().all(|names| !names.is_empty()),
            "{}",
            outcome.stderr
        );
    }
    shop.build("-Wl,--build-id=none -fpatchable-function-entry=6");
    for outcome in runs() {
        assert!(outcome.stderr.contains("follow no call"), "{}", outcome.stderr);
        assert!(own_functions(&outcome).concat().is_empty());
    }
}

#[test]
fn the_running_vdso_serves_a_recording_from_this_boot_that_names_no_kernel() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let range =
        maps.lines().find(|line| line.ends_with("[vdso]")).unwrap().split(' ').next().unwrap();
    let bounds = Vec::from_iter(range.split('-').map(|hex| u64::from_str_radix(hex, 16).unwrap()));
    let (shop, mut recording) = (Workshop::default(), from_this_machine());
    recording.exec(PID, "app").mmap2(&Mapping::code(PID, 1 << 40, bounds[1] - bounds[0], "[vdso]"));
    recording.sample(&chain(PID, 1, &[1 << 40]));
    let is_found = || shop.xunwind("doctor").succeeds().stdout.contains("the running kernel");
    shop.write("perf.data", recording.to_file());
    assert!(is_found());
    set_modified(&shop, "perf.data", SystemTime::UNIX_EPOCH);
    assert!(!is_found());
    shop.write("perf.data", recording.string_feature(feature::HOSTNAME, "another host").to_file());
    assert!(!is_found());
}

//! Finding the right binaries and debug files, and refusing the wrong ones.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

use std::fs;
use xunwind_tests::perf_data::feature;
use xunwind_tests::probe::{Identity, PID, WHOLE, Workshop, build_id, own_functions, to_hex, xz};
use xunwind_tests::{Event, Mapping, PerfData, Sample};

const DUMP_SIZE: u32 = 8192;
/// A build with the same symbols in nearly the same places, and other frames.
const ANOTHER_BUILD: &str = "-DROOM=512";

fn recorded(flags: &str, identity: Identity) -> (Workshop, Vec<Mapping>) {
    let shop = Workshop::default();
    shop.build(flags);
    let mappings = shop.record("", identity, DUMP_SIZE);
    (shop, mappings)
}

fn path_of(mapping: &Mapping) -> &str {
    str::from_utf8(&mapping.path).unwrap()
}

/// The files of a build-id cache.
fn cache_of(mappings: &[Mapping]) -> Vec<(String, Vec<u8>)> {
    let entry = |mapping| {
        (path_of(mapping), to_hex(&mapping.build_id), fs::read(path_of(mapping)).unwrap())
    };
    mappings
        .iter()
        .map(entry)
        .map(|(path, id, bytes)| (format!(".{path}/{id}/elf"), bytes))
        .collect()
}

fn tarball(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let packer = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    let mut builder = tar::Builder::new(packer);
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

#[track_caller]
fn assert_refused(shop: &Workshop, flags: &str, cause: &str) {
    let outcome = shop.xunwind(&format!("script {flags}")).succeeds();
    assert!(outcome.stderr.contains("/probe") && outcome.stderr.contains(cause), "{outcome:?}");
    let frames = &outcome.samples()[0].frames;
    let own: Vec<_> = frames.iter().filter(|frame| frame.module.ends_with("/probe")).collect();
    assert_eq!((own.len(), own[0].function.as_str()), (1, "[unknown]"));
    assert_eq!(frames.last(), Some(own[0]));
}

#[test]
fn every_way_of_building_unwinds_as_the_plain_one() {
    let everywhere = ["", "-no-pie", "-gz", "-gsplit-dwarf", "-gdwarf-4", "-Wl,-z,noseparate-code"];
    let if_installed = ["-fuse-ld=lld", "-fuse-ld=gold", "-fuse-ld=mold", "-static -DSTATIC"];
    for flags in everywhere.into_iter().chain(if_installed) {
        let shop = Workshop::default();
        if shop.try_build("probe.c", "probe", flags).is_err() {
            assert!(if_installed.contains(&flags), "cc cannot build with {flags}");
            xunwind_tests::skip_for_want_of_tool(&format!("cc cannot build with {flags}"));
            continue;
        }
        for identity in [Identity::BuildId, Identity::Inode] {
            println!("{flags}");
            shop.record("", identity, DUMP_SIZE);
            shop.assert_whole("");
            shop.assert_whole("--symfs /");
        }
    }
}

#[test]
fn a_debuglink_is_followed_only_to_its_own_file() {
    for flags in ["", "-Wl,--build-id=none"] {
        let shop = Workshop::default();
        shop.build(flags);
        shop.run("objcopy --only-keep-debug probe probe.debug");
        shop.run("objcopy --strip-all --add-gnu-debuglink=probe.debug probe");
        shop.record("", Identity::BuildId, DUMP_SIZE);
        shop.assert_whole("");
        shop.write("elsewhere/probe.debug", shop.read("probe.debug"));
        shop.try_build("probe.c", "probe.debug", &format!("{flags} {ANOTHER_BUILD}")).unwrap();
        assert_eq!(own_functions(&shop.xunwind("script").succeeds()), [[""; 0]]);
        shop.assert_whole("--binaries elsewhere");
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_are_told_apart() {
    let (shop, _) = recorded("", Identity::BuildId);
    shop.try_build("through.c", "a.so", "-shared -fPIC -DNAME=probe_a").unwrap();
    let other = format!("-shared -fPIC -DNAME=probe_b {ANOTHER_BUILD}");
    shop.try_build("through.c", "b.so", &other).unwrap();
    let mappings = shop.record("./a.so probe_a ./b.so probe_b", Identity::BuildId, DUMP_SIZE);
    let start =
        |name| mappings.iter().find(|mapping| path_of(mapping).ends_with(name)).unwrap().start;
    assert_eq!(start("/a.so"), start("/b.so"));
    let through = |name| [&WHOLE[..3], &[name, "main"]].concat();
    let found = own_functions(&shop.xunwind("script").succeeds());
    assert_eq!(found, [through("probe_a"), through("probe_b")]);
}

#[test]
fn files_are_found_in_a_sysroot_a_flat_one_and_loose_folders() {
    for identity in [Identity::BuildId, Identity::Inode] {
        let (shop, mappings) = recorded("", identity);
        for path in mappings.iter().map(path_of) {
            let (name, bytes) = (path.rsplit('/').next().unwrap(), fs::read(path).unwrap());
            shop.write(format!("root{path}"), &bytes);
            shop.write(format!("flat/{name}"), &bytes);
        }
        fs::remove_file(shop.path("probe")).unwrap();
        fs::create_dir(shop.path("empty")).unwrap();
        shop.assert_whole("--symfs root");
        shop.assert_whole("--symfs flat,flat");
        shop.assert_whole("--symfs empty --binaries empty --binaries root --binaries flat");
    }
}

#[test]
fn a_name_picks_a_loose_file_only_without_a_build_id_and_a_rival() {
    let (shop, _) = recorded("", Identity::Inode);
    shop.write("loose/right/probe", shop.read("probe"));
    shop.build(ANOTHER_BUILD);
    shop.write("loose/wrong/probe", shop.read("probe"));
    shop.write("loose/wrong/renamed", shop.read("probe"));
    fs::remove_file(shop.path("probe")).unwrap();
    shop.assert_whole("--binaries loose/right");
    assert_refused(&shop, "--binaries loose", "may as well be");

    shop.build(ANOTHER_BUILD);
    shop.record("", Identity::BuildId, DUMP_SIZE);
    shop.run("rm probe loose/wrong/probe");
    assert_refused(&shop, "--binaries loose/right", "another build");
    shop.assert_whole("--binaries loose");
}

#[test]
fn a_copy_of_a_file_that_was_deleted_while_it_ran_is_found_by_its_name() {
    let (shop, _) = recorded("", Identity::Inode);
    shop.write("loose/probe", shop.read("probe"));
    // The name has the length of the suffix, so that the records keep their sizes.
    shop.run("mv probe probe_padding__");
    // A file that we write cannot be run while another test's child still has our descriptor of it.
    shop.write("wrapper", "#!/bin/sh\nexec ./probe_padding__\n");
    shop.run("install wrapper probe");
    shop.record("", Identity::Inode, DUMP_SIZE);
    let mut recording = shop.read("perf.data");
    while let Some(start) = recording.windows(10).position(|bytes| bytes == b"_padding__") {
        recording[start..][..10].copy_from_slice(b" (deleted)");
    }
    shop.write("perf.data", recording);
    shop.assert_whole("--binaries loose");
    shop.write("probe", shop.read("loose/probe"));
    assert!(shop.xunwind("script --symfs /").succeeds().stderr.contains("a binary was not found"));
}

#[test]
fn an_output_does_not_replace_a_binary_that_was_read() {
    let (shop, _) = recorded("", Identity::BuildId);
    let binary = shop.read("probe");
    assert!(shop.xunwind("fold -o probe").exits_with(1).stderr.contains("it is an input"));
    assert!(shop.read("probe") == binary);
}

#[test]
fn a_rebuilt_binary_is_refused_and_its_cached_copy_used() {
    let (shop, mappings) = recorded("", Identity::BuildId);
    let cache = cache_of(&mappings[..1]);
    shop.build(ANOTHER_BUILD);
    assert_refused(&shop, "", "another build");

    let id = to_hex(&mappings[0].build_id);
    shop.write(format!("cache/.build-id/{}/{}/elf", &id[..2], &id[2..]), &cache[0].1);
    shop.assert_whole("--buildid-dir cache");
    shop.write("perf.data.tar.bz2", tarball(&cache));
    shop.assert_whole("--buildid-dir perf.data.tar.bz2");
    let all = [("perf.data", shop.read("perf.data")), ("perf.symbols.tar.bz2", tarball(&cache))];
    shop.write("perf.all.tar.bz2", tarball(&all.map(|(name, bytes)| (name.into(), bytes))));
    shop.assert_whole("-i perf.all.tar.bz2");
    let misplaced = shop.xunwind("script -i perf.data.tar.bz2").exits_with(1);
    assert!(misplaced.stderr.contains("--buildid-dir"), "{misplaced:?}");
}

#[test]
fn without_a_build_id_the_inode_the_time_and_the_layout_give_a_file_away() {
    let (shop, _) = recorded("", Identity::Inode);
    let recorded_at = shop.path("perf.data").metadata().unwrap().modified().unwrap();
    let probe = fs::File::options().write(true).open(shop.path("probe")).unwrap();
    probe.set_modified(recorded_at + std::time::Duration::from_secs(1)).unwrap();
    assert_refused(&shop, "", "newer than the recording");
    // The open file keeps its inode from being used again.
    shop.build(ANOTHER_BUILD);
    assert_refused(&shop, "", "another inode");
    shop.build("-fpatchable-function-entry=4096");
    assert_refused(&shop, "--symfs /", "another size or place");
}

#[test]
fn a_return_address_that_follows_no_call_in_a_file_without_a_build_id_gives_no_frame() {
    let shop = Workshop::default();
    shop.build("");
    shop.try_build("through.c", "lib.so", "-shared -fPIC -DNAME=probe_through").unwrap();
    shop.record("./lib.so probe_through", Identity::Inode, DUMP_SIZE);
    let functions = || own_functions(&shop.xunwind("script --symfs /").succeeds());
    assert_eq!(functions(), [[&WHOLE[..3], &["probe_through", "main"]].concat()]);
    // The same pages, with other code where the call was.
    let flags = "-shared -fPIC -DNAME=probe_through -fpatchable-function-entry=100";
    shop.try_build("through.c", "lib.so", flags).unwrap();
    assert_eq!(functions(), [&WHOLE[..3]]);
}

#[test]
fn a_path_that_was_recorded_with_two_build_ids_is_given_neither() {
    let (shop, mappings) = recorded("", Identity::Inode);
    shop.run("mv probe ran");
    shop.build(ANOTHER_BUILD);
    let mut recording = PerfData::new(false, Event::frame_pointer());
    for name in ["ran", "probe"] {
        recording.build_id(path_of(&mappings[0]), &build_id(&shop.read(name)));
    }
    let ip = mappings[0].start + mappings[0].size / 8;
    recording
        .mmap2(&mappings[0])
        .sample(&Sample { callchain: vec![ip], ..Sample::new(PID, 1, ip) });
    shop.write("perf.data", recording.to_file());
    assert_refused(&shop, "", "another inode");
}

#[test]
fn a_mapping_that_a_tool_made_up_is_not_held_to_the_layout() {
    let (shop, mappings) = recorded("", Identity::Inode);
    let whole = shop.xunwind("script --no-inline").succeeds().samples().remove(0);
    let leaf = whole.frames.iter().find(|frame| frame.function == "probe_leaf").unwrap().address;
    let file_offset = mappings[0].file_offset + leaf - mappings[0].start;
    let mut recording = PerfData::new(false, Event::frame_pointer());
    recording.at(1).mmap2(&Mapping { start: leaf, size: 1, file_offset, ..mappings[0].clone() });
    recording.sample(&Sample { callchain: vec![leaf], ..Sample::new(PID, 2, leaf) });
    shop.write("perf.data", recording.to_file());
    assert_eq!(own_functions(&shop.xunwind("script --symfs /").succeeds()), [["probe_leaf"]]);
}

#[test]
fn an_old_recording_from_another_system_does_not_use_this_one_s_files() {
    let (shop, mappings) = recorded("", Identity::Inode);
    let (mut recording, ip) = (PerfData::new(false, Event::frame_pointer()), mappings[0].start);
    recording.string_feature(feature::OSRELEASE, "3.2.0").mmap(&mappings[0]);
    recording.sample(&Sample { callchain: vec![ip], ..Sample::new(PID, 1, ip) });
    shop.write("perf.data", recording.to_file());
    assert_refused(&shop, "", "another system");
    assert_eq!(shop.xunwind("script --symfs /").succeeds().stderr, "");
}

#[test]
fn a_stripped_copy_hides_no_better_one() {
    let (shop, _) = recorded("", Identity::BuildId);
    shop.write("loose/b-whole", shop.read("probe"));
    shop.run("objcopy --strip-all probe loose/a-stripped");
    for stripping in ["--strip-debug --discard-all", "--strip-all"] {
        shop.run(&format!("objcopy {stripping} probe"));
        shop.assert_whole("--binaries loose");
    }
}

#[test]
fn packed_symbols_add_to_the_dynamic_ones() {
    let (shop, _) = recorded("-rdynamic", Identity::BuildId);
    shop.run("objcopy --only-keep-debug probe mini");
    shop.run("objcopy --strip-all --keep-symbol=probe_leaf mini");
    shop.write("mini.xz", xz(&shop.read("mini")));
    shop.run("objcopy --strip-all --add-section .gnu_debugdata=mini.xz probe");
    let found = own_functions(&shop.xunwind("script").succeeds());
    assert_eq!(found, [["probe_leaf", "probe_outer", "main"]]);
}

#[test]
fn what_is_no_regular_file_or_a_bomb_is_refused() {
    let (shop, _) = recorded("", Identity::BuildId);
    fs::remove_file(shop.path("probe")).unwrap();
    shop.run("mkfifo probe");
    assert_refused(&shop, "--binaries .", "not a regular file");
    shop.run("rm probe");
    shop.run("ln -s probe probe");
    assert_refused(&shop, "--binaries .", "symbolic links");

    let mut header = tar::Header::new_gnu();
    header.set_size(1 << 32);
    header.set_cksum();
    shop.write("bomb.tar", header.as_bytes());
    let outcome = shop.xunwind("script --buildid-dir bomb.tar").succeeds();
    assert!(outcome.stderr.contains("bomb.tar: it unpacks to far too much"), "{outcome:?}");
}

#[test]
fn the_dump_size_that_doctor_names_is_enough() {
    let shop = Workshop::default();
    shop.build("-DROOM=20000");
    shop.record("", Identity::BuildId, DUMP_SIZE);
    let json = shop.xunwind("doctor --format json").succeeds().stdout;
    let diagnosis: serde_json::Value = serde_json::from_str(&json).unwrap();
    let size = &diagnosis["reasons"][0]["dump_size"];
    assert_eq!(size["is_lower_bound"], false);
    shop.record("", Identity::BuildId, size["bytes"].as_u64().unwrap() as u32);
    shop.assert_whole("");
}

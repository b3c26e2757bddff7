//! What Android's simpleperf adds to recordings.

use std::io::Write;
use xunwind_tests::perf_data::{Bytes, KERNEL_PID, context, field, kind};
use xunwind_tests::probe::{PID, Workshop};
use xunwind_tests::{Event, Fixtures, Mapping, PerfData, Sample};

const FILE: u32 = 128;
const META_INFO: u32 = 129;
const FILE2: u32 = 132;
const ELF: u8 = 2;
const DEX: u8 = 3;

/// A library whose code, at 0x1000 in the file, has the address 0x5000.
fn app(event: Event) -> PerfData {
    let mut recording = PerfData::new(false, Event { kind: 0, ..event });
    let library = Mapping::code(PID, 0x7000_1000, 4096, "/system/libapp.so");
    recording.feature(META_INFO, b"event_type_info\0cpu-cycles,0,0\ncpu-clock,1,0\0");
    recording.arch("aarch64").exec(PID, "app").mmap2(&Mapping { file_offset: 0x1000, ..library });
    recording
}

fn add_sample(recording: &mut PerfData, chain: &[u64]) {
    recording.sample(&Sample { callchain: chain.into(), ..Sample::new(PID, 1, chain[0]) });
}

fn run(command: &str, recording: &PerfData) -> String {
    let shop = Workshop::default();
    shop.write("perf.data", recording.to_file());
    shop.xunwind(command).option("--symfs", ".").succeeds().stdout
}

/// An entry of the `file` feature, with one symbol of 16 bytes.
fn file_entry(path: &str, kind: u8, address: u64, name: &str, tail: &[u8]) -> Vec<u8> {
    let mut body = Bytes::new(false);
    body.raw(path.as_bytes()).raw(&[0]).u32(kind.into()).u64(0x5000).u32(1);
    body.u64(address).u32(16).raw(name.as_bytes()).raw(&[0]).raw(tail);
    Bytes::new(false).u32(body.bytes.len() as u32).raw(&body.bytes).bytes.clone()
}

#[test]
fn each_form_of_embedded_symbols_names_a_library() {
    let protobuf = b"\x0a\x11/system/libapp.so\x10\x02\x18\x80\xa0\x01\
        \x22\x10\x08\xa0\xa0\x01\x10\x10\x1a\x08_Z4workv\x32\x03\x08\x80\x20";
    for form in 0..4 {
        let mut recording = app(Event::frame_pointer());
        add_sample(&mut recording, &[0x7000_1024]);
        let entry = |tail: &[u8]| file_entry("/system/libapp.so", ELF, 0x5020, "_Z4workv", tail);
        let mut body = recording.bytes();
        match form {
            0 => recording.feature(FILE, &entry(&[])),
            1 => recording.feature(FILE, &entry(&0x1000u64.to_le_bytes())),
            2 => recording.feature(FILE2, &body.u32(protobuf.len() as u32).raw(protobuf).bytes),
            _ => recording
                .record(32770, 0, &body.u64s(&[2, 9, 0x5000]).name(b"/system/libapp.so").bytes)
                .record(
                    32771,
                    0,
                    &Bytes::new(false).u64s(&[0x5020, 16, 9]).name(b"_Z4workv").bytes,
                ),
        };
        let text = run("script", &recording);
        assert!(text.contains("cpu-cycles:") && text.contains(" work()+0x4 "), "{form}: {text}");
    }
}

#[test]
fn interpreted_and_compiled_java_frames_are_named() {
    const READ_EXECUTE_SYMBOL_FILE: u32 = 0x4005;
    let mut recording = app(Event::frame_pointer());
    let dex =
        Mapping { executable: false, ..Mapping::code(PID, 0x6000_0000, 4096, "/app/base.vdex") };
    let mut compiled = recording.bytes();
    compiled.u32(PID).u32(PID).u64s(&[0x9000_0000, 16, 0, 0, 0, 0]);
    compiled.u32(READ_EXECUTE_SYMBOL_FILE).u32(0).name(b"jit_cache:0-99");
    recording.mmap2(&dex).kernel_record(kind::MMAP2, 2, PID, PID, &mut compiled);
    let files = [
        file_entry("/app/base.vdex", DEX, 0x100, "Main.run", &[0; 4]),
        file_entry("jit_cache:0-99", ELF, 0x9000_0000, "Main.hot", &[0; 8]),
    ];
    add_sample(recording.feature(FILE, &files.concat()), &[0x9000_0008, 0x6000_0100]);
    assert_eq!(run("fold", &recording), "app;Main.run;Main.hot 1\n");
}

#[test]
fn kernel_symbols_are_joined_from_split_records_and_late_event_ids_count() {
    const KERNEL: u64 = 0xffff_ff80_0000_0000;
    let mut recording = app(Event::frame_pointer().sampling(field::ID));
    recording.event(Event { ids: vec![2], ..Event::frame_pointer().sampling(field::ID) });
    recording.mmap(&Mapping::code(KERNEL_PID, 0, u64::MAX, "[kernel.kallsyms]"));
    let (list, mut whole) = (b"ffffff8000000000 T schedule\n", recording.bytes());
    whole.record(32769, 0, &recording.bytes().u32(list.len() as u32).raw(list).bytes);
    for piece in whole.bytes.chunks(16) {
        recording.record(32772, 0, piece);
    }
    recording.record(32773, 0, &[]).record(32774, 0, &Bytes::new(false).u64s(&[1, 1, 77]).bytes);
    let sample = Sample { id: Some(77), in_kernel: true, ..Sample::new(PID, 1, KERNEL + 4) };
    recording.sample(&Sample { callchain: vec![context::KERNEL, KERNEL + 4], ..sample });
    assert_eq!(run("fold --event cpu-clock", &recording), "app;schedule 1\n");
}

#[test]
fn libraries_inside_an_apk_unwind() {
    let fixtures = Fixtures::unpack(&["arm64"]);
    let (trace, mut apk) = (fixtures.trace("arm64/O2"), Vec::new());
    let mut archive = rawzip::ZipArchiveWriter::new(&mut apk);
    let read = |name| std::fs::read(fixtures.sysroot().join("arm64/O2").join(name)).unwrap();
    for name in ["walk", "libwalk.so"] {
        let (mut entry, settings) = archive.new_file(format!("lib/{name}")).start().unwrap();
        let mut writer = settings.wrap(&mut entry);
        writer.write_all(&read(name)).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    std::fs::write(fixtures.sysroot().join("base.apk"), &apk).unwrap();

    for is_named in [true, false] {
        let mut packed = trace.clone();
        for map in packed.maps.iter_mut().filter(|map| map.path.starts_with(b"/arm64")) {
            let name = str::from_utf8(&map.path).unwrap().rsplit('/').next().unwrap().to_owned();
            let start = std::fs::read(fixtures.sysroot().join("arm64/O2").join(&name)).unwrap();
            let place = apk.windows(256).position(|window| window == &start[..256]).unwrap();
            map.path =
                if is_named { format!("/base.apk!/lib/{name}") } else { "/base.apk".into() }.into();
            map.file_offset += if is_named { 0 } else { place as u64 };
        }
        let outcome = fixtures.xunwind("script", &packed.recording()).arg("--no-inline").succeeds();
        let found: Vec<_> = outcome.samples().iter().map(|sample| sample.addresses()).collect();
        assert!(found == trace.truths(), "{}", outcome.stderr);
    }
}

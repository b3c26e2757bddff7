use crate::{Saved, Scene, items, lines};
use xunwind_tests::perf_data::field;
use xunwind_tests::{Event, Sample};

#[test]
fn fields_are_laid_out_as_in_perf() {
    let event = Event::frame_pointer().sampling(field::CPU | field::ADDR | field::REGS_USER);
    let mut scene = Scene::of(Event { regs_user: 1 << 16, ..event });
    let sample = Sample {
        tid: 2,
        cpu: 3,
        addr: 0xabc,
        abi: 2,
        registers: vec![9; 17],
        ..scene.next("f", 5)
    };
    scene.recording.sample(&sample);
    let saved = scene.save();
    for (fields, text) in [
        (
            "+pid",
            "worker       1/2       [003]     1.000000:          5 cpu-clock: \n\tffffffffc0000010 f+0x10 (f)\n\n",
        ),
        ("-ip,-cpu -F -Period", "          worker       2     1.000000: cpu-clock: \n"),
        ("pid,time,addr --ns", "      1     1.000000000:              abc\n"),
        ("ip", "\n\tffffffffc0000010\n\n"),
        ("sym", "\n\tffffffffc0000010 f\n\n"),
        ("ip,srcline", "\n\tffffffffc0000010\n  f[ffffffffc0000010]\n\n"),
        ("uregs", " abi:2    r8:0x9 \n"),
    ] {
        assert_eq!(saved.text(&format!("script -F {fields}")).to_lowercase(), text, "{fields}");
    }
    assert!(
        saved
            .call("script -F comm,colour")
            .exits_with(2)
            .stderr
            .contains("colour is not one of comm, pid")
    );
    let said = Scene::new().add(1, "f", 1).save().call("script -F +cpu").succeeds().stderr;
    assert!(said.contains("no cpu field; `perf record --sample-cpu` adds it"), "{said}");
}

#[test]
fn json_tells_origins_and_stop_reasons() {
    let (saved, _) = Saved::of_program("arm64");
    let samples = saved.json("script --format json -F +srcline");
    let inlined = items(&samples)
        .find(|sample| sample["frames"][0]["sym"] == "inlined_inner" && sample["stop"] == "root")
        .unwrap();
    assert_eq!(
        lines(&inlined["frames"], &["origin", "inlined"])[..4],
        ["sampled true", "sampled true", "sampled false", "cfi false"]
    );
    let place = |frame: &serde_json::Value| format!("  walk.c:{} (inlined)\n", frame["line"]);
    assert!(saved.text("script -F +srcline").contains(&place(&inlined["frames"][0])));
    assert!(
        items(&samples)
            .any(|sample| sample["stop"] == "dump-exhausted" && sample["incomplete"] == true)
    );

    let printed = saved.call("script").succeeds().samples();
    let each_line = saved.text("script --format jsonl -F +srcline");
    assert_eq!(each_line.lines().count(), printed.len());
    for ((sample, line), printed) in items(&samples).zip(each_line.lines()).zip(printed) {
        assert_eq!(*sample, serde_json::from_str::<serde_json::Value>(line).unwrap());
        let addresses: Vec<_> =
            printed.addresses().iter().map(|address| format!("{address:#x}")).collect();
        assert_eq!(lines(&sample["frames"], &["ip"]), addresses);
    }
}

#[test]
fn tracepoints_show_their_fields() {
    const TRACING_DATA: u32 = 1;
    const FORMAT: &[u8] = b"name: tick\nID: 42\nformat:\n\
        \tfield:int count;\toffset:0;\tsize:4;\tsigned:1;\n\nprint fmt: \"count is %d\", REC->count\n";
    let event = Event { name: "demo:tick".into(), kind: 2, config: 42, ..Event::default() };
    let mut scene = Scene::of(event.sampling(field::RAW));
    let mut data = scene.recording.bytes();
    data.raw(b"\x17\x08\x44tracing0.6\0\0\x08").u32(4096).raw(b"header_page\0").u64(0);
    data.raw(b"header_event\0").u64(0).u32(0).u32(1).raw(b"demo\0").u32(1);
    data.u64(FORMAT.len() as u64).raw(FORMAT);
    let sample = Sample { raw: (-3i32).to_le_bytes().into(), ..scene.next("f", 1) };
    scene.recording.feature(TRACING_DATA, &data.bytes).sample(&sample);
    let saved = scene.save();
    let text = "             app       1     1.000000: demo:tick: count is -3\n";
    assert_eq!(saved.text("script"), text);
    assert_eq!(saved.json("script --format json")[0]["trace"]["count"], -3);
    let piped = saved.call("inject").command.output().unwrap().stdout;
    assert_eq!(saved.call("script -i -").stdin(piped).succeeds().stdout, text);
}

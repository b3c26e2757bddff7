use crate::{Saved, Scene, items, lines};
use object::{Object, ObjectSymbol};
use xunwind_tests::perf_data::Mapping;
use xunwind_tests::{Event, PerfData, Sample};

fn recursive() -> Saved {
    let mut scene = Scene::new();
    scene.add(1, "main;walk;walk;ns::leaf<int>(int)", 50).add(1, "main;walk", 20);
    scene.add(2, "main;other;ns::leaf<int>(int)", 25).add(2, "main", 5).save()
}

const WEIGHTS: [&str; 3] = ["function", "self", "total"];

#[test]
fn recursion_counts_once() {
    let rows = |flags| {
        lines(&recursive().json(&format!("report --format json {flags}"))["rows"], &WEIGHTS)
    };
    assert_eq!(rows(""), ["ns::leaf<int>(int) 75 75", "walk 20 70", "main 5 100", "other 0 25"]);
    assert_eq!(rows("--children -n 2"), ["main 5 100", "ns::leaf<int>(int) 75 75"]);
    assert_eq!(rows("--percent-limit 20%").len(), 2);
}

#[test]
fn threads_as_text() {
    assert_eq!(
        recursive().text("report --sort THREAD --limit 1"),
        "cpu-clock: 100 ns in 4 samples\n\n  \
           Self   Total  Self time  Pid/Tid  Comm\n\
         70.00%  70.00%      70 ns  1/1      app\n\
         and 1 more; --limit 0 shows all\n"
    );
}

#[test]
fn callers_and_callees() {
    let saved = recursive();
    let report = saved.json("report --format json --callers leaf --callees main");
    assert_eq!(report["callers"]["of"][0], "ns::leaf<int>(int)");
    assert_eq!(lines(&report["callers"]["rows"], &WEIGHTS), ["walk 50 50", "other 25 25"]);
    assert_eq!(lines(&report["callees"]["rows"], &WEIGHTS), ["walk 20 70", "other 0 25"]);
    let said = saved.call("report --callers absent").exits_with(1).stderr;
    assert!(said.contains("the hottest: ns::leaf<int>(int), walk"), "{said}");
}

#[test]
fn inlined_code_is_charged_to_own_lines() {
    let (saved, _) = Saved::of_program("x86_64");
    let own_weight = |flags: &str, file: &str| -> u64 {
        let report = saved.json(&format!("report --format json --sort line {flags}"));
        let rows = items(&report["rows"])
            .filter(|row| row["file"].as_str().is_some_and(|path| path.ends_with(file)));
        rows.map(|row| row["self"].as_u64().unwrap()).sum()
    };
    let (header, program) = (own_weight("", "system.h"), own_weight("", "walk.c"));
    assert!(header > 0 && own_weight("--own walk.c", "system.h") == 0);
    assert!(own_weight("--own walk.c", "walk.c") > program);
}

#[test]
fn long_names_fit_unless_asked() {
    let name = format!("ns::Table<{}>::find(int)", "std::pair<int, int>, ".repeat(30));
    let saved = Scene::new().add(1, &name, 1).save();
    let short = saved.text("report --sort line --columns 70");
    assert!(short.ends_with("ns::Table<…>::find(…)\n"), "{short}");
    assert!(saved.text("report").lines().all(|line| line.chars().count() <= 132));
    assert!(saved.text("report --columns 0").contains(&name));
}

#[test]
fn colour_is_for_those_who_want_it() {
    let saved = recursive();
    let is_coloured = |run: xunwind_tests::Run| run.succeeds().stdout.contains('\x1b');
    let forced = || saved.call("report").env("CLICOLOR_FORCE", "1");
    assert!(is_coloured(saved.call("report --color always")) && is_coloured(forced()));
    assert!(!is_coloured(saved.call("report")) && !is_coloured(forced().env("NO_COLOR", "1")));
}

#[test]
fn a_recording_without_stacks_gives_a_flat_report() {
    let saved = Scene::of(Event::default()).add(1, "main;a", 1).add(1, "main;b", 2).save();
    assert_eq!(lines(&saved.json("report --format json")["rows"], &WEIGHTS), ["b 2 2", "a 1 1"]);
}

#[test]
fn a_process_has_one_row_with_its_command_line_and_the_header_has_the_recorders() {
    const CMDLINE: u32 = 11;
    let mut scene = Scene::new();
    let mut arguments = scene.recording.bytes();
    arguments.u32(7);
    "perf record -o server -g ./server --port=80"
        .split(' ')
        .for_each(|word| _ = arguments.string(word));
    scene
        .recording
        .feature(CMDLINE, &arguments.bytes)
        .exec(1, "server")
        .fork(1, 5, 5)
        .exec(5, "cc");
    let child = Sample { pid: 5, tid: 5, ..scene.next("b", 7) };
    scene.add(1, "a", 10).add(2, "a", 20).recording.sample(&child);
    let saved = scene.save();
    let rows = &saved.json("report --sort process --format json")["rows"];
    assert_eq!(lines(rows, &["pid", "command", "self"]), ["1 ./server --port=80 30", "5 cc 7"]);
    for command in ["report --header", "script --header"] {
        let text = saved.text(command);
        assert!(
            text.starts_with("# hostname : fixture\n")
                && text.contains("# cmdline : perf record -o"),
            "{text}"
        );
    }
}

#[test]
fn cut_stacks_and_missing_symbols_are_pointed_out() {
    let (saved, _) = Saved::of_program("x86_64");
    let outcome = saved.call("report").succeeds();
    assert!(
        outcome.stdout.contains("totals are lower bounds")
            && !outcome.stderr.contains("--binaries")
    );
    assert!(!recursive().text("report").contains("lower bounds"));
    let program = saved.binaries.as_ref().unwrap().sysroot().join("x86_64/O2/walk");
    assert!(
        std::process::Command::new("objcopy")
            .args(["-I", "elf64-little", "--strip-all"])
            .arg(program)
            .status()
            .unwrap()
            .success()
    );
    let said = saved.call("report").succeeds().stderr;
    assert!(said.contains("O2/walk that has no names") && said.contains("--binaries"), "{said}");
}

/// The report of one sample in each function called `helper` of a library built from these files.
fn helpers(files: &[(&str, &str)], flags: &[&str]) -> String {
    const BASE: u64 = 0x10_0000;
    let saved = Saved::new(&[]);
    for (name, text) in files.iter() {
        std::fs::write(saved.path(name), text).unwrap();
    }
    let mut compiler = std::process::Command::new("cc");
    compiler.current_dir(&saved.folder).args(["-shared", "-fPIC", "-o", "lib.so"]).args(flags);
    assert!(compiler.args(files.iter().map(|(name, _)| name)).status().unwrap().success());
    let library = std::fs::read(saved.path("lib.so")).unwrap();
    let mut recording = PerfData::new(false, Event::default());
    recording.mmap2(&Mapping::code(1, BASE, BASE, saved.path("lib.so").to_str().unwrap()));
    for symbol in object::File::parse(&*library)
        .unwrap()
        .symbols()
        .filter(|symbol| symbol.name() == Ok("helper"))
    {
        recording.sample(&Sample::new(1, 1, BASE + symbol.address()));
    }
    std::fs::write(saved.path("perf.data"), recording.to_file()).unwrap();
    saved.text("report --symfs /")
}

#[test]
fn static_namesakes_have_rows_of_their_own_and_copies_do_not() {
    let source =
        |name| format!("static void helper(void) {{}}\nvoid {name}(void) {{ helper(); }}\n");
    let [one, two] = ["one", "two"].map(source);
    for flags in [&["-g"][..], &[]] {
        let text = helpers(&[("one.c", &one), ("two.c", &two)], flags);
        assert!(text.contains(" helper [one.c]\n") && text.contains(" helper [two.c]\n"), "{text}");
    }
    let text = helpers(&[("app-cgu.1.c", &one), ("app-cgu.2.c", &two)], &[]);
    assert!(text.contains("2 samples") && text.matches("helper").count() == 1, "{text}");
}

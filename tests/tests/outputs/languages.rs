//! One row for each function of a language that is compiled as it runs.

use crate::{Saved, lines};
use xunwind_tests::perf_data::{Mapping, context};
use xunwind_tests::{Event, PerfData, Sample};

const JIT: u64 = 0x1000_0000;
const PROGRAM: u64 = 0x40_0000;

/// A sample of each stack, outermost first, in each of two processes that place their code apart.
/// An empty name stands for a frame in the program.
fn saved(program: &str, stacks: &[&[&str]]) -> Saved {
    let mut recording = PerfData::new(false, Event::frame_pointer());
    recording.arch("x86_64");
    let mut maps = Vec::new();
    for pid in [7, 8] {
        recording.exec(pid, "app").mmap2(&Mapping::code(pid, PROGRAM, 0x1000, program));
        recording.mmap2(&Mapping::code(pid, JIT, 0x10_0000, "//anon"));
        let (mut map, mut next) = (String::new(), JIT + 0x1000 * u64::from(pid));
        for stack in stacks {
            let mut callchain = vec![context::USER];
            for name in stack.iter().rev() {
                next += 0x100;
                map.extend((!name.is_empty()).then(|| format!("{next:x} 100 {name}\n")));
                callchain.push(0x80 + if name.is_empty() { PROGRAM } else { next });
            }
            recording.sample(&Sample {
                callchain: callchain.clone(),
                ..Sample::new(pid, next, callchain[1])
            });
        }
        maps.push((format!("root/tmp/perf-{pid}.map"), map));
    }
    let saved = Saved::new(&recording.to_file());
    std::fs::create_dir_all(saved.path("root/tmp")).unwrap();
    for (path, map) in maps.iter() {
        std::fs::write(saved.path(path), map).unwrap();
    }
    saved
}

#[test]
fn tiers_and_processes_share_a_row_and_namesakes_do_not() {
    let names = [
        "JS:~fib /app/a.js:3:13",
        "JS:*fib /app/a.js:3:13",
        "JS:^fib /app/a.js:3:13",
        "JS:*run /app/a.js:10:5",
        "JS:*run /app/a.js:20:5",
        "JS:*run /app/b.js:10:5",
    ];
    let saved = saved("/usr/bin/node", &names.each_ref().map(std::slice::from_ref));
    assert_eq!(
        saved.text("fold --symfs root"),
        "app;fib 6\napp;run [a.js:10] 2\napp;run [a.js:20] 2\napp;run [b.js] 2\n"
    );
    let report = saved.json("report --symfs root --format json --sort function,line -n 1");
    assert_eq!(
        lines(&report["rows"], &["module", "function", "file", "line"]),
        ["[JIT] fib /app/a.js 3"]
    );
}

#[test]
fn an_interpreters_frames_are_hidden_among_its_languages() {
    let (main, dumps) = ("py::main:/app/main.py", "py::dumps:/usr/lib/python3.12/json/__init__.py");
    let saved = saved("/usr/bin/python3.12", &[&["", main, "", dumps, ""], &[""]]);
    assert_eq!(saved.text("fold --symfs root"), "app;[python3.12] 2\napp;main;dumps 2\n");
    assert_eq!(saved.text("fold --symfs root --own-code"), "app 2\napp;main 2\n");
    let whole = saved.text("fold --symfs root --show-interpreter");
    assert!(whole.contains("[python3.12];main;[python3.12];dumps;[python3.12] 2"), "{whole}");
}

#[test]
fn a_new_function_is_blamed_for_the_library_code_that_it_brings() {
    let recording = |stacks: &[(&str, usize)]| {
        let split: Vec<_> = stacks
            .iter()
            .map(|(stack, count)| (Vec::from_iter(stack.split(';')), *count))
            .collect();
        let repeated =
            split.iter().flat_map(|(frames, count)| std::iter::repeat_n(&frames[..], *count));
        saved("/app", &repeated.collect::<Vec<_>>())
    };
    let old = recording(&[("main;build;malloc", 150), ("main;drop;free", 50)]);
    let new = recording(&[
        ("main;build;malloc", 180),
        ("main;drop;free", 95),
        ("main;app::clone;alloc::clone;alloc::to_vec;malloc", 50),
        ("main;app::clone;alloc::clone;alloc::to_vec;core::write", 30),
    ]);
    let diff = new.call("diff --symfs root --format json").arg(old.path("perf.data"));
    let diff = diff.option("--old-symfs", old.path("root")).succeeds().stdout;
    let rows = &serde_json::from_str::<serde_json::Value>(&diff).unwrap()["rows"];
    assert_eq!(lines(rows, &["function", "cause"])[..2], ["app::clone 160", "free 90"]);
}

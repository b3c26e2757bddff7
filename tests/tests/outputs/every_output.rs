//! What holds for all commands alike.

use crate::exports::{Pprof, firefox_folded, parse_folded};
use crate::{Saved, Scene, sum, titles};
use std::fs;
use xunwind_tests::perf_data::field;
use xunwind_tests::{Event, Sample, xunwind};

const COMMANDS: [&str; 10] = [
    "script",
    "script --format json",
    "fold",
    "report",
    "report --format json",
    "flamegraph",
    "diff perf.data perf.data",
    "export --format pprof",
    "export --format firefox",
    "inject",
];

/// The total weight by each output that takes several recordings.
fn totals(saved: &Saved, flags: &str) -> Vec<u64> {
    let with = |command: &str| format!("{command} {flags}");
    let svg = saved.text(&with("flamegraph"));
    let graph =
        svg.split_once("data-weight=\"").map_or("0", |(_, it)| it.split_once('"').unwrap().0);
    let mut totals = vec![
        sum(&saved.json(&with("script --format json")), "period"),
        parse_folded(&saved.text(&with("fold"))).values().sum(),
        graph.parse().unwrap(),
        Pprof::read(&saved.bytes(&with("export --format pprof"))).folded().values().sum(),
        firefox_folded(&saved.json(&with("export --format firefox"))).values().sum(),
    ];
    for key in ["function", "line", "thread,module"] {
        let report = saved.json(&with(&format!("report --format json --sort {key}")));
        totals.extend([sum(&report["rows"], "self"), report["weight"].as_u64().unwrap()]);
    }
    totals
}

#[track_caller]
fn assert_total(saved: &Saved, flags: &str, weight: u64) {
    let mut totals = totals(saved, flags);
    let diff = saved.json(&format!("diff perf.data perf.data --format json {flags}"));
    saved.text(&format!("inject -o chains.data {flags}"));
    let injected = saved.json("report --format json -i chains.data");
    totals
        .extend([&diff["weight"]["new"], &injected["weight"]].map(|total| total.as_u64().unwrap()));
    assert_eq!(totals, vec![weight; totals.len()], "{flags}");
}

#[test]
fn totals_agree() {
    let (saved, weight) = Saved::of_program("arm64");
    assert_total(&saved, "", weight);
}

#[test]
fn filters_apply() {
    let saved =
        Scene::new().add(1, "a", 1).add(2, "b", 20).add(1, "c", 300).add(2, "a", 4000).save();
    for (flags, weight) in [
        ("--comms worker", 4020),
        ("--tid 1 --time 2,", 300),
        ("--time 50%/2", 4300),
        ("--time 0%-10%,60%-70%", 301),
        ("--pid 7", 0),
    ] {
        assert_total(&saved, flags, weight);
    }
    for command in COMMANDS {
        let said = saved.call(command).option("--comms", "nobody").succeeds().stderr;
        assert!(said.contains("passes the filter; its comms: app, worker"), "{command}: {said}");
    }
    for wrong in ["10%/11", "50%-20%", "x%", "2,1"] {
        saved.call("fold").option("--time", wrong).exits_with(2);
    }
}

#[test]
fn recordings_of_several_architectures_merge() {
    let ((one, first), (other, second)) = (Saved::of_program("s390x"), Saved::of_program("x86_64"));
    let sysroots =
        [&other, &one].map(|saved| saved.binaries.as_ref().unwrap().sysroot().join("x86_64"));
    fs::rename(&sysroots[0], &sysroots[1]).unwrap();
    fs::rename(other.path("perf.data"), one.path("other.data")).unwrap();
    let inputs = "-i perf.data -i other.data";
    assert!(totals(&one, inputs).iter().all(|&total| total == first + second));
    let report = one.text(&format!("report --limit 0 {inputs}"));
    assert_eq!(report.lines().filter(|line| line.ends_with(" with_inlined")).count(), 1);
}

#[test]
fn events_are_never_summed() {
    let event = Event::frame_pointer().sampling(field::IDENTIFIER);
    let mut scene = Scene::of(event.clone());
    scene.recording.event(Event { name: "page-faults".into(), config: 2, ids: vec![2], ..event });
    let fault = Sample { event: 1, ..scene.next("fault", 7) };
    scene.add(1, "work", 100).recording.sample(&fault);
    let saved = scene.save();
    let outcome = saved.call("report").succeeds();
    assert!(outcome.stdout.starts_with("cpu-clock: 100 ns in 1 sample\n"), "{}", outcome.stdout);
    assert!(outcome.stderr.contains("also has page-faults"));
    assert_total(&saved, "--event page-faults", 7);
    saved.text("inject -o chains.data");
    assert_eq!(saved.text("script -i chains.data"), saved.text("script"));
}

#[test]
fn hostile_names_stay_text() {
    let mut scene = Scene::new();
    scene.recording.comm(1, 1, "# <a>;\n\x1b[2J");
    scene.add(1, b"<script>alert(\"&\")</script>;line\nbreak\x1b[31m\xff;-;ends in 5;]]>_[k]", 3);
    let saved = scene.save();
    let escaped = "line\\nbreak\\u{1b}[31m\u{fffd}";
    for command in [
        "script",
        "fold",
        "report",
        "report --sort thread",
        "flamegraph",
        "diff perf.data perf.data",
    ] {
        let text = String::from_utf8(saved.bytes(command)).unwrap();
        assert!(!text.contains('\x1b') && !text.contains("line\nbreak"), "{command}");
    }
    assert_eq!(saved.text("fold").split(';').count(), 6);
    for command in ["flamegraph", "diff perf.data perf.data --format svg"] {
        let svg = saved.text(command);
        assert!(!svg.contains("<script>alert") && !svg.contains("<a>"));
        for name in [
            "&lt;script&gt;alert(&quot;&amp;&quot;)&lt;/script&gt;",
            escaped,
            "-",
            "ends in 5",
            "]]&gt;_[k]",
        ] {
            assert!(
                titles(&svg).iter().any(|title| title.starts_with(&format!("{name} (3 ns"))),
                "{name}"
            );
        }
    }
    assert_eq!(saved.json("script --format json")[0]["frames"][3]["sym"], escaped);
    assert!(
        Pprof::read(&saved.bytes("export --format pprof"))
            .strings
            .iter()
            .any(|text| text == escaped)
    );
    assert_total(&saved, "", 3);
}

#[test]
fn huge_periods_do_not_overflow() {
    let saved = Scene::new().add(1, "a;b", u64::MAX).add(1, "a;c", u64::MAX).save();
    for command in COMMANDS {
        saved.call(command).exits_with(i32::from(command == "flamegraph"));
    }
}

#[test]
fn a_file_appears_whole_or_not_at_all_and_is_never_the_input() {
    let saved = Scene::new().add(1, "a", 1).save();
    let recording = fs::read(saved.path("perf.data")).unwrap();
    std::os::unix::fs::symlink("perf.data", saved.path("link")).unwrap();
    let broken = Saved::new(b"not a recording at all");
    fs::write(broken.path("kept"), "before").unwrap();
    for command in COMMANDS {
        let said = saved.call(command).option("-o", "link").exits_with(1).stderr;
        assert!(said.contains("it is an input"), "{command}: {said}");
        for name in ["kept", "new"] {
            broken.call(command).option("-o", name).exits_with(1);
        }
    }
    assert_eq!(fs::read(saved.path("perf.data")).unwrap(), recording);
    assert_eq!(fs::read(broken.path("kept")).unwrap(), b"before");
    assert_eq!(fs::read_dir(&broken.folder).unwrap().count(), 2);
}

#[test]
fn an_ending_that_promises_another_format_is_refused() {
    let saved = Scene::new().add(1, "a", 1).save();
    for (command, name) in [
        ("report", "x.svg"),
        ("report", "x.PDF"),
        ("annotate", "x.html"),
        ("fold", "x.json"),
        ("flamegraph", "x.html"),
        ("script", "x.txt.gz"),
    ] {
        let said = saved.call(command).option("-o", name).exits_with(2).stderr;
        assert!(said.contains("cannot write .") && !saved.path(name).exists(), "{said}");
    }
    saved.text("report --format text -o x.svg");
    saved.text("report -o x.txt");
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let (saved, _) = Saved::of_program("x86_64");
    for command in COMMANDS.into_iter().chain(["report --sort line"]) {
        let [one, many] = [1, 5].map(|jobs| saved.bytes(&format!("{command} -j {jobs}")));
        assert!(one == many, "{command}");
    }
}

#[test]
fn every_command_has_a_page_and_a_description() {
    let overview = xunwind(["man"]).succeeds().stdout;
    assert_eq!(overview.matches(r"\fB\-\-symfs").count(), 1);
    let names = xunwind(["man", "--list"]).succeeds().stdout;
    assert!(names.lines().count() > 10, "{names}");
    for name in names.lines() {
        let long = xunwind([name, "--help"]).succeeds().stdout;
        let (description, _) = long.split_once("\n\nUsage:").unwrap();
        assert!(description.contains("\n\n"), "{name} has only a summary");
        let page = xunwind(["man", name]).succeeds().stdout;
        for title in ["DESCRIPTION", "EXAMPLES", "FILES", "ENVIRONMENT", "\"EXIT STATUS\""] {
            assert!(page.contains(&format!(".SH {title}\n")), "{name} lacks {title}");
        }
        assert!(overview.contains(&format!(r"xunwind\-{name}(1)")), "{name}");
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "fish", "zsh"] {
        assert!(xunwind(["completions", shell]).succeeds().stdout.contains("percent-limit"));
    }
}

use crate::{Saved, Scene, items, titles};
use xunwind_tests::Event;

fn pair(old: &[(&str, u64)], new: &[(&str, u64)]) -> Saved {
    let [old, new] = [old, new].map(|stacks| {
        let mut scene = Scene::new();
        stacks.iter().for_each(|(stack, period)| _ = scene.add(1, stack, *period));
        scene
    });
    let saved = new.save();
    std::fs::write(saved.path("perf.data.old"), old.recording.to_file()).unwrap();
    saved
}

/// Each row's function, then its change in self and in total weight.
fn changes(saved: &Saved, flags: &str) -> Vec<String> {
    let diff = saved.json(&format!("diff --format json {flags}"));
    let rows = items(&diff["rows"]).map(|row| {
        format!(
            "{} {} {}",
            row["function"].as_str().unwrap(),
            row["self"]["change"],
            row["total"]["change"]
        )
    });
    rows.collect()
}

#[test]
fn the_slowed_function_leads_and_the_others_stand_still() {
    let saved = pair(
        &[("main;wrap;parse.isra.0", 100), ("main;draw", 900), ("main;dropped", 10)],
        &[("main;draw", 900), ("main;wrap;parse.constprop.1", 300)],
    );
    assert_eq!(
        changes(&saved, ""),
        ["parse 200 200", "wrap 0 200", "main 0 190", "dropped -10 -10", "draw 0 0"]
    );
    assert_eq!(changes(&saved, "--by self")[1], "dropped -10 -10");
    let text = saved.text("diff");
    assert!(text.contains("change  +190 ns (+18.8%)") && text.contains("gone"), "{text}");

    let svg = String::from_utf8(saved.bytes("diff --format svg")).unwrap();
    for title in ["parse (300 ns, 25.00%; +16.67%)", "draw (900 ns, 75.00%; 0.00%)"] {
        assert!(titles(&svg).contains(&title), "{:?}", titles(&svg));
    }
    saved.text("diff -o change.svg");
    assert_eq!(std::fs::read_to_string(saved.path("change.svg")).unwrap(), svg);
}

#[test]
fn a_function_that_calls_a_shared_helper_more_leads_too() {
    let stacks =
        |slowed| [("main;a;spin", 300), ("main;wrap;b;spin", slowed), ("main;c;spin", 300)];
    assert_eq!(changes(&pair(&stacks(100), &stacks(400)), "")[0], "b 0 300");
}

#[test]
fn functions_match_across_builds_with_other_names() {
    let (saved, _) = Saved::of_program("x86_64");
    let (old, _) = Saved::of_program("arm64");
    let diff = (saved.call("diff --format json").arg(old.path("perf.data")).arg("perf.data"))
        .option("--old-symfs", old.binaries.as_ref().unwrap().sysroot());
    let diff: serde_json::Value = serde_json::from_str(&diff.succeeds().stdout).unwrap();
    let row = items(&diff["rows"]).find(|row| row["function"] == "with_inlined").unwrap();
    assert!(row["total"]["old"] != 0 && row["total"]["new"] != 0, "{row}");
}

#[test]
fn different_events_are_not_compared() {
    let saved = pair(&[], &[("a", 1)]);
    assert_eq!(changes(&saved, ""), ["a 1 1"]);
    let mut faults = Scene::of(Event { name: "page-faults".into(), ..Event::frame_pointer() });
    std::fs::write(saved.path("faults.data"), faults.add(1, "a", 1).recording.to_file()).unwrap();
    let said = saved.call("diff faults.data").exits_with(1).stderr;
    assert!(
        said.contains("faults.data counts page-faults but perf.data counts cpu-clock"),
        "{said}"
    );
}

#[test]
fn recordings_that_are_not_alike_are_compared_and_merged_with_a_warning() {
    let saved = pair(&[], &[("main;a", 1)]);
    let mut user = Scene::of(Event { name: "cpu-clock:u".into(), ..Event::frame_pointer() });
    std::fs::write(saved.path("user.data"), user.add(1, "a", 1).recording.to_file()).unwrap();
    let said = saved.call("diff user.data").succeeds().stderr;
    assert!(said.contains("counts cpu-clock:u") && said.contains("has call stacks"), "{said}");
    let merged = saved.call("report --stdio -i perf.data -i user.data -o sum.json").succeeds();
    assert!(merged.stderr.contains("cpu-clock:u of user.data is counted as cpu-clock"));
    let report = std::fs::read(saved.path("sum.json")).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&report).unwrap()["samples"], 2);
}

use crate::app::App;
use crate::{Saved, Scene, items, titles};
use xunwind_tests::Event;

/// Two recordings, with so many samples of each stack.
fn pair(old: &[(impl AsRef<str>, u64)], new: &[(impl AsRef<str>, u64)]) -> Saved {
    fn scene(stacks: &[(impl AsRef<str>, u64)]) -> Scene {
        let mut scene = Scene::new();
        for (stack, count) in stacks.iter() {
            scene.repeat(stack.as_ref(), *count);
        }
        scene
    }
    let saved = scene(new).save();
    std::fs::write(saved.path("perf.data.old"), scene(old).recording.to_file()).unwrap();
    saved
}

const NONE: &[(&str, u64)] = &[];

/// Each row's function, then its change in self and in total weight, in samples.
fn changes(saved: &Saved, flags: &str) -> Vec<String> {
    let diff = saved.json(&format!("diff --format json {flags}"));
    let rows = items(&diff["rows"]).map(|row| {
        let [own, total] = ["self", "total"].map(|key| row[key]["change"].as_i64().unwrap() / 1000);
        format!("{} {own} {total}", row["function"].as_str().unwrap())
    });
    rows.collect()
}

/// The function of the flame graph's reddest frame, and how much redder than green it is.
fn reddest(saved: &Saved) -> (String, u8) {
    let svg = saved.text("diff --format svg");
    let frames = svg.split("<title>").skip(2).map(|frame| {
        let mut colour = frame.split_once("rgb(").unwrap().1.split(',');
        let [red, green] = [(); 2].map(|()| colour.next().unwrap().parse::<u8>().unwrap());
        (frame.split_once(" (").unwrap().0.to_owned(), red.saturating_sub(green))
    });
    frames.max_by_key(|(_, redness)| *redness).unwrap()
}

#[test]
fn the_slowed_function_leads_and_the_others_stand_still() {
    let saved = pair(
        &[("main;wrap;parse.isra.0", 100), ("main;draw", 900), ("main;dropped", 20)],
        &[("main;draw", 900), ("main;wrap;parse.constprop.1", 300)],
    );
    assert_eq!(
        changes(&saved, ""),
        ["parse 200 200", "dropped -20 -20", "wrap 0 200", "main 0 180", "draw 0 0"]
    );
    assert_eq!(changes(&saved, "--by total")[1], "wrap 0 200");
    let text = saved.text("diff");
    assert!(text.contains("change  +180.0 us (+17.6%)\n") && text.contains("gone"), "{text}");
    assert!(!text.contains("wrap") && text.contains("2 that only pass a change on"), "{text}");

    let svg = String::from_utf8(saved.bytes("diff --format svg")).unwrap();
    for title in ["parse.constprop.1 (+200.0 us) (300,000 ns, 25.00%)", "draw (900,000 ns, 75.00%)"]
    {
        assert!(titles(&svg).contains(&title), "{:?}", titles(&svg));
    }
    saved.text("diff -o change.svg");
    assert_eq!(std::fs::read_to_string(saved.path("change.svg")).unwrap(), svg);
}

/// The same work, under call paths that a thread pool picks anew in each run.
fn pooled(seed: u64, work: &[(&str, u64)]) -> Vec<(String, u64)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let paths: Vec<_> = (0..4)
        .map(|_| (0..6).map(|_| format!("pool{};", random.u8(..30))).collect::<String>())
        .collect();
    let stacks = work.iter().flat_map(|&(stack, count)| std::iter::repeat_n(stack, count as usize));
    // Each tick falls in the work with a small chance, as a timer's do.
    let ticks: Vec<_> =
        stacks.flat_map(|stack| [stack; 20]).filter(|_| random.u8(..20) == 0).collect();
    ticks
        .iter()
        .map(|stack| (format!("main;{}task;{stack}", paths[random.usize(..4)]), 1))
        .collect()
}

const WORK: [(&str, u64); 4] =
    [("eval", 150), ("eval;lookup;hash", 100), ("parse;malloc;arena", 100), ("parse;memcpy", 50)];

#[test]
fn a_regression_under_varying_paths_is_first_and_reddest() {
    let cloning = [
        ("eval;get;clone", 20),
        ("eval;get;clone;clone_string;malloc;arena", 70),
        ("eval;get;clone;clone_string;memcpy", 40),
        ("eval;get;clone;clone_map;malloc;arena", 40),
        ("eval;get;clone;clone_map", 30),
    ];
    for (added, cause) in [(&cloning[..], "clone"), (&[("eval;lookup;hash", 200)], "hash")] {
        let saved = pair(&pooled(1, &WORK), &pooled(2, &[&WORK, added].concat()));
        let rows = changes(&saved, "");
        assert!(rows[0].starts_with(&format!("{cause} ")), "{rows:?}");
        assert_eq!(reddest(&saved).0, cause);
        assert!(!saved.text("diff").contains("task"));
        let said = saved.call("diff --fail-above 10 -o kept.txt").exits_with(3).stderr;
        assert!(
            said.contains(&format!("{cause} grew by")) && saved.path("kept.txt").exists(),
            "{said}"
        );
        saved.text("diff --fail-above 80%");
        saved.text("diff perf.data perf.data.old --fail-above 10");
    }
}

#[test]
fn sampling_noise_is_marked_and_passes_the_gate() {
    for seed in 0..20 {
        let saved = pair(&pooled(2 * seed, &WORK), &pooled(2 * seed + 1, &WORK));
        let text = saved.text("diff --fail-above 1");
        assert!(
            text.ends_with("together; --limit 0 shows them\n") && !text.contains("eval"),
            "{text}"
        );
        assert!(text.contains("within sampling noise") && text.matches('%').count() == 1, "{text}");
    }
    let saved = pair(&[("main;rare", 3)], &[("main;rare", 11)]);
    assert_eq!(saved.json("diff --format json")["rows"][0]["noise"], true);
    assert!(reddest(&saved).1 < 30);
}

#[test]
fn the_gate_sees_a_function_grow_while_the_total_stands_and_refuses_an_empty_recording() {
    let saved = pair(&[("main;a", 200), ("main;b", 600)], &[("main;a", 400), ("main;b", 400)]);
    assert!(saved.call("diff --fail-above 20").exits_with(3).stderr.contains("a grew by 25.0%"));
    saved.text("diff --fail-above 30");
    pair(&[("a", 1)], NONE).call("diff --fail-above 10").exits_with(1);
}

#[test]
fn the_gate_refuses_a_filter_that_matches_nothing() {
    let saved = pair(&[("main;a", 200), ("main;gone", 200)], &[("main;a", 200)]);
    let said = saved.call("diff --focus zzz --fail-above 5").exits_with(1).stderr;
    assert!(said.contains("no samples to compare in either recording"), "{said}");
    saved.call("diff --focus gone --fail-above 5").succeeds();
}

#[test]
fn a_flat_sibling_shows_that_the_caller_is_the_cause() {
    let stacks = |edited, other| [("main;edited;leaf", edited), ("main;other;leaf", other)];
    let first = |old: &[_], new: &[_]| changes(&pair(old, new), "").remove(0);
    assert_eq!(first(&stacks(200, 200), &stacks(600, 200)), "edited 0 400");
    assert_eq!(first(&stacks(200, 200), &stacks(2000, 210)), "edited 0 1800");
    assert_eq!(first(&stacks(600, 200), &stacks(200, 200)), "edited 0 -400");
    // A sibling that grew as well, or that has next to no samples, shows nothing of the kind.
    assert_eq!(first(&stacks(800, 200), &stacks(2400, 550)), "leaf 1950 1950");
    assert_eq!(first(&stacks(400, 4), &stacks(1200, 4)), "leaf 800 800");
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
    let saved = pair(NONE, &[("a", 1)]);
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
    let saved = pair(NONE, &[("main;a", 1)]);
    let mut user = Scene::of(Event { name: "cpu-clock:u".into(), ..Event::frame_pointer() });
    std::fs::write(saved.path("user.data"), user.add(1, "a", 1).recording.to_file()).unwrap();
    let said = saved.call("diff user.data").succeeds().stderr;
    assert!(said.contains("counts cpu-clock:u") && said.contains("has call stacks"), "{said}");
    let merged = saved.call("report --stdio -i perf.data -i user.data -o sum.json").succeeds();
    assert!(merged.stderr.contains("cpu-clock:u of user.data is counted as cpu-clock"));
    let report = std::fs::read(saved.path("sum.json")).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&report).unwrap()["samples"], 2);
}

#[test]
fn a_gate_that_cannot_see_its_limit_says_how_many_samples_it_needs() {
    let saved = pair(&[("main;a", 400)], &[("main;a", 400)]);
    let said = saved.call("diff --fail-above 5").succeeds().stderr;
    assert!(said.contains("with 400 samples") && said.contains("it takes 10045 in each"), "{said}");
    assert_eq!(saved.call("diff --fail-above 50").succeeds().stderr, "");
}

#[test]
fn lambdas_are_one_function_where_their_numbers_differ() {
    let java = |address: &str| [(format!("main;A$$Lambda$1/0x{address}.run()"), 100)];
    let saved = pair(&java("00007f10"), &java("00007fe8"));
    assert_eq!(changes(&saved, ""), ["A$$Lambda.run() 0 0", "main 0 0"]);
    let rust = |slowed| [("f::{closure#0}", 100), ("f::{closure#1}", slowed)];
    assert_eq!(changes(&pair(&rust(100), &rust(300)), "")[0], "f::{closure#1} 200 200");
    // A closure that had no samples before is no sign that the others were renumbered.
    let new = [("f::{closure#0}", 500), ("f::{closure#1}", 40), ("f::{closure#2}", 5)];
    let saved = pair(&[("f::{closure#0}", 40), ("f::{closure#1}", 500)], &new);
    let said = saved.call("diff --fail-above 20").exits_with(3).stderr;
    assert!(said.contains("f::{closure#0} grew by"), "{said}");
}

/// The frames of a comparison's flame graph that have a colour, each with that.
fn coloured(saved: &Saved) -> Vec<String> {
    let svg = saved.text("diff --format svg");
    let frames = svg.split("<title>").skip(1).filter_map(|frame| {
        let mut colour = frame.split_once("rgb(").unwrap().1.split([',', ')']);
        let [red, _, blue] = [(); 3].map(|()| colour.next().unwrap().parse::<u8>().unwrap());
        let name = frame.split_once(" (").unwrap().0;
        (red != blue).then(|| format!("{name} {}", if red > blue { "red" } else { "blue" }))
    });
    frames.collect()
}

#[test]
fn each_stack_has_the_colour_of_its_own_change() {
    let rest = [("main;edited;other", 200), ("main;untouched;leaf", 30)];
    let removed = pair(&[&rest[..], &[("main;edited;leaf", 800)]].concat(), &rest);
    assert_eq!(coloured(&removed), ["edited blue"]);
    let shared = |a, b| [("main;a;leaf", a), ("main;b;leaf", b), ("main;c;leaf", 300)];
    assert_eq!(coloured(&pair(&shared(100, 500), &shared(500, 100))), ["leaf red", "leaf blue"]);
}

#[test]
fn the_edited_function_leads_and_not_what_it_calls() {
    let build = |edit: &str| {
        let source = format!(
            "void helper(void) {{ print(); }}\nvoid added(void) {{ print(); }}\n\
             void emit(void) {{ print(); helper(); {edit} }}\nvoid main(void) {{ emit(); }}\n"
        );
        App::build(&source, "")
    };
    let Some(old) = build("") else { return };
    let usual = [("main;emit;print", 300), ("main;emit;helper", 200), ("main;emit", 10)];
    old.record(&usual);
    for (edit, more) in [
        ("scan();", &[("main;emit;scan;convert", 500), ("main;emit;scan", 100)][..]),
        ("print();", &[("main;emit;print", 300)]),
        ("helper();", &[("main;emit;helper", 200)]),
        ("added();", &[("main;emit;added", 100), ("main;emit;added;print", 200)]),
    ] {
        let new = build(edit).unwrap();
        new.record(&[&usual, more].concat());
        let words = format!("diff {} perf.data", old.0.path("perf.data").display());
        assert_eq!(new.json(&words)["rows"][0]["function"], "emit", "{edit}");
        let said = new.0.xunwind(&format!("{words} --fail-above 5")).exits_with(3).stderr;
        assert!(said.contains("emit grew by"), "{edit}: {said}");
    }
}

#[test]
fn an_unchanged_caller_that_has_grown_with_the_edited_function_does_not_lead() {
    let build = |edit: &str| {
        let source = format!(
            "void helper(void) {{ print(); }}\nvoid edited(void) {{ helper(); {edit} }}\n\
             void caller(void) {{ edited(); }}\nvoid main(void) {{ caller(); }}\n"
        );
        App::build(&source, "")
    };
    let record = |app: &App, [caller, edited, helper]: [_; 3]| {
        app.record(&[
            ("main", 800),
            ("main;caller", caller),
            ("main;caller;edited", edited),
            ("main;caller;edited;helper", helper),
        ]);
    };
    let Some(old) = build("") else { return };
    let new = build("helper();").unwrap();
    record(&old, [2, 1, 3]);
    record(&new, [40, 55, 143]);
    let diff = new.json(&format!("diff {} perf.data", old.0.path("perf.data").display()));
    assert_eq!(diff["rows"][0]["function"], "edited", "{diff}");
}

#[test]
fn closures_of_one_binary_stay_apart_whichever_were_sampled() {
    let function = |n| format!("void f{n}(void) __asm__(\"f.func{n}\");\nvoid f{n}(void) {{}}\n");
    let Some(app) = App::build(&[1, 2, 3].map(function).concat(), "") else { return };
    app.record(&[("f.func1", 40), ("f.func2", 500)]);
    app.0.write("perf.data.old", app.0.read("perf.data"));
    app.record(&[("f.func1", 500), ("f.func3", 40)]);
    let said = app.0.xunwind("diff --fail-above 20").exits_with(3).stderr;
    assert!(said.contains("f.func1 grew by"), "{said}");
}

#[test]
fn an_inlined_caller_leads_and_not_the_helper_that_was_inlined_with_it() {
    // The assembler's macro labels the copies of `helper` as `copy0`, `copy1` and so on.
    let build = |edit: &str| {
        let source = format!(
            r#"__asm__(".macro mark\ncopy\\@: nop\n.endm");
            #define INLINE static inline __attribute__((always_inline)) void
            INLINE helper(void) {{ __asm__("mark"); }}
            INLINE other(void) {{ helper(); }}
            INLINE edited(void) {{ helper(); {edit} }}
            void main(void) {{ other(); edited(); }}
            "#
        );
        App::build(&source, "-g")
    };
    let Some(old) = build("") else { return };
    old.record(&[("copy0", 200), ("copy1", 200)]);
    let new = build("helper(); helper();").unwrap();
    new.record(&[("copy0", 200), ("copy1", 200), ("copy2", 200), ("copy3", 200)]);
    let diff = new.json(&format!("diff {} perf.data", old.0.path("perf.data").display()));
    assert_eq!(diff["rows"][0]["function"], "edited", "{diff}");
}

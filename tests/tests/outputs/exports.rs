//! pprof, Firefox and flame graphs, read back to folded stacks.

use crate::{Saved, Scene, items, titles};
use prost::Message;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read;

pub type Folded = BTreeMap<String, u64>;

pub fn parse_folded(text: &str) -> Folded {
    let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    summed(lines.map(|(stack, weight)| (stack.into(), weight.parse().unwrap())))
}

fn summed(stacks: impl Iterator<Item = (String, u64)>) -> Folded {
    let mut folded = Folded::new();
    for (stack, weight) in stacks {
        *folded.entry(stack).or_default() += weight;
    }
    folded
}

#[derive(Message)]
pub struct Pprof {
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    pub strings: Vec<String>,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Location {
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

/// A label's key and text, a line's function and number, or a function's id, name and system name.
#[derive(Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
    #[prost(uint64, tag = "3")]
    third: u64,
}

impl Pprof {
    pub fn read(gzipped: &[u8]) -> Self {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(gzipped).read_to_end(&mut bytes).unwrap();
        Self::decode(&bytes[..]).unwrap()
    }

    pub fn folded(&self) -> Folded {
        let text = |pair: &Pair| self.strings[pair.second as usize].as_str();
        summed(self.samples.iter().map(|sample| {
            let lines =
                sample.locations.iter().flat_map(|&id| &self.locations[id as usize - 1].lines);
            let names = lines.map(|line| text(&self.functions[line.first as usize - 1]));
            let words: Vec<_> = names.chain([text(&sample.labels[0])]).rev().collect();
            (words.join(";"), sample.values[1])
        }))
    }
}

pub fn firefox_folded(profile: &Value) -> Folded {
    summed(items(&profile["threads"]).flat_map(|thread| {
        let at =
            move |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        (0..thread["samples"]["length"].as_u64().unwrap()).map(move |sample| {
            let stacks = std::iter::successors(at("samples", "stack", sample), |&stack| {
                at("stackTable", "prefix", stack)
            });
            let name = |stack| {
                let function = at("frameTable", "func", at("stackTable", "frame", stack)?)?;
                thread["stringArray"][at("funcTable", "name", function)? as usize].as_str()
            };
            let mut words: Vec<_> = stacks.map(|stack| name(stack).unwrap()).collect();
            words.push(thread["name"].as_str().unwrap());
            words.reverse();
            (words.join(";"), at("samples", "weight", sample).unwrap())
        })
    }))
}

#[test]
fn exports_hold_the_stacks_of_fold() {
    let (saved, _) = Saved::of_program("s390x");
    let folded = parse_folded(&saved.text("fold"));
    for part in ["with_inlined;inlined_outer;inlined_inner", "[incomplete: dump-exhausted]"] {
        assert!(folded.keys().any(|stack| stack.contains(part)), "{part}");
    }
    let pprof = Pprof::read(&saved.bytes("export --format pprof"));
    assert_eq!(pprof.folded(), folded);
    for ending in ["walk.c", "s390x/O2/walk", "nanoseconds", "100"] {
        assert!(pprof.strings.iter().any(|text| text.ends_with(ending)), "{ending}");
    }
    assert_eq!(firefox_folded(&saved.json("export --format firefox")), folded);
}

#[test]
fn firefox_has_a_track_for_each_thread_and_scales_huge_periods() {
    let saved = Scene::new().add(1, "a", 5_000_000_000).add(2, "b", 7000).add(1, "a", 3000).save();
    let outcome = saved.call("export --format firefox").succeeds();
    assert!(outcome.stderr.contains("divided by 1000"), "{}", outcome.stderr);
    let profile = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(firefox_folded(&profile), parse_folded("app;a 5000003\nworker;b 7"));
    assert_eq!(profile["threads"][0]["samples"]["timeDeltas"][1], 2000.0);
}

#[test]
fn narrow_frames_leave_their_weight_with_their_callers() {
    let saved = Scene::new()
        .add(1, "main;wide", 90)
        .add(1, "main;thin;thinner", 1)
        .add(1, "main", 9)
        .save();
    let frames = |flags: &str| {
        let svg = saved.text(&format!("flamegraph {flags}"));
        let mut frames: Vec<_> =
            titles(&svg).iter().map(|title| title.split_once(',').unwrap().0).collect();
        frames.sort_unstable();
        frames.join(") ")
    };
    assert_eq!(frames("--min-width 2"), "all (100 ns) app (100 ns) main (100 ns) wide (90 ns");
    assert_eq!(
        frames("--min-width 2 --reverse"),
        "all (100 ns) app (9 ns) app (90 ns) main (9 ns) main (90 ns) wide (90 ns"
    );
    assert!(frames("").contains("thinner (1 ns"));
}

#[test]
fn kinds_of_frames_have_their_own_colours() {
    let hue = |svg: &str, name: &str| {
        let rest =
            svg.split_once(&format!("<title>{name} (")).unwrap().1.split_once("rgb(").unwrap().1;
        let parts = rest.split([',', ')']).take(3).map(|part| part.parse().unwrap());
        match parts.collect::<Vec<u8>>()[..] {
            [r, g, b] if r == g && g == b => "grey",
            [r, _, b] if b > r => "blue",
            [_, g, b] if g > b + 70 => "orange",
            _ => "red",
        }
    };
    let svg = Saved::of_program("s390x").0.text("flamegraph --min-width 0");
    let hues = ["with_inlined", "inlined_inner", "[incomplete: dump-exhausted]"]
        .map(|name| hue(&svg, name));
    assert_eq!(hues, ["red", "blue", "grey"]);
    assert_eq!(
        hue(&Scene::new().add(1, "schedule", 1).save().text("flamegraph"), "schedule"),
        "orange"
    );
}

#[test]
fn the_ending_of_the_output_chooses_the_export() {
    let saved = Scene::new().add(1, "main;<A as Work>::run", 5).save();
    saved.text("export -o app.PB.gz");
    saved.text("export -o app.json");
    let [pprof, firefox] =
        ["app.PB.gz", "app.json"].map(|name| std::fs::read(saved.path(name)).unwrap());
    assert_eq!(
        Pprof::read(&pprof).folded(),
        firefox_folded(&serde_json::from_slice(&firefox).unwrap())
    );
    // pprof cuts `<A as Work>` out of a name that is also the system name.
    assert!(Pprof::read(&pprof).functions.iter().all(|function| function.third != function.second));
    assert!(saved.call("export -o app.txt").exits_with(2).stderr.contains("--format pprof"));
}

#[test]
fn a_label_keeps_the_method_s_name_and_neighbours_differ() {
    let walk = |argument: &str| {
        let long = "std::allocator<std::pair<std::string const, std::string> >, ".repeat(4);
        format!("main;Executor<{long}{argument}>::walk()")
    };
    let mut scene = Scene::new();
    for argument in ["Rows", "Columns", "Cells"] {
        scene.add(1, walk(argument), 1);
    }
    let svg = scene.save().text("flamegraph --width 1200");
    let frames: Vec<_> = svg.lines().filter(|line| line.contains("<title>Executor")).collect();
    let between = |frame: &str, start: &str, end: &str| {
        frame.rsplit_once(start).unwrap().1.split_once(end).unwrap().0.to_owned()
    };
    let labels: Vec<_> = frames.iter().map(|frame| between(frame, "\">", "</text>")).collect();
    let expected =
        ["Cells", "Columns", "Rows"].map(|tag| format!("Executor&lt;…&gt;::walk() ‹{tag}›"));
    assert_eq!(labels, expected);
    let colours: Vec<_> = frames.iter().map(|frame| between(frame, "rgb(", ")")).collect();
    assert!(colours[0] != colours[1] && colours[1] != colours[2], "{colours:?}");
}

#[test]
fn a_tall_graph_hangs_from_the_top_and_deep_recursion_is_collapsed() {
    let tall = |depth: usize| Scene::new().add(1, "f;g;".repeat(depth / 2) + "leaf", 1).save();
    let hangs = |svg: String| {
        svg.contains(r#"100.00%)</title><rect x="0.00000%" y="0" width="100.00000%" height="17" fill="rgb(218"#)
    };
    assert!(!hangs(tall(10).text("flamegraph")) && hangs(tall(100).text("flamegraph")));
    assert!(!hangs(tall(100).text("flamegraph --no-inverted")));
    let svg = tall(4000).text("flamegraph");
    assert!(
        svg.contains("recursion is collapsed") && titles(&svg).contains(&"leaf (1 ns, 100.00%)")
    );
    assert!(titles(&svg).len() < 10);
}

#[test]
fn equal_lines_are_summed_however_large_the_profile() {
    let mut scene = Scene::new();
    let mut sample = scene.next("main;f", 1);
    let f = sample.callchain[1];
    // Over a million frames, in stacks that differ in depth and are each met again much later.
    for (offset, depth) in
        [0, 1].into_iter().flat_map(|offset| (1..1500).map(move |depth| (offset, depth)))
    {
        sample.callchain.splice(1.., vec![f + offset; depth]);
        scene.recording.sample(&sample);
    }
    let text = scene.save().text("fold -j 1");
    assert!(text.lines().count() == 1499 && text.lines().all(|line| line.ends_with(";f 2")));
}

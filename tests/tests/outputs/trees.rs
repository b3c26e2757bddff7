//! `report --tree`.

use crate::{Saved, Scene, lines};

fn scene() -> Saved {
    let mut scene = Scene::new();
    scene.add(1, "main;parse;malloc", 300).add(2, "main;draw;malloc", 100);
    scene.add(1, "main;parse", 195).add(1, "main;draw", 400).add(1, "main;rare", 5).save()
}

fn rows(saved: &Saved, flags: &str) -> Vec<String> {
    let report = saved.json(&format!("report --format json {flags}"));
    lines(&report["trees"][0]["rows"], &["depth", "function", "self", "total"])
}

#[test]
fn top_down_is_pruned() {
    let saved = scene();
    assert_eq!(
        saved.text("report --tree").lines().skip(2).collect::<Vec<_>>(),
        [
            "  Total     Self  Function and its callees",
            "100.00%           main",
            " 50.00%   40.00%  ├ draw",
            " 10.00%   10.00%  │ └ malloc",
            " 49.50%   19.50%  └ parse",
            " 30.00%   30.00%    └ malloc",
            "without branches under 1%; --percent-limit shows more",
        ]
    );
    assert_eq!(rows(&saved, "--tree --percent-limit 0")[5], "1 rare 5 5");
    assert_eq!(rows(&saved, "--tree -n 2"), ["0 main 0 1000", "1 draw 400 500"]);
}

#[test]
fn bottom_up_and_rooted() {
    let saved = scene();
    let callers =
        ["0 malloc 400 400", "1 parse 0 300", "2 main 0 300", "1 draw 0 100", "2 main 0 100"];
    assert_eq!(rows(&saved, "--tree --callers malloc"), callers);
    assert_eq!(rows(&saved, "--bottom-up")[..5], callers);
    assert_eq!(rows(&saved, "--bottom-up --callers draw"), ["0 draw 400 500", "1 main 0 500"]);
    assert_eq!(rows(&saved, "--tree --callees parse"), ["0 parse 195 495", "1 malloc 300 300"]);
}

#[test]
fn perfs_call_graph_flag_works() {
    let saved = scene();
    assert_eq!(saved.text("report -g"), saved.text("report --tree"));
    assert_eq!(
        saved.text("report -g graph,20,callee"),
        saved.text("report --bottom-up --percent-limit 20")
    );
    assert_eq!(saved.text("report -G"), saved.text("report --tree"));
    assert!(saved.call("report -g --sort dso").succeeds().stderr.contains("leave out -g"));
    assert_eq!(saved.text("report -g none"), saved.text("report"));
    assert!(saved.call("report -g folded").exits_with(2).stderr.contains("xunwind fold"));
}

#[test]
fn a_deep_tree_fits_the_screen() {
    let stack: Vec<_> = (0..100).map(|depth| format!("level{depth}")).collect();
    let mut scene = Scene::new();
    for depth in 50..=100 {
        scene.add(1, stack[..depth].join(";") + ";leaf", 1);
    }
    let text = scene.save().text("report --tree --columns 80");
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(text.contains(" level49\n") && text.contains("level99\n"), "{text}");
}

//! Which source line, function and instruction the views give a sample to.

use crate::app::App;
use crate::{Scene, items, lines};
use xunwind_tests::skip;

/// The tests that hold assembly say that they are skipped elsewhere.
fn x86_64_app(source: &str, flags: &str) -> Option<App> {
    if std::env::consts::ARCH != "x86_64" {
        skip("its program has x86-64 assembly");
        return None;
    }
    App::build(source, flags)
}

#[test]
fn a_line_gets_the_time_of_the_instruction_that_ran_last() {
    let source = r#"
static inline __attribute__((always_inline)) void load(void) {
    asm volatile("at_load: mov (%rdi), %rdi");
}
void walk(void) {
    asm volatile("nop; top: nop");
    load();
    asm volatile("after_load: dec %rsi; jnz top");
}
"#;
    let Some(app) = x86_64_app(source, "-O1 -g") else { return };
    // Two instructions lead to `top`, so its samples stay.
    app.record(&[("after_load", 9), ("top", 1)]);
    let by_line = lines(&app.json("report --sort line")["rows"], &["function", "line", "self"]);
    assert_eq!(by_line[..2], ["load 3 9000", "walk 6 1000"]);
    let annotation = app.json("annotate walk");
    let weighed = lines(&annotation["lines"], &["line", "self"]);
    assert_eq!(weighed[..3], ["6 1000", "7 9000", "8 0"]);
    let code = items(&annotation["listings"][0]["instructions"]);
    let sampled: Vec<_> = code.filter(|it| it["self"] == 9000).map(|it| &it["text"]).collect();
    assert!(sampled[0].as_str().unwrap().starts_with("dec"), "{sampled:?}");
}

#[test]
fn a_cold_part_is_its_function() {
    let source = r#"
__attribute__((cold, noipa)) void complain(void) { asm volatile(""); }
void work(int odd) {
    asm volatile("usual: nop");
    if (odd) {
        complain();
        asm volatile("nop; rare: nop");
        complain();
    }
    asm volatile("nop");
}
"#;
    let Some(app) = x86_64_app(source, "-O2 -g") else { return };
    app.address_of("work.cold");
    app.record(&[("usual", 1), ("rare", 2)]);
    assert_eq!(lines(&app.json("report")["rows"], &["function", "self"]), ["work 3000"]);
    let annotation = app.json("annotate work");
    assert_eq!(lines(&annotation["listings"], &["self"]), ["3000"]);
    assert!(lines(&annotation["lines"], &["line", "self"]).contains(&"7 2000".into()));
}

#[test]
fn data_inside_code_does_not_put_the_listing_out_of_step() {
    let source = r#"void work(void) {
    asm volatile("jmp 2f; .byte 0x48, 0xb8, 1, 2; 1: dec %ecx; 2: sampled: nop; jnz 1b");
}
"#;
    let Some(app) = x86_64_app(source, "-O1 -fcf-protection=none") else { return };
    app.record(&[("sampled", 1)]);
    let annotation = app.json("annotate work");
    let code = lines(&annotation["listings"][0]["instructions"], &["bytes"]);
    assert_eq!(code[..4], ["eb06", "48b80102", "ffc9", "90"]);
    assert!(annotation["listings"][0]["instructions"][1]["text"].is_null());
}

#[test]
fn without_dwarf_the_views_of_lines_say_once_how_to_get_it() {
    for (flags, hints) in [("", 1), ("-g", 0)] {
        let Some(app) = App::build("void work(void) { print(); }", flags) else { return };
        app.record(&[("work", 2), ("work;print", 1)]);
        for command in ["report --sort line", "annotate", "report -o page.html"] {
            let said = app.0.xunwind(command).succeeds().stderr;
            assert_eq!(said.matches("[profile.release]").count(), hints, "{command}: {said}");
        }
        assert!(!app.0.xunwind("report").succeeds().stderr.contains("DWARF"));
    }
}

#[test]
fn own_alone_filters_and_the_heading_tells_of_much_hidden_weight() {
    let Some(app) = App::build("void work(void) { print(); }", "-g") else { return };
    app.record(&[("work;print", 1), ("scan;convert", 3)]);
    let rows = lines(&app.json("report --own src/")["rows"], &["function", "self"]);
    assert_eq!(rows, ["work 1000", "[hidden] 3000"]);
    let text = app.0.xunwind("report --own src/ -n 1").succeeds().stdout;
    assert!(text.contains("75.0% of this is [hidden]"), "{text}");
}

#[test]
fn very_few_incomplete_stacks_get_no_warning() {
    for (whole, is_said) in [(100, true), (2000, false)] {
        let mut scene = Scene::new();
        scene.repeat("main;work", whole).repeat(&("f;".repeat(9) + "deep"), 1);
        let said = scene.save().call("report --max-stack 5").succeeds().stderr;
        assert_eq!(said.contains("are incomplete"), is_said, "{said}");
    }
}

//! Go programs, whose own table names and unwinds them.

use crate::DUMP_SIZE;
use object::{Object, ObjectSymbol};
use std::process::Command;
use xunwind::{Options, Symbolizer};
use xunwind_tests::has_programs;
use xunwind_tests::probe::{Identity, Workshop};
use xunwind_tests::product::workspace;

const SOURCE: &str = include_str!("../../programs/go/main.go");

fn build(shop: &Workshop, architecture: &str, flags: &[&str]) {
    let mut go = Command::new("go");
    go.current_dir(workspace().join("tests/programs/go"));
    go.env("CGO_ENABLED", "0").env("GOARCH", architecture);
    let built =
        go.args(["build", "-buildvcs=false", "-o"]).arg(shop.path("probe")).args(flags).output();
    assert_eq!(String::from_utf8_lossy(&built.unwrap().stderr), "");
}

fn line_in(function: &str) -> u32 {
    let mark = format!("// line in {function}");
    SOURCE.lines().position(|line| line.ends_with(&mark)).unwrap() as u32 + 1
}

#[test]
fn a_stripped_program_has_the_same_whole_stacks() {
    if !has_programs(&["go"]) {
        return;
    }
    let strip = "-ldflags=-s -w";
    for flags in [&[][..], &[strip], &[strip, "-buildmode=pie"]] {
        let shop = Workshop::default();
        build(&shop, "", flags);
        shop.record("", Identity::Inode, DUMP_SIZE);
        let folded = shop.xunwind("fold").succeeds();
        let stacks: Vec<_> =
            folded.stdout.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
        let under =
            |callers| format!("probe;runtime.goexit;{callers};main.outer;main.inlined;main.leaf");
        assert_eq!(
            stacks,
            [under("main.main.func1;main.other"), under("runtime.main;main.main")],
            "{flags:?}"
        );
        assert_eq!(folded.stderr, "");
    }
}

#[test]
fn a_table_of_the_other_byte_order_and_word_size_gives_inlined_frames_and_lines() {
    if !has_programs(&["go"]) {
        return;
    }
    let shop = Workshop::default();
    build(&shop, "mips", &["-ldflags=-w"]);
    let bytes = shop.read("probe");
    let file = object::File::parse(&*bytes).unwrap();
    let outer = file.symbols().find(|symbol| symbol.name() == Ok("main.outer")).unwrap();
    build(&shop, "mips", &["-ldflags=-s -w"]);

    let symbolizer = Symbolizer::new(&Options::default().source_lines(true)).unwrap();
    let symbols = symbolizer.open(shop.path("probe"), None).unwrap();
    let mut code = (0..outer.size()).map(|offset| symbols.at_address(outer.address() + offset));
    let call = code.find(|location| !location.inlined.is_empty()).unwrap();
    let scopes = call.inlined.iter().chain([&call.function]).map(|scope| {
        let line = scope.line.as_ref().unwrap();
        assert!(line.file.ends_with("programs/go/main.go"));
        (scope.name.as_deref().unwrap(), line.line)
    });
    let expected = [("main.inlined", line_in("inlined")), ("main.outer", line_in("outer"))];
    assert_eq!(scopes.collect::<Vec<_>>(), expected);
}

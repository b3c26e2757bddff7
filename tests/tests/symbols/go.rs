//! Go programs, whose own table names and unwinds them.

use crate::DUMP_SIZE;
use object::{Object, ObjectSegment};
use std::process::Command;
use xunwind::{Mapping, Options, Registers, Stop, ThreadState, Unwinder};
use xunwind_tests::has_programs;
use xunwind_tests::probe::{Identity, Workshop};
use xunwind_tests::product::workspace;
use xunwind_tests::trace::hex_bytes;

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

/// mips has the other byte order, the other word size, and a link register.
#[test]
fn a_program_of_another_architecture_has_its_stack_with_inlined_frames_and_lines() {
    if !has_programs(&["go", "qemu-mips"]) {
        return;
    }
    let shop = Workshop::default();
    build(&shop, "mips", &["-ldflags=-s -w"]);
    let printed = shop.run("qemu-mips ./probe");
    let field = |name| printed.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let words = field("registers ").split(' ').map(|word| u64::from_str_radix(word, 16).unwrap());
    let [sp, pc] = words.filter(|&word| word != 0).collect::<Vec<_>>()[..] else { panic!() };
    let mut registers = Registers::new(pc);
    registers.set(29, sp);

    let bytes = shop.read("probe");
    let file = object::File::parse(&*bytes).unwrap();
    let code = file.segments().next().unwrap();
    let range = code.address()..code.address() + code.size();
    let options = Options::default().built_in_plugins().source_lines(true);
    let mut unwinder = Unwinder::new("mips", true, &options).unwrap();
    unwinder.map(1, Mapping::new(range, code.file_range().0, shop.path("probe"))).unwrap();
    let dump = hex_bytes(field("stack "));
    let stack = unwinder.unwind_thread(&ThreadState::new(1, &registers).stack(&dump));

    let locations = stack.frames.iter().map(|frame| &frame.location);
    let scopes: Vec<_> = locations.flat_map(|at| at.inlined.iter().chain([&at.function])).collect();
    let names: Vec<_> = scopes.iter().map(|scope| scope.name.as_deref().unwrap()).collect();
    let whole = "main.leaf main.inlined main.outer main.main runtime.main runtime.goexit";
    assert_eq!((&*names.join(" "), stack.stop), (whole, Stop::Root));
    let lines = [1, 2].map(|index| scopes[index].line.clone().unwrap());
    assert!(lines.iter().all(|line| line.file.ends_with("programs/go/main.go")));
    assert_eq!(lines.map(|line| line.line), [line_in("inlined"), line_in("outer")]);
}

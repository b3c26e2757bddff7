//! A stranger's plugin in the unchanged host: the example, other interface versions, and faults.

use crate::outside::product;
use crate::{Configuration, assert_holds, assert_refuses, plugins};
use std::fs;
use std::process::Command;
use xunwind_tests::core_file::Core;
use xunwind_tests::fixtures::Fixtures;
use xunwind_tests::product::{plugin_library, workspace};
use xunwind_tests::{Outcome, Run, Score, Step, xunwind};

const EXAMPLE: &str = "libxunwind_arch_m68k.so";
const FAULTY: &str = "libfaulty.so";

/// Installs a library as the guide says: the example's drop-in, and the library beside it.
fn install(library: &str) -> Configuration {
    let user = Configuration::new();
    let drop_in = fs::read(workspace().join("examples/m68k-plugin/m68k.toml")).unwrap();
    user.write("registry.d/m68k.toml", drop_in);
    user.write(EXAMPLE, fs::read(product(library)).unwrap());
    user
}

/// Unwinds every instruction of a program. No frame may be wrong.
fn unwind(library: &str, fault: &str) -> (Score, Outcome) {
    let (user, fixtures) = (install(library), Fixtures::unpack(&["m68k"]));
    let trace = fixtures.trace("m68k/O2");
    let script = fixtures.xunwind("script", &trace.recording()).arg("--no-inline");
    let outcome = user.apply(script).env("FAULT", fault).succeeds();
    let score = Score::new(&outcome, &trace.truths());
    assert_eq!(score.wrong, 0, "{fault}: {score:#}");
    (score, outcome)
}

fn check(library: &str) -> Run {
    plugins("check").arg(product(library))
}

#[test]
fn the_example_unwinds_every_instruction_and_names_its_plt() {
    let (score, outcome) = unwind(EXAMPLE, "");
    assert_eq!(score.short, 0, "{score:#}");
    assert_holds(&outcome.stdout, &["library_apply@plt"]);
}

#[test]
fn the_example_reads_the_instructions_of_code_without_cfi() {
    let (user, fixtures) = (install(EXAMPLE), Fixtures::unpack(&["m68k"]));
    let trace = fixtures.trace("m68k/no-cfi-O2");
    let script = fixtures.xunwind("script", &trace.recording()).arg("--no-inline");
    let score = Score::new(&user.apply(script).succeeds(), &trace.truths());
    assert!(score.wrong == 0 && score.percent_exact() > 60.0, "{score:#}");
}

/// A core of the example's machine with two threads. The first has just entered a handler for a
/// signal that struck at the deepest step. Returns it with the first's true stack.
fn core_in_handler(fixtures: &Fixtures, has_siginfo: bool) -> (Core, Vec<u64>) {
    const FRAME_SIZE: usize = 256;
    let trace = fixtures.trace("m68k/O2");
    let steps = || trace.steps.iter().zip(trace.truths());
    let (struck, truth) = steps().max_by_key(|(step, _)| step.callers.len()).unwrap();
    let (entry, _) = steps().find(|(step, _)| step.callers.len() == 2).unwrap();
    let (sp, pc) = (struck.registers[15], struck.registers[17]);
    let slot = sp - FRAME_SIZE as u64;
    let mut frame = vec![0; FRAME_SIZE];
    let mut put = |offset: usize, word: u64| {
        frame[offset..][..4].copy_from_slice(&(word as u32).to_be_bytes());
    };
    put(0, slot + 16);
    if has_siginfo {
        for (offset, word) in [(12, slot + 152), (16, 0x7052_4600), (20, 0x4e40_0000)] {
            put(offset, word);
        }
        for (index, &word) in struck.registers[..16].iter().chain([&pc]).enumerate() {
            put(152 + 24 + 4 * index, word);
        }
    } else {
        for (offset, word) in [(16, 0x7077_4e40), (28 + 4, sp), (28 + 26, pc)] {
            put(offset, word);
        }
    }
    let mut handler = Step { stack: [frame, struck.stack.clone()].concat(), ..struck.clone() };
    (handler.registers[15], handler.registers[17]) = (slot, entry.registers[17]);
    let mut core = Core::at(&trace, &handler, fixtures.sysroot());
    core.notes.push(core.notes[0].clone());
    (core, [&[entry.registers[17], slot + 16], &truth[..]].concat())
}

#[test]
fn the_example_goes_through_signal_frames_and_trusts_only_the_first_stack_pointer() {
    let (user, fixtures) = (install(EXAMPLE), Fixtures::unpack(&["m68k"]));
    for has_siginfo in [false, true] {
        let (core, truth) = core_in_handler(&fixtures, has_siginfo);
        let stack = xunwind(["stack", "--no-inline"]).option("--symfs", fixtures.sysroot());
        let text = user.apply(stack.arg(user.write("core", core.to_file()))).succeeds().stdout;
        let words = text.lines().filter(|line| line.trim_start().starts_with('#'));
        let words = words.filter_map(|line| line.split_whitespace().nth(1)?.strip_prefix("0x"));
        let addresses = Vec::from_iter(words.map(|word| u64::from_str_radix(word, 16).unwrap()));
        assert_eq!(addresses, [&truth[..], &truth[..1]].concat(), "{text}");
    }
}

#[test]
fn the_example_passes_the_check_with_its_recording() {
    let example = workspace().join("examples/m68k-plugin");
    let against = |expected| {
        let words = ["--no-inline", "-i", "perf.data", "--symfs", "sysroot", "--expect"];
        words.into_iter().fold(check(EXAMPLE), Run::arg).arg(expected).in_folder(&example)
    };
    against(example.join("expected.folded")).succeeds();

    let (files, right) =
        (Configuration::new(), fs::read_to_string(example.join("expected.folded")).unwrap());
    let resaved = format!("\u{feff}{}", right.replace('\n', " \r\n\r\n"));
    against(files.write("resaved.folded", resaved)).succeeds();
    let wrong = files.write("wrong.folded", right.replace("partition", "split"));
    assert_holds(&against(wrong).exits_with(1).stdout, &["quicksort;split", "quicksort;partition"]);
}

#[test]
fn the_check_takes_a_binary_and_a_core_from_qemu() {
    let example = workspace().join("examples/m68k-plugin");
    let with_binary = |library, fault| {
        check(library).option("--exe", "crash").env("FAULT", fault).in_folder(&example)
    };
    let with_core = |library, fault| {
        with_binary(library, fault).option("-i", "core.zst").option("--expect", "core.folded")
    };
    with_core(EXAMPLE, "").succeeds();
    for (fault, finding) in [
        ("wrong return column", "return_column is 25, but the CFI's is 24"),
        ("wrong direction", "stack_grows_up is true, but the CFA lies above the stack pointer"),
        ("wrong register size", "register_size is 8, but"),
        ("inconsistent core layout", "lies outside pr_reg"),
        ("inconsistent core layout", "nothing seeds return_column 24"),
    ] {
        assert_holds(&with_binary(FAULTY, fault).exits_with(1).stdout, &[finding]);
    }
    assert_holds(
        &with_core(FAULTY, "wrong core layout").exits_with(1).stdout,
        &["an expected stack is missing"],
    );
    assert_holds(
        &with_core(FAULTY, "no core layout").exits_with(1).stderr,
        &["does not support core files"],
    );
    let foreign = check(EXAMPLE).option("--exe", "examples/s390x/sysroot/usr/bin/wordcount");
    assert_holds(&foreign.exits_with(1).stdout, &["no ABI matches", "e_machine 22"]);
}

#[test]
fn every_shipped_sheet_agrees_with_its_compilers() {
    let targets = [
        ("x86", &["x86_64", "x32", "i386"][..]),
        ("arm", &["arm-thumb"]),
        ("arm64", &["arm64-pac-b"]),
        ("sparc", &["sparc64", "sparc32"]),
        ("s390", &["s390x", "s390"]),
        ("powerpc", &["ppc", "ppc64", "ppc64le"]),
        ("riscv", &["riscv64", "riscv32"]),
        ("loongarch", &["loongarch64"]),
        ("mips", &["mips", "mipsn32", "mips64el"]),
        ("csky", &["csky"]),
        ("hppa", &["hppa"]),
        ("alpha", &["alpha"]),
    ];
    for (plugin, targets) in targets {
        let fixtures = Fixtures::unpack(targets);
        for target in targets {
            let program = fixtures.sysroot().join(target).join("O2/walk");
            let outcome =
                plugins("check").arg(plugin_library(plugin)).option("--exe", program).run();
            assert_eq!(outcome.code, 0, "{}", outcome.stdout);
        }
    }
}

#[test]
fn a_plugin_does_not_pass_on_the_work_of_another() {
    let (example, files) = (workspace().join("examples/s390x"), Configuration::new());
    let read = |run: Run| run.option("--symfs", "sysroot").in_folder(&example);
    let right = files.write("right.folded", read(xunwind(["fold"])).succeeds().stdout);
    let outcome = read(check(EXAMPLE)).option("--expect", right).exits_with(1);
    assert_holds(&outcome.stdout, &["does not serve the recording's e_machine"]);
}

#[test]
fn a_newer_plugin_works_in_this_host() {
    assert_eq!(unwind("libnewer.so", "").0.short, 0);
    assert_holds(&install("libnewer.so").plugins("show m68k").succeeds().stdout, &["1.999.0"]);
    check("libnewer.so").succeeds();
}

#[test]
fn this_versions_plugins_work_in_a_newer_host() {
    let load = |library| Command::new(product("newer-host")).arg(library).output().unwrap();
    assert_eq!(load(product(EXAMPLE)).stdout, b"m68k 0 None\n");
    assert_eq!(load(plugin_library("s390")).stdout, b"s390 0 None\n");
    assert_eq!(load(product("libnewer.so")).stdout, b"m68k 0 Some(7)\n");
    assert_eq!(load(product("libchanged.so")).status.code(), Some(1));
}

#[test]
fn a_changed_layout_or_major_version_is_refused_in_one_line() {
    for (library, cause) in [("libchanged.so", "layout"), ("libmajor.so", "interface 2.0.0")] {
        assert_refuses(install(library).plugins("show m68k"), &["m68k plugin", cause]);
        assert_holds(&check(library).exits_with(1).stdout, &[cause]);
    }
}

#[test]
fn a_panic_costs_only_the_stacks_that_needed_the_answer() {
    for (fault, hook) in [("rules panic", "`rules`"), ("seed panics", "`initial_registers`")] {
        let (score, outcome) = unwind(FAULTY, fault);
        assert!(score.exact > 100 && score.short > 0, "{fault}: {score}");
        assert!(outcome.stderr.lines().count() <= 3, "{}", outcome.stderr);
        assert_holds(&outcome.stderr, &["m68k plugin panicked", hook, "faulty.rs:"]);
    }
    assert_eq!(unwind(FAULTY, "stubs panic").0.short, 0);
}

#[test]
fn nonsense_from_a_hook_gives_no_wrong_frame() {
    assert!(unwind(FAULTY, "wild rules").0.exact > 0);
    assert!(unwind(FAULTY, "wild seed").0.short > 100);
}

#[test]
fn a_sheet_that_the_host_cannot_use_is_refused() {
    let user = install(FAULTY);
    for (fault, cause) in [("sheet panics", "no sheet\\ntoday"), ("wild sheet", "slot 200")] {
        assert_refuses(user.plugins("show m68k").env("FAULT", fault), &[cause]);
    }
}

#[test]
fn the_check_finds_each_fault() {
    check(FAULTY).succeeds();
    let findings = |fault| check(FAULTY).env("FAULT", fault).exits_with(1).stdout;
    assert_holds(&findings("wild sheet"), &["stack pointer is in slot 200"]);
    assert_holds(&findings("rules panic"), &["on empty input", "panicked in `rules`"]);
    assert_holds(&findings("seed panics"), &["on random input", "too deep"]);
    assert_holds(&findings("wild rules"), &["CFA that is computed from itself"]);
    assert_holds(
        &findings("inconsistent sheet"),
        &[
            "registers without a name: slot 18",
            "lacks the stack pointer",
            "lacks the program counter",
            "d0 and d1 both seed column 0",
        ],
    );
}

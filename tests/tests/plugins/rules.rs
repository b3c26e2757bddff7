//! The rules and facts of the shipped plugins, as `xunwind cfa` and `xunwind plugins show` print them.

use crate::{Configuration, assert_holds, plugins};
use std::process::Command;
use xunwind_tests::{has_programs, xunwind};

/// What `xunwind cfa` prints at each place of a library that clang assembles from `source`.
fn rules<const N: usize>(target: &str, source: &str, places: [&str; N]) -> [String; N] {
    let files = Configuration::new();
    let source =
        files.write("f.s", format!(".globl f\n.type f,%function\nf:\n{source}\n.size f,.-f\n"));
    let library = source.with_extension("so");
    let mut clang = Command::new("clang-19");
    clang.args(["-target", target, "-shared", "-nostdlib", "-fuse-ld=lld", "-o"]);
    assert!(clang.args([&library, &source]).status().unwrap().success());
    places.map(|place| xunwind(["cfa"]).arg(&library).arg(place).succeeds().stdout)
}

#[test]
fn cfa_shows_arm_s_table_and_what_the_instructions_say() {
    if !has_programs(&["clang-19", "ld.lld-19"]) {
        return;
    }
    let source = ".fnstart\n.save {r4, lr}\npush {r4, lr}\nblx r0\npop {r4, pc}\n.fnend";
    let [entry, body] = rules("armv7-linux-gnueabihf", source, ["f", "f+4"]);
    let table = "(.ARM.exidx)\nCFA = sp (13) + 8\nr4 (4) = [sp (13)]\n";
    assert_holds(&body, &[table, "the return address is [sp (13) + 4]\n"]);
    assert_holds(&entry, &["(analysis)\nCFA = sp (13)\nthe return address is lr (14)\n"]);
}

#[test]
fn arm64_s_set_ra_state_is_read() {
    if !has_programs(&["clang-19", "ld.lld-19"]) {
        return;
    }
    let source = ".cfi_startproc\nnop\n.cfi_escape 0x2b, 2, 0x7f\nsub sp, sp, 32\n\
                  .cfi_def_cfa_offset 32\nbrk 0\n.cfi_endproc";
    let [rules] = rules("aarch64-linux-gnu", source, ["f+8"]);
    assert_holds(&rules, &["(.eh_frame)\nCFA = sp (31) + 32\n"]);
}

#[test]
fn cfa_shows_a_signal_frame_that_the_cfi_leaves_out() {
    if !has_programs(&["clang-19", "ld.lld-19"]) {
        return;
    }
    let source = ".option norvc\n.cfi_startproc\n.cfi_signal_frame\nauipc x0, 0\nli a7, 139\necall\n.cfi_endproc";
    let [rules] = rules("riscv64-linux-gnu", source, ["f"]);
    assert_holds(
        &rules,
        &["(.eh_frame, signal frame)", "(signal-frame)", "address is [sp (2) + 304]"],
    );
}

#[test]
fn a_user_regs_line_says_which_perf_takes_it() {
    let shown = |name: &str| plugins("show").arg(name).succeeds().stdout;
    for name in ["arm", "riscv", "s390", "mips", "loongarch", "csky"] {
        assert_holds(&shown(name), &["--user-regs='", "6.12 and older refuse"]);
    }
    for name in ["x86", "arm64", "powerpc"] {
        assert!(!shown(name).contains("refuse"));
    }
    assert_holds(&shown("sparc"), &["No released kernel"]);
    assert!(
        !shown("csky").lines().any(|line| line.contains("--user-regs") && line.contains("exregs"))
    );
}

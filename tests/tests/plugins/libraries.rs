//! The shipped libraries, and files that only pose as plugins.

use crate::{Configuration, assert_holds, assert_refuses, plugins};
use std::fs;
use std::path::Path;
use std::process::Command;
use xunwind_tests::product::plugin_library;

#[test]
fn every_shipped_library_passes_the_check() {
    for name in "x86 arm arm64 sparc s390 powerpc riscv loongarch mips csky hppa alpha".split(' ') {
        let outcome = plugins("check").arg(plugin_library(name)).run();
        assert_eq!(outcome.code, 0, "{}", outcome.stdout);
    }
}

/// Neither the loader, which has a built-in at hand, nor the check may accept the file.
#[track_caller]
fn assert_is_refused(library: &Path, cause: &str) {
    let user = Configuration::new();
    user.register("registry.toml", "s390", library, "");
    let parts = [library.to_str().unwrap(), cause];
    assert_refuses(user.plugins("show s390"), &[&parts[..], &["registry.toml:2"]].concat());
    assert_holds(&plugins("check").arg(library).exits_with(1).stdout, &parts);
}

#[test]
fn truncated_libraries_are_refused() {
    let (files, whole) = (Configuration::new(), fs::read(plugin_library("s390")).unwrap());
    for size in [4, 63, 4096, 200_000, whole.len() / 2, whole.len() - 1] {
        assert_is_refused(&files.write("cut.so", &whole[..size]), "truncated");
    }
}

#[test]
fn other_files_are_refused() {
    let files = Configuration::new();
    assert_is_refused(&files.write("empty.so", ""), "not an ELF library");
    let text = files.write("text.so", "GROUP ( libc.so.6 )");
    assert_is_refused(&text, "not an ELF library");
    assert_is_refused(text.parent().unwrap(), "not a regular file");

    let mut foreign = fs::read(plugin_library("s390")).unwrap();
    foreign[18] ^= 0x40;
    assert_is_refused(&files.write("foreign.so", foreign), "built for another machine");
}

#[test]
fn a_library_that_is_no_plugin_is_refused_without_being_run() {
    let files = Configuration::new();
    let compile = |code| {
        let source = files.write("library.c", code);
        let library = source.with_extension("so");
        let mut cc = Command::new("cc");
        assert!(
            cc.args(["-shared", "-fPIC", "-o"])
                .args([&library, &source])
                .status()
                .unwrap()
                .success()
        );
        library
    };
    let crashes = "__attribute__((constructor)) void start(void) { __builtin_trap(); }";
    assert_is_refused(&compile(crashes), "not an xunwind plugin");
    assert_is_refused(&compile("long XUNWIND_PLUGIN_s390[999] = {1};"), "xunwind-plugin-api");
}

#[test]
fn another_familys_library_is_refused() {
    let user = Configuration::new();
    user.register("registry.toml", "s390", &plugin_library("x86"), "");
    assert_refuses(user.plugins("show s390"), &["does not serve s390x", "registry.toml:2"]);
}

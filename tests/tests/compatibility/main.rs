//! What was made for each release works with this tree, and this tree's plugins work with each
//! release. Their sources come from git's history, and building them takes some minutes.

mod builds;

use builds::{Builds, SECOND_RELEASE};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use xunwind_tests::product::{binary, plugin_library, workspace};
use xunwind_tests::xunwind;

const M68K: &str = "libxunwind_arch_m68k.so";

/// What a program prints, which must succeed.
fn output(program: &mut Command) -> String {
    let output = program.env_clear().output().unwrap();
    assert!(output.status.success(), "{program:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The folded stacks of one of the release's examples, with the plugins of `registry` alone.
fn fold(host: &Path, example: &Path, registry: &Path) -> String {
    let mut host = Command::new(host);
    host.args(["fold", "--no-inline", "--symfs", "sysroot", "--registry"]).arg(registry);
    output(host.current_dir(example))
}

/// Puts `library` in a new folder, beside the release's registry for m68k, whose path comes second.
fn install_m68k(builds: &Builds, library: &Path) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let registry = folder.path().join("m68k.toml");
    fs::copy(builds.tree.join("examples/m68k-plugin/m68k.toml"), &registry).unwrap();
    fs::copy(library, folder.path().join(M68K)).unwrap();
    (folder, registry)
}

/// Compares the stacks that `library` finds in the release's m68k example with the expected ones.
fn assert_unwinds_m68k(builds: &Builds, host: &Path, library: &Path) {
    let example = builds.tree.join("examples/m68k-plugin");
    let (_folder, registry) = install_m68k(builds, library);
    let expected = fs::read_to_string(example.join("expected.folded")).unwrap();
    assert_eq!(fold(host, &example, &registry), expected, "{}", builds.release.commit);
}

#[test]
fn a_plugin_as_built_then_loads_and_unwinds() {
    for builds in Builds::all() {
        let library = builds.released_plugin.join(M68K);
        assert_unwinds_m68k(builds, &binary(), &library);
        xunwind(["plugins", "check"]).arg(&library).succeeds();

        let (_folder, registry) = install_m68k(builds, &library);
        let shown = xunwind(["plugins", "show", "m68k"]).option("--registry", registry).succeeds();
        let interface = format!("plugin interface {}", builds.release.interface);
        assert!(shown.stdout.contains(&interface), "{shown:?}");
    }
}

#[test]
fn a_plugin_for_interface_1_1_still_reads_a_core_file() {
    let Some(builds) = Builds::of(&SECOND_RELEASE) else { return };
    for folder in [&builds.released_plugin, &builds.rebuilt_plugin] {
        let inputs = ["--exe", "crash", "-i", "core.zst", "--expect", "core.folded"];
        let check = xunwind(["plugins", "check"].into_iter().chain(inputs)).arg(folder.join(M68K));
        check.in_folder(builds.tree.join("examples/m68k-plugin")).succeeds();
    }
}

#[test]
fn its_source_builds_unchanged_and_works_in_either_host() {
    for builds in Builds::all() {
        for host in [&binary(), &builds.released_host] {
            assert_unwinds_m68k(builds, host, &builds.rebuilt_plugin.join(M68K));
        }
    }
}

#[test]
fn that_registry_finds_this_tree_s_plugins_for_either_host() {
    for builds in Builds::all() {
        let folder = tempfile::tempdir().unwrap();
        let (registry, library) = (folder.path().join("registry.toml"), plugin_library("s390"));
        fs::copy(builds.tree.join("registry.toml"), &registry).unwrap();
        fs::copy(&library, folder.path().join(library.file_name().unwrap())).unwrap();
        let example = builds.tree.join("examples/s390x");
        let [ours, theirs] =
            [&binary(), &builds.released_host].map(|host| fold(host, &example, &registry));
        assert_eq!(ours, theirs, "{}", builds.release.commit);
        assert!(ours.contains(";main;") && !ours.contains("incomplete"), "{ours}");
    }
}

#[test]
fn the_library_s_examples_work_unchanged_even_where_panics_abort() {
    for builds in Builds::all() {
        let example = |name: &str, arguments: &[&str]| {
            let mut program = Command::new(builds.aborting.join(name));
            output(program.args(arguments).current_dir(builds.tree.join("examples/s390x")))
        };
        let hottest = example("hottest", &["perf.data", "sysroot"]);
        assert!(hottest.lines().count() > 1 && hottest.contains("  partition\n"), "{hottest}");
        let stack = example("one_sample", &["sysroot"]);
        assert!(stack.contains(" main (cfi)\n"), "{stack}");
        if builds.release.examples.contains(&"name_later") {
            let names = example("name_later", &["sysroot"]);
            assert!(names.lines().any(|line| line.split(' ').next() == Some("main")), "{names}");
        }
    }
}

#[test]
fn the_library_leaves_the_panic_hook_alone() {
    for builds in Builds::all() {
        let mut program = Command::new(builds.aborting.join("panic_hook"));
        assert_eq!(output(program.current_dir(workspace().join("examples/s390x"))), "unchanged\n");
    }
}

#[test]
fn a_plugin_library_that_would_abort_is_refused_by_either_host() {
    for builds in Builds::all() {
        for host in [&binary(), &builds.released_host] {
            let mut check = Command::new(host);
            let check = check.args(["plugins", "check"]).arg(builds.aborting.join(M68K));
            let output = check.env_clear().output().unwrap();
            assert_eq!(output.status.code(), Some(1));
            assert!(
                String::from_utf8_lossy(&output.stdout).contains("built with panic = \"abort\"")
            );
        }
    }
}

#[test]
fn a_file_of_the_first_recorder_opens_whole() {
    if !xunwind_tests::has_programs(&["cc"]) {
        return;
    }
    let Some(builds) = Builds::of(&SECOND_RELEASE) else { return };
    let recorder = &builds.released_host;
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .arg(workspace().join("tests/programs/recorded.c"))
        .args(["-O2", "-pthread", "-o", "app"]);
    assert!(compiler.current_dir(&folder).status().unwrap().success());
    let mut record = Command::new(recorder);
    record.args(["record", "-N", "-F", "4000", "/bin/sh", "-c", "./app spin 800; ./app jit"]);
    let recorded = record.current_dir(&folder).env_clear().output().unwrap();
    let said = String::from_utf8_lossy(&recorded.stderr);
    if said.contains("cannot record anything") {
        return xunwind_tests::skip(said.trim());
    }
    assert!(recorded.status.success(), "{said}");
    // Its names can then come only from the file.
    fs::remove_file(folder.path().join("app")).unwrap();
    let script = ["script", "--no-inline", "--ns", "-F", "time,ip,sym"];
    let theirs = output(Command::new(recorder).args(script).current_dir(&folder));
    let ours = xunwind(script).in_folder(&folder).succeeds();
    assert!(theirs.contains("first_build") && theirs.contains("compiled_function"));
    assert!(ours.stdout == theirs, "the samples differ");
    assert!(!ours.stderr.contains("damaged") && !ours.stderr.contains("cut short"), "{ours:?}");
}

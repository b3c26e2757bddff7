//! Builds programs against an installed C library, as its users would, and runs them.

use crate::{succeeds, workspace};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// The plugin for the processes of this machine.
pub const OWN_PLUGIN: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86" };

const STRICT: &str = "-Wall -Wextra -pedantic -Werror -g";

/// `libdir` holds the libraries and `pkgconfig`.
pub fn assert_works(libdir: &Path) {
    assert_exports_only_the_header(libdir);
    let folder = TempDir::new().unwrap();
    let example = workspace().join("host/c/examples/child_stacks.c");
    assert!(fs::read_to_string(&example).unwrap().lines().count() <= 15);
    let shared = "$(pkg-config --cflags --libs xunwind)";
    let archive =
        "$(pkg-config --cflags --libs --static xunwind | sed s/-lxunwind/-l:libxunwind.a/)";
    for (compiler, flags) in
        [("cc -std=c99", shared), ("c++ -x c++", shared), ("cc -std=c99", archive)]
    {
        compile(compiler, &example, flags, libdir, folder.path());
        let mut program = checked(folder.path());
        if flags == shared {
            program.env("LD_LIBRARY_PATH", libdir);
        }
        let stacks = succeeds(&mut program);
        let names: Vec<_> = stacks.lines().map(|line| line.split_once(' ').unwrap().1).collect();
        assert!(names.contains(&"main") && names.ends_with(&["_start"]), "{compiler}: {stacks}");
    }

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/installs/every_call.c");
    compile("cc -std=gnu11", &source, shared, libdir, folder.path());
    let mut program = checked(folder.path());
    program.env("LD_LIBRARY_PATH", libdir).current_dir(workspace().join("examples"));
    assert_eq!(succeeds(program.arg(core_of_abort(folder.path()))), "ok\n");
    assert_python_reads_a_recording(libdir);
}

pub fn assert_python_reads_a_recording(libdir: &Path) {
    let mut python = Command::new("/usr/bin/python3");
    python.arg(workspace().join("host/c/examples/hottest.py")).args(["perf.data", "sysroot"]);
    python.env_clear().env("LD_LIBRARY_PATH", libdir);
    let hottest = succeeds(python.current_dir(workspace().join("examples/s390x")));
    assert!(hottest.starts_with("         21682 instructions  find_entry\n"), "{hottest}");
}

fn assert_exports_only_the_header(libdir: &Path) {
    let header = fs::read_to_string(libdir.join("../include/xunwind.h")).unwrap();
    for (file, table) in [("libxunwind.so", "--dynamic"), ("libxunwind.a", "--extern-only")] {
        let mut nm = Command::new("nm");
        let symbols = succeeds(nm.args([table, "--defined-only", "-j"]).arg(libdir.join(file)));
        assert!(symbols.contains("xunwind_unwind\n"), "{file}: {symbols}");
        for symbol in symbols.lines() {
            assert!(header.contains(&format!("{symbol}(")), "{file} exports {symbol}");
        }
    }
    let dynamic = succeeds(Command::new("readelf").arg("-d").arg(libdir.join("libxunwind.so")));
    assert!(dynamic.contains("[libxunwind.so.0]"), "{dynamic}");
}

/// Builds `folder/program`. `flags` go through the shell, as in a user's makefile.
fn compile(compiler: &str, source: &Path, flags: &str, libdir: &Path, folder: &Path) {
    fs::copy(source, folder.join("program.c")).unwrap();
    // pkg-config escapes the spaces in a path, and `eval` reads that.
    let line = format!(
        "eval {compiler} {STRICT} -fsanitize=address,undefined -fno-sanitize-recover=all \
         program.c -o program \"{flags}\""
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", &line]).env("PKG_CONFIG_PATH", libdir.join("pkgconfig"));
    succeeds(shell.current_dir(folder));
}

/// The program, which its sanitizers fail for a leak or a bad access.
fn checked(folder: &Path) -> Command {
    let mut program = Command::new(folder.join("program"));
    program.env_clear();
    program
}

/// gdb writes it, since the kernel may be set to send cores elsewhere.
fn core_of_abort(folder: &Path) -> PathBuf {
    fs::write(folder.join("abort.c"), "#include <stdlib.h>\nint main(void) { abort(); }").unwrap();
    succeeds(Command::new("cc").args(["abort.c", "-o", "abort"]).current_dir(folder));
    let mut gdb = Command::new("/usr/bin/gdb");
    gdb.args(["-nx", "-batch", "-ex", "run", "-ex", "gcore core", "./abort"]);
    succeeds(gdb.env_clear().current_dir(folder));
    folder.join("core")
}

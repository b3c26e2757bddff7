//! Erlang's BEAM, each of whose processes has a stack on its heap.

use super::jit::{JitRuntime, Variable};
use super::launch::Launch;
use memchr::memmem;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::mapped::map_file;
use xunwind_model::text::printable_path;

const PERF_FLAG: &str = "+JPperf true";

/// No program lies deeper below its installation than `lib/APP/priv/bin/NAME`.
const MAX_DEPTH: usize = 5;

pub const ERLANG: JitRuntime = JitRuntime {
    name: "Erlang",
    is_in: |file| file.starts_with("beam."),
    environment: &[Variable::options("ERL_AFLAGS", PERF_FLAG)],
    environment_for: Some(environment_for),
    has_own_stacks: true,
    ..JitRuntime::DEFAULT
};

/// An emulator without a JIT exits on the flag. So it goes into the variable that only one release
/// reads, and only for the releases that are seen to have a JIT.
fn environment_for(launch: &Launch) -> Vec<Variable> {
    if launch.words().windows(2).any(|words| words == ["-emu_flavor", "emu"]) {
        return Vec::new();
    }
    let mut has_jit_by_variable = BTreeMap::new();
    for folder in emulator_folders(launch) {
        if let Some(variable) = release_variable(&folder.join("erlexec")) {
            *has_jit_by_variable.entry(variable).or_insert(true) &= has_jit(&folder);
        }
    }
    let with_jit = has_jit_by_variable.into_iter().filter(|(_, has_jit)| *has_jit);
    with_jit.map(|(name, _)| Variable::Options(Cow::Owned(name), PERF_FLAG)).collect()
}

/// Each `erts-VERSION/bin` of the installations and releases that the command may start.
fn emulator_folders(launch: &Launch) -> BTreeSet<PathBuf> {
    let mut paths = launch.named_paths();
    paths.extend(launch.resolve("erl".as_ref()));
    let mut roots = BTreeSet::new();
    for folder in paths.iter().flat_map(|path| path.ancestors().take(MAX_DEPTH + 1)) {
        roots.insert(folder.to_owned());
        // `make install` puts the programs in `PREFIX/bin`, and the rest in `PREFIX/lib/erlang`.
        if folder.ends_with("bin") {
            roots.insert(folder.with_file_name("lib/erlang"));
        }
        // asdf and mise put a script in the place of each program.
        if folder.ends_with("shims") {
            roots.extend(entries(&folder.with_file_name("installs/erlang")));
        }
    }
    let installations = roots.iter().filter(|root| root.join("releases").is_dir());
    let folders = installations.flat_map(|root| entries(root)).map(|entry| entry.join("bin"));
    folders.filter(|folder| folder.join("erlexec").is_file()).collect()
}

/// What a folder holds. Most of those that are tried do not exist, and so hold nothing.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// The variable that only this release reads, such as `ERL_OTP25_FLAGS`. It is undocumented, so its
/// name is taken from the program that reads it.
fn release_variable(erlexec: &Path) -> Option<String> {
    let bytes = read_program(erlexec)?;
    let start = memmem::find(&bytes, b"ERL_OTP")?;
    let name = str::from_utf8(bytes[start..].split(|&byte| byte == 0).next()?).ok()?;
    name.ends_with("_FLAGS").then(|| name.into())
}

/// Only an emulator with a JIT can write a perf map, and so holds the pattern of that file's name.
fn has_jit(folder: &Path) -> bool {
    let emulator = read_program(&folder.join("beam.smp"));
    emulator.is_some_and(|bytes| memmem::find(&bytes, b"perf-%").is_some())
}

fn read_program(path: &Path) -> Option<impl Deref<Target = [u8]> + use<>> {
    match map_file(path) {
        Ok(bytes) => Some(bytes),
        Err(error) => {
            log::debug!("cannot read {}: {error}", printable_path(path));
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn only_releases_that_have_a_jit_get_the_flag() {
        let folder = tempfile::tempdir().unwrap();
        let (jit, none) = ("/tmp/perf-%i.map", "");
        for (root, release, emulator) in [
            ("old", 23, none),
            ("new", 25, jit),
            ("port", 25, none),
            ("asdf/installs/erlang/27.1", 27, jit),
        ] {
            let (root, flags) = (folder.path().join(root), format!("\0ERL_OTP{release}_FLAGS\0"));
            for inner in ["releases", "bin", "erts-1/bin"] {
                fs::create_dir_all(root.join(inner)).unwrap();
            }
            fs::write(root.join("bin/erl"), "").unwrap();
            fs::write(root.join("erts-1/bin/erlexec"), flags).unwrap();
            fs::write(root.join("erts-1/bin/beam.smp"), emulator).unwrap();
        }
        fs::create_dir(folder.path().join("asdf/shims")).unwrap();
        for (command, search_path, expected) in [
            ("old/bin/erl", "none", ""),
            ("port/bin/erl", "none", ""),
            ("new/bin/erl", "old/bin", "ERL_OTP25_FLAGS"),
            ("make", "new/bin", "ERL_OTP25_FLAGS"),
            ("cd . && 'port/bin/erl'", "new/bin", ""),
            ("erl -emu_flavor emu", "new/bin", ""),
            ("mix", "asdf/shims", "ERL_OTP27_FLAGS"),
        ] {
            let launch = Launch {
                arguments: vec![command.into()],
                environment: [("PATH".into(), search_path.into())].into(),
                folder: folder.path().into(),
            };
            let variables = environment_for(&launch);
            let names = variables.iter().map(|variable| variable.setting(|_| None).0);
            assert_eq!(names.collect::<String>(), expected, "{command}");
        }
    }
}

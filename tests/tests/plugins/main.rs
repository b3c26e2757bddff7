//! Registries, the loader and `xunwind plugins`, as users, packagers and plugin authors meet them.

mod authors;
mod libraries;
mod outside;
mod registries;
mod rules;

use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use xunwind_tests::{Outcome, Run, xunwind};

/// A user's configuration folder.
struct Configuration(TempDir);

impl Configuration {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Writes a file, by its path from the folder for xunwind.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join("xunwind").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a registry with one entry, which is on line 2.
    fn register(&self, file: &str, name: &str, library: &Path, more: &str) -> PathBuf {
        let entry = format!("[[plugin]]\nname = {name:?}\nlibrary = {library:?}\n{more}");
        self.write(file, format!("version = 1\n{entry}"))
    }

    /// Makes a call search the standard folders, with this as the user's.
    fn apply(&self, run: Run) -> Run {
        run.without_env("XUNWIND_REGISTRY").env("XDG_CONFIG_HOME", self.0.path())
    }

    fn plugins(&self, words: &str) -> Run {
        self.apply(plugins(words))
    }
}

fn plugins(words: &str) -> Run {
    xunwind(["plugins"].into_iter().chain(words.split(' ')))
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text:?}");
    }
}

/// The call must fail with one line, which has all these parts.
#[track_caller]
fn assert_refuses(run: Run, parts: &[&str]) {
    let Outcome { stderr, .. } = run.exits_with(1);
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert_holds(&stderr, parts);
}

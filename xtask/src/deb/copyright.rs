//! A package's copyright file: xunwind's licence, and those of the crates that are linked in.

use crate::build::{Build, cargo};
use crate::{output_of, workspace};
use anyhow::{Context, Result};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// Deep enough for the licence of a C library that a crate bundles.
const SEARCH_DEPTH: usize = 4;
const LICENCE_FILES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
/// Debian ships the first text and forbids copies of it. The second comes only with code that
/// offers another licence too, which is the one taken.
const TEXTS_LEFT_OUT: [&str; 2] =
    ["TERMS AND CONDITIONS FOR USE, REPRODUCTION", "GNU GENERAL PUBLIC LICENSE"];

struct Crate {
    licence: String,
    folder: PathBuf,
}

pub struct Licences {
    /// By `NAME vVERSION`, as `cargo tree` prints it. The workspace's own crates are not among them.
    crates: BTreeMap<String, Crate>,
    /// A paragraph for each package that was built, with itself first and then what it links.
    trees: String,
}

impl Licences {
    pub fn of(build: &Build) -> Result<Self> {
        let mut trees = String::new();
        let of_c_library = build.c_library.as_ref().map(|library| &library.selection);
        for selection in [&build.selection].into_iter().chain(of_c_library) {
            let mut tree = cargo("tree");
            tree.args(["--edges=normal,no-proc-macro", "--prefix=none", "--no-dedupe"]);
            writeln!(trees, "{}", output_of(tree.args(selection))?)?;
        }
        let mut metadata = cargo("metadata");
        metadata.args(["--format-version=1", "--filter-platform=host-tuple"]);
        let metadata: Value = serde_json::from_str(&output_of(&mut metadata)?)?;
        let foreign = |package: &Value| {
            let text = |key: &str| package[key].as_str();
            // The workspace's own packages have no source.
            text("source")?;
            let licence = text("license").unwrap_or("see its text").to_owned();
            let folder = Path::new(text("manifest_path")?).parent()?.to_owned();
            Some((format!("{} v{}", text("name")?, text("version")?), Crate { licence, folder }))
        };
        let packages = metadata["packages"].as_array().context("cargo metadata has no packages")?;
        Ok(Self { crates: packages.iter().filter_map(foreign).collect(), trees })
    }

    pub fn copyright_file(&self, package: &str) -> Result<String> {
        let is_its_tree = |tree: &&str| tree.starts_with(&format!("{package} v"));
        let tree = self.trees.split("\n\n").find(is_its_tree);
        let linked = BTreeSet::from_iter(tree.context("cargo tree left a package out")?.lines());
        let mut text = format!(
            "xunwind is under the Apache License 2.0 (/usr/share/common-licenses/Apache-2.0)\n\
             or, at your choice, this licence:\n\n{}\n\
             Rust's standard library (MIT OR Apache-2.0) and these crates are linked into it:\n\n",
            fs::read_to_string(workspace().join("LICENSE-MIT"))?
        );
        let mut users_by_notice = BTreeMap::<String, BTreeSet<&str>>::new();
        for (name, linked) in linked.iter().filter_map(|name| self.crates.get_key_value(*name)) {
            writeln!(text, "  {name}: {}", linked.licence)?;
            for notice in notices(&linked.folder) {
                users_by_notice.entry(notice).or_default().insert(name);
            }
        }
        for (notice, users) in users_by_notice {
            write!(text, "\n======== {}\n\n{notice}\n", Vec::from_iter(users).join("\n======== "))?;
        }
        Ok(text)
    }
}

fn notices(folder: &Path) -> impl Iterator<Item = String> {
    let files = WalkDir::new(folder).max_depth(SEARCH_DEPTH).into_iter().flatten();
    let licences = files.filter(|file| {
        let name = file.file_name().to_string_lossy().to_uppercase();
        LICENCE_FILES.iter().any(|start| name.starts_with(start)) && !name.ends_with(".RS")
    });
    let texts = licences.filter_map(|file| fs::read_to_string(file.path()).ok());
    let texts = texts.filter(|text| !TEXTS_LEFT_OUT.iter().any(|mark| text.contains(mark)));
    texts.map(|text| text.replace('\r', "").trim().to_owned())
}

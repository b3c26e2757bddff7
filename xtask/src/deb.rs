//! Debian packages of the installed layout: one for the host, and one for each plugin.

use crate::build::{Build, BuildOptions};
use crate::layout::{self, File};
use crate::{output_of, workspace};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;
use std::process::Command;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A plugin works with any host of its interface's major version, so it depends on this name.
const INTERFACE: &str = "xunwind-plugin-api-1";

const ABOUT: &str = " xunwind turns recordings made by `perf record --call-graph dwarf` on any
 architecture into call stacks and profiles.";

struct Package {
    name: String,
    summary: String,
    /// Dependencies beyond the shared libraries.
    depends: Vec<&'static str>,
    other_fields: String,
    files: Vec<File>,
}

pub fn build_all(options: &BuildOptions, maintainer: &str, output: &Path) -> Result<()> {
    ensure!(options.target.is_none(), "Debian packages are built on their own architecture");
    let architecture = output_of(Command::new("dpkg").arg("--print-architecture"))?;
    let build = Build::new(options, Path::new("/usr"))?;
    let names: Vec<_> =
        build.plugins.iter().map(|it| format!("xunwind-arch-{}", it.name)).collect();
    let mut packages = vec![Package {
        name: "xunwind".into(),
        summary: "call stacks from perf recordings of any architecture".into(),
        depends: Vec::new(),
        other_fields: format!("Provides: {INTERFACE}\nRecommends: {}\n", names.join(", ")),
        files: layout::host(&build)?,
    }];
    for (plugin, name) in build.plugins.iter().zip(names) {
        packages.push(Package {
            name,
            summary: format!("{} architecture plugin for xunwind", plugin.name),
            depends: vec![INTERFACE],
            other_fields: "Enhances: xunwind\n".into(),
            files: layout::plugin(&build, plugin)?,
        });
    }
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    packages.into_iter().try_for_each(|it| pack(it, architecture.trim(), maintainer, output))
}

fn pack(package: Package, architecture: &str, maintainer: &str, output: &Path) -> Result<()> {
    let Package { name, summary, depends, other_fields, mut files } = package;
    let work = tempfile::tempdir_in(output)?;
    let root = work.path().canonicalize()?.join("debian").join(&name);
    files.push(File::new(format!("share/doc/{name}/copyright"), copyright()?));

    // dpkg-shlibdeps wants to run in a source package.
    File::new("debian/control", "").write_under(work.path())?;
    let mut shlibdeps = Command::new("dpkg-shlibdeps");
    shlibdeps.current_dir(work.path()).args(["-O", "--warnings=0"]);
    for mut file in files {
        // Debian's zsh looks for packages' completions elsewhere.
        if file.path.starts_with("share/zsh") {
            file.path = "share/zsh/vendor-completions/_xunwind".into();
        }
        let path = file.write_under(&root.join("usr"))?;
        if file.bytes.starts_with(b"\x7fELF") {
            output_of(Command::new("strip").arg("--strip-unneeded").arg(&path))?;
            shlibdeps.arg(path);
        } else if file.path.starts_with("share/man") {
            output_of(Command::new("gzip").arg("-9n").arg(path))?;
        }
    }
    let libraries = output_of(&mut shlibdeps)?;
    let libraries = libraries.trim().strip_prefix("shlibs:Depends=");
    let depends = libraries.into_iter().chain(depends).collect::<Vec<_>>().join(", ");
    let usage = output_of(Command::new("du").args(["-ks", "--apparent-size"]).arg(&root))?;
    let size = usage.split_whitespace().next().context("du gave no size")?;

    let control = format!(
        "Package: {name}\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: {maintainer}\nInstalled-Size: {size}\nDepends: {depends}\n{other_fields}\
         Section: devel\nPriority: optional\nDescription: {summary}\n{ABOUT}\n"
    );
    File::new("DEBIAN/control", control).write_under(&root)?;
    let unfinished = work.path().join("package.deb");
    let mut dpkg_deb = Command::new("dpkg-deb");
    output_of(dpkg_deb.args(["--root-owner-group", "--build"]).args([&root, &unfinished]))?;
    let deb = output.join(format!("{name}_{VERSION}_{architecture}.deb"));
    fs::rename(unfinished, &deb)?;
    println!("{}", deb.display());
    Ok(())
}

fn copyright() -> Result<String> {
    let mit = fs::read_to_string(workspace().join("LICENSE-MIT"))?;
    Ok(format!(
        "xunwind is under the Apache License 2.0 (/usr/share/common-licenses/Apache-2.0)\n\
         or, at your choice, the licence below. The Rust crates that are linked into it\n\
         have their own licences: `cargo tree --format '{{p}} {{l}}'` lists them.\n\n{mit}"
    ))
}

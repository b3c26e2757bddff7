//! Debian packages of the installed layout: one for the host, one for each plugin, and two for the
//! C library.

mod copyright;

use crate::build::{Build, BuildOptions};
use crate::c_library::{self, CLibrary, soname};
use crate::layout::{self, File};
use crate::output_of;
use anyhow::{Context, Result, ensure};
use copyright::Licences;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A plugin works with any host of its interface's major version, so it depends on this name.
const INTERFACE: &str = "xunwind-plugin-api-1";

const ABOUT: &str =
    " xunwind records profiles, and reads them and core files from any architecture.
 It shows call stacks, reports, flame graphs and annotated code.";

/// A plugin, and the one that unwinds the 32-bit tasks of its machines.
const COMPAT_PLUGINS: [(&str, &str); 1] = [("arm64", "arm")];

struct Package {
    name: String,
    /// The Cargo package whose code it has.
    built_from: String,
    section: &'static str,
    summary: String,
    /// The last paragraph of its description.
    contents: String,
    /// Dependencies beyond the shared libraries.
    depends: Vec<String>,
    other_fields: String,
    files: Vec<File>,
    /// Files for dpkg, besides `control` and `md5sums`.
    control_files: Vec<File>,
}

pub fn build_all(options: &BuildOptions, maintainer: &str, output: &Path) -> Result<()> {
    ensure!(options.target.is_none(), "Debian packages are built on their own architecture");
    let architecture = output_of(Command::new("dpkg").arg("--print-architecture"))?;
    let build = Build::new(options, Path::new("/usr"))?;
    let names: Vec<_> =
        build.plugins.iter().map(|plugin| format!("xunwind-arch-{}", plugin.name)).collect();
    let mut packages = vec![Package {
        name: "xunwind".into(),
        built_from: "xunwind".into(),
        section: "devel",
        summary: "profiler and stack unwinder for any architecture".into(),
        contents: "This package has the program. It needs a plugin for each architecture.".into(),
        depends: Vec::new(),
        other_fields: format!("Provides: {INTERFACE}\nRecommends: {}\n", names.join(", ")),
        files: layout::host(&build)?,
        control_files: Vec::new(),
    }];
    if options.has_feature("recorder") {
        // No script of the package enables it, so it stays off until the user wants it.
        let unit = include_str!("../../xunwind.service");
        packages[0].files.push(File::new("lib/systemd/system/xunwind.service", unit));
    }
    for (plugin, name) in build.plugins.iter().zip(names) {
        let mut other_fields = String::from("Enhances: xunwind\n");
        for (_, compat) in COMPAT_PLUGINS.iter().filter(|(name, _)| *name == plugin.name) {
            other_fields += &format!("Suggests: xunwind-arch-{compat}\n");
        }
        packages.push(Package {
            built_from: name.clone(),
            name,
            section: "devel",
            summary: format!("{} architecture plugin for xunwind", plugin.name),
            contents: format!("This package has the plugin that unwinds {} code.", plugin.name),
            depends: vec![INTERFACE.into()],
            other_fields,
            files: layout::plugin(&build, plugin)?,
            control_files: Vec::new(),
        });
    }
    if let Some(library) = &build.c_library {
        packages.extend(library_packages(library)?);
    }
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    let licences = Licences::of(&build)?;
    for mut package in packages {
        let name = &package.name;
        let folder = Path::new("share/doc").join(name);
        let copyright = licences.copyright_file(&package.built_from)?;
        package.files.push(File::new(folder.join("copyright"), copyright));
        package.files.push(File::new(folder.join("changelog"), changelog(name, maintainer)?));
        // The copyright file stands for these.
        package.files.retain(|file| !file.path.to_string_lossy().contains("/LICENSE-"));
        pack(package, architecture.trim(), maintainer, output)?;
    }
    Ok(())
}

/// The shared library, in a package that is named for its soname, and its `-dev` package.
fn library_packages(library: &CLibrary) -> Result<[Package; 2]> {
    let multiarch = output_of(Command::new("dpkg-architecture").arg("-qDEB_HOST_MULTIARCH"))?;
    let libdir = Path::new("lib").join(multiarch.trim());
    let (stem, abi_version) = soname().split_once(".so.").context("the soname has no version")?;
    let name = format!("{stem}{abi_version}");
    let development = Package {
        name: format!("{stem}-dev"),
        built_from: c_library::PACKAGE.into(),
        section: "libdevel",
        summary: "stack unwinder for any architecture (development files)".into(),
        contents: "This package has the header and the static library for C.".into(),
        depends: vec![format!("{name} (= {VERSION})")],
        other_fields: String::new(),
        files: library.development_files(&libdir)?,
        control_files: Vec::new(),
    };
    let runtime = Package {
        built_from: c_library::PACKAGE.into(),
        section: "libs",
        summary: "stack unwinder for any architecture (shared library)".into(),
        contents: "This package has the shared library, with its plugins built in.".into(),
        depends: Vec::new(),
        other_fields: String::new(),
        files: library.runtime_files(&libdir)?,
        control_files: vec![
            File::new("shlibs", format!("{stem} {abi_version} {name} (>= {VERSION})\n")),
            File::new("triggers", "activate-noawait ldconfig\n"),
        ],
        name,
    };
    Ok([runtime, development])
}

fn pack(package: Package, architecture: &str, maintainer: &str, output: &Path) -> Result<()> {
    let Package {
        name,
        section,
        summary,
        contents,
        depends,
        other_fields,
        files,
        control_files,
        ..
    } = package;
    let work = tempfile::tempdir_in(output)?;
    let root = work.path().canonicalize()?.join("debian").join(&name);

    // dpkg-shlibdeps wants to run in a source package.
    File::new("debian/control", "").write_under(work.path())?;
    let mut shlibdeps = Command::new("dpkg-shlibdeps");
    shlibdeps.current_dir(work.path()).args(["-O", "--warnings=0"]);
    let mut md5sum = Command::new("md5sum");
    md5sum.current_dir(&root);
    let has_binaries = files.iter().any(is_binary);
    for mut file in files {
        // Debian's zsh looks for packages' completions elsewhere.
        if file.path.starts_with("share/zsh") {
            file.path = "share/zsh/vendor-completions/_xunwind".into();
        }
        let mut path = file.write_under(&root.join("usr"))?;
        if file.link_target.is_some() {
            continue;
        }
        if is_binary(&file) {
            output_of(Command::new("strip").args(["--strip-unneeded", "-R.comment"]).arg(&path))?;
            shlibdeps.arg(&path);
        } else if file.path.starts_with("share/man") || file.path.ends_with("changelog") {
            output_of(Command::new("gzip").arg("-9n").arg(&path))?;
            path.add_extension("gz");
        }
        md5sum.arg(path.strip_prefix(&root)?);
    }
    File::new("DEBIAN/md5sums", output_of(&mut md5sum)?).write_under(&root)?;
    for file in control_files {
        file.write_under(&root.join("DEBIAN"))?;
    }
    let libraries = if has_binaries { output_of(&mut shlibdeps)? } else { String::new() };
    let libraries = libraries.trim().strip_prefix("shlibs:Depends=");
    let depends =
        libraries.map(String::from).into_iter().chain(depends).collect::<Vec<_>>().join(", ");
    let usage = output_of(Command::new("du").args(["-ks", "--apparent-size"]).arg(&root))?;
    let size = usage.split_whitespace().next().context("du gave no size")?;

    let control = format!(
        "Package: {name}\nVersion: {VERSION}\nArchitecture: {architecture}\n\
         Maintainer: {maintainer}\nInstalled-Size: {size}\nDepends: {depends}\n{other_fields}\
         Section: {section}\nPriority: optional\nDescription: {summary}\n{ABOUT}\n .\n {contents}\n"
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

fn is_binary(file: &File) -> bool {
    file.bytes.starts_with(b"\x7fELF")
}

/// The entry is dated by `SOURCE_DATE_EPOCH`, so that a build can be reproduced.
fn changelog(package: &str, maintainer: &str) -> Result<String> {
    let time = env::var("SOURCE_DATE_EPOCH").map_or("now".into(), |seconds| format!("@{seconds}"));
    let date = output_of(Command::new("date").args(["--rfc-email", "--utc", "--date", &time]))?;
    Ok(format!(
        "{package} ({VERSION}) unstable; urgency=medium\n\n  \
         * Package xunwind {VERSION}. /usr/share/doc/xunwind/CHANGELOG.md has its changes.\n\n \
         -- {maintainer}  {date}"
    ))
}

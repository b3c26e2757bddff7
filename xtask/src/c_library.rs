//! Builds the C library, and lays out its files.

use crate::build::{BuildOptions, Plugin, cargo_build};
use crate::layout::File;
use crate::{header, output_of, workspace};
use anyhow::Result;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const PACKAGE: &str = "xunwind-c";

/// A finished build.
pub struct CLibrary {
    products: PathBuf,
    /// Cargo's arguments for the package and its features.
    pub selection: Vec<String>,
}

/// The name that programs are linked against, such as `libxunwind.so.0`.
pub fn soname() -> &'static str {
    include_str!("../../host/c/SONAME").trim()
}

impl CLibrary {
    /// The plugins are built in, so that the static library needs no other file. Cargo would then build
    /// them into the program too, which is why this is a build of its own.
    pub fn new(options: &BuildOptions, plugins: &[Plugin], plugin_folder: &Path) -> Result<Self> {
        let mut selection = vec!["--no-default-features".into(), format!("--package={PACKAGE}")];
        selection
            .extend(plugins.iter().map(|plugin| format!("--features=xunwind/{}", plugin.name)));
        let products = cargo_build(options, options.target.as_deref(), &selection, plugin_folder)?;
        Ok(Self { products, selection })
    }

    /// What a program needs in order to run.
    pub fn runtime_files(&self, libdir: &Path) -> Result<Vec<File>> {
        Ok(vec![File::copy(libdir.join(soname()), &self.products.join("libxunwind_c.so"))?])
    }

    /// What it takes to build one.
    pub fn development_files(&self, libdir: &Path) -> Result<Vec<File>> {
        let to_prefix: PathBuf = libdir.join("pkgconfig").iter().map(|_| "..").collect();
        let description = include_str!("../../host/c/xunwind.pc.in")
            .replace("@PREFIX@", &to_prefix.to_string_lossy())
            .replace("@LIBDIR@", &libdir.to_string_lossy())
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        Ok(vec![
            File::link(libdir.join("libxunwind.so"), soname()),
            self.static_library(libdir.join("libxunwind.a"))?,
            File::new(libdir.join("pkgconfig/xunwind.pc"), description),
            File::copy("include/xunwind.h", &workspace().join(header::PATH))?,
        ])
    }

    /// Links Cargo's archive into one object in which only our functions are global. Otherwise its
    /// symbols could clash with a program's, and a linker would leave out the plugins, which nothing names.
    fn static_library(&self, path: PathBuf) -> Result<File> {
        let work = tempfile::tempdir()?;
        let tool = |variable: &str, default: &str| {
            let mut command = Command::new(env::var_os(variable).unwrap_or(default.into()));
            command.current_dir(work.path());
            command
        };
        let mut ld = tool("LD", "ld");
        ld.args(["-r", "--force-group-allocation", "--strip-debug", "-o", "xunwind.o"]);
        ld.arg("--script").arg(workspace().join("xtask/static_library.ld"));
        output_of(ld.arg("--whole-archive").arg(self.products.join("libxunwind_c.a")))?;
        let mut objcopy = tool("OBJCOPY", "objcopy");
        objcopy.args(["--wildcard", "--keep-global-symbol=xunwind_*", "--strip-unneeded"]);
        output_of(objcopy.arg("xunwind.o"))?;
        output_of(tool("AR", "ar").args(["rcsD", "libxunwind.a", "xunwind.o"]))?;
        File::copy(path, &work.path().join("libxunwind.a"))
    }
}

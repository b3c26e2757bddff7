//! `cargo xtask`: installs xunwind with a choice of plugins, and builds its Debian packages.

mod build;
mod c_library;
mod deb;
mod header;
mod layout;

use anyhow::{Context, Result, ensure};
use build::{Build, BuildOptions};
use clap::Parser;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

/// Installs and packages xunwind: a host without built-in plugins, and a library for each plugin.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the host, plugins, the C library, man pages and completions
    Install {
        /// Where the tree will be used
        #[arg(long, env = "PREFIX", value_name = "DIR", default_value = "/usr/local")]
        prefix: PathBuf,
        /// A staging folder to put in front of the prefix
        #[arg(long, env = "DESTDIR", value_name = "DIR")]
        destdir: Option<std::ffi::OsString>,
        #[command(flatten)]
        build: BuildOptions,
    },
    /// Build a Debian package of the host, one of each plugin, and two of the C library
    Deb {
        /// Where the packages go [default: target/debian]
        #[arg(short, long, value_name = "DIR")]
        output: Option<PathBuf>,
        /// The packages' Maintainer field. The default's address is a placeholder
        #[arg(
            long,
            value_name = "NAME <ADDRESS>",
            default_value = "The xunwind contributors <xunwind@example.org>"
        )]
        maintainer: String,
        #[command(flatten)]
        build: BuildOptions,
    },
    /// Generate the C library's header
    Header {
        /// Write nothing, and fail if the header is stale
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Install { prefix, destdir, build } => {
            install(&prefix, destdir.unwrap_or_default().as_ref(), &build)
        }
        Task::Deb { output, maintainer, build } => {
            let output = output.unwrap_or(build::target_folder().join("debian"));
            deb::build_all(&build, &maintainer, &output)
        }
        Task::Header { check: true } => header::check(),
        Task::Header { check: false } => header::write(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn install(prefix: &Path, destdir: &Path, options: &BuildOptions) -> Result<()> {
    ensure!(prefix.is_absolute(), "the prefix {} is not an absolute path", prefix.display());
    let root = if destdir.as_os_str().is_empty() { Path::new("/") } else { destdir };
    let root = root.join(prefix.strip_prefix("/")?);
    let build = Build::new(options, prefix)?;
    let mut files = layout::host(&build)?;
    for plugin in &build.plugins {
        files.extend(layout::plugin(&build, plugin)?);
    }
    if let Some(library) = &build.c_library {
        files.extend(library.runtime_files(&build.libdir)?);
        files.extend(library.development_files(&build.libdir)?);
    }
    for file in files {
        println!("{}", file.write_under(&root)?.display());
    }
    Ok(())
}

/// The root of the checkout.
fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask/ has a parent")
}

/// Runs a command, with its messages shown, and returns its output.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed");
    Ok(String::from_utf8(output.stdout)?)
}

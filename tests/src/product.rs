//! Builds the `xunwind` binary and the plugin libraries, and runs them.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ has a parent")
}

/// A call of cargo, without the variables that describe the calling package. Some build scripts
/// watch those, and would run again on every change between this cargo and the outer one.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    for (name, _) in std::env::vars_os() {
        let has_prefix = |prefix: &&str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if ["CARGO_MANIFEST_", "CARGO_PKG_"].iter().any(has_prefix) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// The folder that holds the binary and the plugins, such as `target/debug`, brought up to date.
///
/// `cargo test` builds neither another package's binary nor its `cdylib`s, so this runs cargo.
pub fn build_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let test = std::env::current_exe().expect("the test's own path");
        let folder = test.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
        let folder = folder.expect("a test lies in TARGET/PROFILE/deps, and a program above that");
        let profile = folder.file_name().filter(|name| *name != "debug");
        let built = cargo()
            .current_dir(workspace())
            .args(["build", "--workspace", "--profile"])
            .arg(profile.unwrap_or("test".as_ref()))
            .arg("--target-dir")
            .arg(folder.parent().expect("a profile's folder has a parent"))
            .output()
            .expect("cargo runs");
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        folder.to_owned()
    });
    &FOLDER
}

/// The `xunwind` binary.
pub fn binary() -> PathBuf {
    build_folder().join(format!("xunwind{EXE_SUFFIX}"))
}

/// The library of a plugin, such as `s390`.
pub fn plugin_library(name: &str) -> PathBuf {
    build_folder().join(format!("{DLL_PREFIX}xunwind_arch_{name}{DLL_SUFFIX}"))
}

/// A call of `xunwind` with these arguments. It loads plugins dynamically, through the checkout's
/// registry, and sees nothing of the user's environment, configuration or build-id cache.
pub fn xunwind(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
    let mut command = Command::new(binary());
    command
        .args(arguments)
        .current_dir(workspace())
        .env_clear()
        .env("HOME", build_folder().join("no-home"))
        .env("XUNWIND_REGISTRY", workspace().join("registry.toml"));
    Run { command, input: Vec::new() }
}

/// A call that is being put together.
#[must_use]
pub struct Run {
    /// For whatever the methods do not cover.
    pub command: Command,
    input: Vec<u8>,
}

impl Run {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds a flag and its value, such as `-i` and a path.
    pub fn option(self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(flag).arg(value)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn in_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Sends these bytes through a pipe to standard input.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Runs the call to its end. A crash or a panic fails the test.
    pub fn run(mut self) -> Outcome {
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.command.spawn().expect("xunwind starts");
        let mut pipe = child.stdin.take().expect("a piped input");
        // A command may rightly end without reading all its input, so the write's result is dropped.
        std::thread::spawn(move || pipe.write_all(&self.input));
        let output = child.wait_with_output().expect("xunwind ends");
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let code = output.status.code().filter(|&code| code != 101);
        let code = code.unwrap_or_else(|| panic!("xunwind crashed ({}): {stderr}", output.status));
        Outcome { code, stdout: String::from_utf8_lossy(&output.stdout).into_owned(), stderr }
    }

    /// Runs the call, which must exit with 0.
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.exits_with(0)
    }

    /// Runs the call, which must exit with `code`.
    #[track_caller]
    pub fn exits_with(self, code: i32) -> Outcome {
        let outcome = self.run();
        assert_eq!(outcome.code, code, "standard error: {}", outcome.stderr);
        outcome
    }
}

/// What a call printed, and its exit code.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The samples that `xunwind script` printed.
    pub fn samples(&self) -> Vec<PrintedSample> {
        let blocks = self.stdout.split("\n\n").map(str::lines);
        blocks
            .filter_map(|mut lines| {
                let heading = lines.next()?.to_owned();
                Some(PrintedSample { heading, frames: lines.map(PrintedFrame::parse).collect() })
            })
            .collect()
    }
}

/// One sample in the text layout of `perf script`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrintedSample {
    pub heading: String,
    /// Innermost first.
    pub frames: Vec<PrintedFrame>,
}

impl PrintedSample {
    pub fn addresses(&self) -> Vec<u64> {
        self.frames.iter().map(|frame| frame.address).collect()
    }

    pub fn functions(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| frame.function.as_str()).collect()
    }
}

/// One line of a printed stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrintedFrame {
    pub address: u64,
    /// Without its `+0x` offset.
    pub function: String,
    /// The file's path, or `inlined`.
    pub module: String,
}

impl PrintedFrame {
    fn parse(line: &str) -> Self {
        let parts = || {
            let (address, rest) = line.trim_start().split_once(' ')?;
            let (symbol, module) = rest.strip_suffix(')')?.rsplit_once(" (")?;
            Some(Self {
                address: u64::from_str_radix(address, 16).ok()?,
                function: symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name).to_owned(),
                module: module.to_owned(),
            })
        };
        parts().unwrap_or_else(|| panic!("not a frame: {line:?}"))
    }
}

//! What a caller can choose: the engine's options, and those for recordings and cores.

use crate::pipeline::Settings;
use std::path::PathBuf;
use std::sync::Arc;
use xunwind_capture::process::full_search;
use xunwind_engine::api;
use xunwind_engine::api::Error;
use xunwind_engine::plugins::Plugins;
use xunwind_formats::filter::Filter;

/// Where files are found, and how much is worked out. The defaults are the command line's.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) engine: api::Options,
}

impl Default for Options {
    fn default() -> Self {
        let mut engine = api::Options::default();
        engine.settings.paths = full_search();
        Self { engine }
    }
}

impl Options {
    /// Looks for the recorded machine's files under this folder, after those given before it.
    pub fn symfs(self, folder: impl Into<PathBuf>) -> Self {
        Self { engine: self.engine.symfs(folder) }
    }

    /// Uses this build-id cache, or tarball of `perf archive`, instead of `~/.debug`.
    pub fn buildid_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { engine: self.engine.buildid_dir(folder) }
    }

    /// Adds a folder of binaries and debug files in any layout, which are matched by build id.
    pub fn binaries(self, folder: impl Into<PathBuf>) -> Self {
        Self { engine: self.engine.binaries(folder) }
    }

    /// Names kernel frames from this copy of the recorded machine's `/proc/kallsyms`.
    pub fn kallsyms(mut self, file: impl Into<PathBuf>) -> Self {
        self.engine.settings.paths.kallsyms = Some(file.into());
        self
    }

    /// Names kernel frames from this image of the recorded kernel.
    pub fn vmlinux(mut self, file: impl Into<PathBuf>) -> Self {
        self.engine.settings.paths.vmlinux = Some(file.into());
        self
    }

    /// Gives the program of a core file that does not name it, or names another path.
    pub fn exe(mut self, file: impl Into<PathBuf>) -> Self {
        self.engine.settings.program = Some(file.into());
        self
    }

    /// Gives the architecture of a recording that does not name its own.
    pub fn arch(mut self, name: impl Into<String>) -> Self {
        self.engine.settings.arch = Some(name.into());
        self
    }

    /// Takes plugins from this registry alone, instead of the installed and built-in ones.
    pub fn registry(self, file: impl Into<PathBuf>) -> Self {
        Self { engine: self.engine.registry(file) }
    }

    /// Takes only the plugins that are linked in. No registry or environment variable is read and no
    /// library is loaded, so nothing on the user's machine can change what unwinds.
    pub fn built_in_plugins(self) -> Self {
        Self { engine: self.engine.built_in_plugins() }
    }

    /// Whether inlined frames are looked up. They are by default.
    pub fn inline(self, inline: bool) -> Self {
        Self { engine: self.engine.inline(inline) }
    }

    /// Whether C++ and Rust names are demangled. They are by default.
    pub fn demangle(self, demangle: bool) -> Self {
        Self { engine: self.engine.demangle(demangle) }
    }

    /// Whether source lines are looked up. They are not by default.
    pub fn source_lines(self, lines: bool) -> Self {
        Self { engine: self.engine.source_lines(lines) }
    }

    /// Ends stacks at this many frames, not counting inlined ones. The sampled frame is always kept.
    pub fn max_stack(self, frames: usize) -> Self {
        Self { engine: self.engine.max_stack(frames) }
    }

    pub(super) fn settings(&self) -> Settings {
        Settings { engine: self.engine.settings.clone(), filter: Filter::default() }
    }

    pub(super) fn plugins(&self) -> Result<Arc<Plugins>, Error> {
        self.engine.plugins()
    }

    /// Returns a warning, if there is one.
    pub(super) fn check_paths(&self) -> Result<Option<String>, Error> {
        self.engine.check_paths()
    }
}

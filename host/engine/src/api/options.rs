//! What a caller can choose.

use super::error::{Error, ErrorKind};
use crate::engine::Settings;
use crate::plugins::Plugins;
use std::path::PathBuf;
use std::sync::Arc;
use xunwind_debuginfo::dwarf::Detail;

/// Where files are found, and how much is worked out.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    #[doc(hidden)]
    pub settings: Settings,
    plugins: PluginSource,
}

#[derive(Clone, Debug, Default)]
enum PluginSource {
    /// The user's and the system's registries, and the built-in plugins.
    #[default]
    Installed,
    Registry(PathBuf),
    BuiltIn,
}

impl Options {
    /// Looks for the recorded machine's files under this folder, after those given before it.
    pub fn symfs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.paths.symfs.push(crate::images::Sysroot::new(folder));
        self
    }

    /// Uses this build-id cache instead of `~/.debug`.
    pub fn buildid_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.paths.buildid_dir = Some(folder.into());
        self
    }

    /// Adds a folder of binaries and debug files in any layout, which are matched by build id.
    pub fn binaries(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.paths.binaries.push(folder.into());
        self
    }

    /// Takes plugins from this registry alone, instead of the installed and built-in ones.
    pub fn registry(mut self, file: impl Into<PathBuf>) -> Self {
        self.plugins = PluginSource::Registry(file.into());
        self
    }

    /// Takes only the plugins that are linked in. No registry or environment variable is read and no
    /// library is loaded, so nothing on the user's machine can change what unwinds.
    pub fn built_in_plugins(mut self) -> Self {
        self.plugins = PluginSource::BuiltIn;
        self
    }

    /// Whether inlined frames are looked up. They are by default.
    pub fn inline(mut self, inline: bool) -> Self {
        self.settings.symbols.inline = inline;
        self
    }

    /// Whether C++ and Rust names are demangled. They are by default.
    pub fn demangle(mut self, demangle: bool) -> Self {
        self.settings.symbols.demangle = demangle;
        self
    }

    /// Whether source lines are looked up. They are not by default.
    pub fn source_lines(mut self, lines: bool) -> Self {
        self.settings.symbols.detail = if lines { Detail::Lines } else { Detail::Functions };
        self
    }

    /// Ends stacks at this many frames, not counting inlined ones. The sampled frame is always kept.
    pub fn max_stack(mut self, frames: usize) -> Self {
        self.settings.max_depth = Some(frames.max(1));
        self
    }

    #[doc(hidden)]
    pub fn plugins(&self) -> Result<Arc<Plugins>, Error> {
        let plugins = match &self.plugins {
            PluginSource::Installed => Plugins::discover(None),
            PluginSource::Registry(file) => Plugins::discover(Some(file)),
            PluginSource::BuiltIn => Plugins::built_in(),
        };
        let plugins = plugins.map_err(|cause| ErrorKind::PluginUnusable.of(cause))?;
        Ok(Arc::new(plugins.embedded()))
    }

    /// Returns a warning, if there is one.
    #[doc(hidden)]
    pub fn check_paths(&self) -> Result<Option<String>, Error> {
        self.settings.paths.check().map_err(|cause| ErrorKind::InvalidInput.of(cause))
    }
}

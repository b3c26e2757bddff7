//! Wraps the engine's public types so that they take this crate's [`Options`], which add tarballs,
//! APKs and compressed symbols. Each method only forwards.

use super::Options;
use std::path::Path;
use xunwind_engine::api;
use xunwind_engine::api::cfa::FrameRules;
use xunwind_engine::api::{Error, Symbols};

/// Gives functions, inlined calls and lines for the binaries of any architecture. It keeps what it
/// has read, and threads can share it.
pub struct Symbolizer(api::Symbolizer);

impl Symbolizer {
    /// Binaries and debug files will be found as `options` say.
    pub fn new(options: &Options) -> Result<Self, Error> {
        api::Symbolizer::new(&options.engine).map(Self)
    }

    /// The binary that had this path where it ran. Given a build id, only that build is taken,
    /// wherever it is found.
    ///
    /// `[vdso]` needs its build id. It is found in the running kernel, in a build-id cache, or
    /// among the [`Options::binaries`].
    #[inline]
    pub fn open(
        &self,
        path: impl AsRef<Path>,
        build_id: Option<&[u8]>,
    ) -> Result<Symbols<'_>, Error> {
        self.0.open(path, build_id)
    }

    /// The warnings since the last call, such as a debug file that could not be read.
    #[inline]
    pub fn take_warnings(&self) -> Vec<String> {
        self.0.take_warnings()
    }
}

/// The call frame information of one binary, of any architecture.
pub struct CallFrames(api::cfa::CallFrames);

impl CallFrames {
    /// Opens an executable or a library. Its debug file is found as `options` say.
    pub fn open(binary: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        api::cfa::CallFrames::open(binary, &options.engine).map(Self)
    }

    /// The rules at an address as the binary states it, or `None` if no CFI covers it.
    #[inline]
    pub fn rules_at(&self, address: u64) -> Result<Option<FrameRules>, Error> {
        self.0.rules_at(address)
    }

    /// The address of the function with this name, mangled or not, unless there are several.
    #[inline]
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.0.address_of(name)
    }

    /// The addresses of all the functions with this name, such as overloads.
    #[inline]
    pub fn addresses_of(&self, name: &str) -> Vec<u64> {
        self.0.addresses_of(name)
    }
}

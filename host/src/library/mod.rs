//! The public interface. It wraps the stages, so that they can change without breaking a caller.

pub mod cfa;
mod knowledge;
mod options;
mod recording;
mod stack;
mod unwinder;

pub use options::Options;
pub use recording::{Recording, Sample};
pub use stack::{Frame, Location, Stack};
pub use unwinder::{Mapping, RegisterSet, Unwinder, UserState};

use cfa::{CallFrames, FrameRules};
use std::fmt;
use std::path::Path;

/// Why there is no result. It displays as one line that names the file and the cause.
pub struct Error(anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#}", self.0)
    }
}

/// The same line, since that is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {}

impl CallFrames {
    /// Opens an executable or a library. Its debug file is found as `options` say.
    pub fn open(binary: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let open = || {
            options.settings.paths.check()?;
            Self::with(binary.as_ref(), options.plugins()?, options.settings.paths.clone())
        };
        open().map_err(Error)
    }

    /// The rules at an address as the binary states it, or `None` if no CFI covers it.
    pub fn rules_at(&self, address: u64) -> Result<Option<FrameRules>, Error> {
        self.lookup(address).map_err(Error)
    }
}

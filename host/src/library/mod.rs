//! The public interface. It wraps the stages, so that they can change without breaking a caller.

mod addresses;
pub mod cfa;
mod core;
mod error;
mod options;
mod recording;
mod stack;
mod symbolizer;
mod thread;
mod unwinder;

pub use addresses::{Addresses, RawFrame};
pub use core::Core;
pub use error::{Error, ErrorKind};
pub use options::Options;
pub use recording::{Recording, Sample};
pub use stack::{Frame, Location, Stack};
pub use symbolizer::{Symbolizer, Symbols};
pub use thread::{Registers, ThreadState, UserState};
pub use unwinder::{Mapping, RegisterSet, Unwinder};

use cfa::{CallFrames, FrameRules};
use error::invalid_data;
use std::path::Path;

impl CallFrames {
    /// Opens an executable or a library. Its debug file is found as `options` say.
    pub fn open(binary: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        options.check_paths()?;
        Self::with(binary.as_ref(), options.plugins()?, options.settings.paths.clone())
            .map_err(invalid_data)
    }

    /// The rules at an address as the binary states it, or `None` if no CFI covers it.
    pub fn rules_at(&self, address: u64) -> Result<Option<FrameRules>, Error> {
        self.lookup(address).map_err(invalid_data)
    }
}

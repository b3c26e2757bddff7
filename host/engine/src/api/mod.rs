//! The public interface of the engine. It wraps the stages, so that they can change without
//! breaking a caller.
//!
//! It finds plain files only. The package `xunwind` wraps it, and adds recordings, cores, tarballs,
//! APKs and compressed symbols. What is hidden from the documentation is for that package alone.

mod addresses;
pub mod cfa;
mod error;
mod options;
mod stack;
mod symbolizer;
mod thread;
mod unwinder;

pub use addresses::{Addresses, RawFrame};
pub use error::{Error, ErrorKind};
pub use options::Options;
pub use stack::{Frame, Location, Stack};
pub use symbolizer::{Symbolizer, Symbols};
pub use thread::{Registers, ThreadState, UserState};
pub use unwinder::{Mapping, RegisterSet, Unwinder};

pub use crate::symbols::{Scope, SourceLine};
pub use crate::unwind::Origin;
pub use xunwind_model::stop::{Stop, Unsampled};

#[doc(hidden)]
pub use {error::invalid_data, stack::FrameRef, stack::Locations};

//! Right call stacks from perf recordings of any architecture.
//!
//! - [`Recording`] iterates over a recording's samples, each with its symbolized stack.
//! - [`Unwinder`] unwinds one sample from its registers, its stack bytes and the process's mappings.
//! - [`cfa::CallFrames`] gives the CFA and the register rules at an address of a binary.
//!
//! ```no_run
//! use xunwind::{Options, Recording};
//!
//! let options = Options::default().symfs("examples/s390x/sysroot");
//! for sample in Recording::open("examples/s390x/perf.data", &options)? {
//!     let names = sample.stack.frames.iter().map(|frame| frame.location.function.name.as_deref());
//!     println!("{:?} ({})", names.collect::<Vec<_>>(), sample.stack.stop);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(missing_docs)]

mod build_id;
mod cfi;
#[doc(hidden)]
pub mod cli;
mod code;
#[cfg(fuzzing)]
pub mod fuzzing;
mod images;
mod library;
mod mapped;
mod memo;
mod outputs;
mod packed;
mod pipeline;
mod plugins;
mod processes;
mod profile;
mod runtimes;
mod sources;
mod symbols;
mod text;
mod types;
mod unwind;
mod warnings;
mod wire;

pub use library::{
    Error, Frame, Location, Mapping, Options, Recording, RegisterSet, Sample, Stack, Unwinder,
    UserState,
};
pub use symbols::{Scope, SourceLine};
pub use unwind::{Origin, Stop};

/// The call frame information of a binary, as `xunwind cfa` prints it.
pub mod cfa {
    pub use crate::outputs::cfa::{CallFrames, Cfa, Formula, FrameRules, NamedRegister, Saved};
}

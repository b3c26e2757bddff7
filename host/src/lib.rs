//! Right call stacks from perf recordings of any architecture.
//!
//! - [`Recording`] iterates over a recording's samples, each with its symbolized stack.
//! - [`Core`] has the signal and every thread's stack of a core file.
//! - [`Process`] has every thread's stack of a running process.
//! - [`Unwinder`] unwinds one thread from its registers, its memory and the process's mappings, to
//!   names or to addresses alone. It can follow a running process by itself.
//! - [`ContextReader`] copies a thread's registers and stack in a signal handler, to unwind them later.
//! - [`Symbolizer`] names addresses that were found elsewhere.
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
// The pipeline and the profile have parts that only the recorder and the viewer use.
#![cfg_attr(not(all(feature = "recorder", feature = "viewer")), allow(dead_code, unused_imports))]

#[cfg(feature = "program")]
#[doc(hidden)]
pub mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(feature = "program")]
mod inspect;
mod library;
#[cfg(feature = "program")]
mod outputs;
mod pipeline;
#[cfg(feature = "program")]
mod plugin_check;
#[cfg(feature = "program")]
mod profile;
#[cfg(all(test, feature = "recorder"))]
mod recorder_tests;
#[cfg(feature = "program")]
mod skid;
#[cfg(feature = "program")]
mod types;
#[cfg(feature = "viewer")]
mod viewer;

pub use library::{
    ContextReader, Core, Options, Process, Recording, Sample, SavedThread, Symbolizer, Unwinder,
};
#[doc(hidden)]
pub use xunwind_engine::api::FrameRef;
pub use xunwind_engine::{
    Addresses, Error, ErrorKind, Frame, Location, Mapping, Origin, RawFrame, RegisterSet,
    Registers, Scope, SourceLine, Stack, Stop, Symbols, ThreadState, Unsampled, UserState,
};
pub use xunwind_formats::snapshot::Signal;

/// The call frame information of a binary, as `xunwind cfa` prints it.
pub mod cfa {
    pub use crate::library::CallFrames;
    pub use xunwind_engine::cfa::{Cfa, Formula, FrameRules, NamedRegister, Saved};
}

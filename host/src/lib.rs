//! Right call stacks from perf recordings of any architecture.
//!
//! - [`Recording`] iterates over a recording's samples, each with its symbolized stack.
//! - [`Core`] has the signal and every thread's stack of a core file.
//! - [`Unwinder`] unwinds one thread from its registers, its memory and the process's mappings, to
//!   names or to addresses alone.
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
// The engine has parts that only the commands, the recorder and the viewer use.
#![cfg_attr(not(all(feature = "recorder", feature = "viewer")), allow(dead_code, unused_imports))]

mod api;
mod archive;
#[cfg(feature = "program")]
#[doc(hidden)]
pub mod cli;
mod code;
mod containers;
mod core_file;
mod description;
mod engine;
mod filter;
#[cfg(fuzzing)]
pub mod fuzzing;
mod images;
mod library;
#[cfg(feature = "recorder")]
mod live;
#[cfg(feature = "program")]
mod output_file;
#[cfg(feature = "program")]
mod outputs;
mod packed;
mod perf;
#[cfg(feature = "program")]
mod perf_data;
mod pipeline;
#[cfg(feature = "program")]
mod plugin_check;
mod plugins;
mod process;
mod processes;
#[cfg(feature = "program")]
mod profile;
#[cfg(feature = "recorder")]
mod record;
#[cfg(feature = "recorder")]
mod recorder;
#[cfg(all(test, feature = "recorder"))]
mod recorder_tests;
mod runtimes;
mod snapshot;
mod stacks;
mod symbols;
#[cfg(feature = "recorder")]
mod system;
#[cfg(feature = "program")]
mod types;
mod unwind;
#[cfg(feature = "viewer")]
mod viewer;

pub use api::{
    Addresses, Error, ErrorKind, Frame, Location, Mapping, Origin, RawFrame, RegisterSet,
    Registers, Scope, SourceLine, Stack, Stop, Symbols, ThreadState, Unsampled, UserState,
};
pub use library::{Core, Options, Recording, Sample, Symbolizer, Unwinder};
pub use snapshot::Signal;

/// The call frame information of a binary, as `xunwind cfa` prints it.
pub mod cfa {
    pub use crate::api::cfa::{Cfa, Formula, FrameRules, NamedRegister, Saved};
    pub use crate::library::CallFrames;
}

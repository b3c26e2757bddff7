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

mod address;
mod build_id;
mod cfi;
#[cfg(feature = "program")]
#[doc(hidden)]
pub mod cli;
mod code;
mod engine;
#[cfg(fuzzing)]
pub mod fuzzing;
mod images;
mod library;
mod limits;
mod mapped;
mod memo;
#[cfg(feature = "program")]
mod outputs;
mod packed;
mod pipeline;
mod plugins;
mod processes;
#[cfg(feature = "program")]
mod profile;
mod runtimes;
mod search_index;
mod sources;
mod stacks;
mod stop;
mod symbols;
mod text;
#[cfg(feature = "program")]
mod types;
mod unwind;
#[cfg(feature = "viewer")]
mod viewer;
mod warnings;
mod wire;

pub use library::{
    Addresses, Core, Error, ErrorKind, Frame, Location, Mapping, Options, RawFrame, Recording,
    RegisterSet, Registers, Sample, Stack, Symbolizer, Symbols, ThreadState, Unwinder, UserState,
};
pub use sources::snapshot::Signal;
pub use stop::Unsampled;
pub use symbols::{Scope, SourceLine};
pub use unwind::{Origin, Stop};

/// The call frame information of a binary, as `xunwind cfa` prints it.
pub mod cfa {
    pub use crate::library::cfa::{CallFrames, Cfa, Formula, FrameRules, NamedRegister, Saved};
}

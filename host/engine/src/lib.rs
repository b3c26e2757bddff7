//! The light library of [xunwind](https://docs.rs/xunwind): right call stacks of any architecture, from a
//! thread's registers and memory.
//!
//! - [`Unwinder`] unwinds one thread from its registers, its memory and the process's mappings, to
//!   names or to addresses alone.
//! - [`Symbolizer`] names addresses that were found elsewhere.
//! - [`cfa::CallFrames`] gives the CFA and the register rules at an address of a binary.
//!
//! A feature such as `x86` or `arm64` links that architecture's plugin in. For recordings, core files,
//! archives and debuginfod, use the crate `xunwind`, which has these types too.
#![deny(missing_docs)]

// The hidden modules are for the other layers of xunwind, and may change in any version.
#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod code;
#[doc(hidden)]
pub mod description;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod images;
#[doc(hidden)]
pub mod plugins;
#[doc(hidden)]
pub mod processes;
#[doc(hidden)]
pub mod runtimes;
#[doc(hidden)]
pub mod stacks;
#[doc(hidden)]
pub mod symbols;
#[doc(hidden)]
pub mod unwind;

#[doc(inline)]
pub use api::*;

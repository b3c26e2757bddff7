//! The C library: a thin wrapper of the crate `xunwind`. `include/xunwind.h` is generated from it.
//!
//! The head of that file states what every function asks of its pointers, so that is not repeated here.
#![allow(unsafe_code, reason = "this crate is the edge between Rust and C")]
#![allow(non_camel_case_types, reason = "the types have their C names")]
#![allow(clippy::missing_safety_doc)]

mod arguments;
mod context;
mod error;
mod options;
mod owned;
mod recording;
mod stack;
mod symbolizer;
mod text;
mod threads;
mod unwinder;

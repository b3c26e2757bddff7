//! The words that all of xunwind shares: addresses, changes to processes, samples, memory and stop
//! reasons. It does no I/O.
//!
//! This is a layer of [xunwind](https://docs.rs/xunwind), and its items may change in any version.

pub mod address;
pub mod build_id;
pub mod change;
pub mod memo;
pub mod region;
pub mod sample;
pub mod stop;
pub mod switches;
pub mod text;
pub mod warnings;
pub mod wire;

//! Reading and writing perf.data, and reading cores and archives. perf's types end here, but for the
//! writers of its formats.
//!
//! This is a layer of [xunwind](https://docs.rs/xunwind), and its items may change in any version.

pub mod archive;
pub mod containers;
pub mod core_file;
pub mod filter;
pub mod output_file;
pub mod packed;
pub mod perf;
pub mod perf_data;
pub mod snapshot;

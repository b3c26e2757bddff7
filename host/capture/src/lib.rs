//! The calls to the running kernel: perf_event_open, BPF, ptrace and `/proc`. It decides nothing that
//! could be tested without a kernel.
//!
//! This is a layer of [xunwind](https://docs.rs/xunwind), and its items may change in any version.

pub mod process;
#[cfg(feature = "perf-events")]
pub mod system;

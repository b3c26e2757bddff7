//! The views of a recording. Each is a small module over the samples or over the profile.

pub mod annotate;
pub mod cfa;
pub mod clock;
pub mod diff;
pub mod doctor;
pub mod firefox;
#[cfg(feature = "flamegraph")]
pub mod flamegraph;
pub mod fold;
pub mod inject;
#[cfg(feature = "flamegraph")]
pub mod page;
pub mod palette;
pub mod pprof;
pub mod report;
pub mod script;
pub mod shorten;
pub mod stack;
pub mod stalls;
pub mod table;
mod tracepoints;
pub mod types;

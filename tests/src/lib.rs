//! What the end-to-end tests share: a writer of recordings, and the product as a user runs it.

pub mod perf_data;
pub mod product;

pub use perf_data::{Event, Mapping, PerfData, Sample};
pub use product::{Outcome, Run, xunwind};

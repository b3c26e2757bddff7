//! Right call stacks from perf recordings of any architecture.

pub mod build_id;
pub mod cfi;
#[doc(hidden)]
pub mod cli;
pub mod images;
pub mod mapped;
pub mod memo;
pub mod outputs;
pub mod pipeline;
pub mod plugins;
pub mod processes;
pub mod profile;
pub mod recording;
pub mod symbols;
pub mod text;
pub mod types;
pub mod unwind;
pub mod warnings;
pub mod wire;

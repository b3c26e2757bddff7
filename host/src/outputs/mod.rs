//! The views of a recording. Each is a small module over the samples or over the profile.

pub mod cfa;
pub mod doctor;
pub mod fold;
pub mod script;
mod tracepoints;
pub mod types;

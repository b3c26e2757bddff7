//! Where samples and process changes come from.

pub mod archive;
mod attachments;
pub mod jitdump;
pub mod perf;

pub use attachments::Attachments;

//! Where samples and process changes come from.

pub mod archive;
mod attachments;
pub mod jitdump;
pub mod perf;
#[allow(dead_code, reason = "its users are on their way")]
pub mod process;
#[allow(dead_code, reason = "its users are on their way")]
mod region;

pub use attachments::Attachments;
pub use region::Region;

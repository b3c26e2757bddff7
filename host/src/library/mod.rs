//! What the public interface adds to the engine's: recordings, cores, and files that are packed.

mod core;
mod options;
mod recording;
mod wrappers;

pub use core::Core;
pub use options::Options;
pub use recording::{Recording, Sample};
pub use wrappers::{CallFrames, Symbolizer, Unwinder};

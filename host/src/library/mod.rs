//! What the public interface adds to the engine's: recordings, cores, running processes, and files
//! that are packed.

mod context;
mod core;
mod followed;
mod options;
mod process;
mod recording;
mod saved_thread;
mod unwinder;
mod wrappers;

pub use context::ContextReader;
pub use core::Core;
pub use options::Options;
pub use process::Process;
pub use recording::{Recording, Sample};
pub use saved_thread::SavedThread;
pub use unwinder::Unwinder;
pub use wrappers::{CallFrames, Symbolizer};

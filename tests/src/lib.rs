//! What the end-to-end tests share: a writer of recordings, the fixtures, and the product as a user runs it.

mod browser;
pub mod core_file;
pub mod fixtures;
pub mod jitdump;
pub mod languages;
mod machine;
pub mod mutation;
pub mod perf_data;
pub mod probe;
pub mod product;
mod score;
mod skip;
mod terminal;
pub mod trace;

pub use browser::Browser;
pub use fixtures::Fixtures;
pub use machine::Machine;
pub use perf_data::{Event, Mapping, PerfData, Sample};
pub use product::{Outcome, Run, xunwind};
pub use score::Score;
pub use skip::{has_programs, skip, skip_for_want_of_tool};
pub use terminal::Terminal;
pub use trace::{Step, Trace};

//! Writing perf.data with call chains in place of registers and stack dumps, for `inject` and
//! `record`.

mod chains;
mod container;

pub use chains::ChainWriter;
pub use container::Container;

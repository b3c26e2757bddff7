//! Reading a binary's instructions through its plugin: what each does to the flow of control, and
//! the graph that they form.

mod convention;
mod decoder;
mod flow;
mod generated;
mod graph;
mod tail_jumps;

pub use convention::calls_push;
pub use decoder::{Decoded, Decoder};
pub use flow::Flow;
pub use generated::{analyse_generated, signal_rule};
pub use graph::Graph;
pub use tail_jumps::TailJumps;

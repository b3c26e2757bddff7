//! Reading a binary's instructions through its plugin: what each does to the flow of control, and
//! the graph that they form.

mod decoder;
mod flow;
mod graph;

pub use decoder::{Decoded, Decoder};
pub use flow::Flow;
pub use graph::Graph;

use crate::images::{Binary, PluginAbi};
use std::ops::Range;
use xunwind_plugin_api::{Instruction, Operation, RSome};

/// The instructions in a range, with their addresses, up to the first that the plugin does not know.
pub fn instructions<'a>(
    binary: &'a Binary,
    abi: &'a PluginAbi,
    range: Range<u64>,
) -> impl Iterator<Item = (u64, Instruction)> {
    Decoder::new(binary, abi).range(range).map(|decoded| (decoded.address, decoded.instruction))
}

pub fn jumps(instruction: &Instruction) -> bool {
    instruction.operations.iter().any(|it| matches!(it, Operation::Branch { .. } | Operation::Stop))
}

pub fn direct_target(jump: &Instruction) -> Option<u64> {
    jump.operations.iter().find_map(|operation| match operation {
        Operation::Branch { target: RSome(it) } if it.base.is_none() => Some(it.offset as u64),
        _ => None,
    })
}

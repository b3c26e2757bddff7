//! Reading a binary's instructions through its plugin.

use crate::images::{Binary, PluginAbi};
use std::ops::Range;
use xunwind_plugin_api::{Instruction, Operation, RSome};

/// The instructions in a range, with their addresses, up to the first that the plugin does not know.
pub fn instructions(
    binary: &Binary,
    abi: &PluginAbi,
    mut range: Range<u64>,
) -> impl Iterator<Item = (u64, Instruction)> {
    std::iter::from_fn(move || {
        let address = Some(range.start).filter(|_| !range.is_empty())?;
        let instruction = abi.plugin.decode(&abi.sheet, &binary.image(), address).ok()??;
        range.start = address.saturating_add(instruction.length.into());
        Some((address, instruction))
    })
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

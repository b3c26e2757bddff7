//! The classes of branches, and their direct targets.

use crate::images::PluginAbi;
use xunwind_plugin_api::{Column, Instruction, Operation, RNone, RSome, Sum};

/// Where an instruction goes, if its condition holds. Targets are addresses in the binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// To a function, whose address is given if the call is direct.
    Call(Option<u64>),
    /// To this address, inside the function or not.
    Jump(u64),
    /// To a computed address: a case of a switch, or a tail call.
    IndirectJump,
    Return,
    /// Nowhere: it traps, or is undefined.
    Stop,
}

impl Flow {
    pub(super) fn of(instruction: &Instruction, abi: &PluginAbi) -> Self {
        let direct = |target: Sum| {
            let is_constant = target.base.is_none() && target.index.is_none();
            is_constant.then_some(target.offset as u64 & abi.pointer_mask())
        };
        let is_return_address = |column| {
            column == abi.sheet.return_column || pops(instruction, column, abi.sheet.sp_column)
        };
        let flow = instruction.operations.iter().find_map(|operation| match *operation {
            Operation::Call { target } => Some(Self::Call(target.into_option().and_then(direct))),
            Operation::Branch { target } => Some(match target {
                RSome(target) if let Some(address) = direct(target) => Self::Jump(address),
                RSome(Sum { base: RSome(base), index: RNone, .. }) if is_return_address(base) => {
                    Self::Return
                }
                _ => Self::IndirectJump,
            }),
            Operation::Stop => Some(Self::Stop),
            _ => None,
        });
        flow.unwrap_or(Self::Next)
    }

    /// The address that a direct call or jump goes to.
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Call(target) => target,
            Self::Jump(target) => Some(target),
            _ => None,
        }
    }

    /// Whether it goes elsewhere than to the next instruction. A call does not, since it comes back.
    pub fn leaves(self) -> bool {
        !matches!(self, Self::Next | Self::Call(_))
    }
}

/// Whether the instruction loads `column` from the stack and moves the stack pointer.
fn pops(instruction: &Instruction, column: Column, sp: Column) -> bool {
    let loads = |operation: &Operation| {
        matches!(*operation, Operation::Load { to, address, .. }
            if to == RSome(column) && address.base == RSome(sp))
    };
    let moves = |operation: &Operation| matches!(*operation, Operation::Set { to, .. } if to == sp);
    instruction.operations.iter().any(loads) && instruction.operations.iter().any(moves)
}

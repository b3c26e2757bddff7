//! The commonest steps, in a form that finds the caller without restoring its registers.

use super::Origin;
use super::state::Operand;
use super::step::Step;
use xunwind_plugin_api::{Abi, Column};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Plain {
    /// The register that the CFA counts from, unless that is the stack pointer.
    pub base: Option<Column>,
    pub cfa: i32,
    pub return_address: ReturnAddress,
    pub stack_pointer: StackPointer,
    pub origin: Origin,
    pub is_trusted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReturnAddress {
    AtCfa(i16),
    /// In a register of a window, which the step then replaces.
    InWindow(Column),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum StackPointer {
    AtCfa(i16),
    CfaPlus(i16),
}

impl Plain {
    /// The registers that such a step copies rather than loads are lost.
    pub fn of(step: &Step, abi: &Abi) -> Option<Self> {
        if !step.guards.is_empty() || step.is_signal_frame() || step.may_be_redirected {
            return None;
        }
        let short = |offset: i64| i16::try_from(offset).ok();
        let Operand::Register { column: base, offset: cfa } = step.cfa else { return None };
        let return_address = match *step.return_address.as_ref()? {
            Operand::AtCfa(offset) => ReturnAddress::AtCfa(short(offset)?),
            Operand::Register { column, offset: 0 } if step.slot_of(column, abi).is_some() => {
                ReturnAddress::InWindow(column)
            }
            _ => return None,
        };
        let stack_pointer = match step.stack_pointer {
            None => StackPointer::CfaPlus(short(abi.sp_from_cfa)?),
            Some(Operand::AtCfa(offset)) => StackPointer::AtCfa(short(offset)?),
            Some(Operand::Register { column, offset }) if column == base => {
                StackPointer::CfaPlus(short(offset.checked_sub(cfa)?)?)
            }
            _ => return None,
        };
        // A window hands back only arguments that way, which no caller's step reads.
        let is_window = matches!(return_address, ReturnAddress::InWindow(_));
        let is_needed = |(column, value): &(Column, Option<Operand>)| {
            value.is_some() && (!is_window || abi.calls.preserved.contains(column))
        };
        (!step.recoveries.iter().any(is_needed)).then_some(Self {
            base: Some(base).filter(|&base| base != abi.sp_column),
            cfa: cfa.try_into().ok()?,
            return_address,
            stack_pointer,
            origin: step.origin,
            is_trusted: step.is_trusted,
        })
    }
}

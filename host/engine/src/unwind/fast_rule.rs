//! The commonest rules, in a form that finds the caller without restoring its registers.

use super::Origin;
use super::operand::Operand;
use super::rule::UnwindRule;
use xunwind_plugin_api::{Abi, Column};

/// The part of an [`UnwindRule`] that gives the caller's return address and stack pointer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FastRule {
    /// The register that the CFA counts from, unless that is the stack pointer.
    pub base: Option<Column>,
    /// The CFA's offset from that register.
    pub cfa: i32,
    pub return_address: ReturnAddress,
    pub stack_pointer: StackPointer,
    pub origin: Origin,
    pub is_trusted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReturnAddress {
    /// Saved at this offset from the CFA.
    AtCfa(i16),
    /// In a register of a register window, which the rule then replaces.
    InWindow(Column),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum StackPointer {
    /// Saved at this offset from the CFA.
    AtCfa(i16),
    /// Equal to the CFA plus this.
    CfaPlus(i16),
}

impl FastRule {
    /// `None` if the rule does more than load registers from around the CFA.
    pub fn of(rule: &UnwindRule, abi: &Abi) -> Option<Self> {
        let is_unusual = rule.may_return_to_landing_pad || rule.caller_has_no_frame;
        if !rule.guards.is_empty() || rule.is_signal_frame() || is_unusual {
            return None;
        }
        let short = |offset: i64| i16::try_from(offset).ok();
        let Operand::Register { column: base, offset: cfa } = rule.cfa else { return None };
        let return_address = match *rule.return_address.as_ref()? {
            Operand::AtCfa(offset) => ReturnAddress::AtCfa(short(offset)?),
            Operand::Register { column, offset: 0 } if rule.save_offset(column, abi).is_some() => {
                ReturnAddress::InWindow(column)
            }
            _ => return None,
        };
        let stack_pointer = match rule.stack_pointer {
            None => StackPointer::CfaPlus(short(abi.sp_from_cfa)?),
            Some(Operand::AtCfa(offset)) => StackPointer::AtCfa(short(offset)?),
            Some(Operand::Register { column, offset }) if column == base => {
                StackPointer::CfaPlus(short(offset.checked_sub(cfa)?)?)
            }
            _ => return None,
        };
        // The registers that a window copies rather than loads are arguments, which no rule reads.
        let is_window = matches!(return_address, ReturnAddress::InWindow(_));
        let is_needed = |(column, value): &(Column, Option<Operand>)| {
            value.is_some() && (!is_window || abi.calls.preserved.contains(column))
        };
        if rule.recoveries.iter().any(is_needed) {
            return None;
        }
        Some(Self {
            base: Some(base).filter(|&base| base != abi.sp_column),
            cfa: cfa.try_into().ok()?,
            return_address,
            stack_pointer,
            origin: rule.origin,
            is_trusted: rule.is_trusted,
        })
    }
}

//! A fault in GCC's locations for 32-bit code.
//!
//! A function may push argument registers so that they join the arguments on the stack. It does so if
//! it is variadic, or if a struct is passed partly in registers. GCC calls these pretend arguments.
//! When it optimizes such a function, it can give the stack slots below them wrong offsets.

use super::FrameCode;
use crate::dwarf::{Die, Reader};
use gimli::{Expression, Operation, constants as dw};

/// Where a struct starts, from the CFA, if up to three of its words came in registers.
const SPLIT_ARGUMENT: std::ops::Range<i64> = -12..0;

/// Whether an expression of `entry` names a stack slot whose offset cannot be trusted.
pub fn has_misplaced_slot(
    code: &FrameCode<'_>,
    entry: &Die<'_>,
    expression: Expression<Reader<'_>>,
) -> bool {
    entry.unit.encoding().address_size == 4
        && frame_offsets(entry, expression).any(|offset| offset < 0)
        && !is_split_argument(entry)
        && entry.is_from_gcc()
        && code.debug_info.die(code.function).is_some_and(|function| is_affected(&function))
}

fn is_affected(function: &Die<'_>) -> bool {
    let is_variadic = |child: &Die<'_>| child.tag() == dw::DW_TAG_unspecified_parameters;
    // Only optimized code has location lists.
    let has_location_list = |child: Die<'_>| {
        child.has(dw::DW_AT_location) && child.expression(dw::DW_AT_location).is_none()
    };
    function.children().any(has_location_list)
        && function.children().any(|child| is_variadic(&child) || is_split_argument(&child))
}

fn is_split_argument(entry: &Die<'_>) -> bool {
    let starts_below_cfa =
        |location| frame_offsets(entry, location).any(|offset| SPLIT_ARGUMENT.contains(&offset));
    entry.tag() == dw::DW_TAG_formal_parameter
        && entry.expression(dw::DW_AT_location).is_some_and(starts_below_cfa)
}

/// The operands of `DW_OP_fbreg`.
fn frame_offsets<'a>(
    entry: &Die<'_>,
    expression: Expression<Reader<'a>>,
) -> impl Iterator<Item = i64> + use<'a> {
    let mut operations = expression.operations(entry.unit.encoding());
    std::iter::from_fn(move || operations.next().ok()?).filter_map(|operation| match operation {
        Operation::FrameOffset { offset } => Some(offset),
        _ => None,
    })
}

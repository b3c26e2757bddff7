//! Assembly that moves the stack pointer without telling its CFI.

use super::native_code::{NativeCode, rule_at_entry};
use super::runtime::Runtime;
use crate::code::{Flow, calls_push};
use crate::images::Binary;
use foldhash::HashMap;
use parking_lot::Mutex;
use xunwind_debuginfo::cfi::Row;
use xunwind_plugin_api::{Evidence, Operation, RNone, RSome, Rule, Stage, Sum};

/// Assembly builds its frame this early, if at all.
const MAX_PROLOGUE_SIZE: u64 = 256;

/// A retpoline thunk is a call, a loop of three instructions, a store and a return.
const MAX_THUNK_SIZE: u64 = 48;

#[derive(Default)]
struct Assembly {
    /// By the start of a function whose FDE has no instructions, the address of the first
    /// instruction that would have needed one.
    first_frame_changes: Mutex<HashMap<u64, u64>>,
}

pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::<Assembly>::default())
}

impl Runtime for Assembly {
    fn rule(&self, code: &NativeCode<'_>, _: Stage) -> Option<Rule> {
        let depth = depth_in_retpoline(code)?;
        Some(rule_at_entry(Evidence::STUB, &code.abi.sheet, depth))
    }

    /// An FDE without instructions says that the function never touches its stack pointer or its
    /// link register, which in assembly may only mean that nobody has annotated it.
    fn is_cfi_wrong(&self, code: &NativeCode<'_>, row: &Row<'_>) -> bool {
        let first_change = || {
            let mut known = self.first_frame_changes.lock();
            *known.entry(row.function.start).or_insert_with(|| first_frame_change(code, row))
        };
        row.is_blank && !row.is_signal_frame && code.site.address > first_change()
    }
}

/// The address of the first instruction that changes the stack pointer or the link register, or
/// `u64::MAX` if the prologue has none.
fn first_frame_change(code: &NativeCode<'_>, row: &Row<'_>) -> u64 {
    let sheet = &code.abi.sheet;
    let changes_frame = |operation: &Operation| match *operation {
        Operation::Set { to, .. }
        | Operation::Combine { to, .. }
        | Operation::Load { to: RSome(to), .. } => to == sheet.sp_column || to == row.return_column,
        Operation::Call { .. } => !calls_push(sheet),
        _ => false,
    };
    let end = row.function.end.min(row.function.start.saturating_add(MAX_PROLOGUE_SIZE));
    let first = code.decoder().range(row.function.start..end).find(|decoded| {
        !decoded.flow.leaves() && decoded.instruction.operations.iter().any(changes_frame)
    });
    first.map_or(u64::MAX, |decoded| decoded.address)
}

/// A retpoline thunk jumps by calling a label of its own, overwriting or dropping the return address
/// that this pushed, and returning. Clang gives it no CFI for that call, and GCC none for the drop.
/// Returns how far the stack pointer is below its value at the thunk's start.
fn depth_in_retpoline(code: &NativeCode<'_>) -> Option<i64> {
    let (sheet, address) = (&code.abi.sheet, code.site.address);
    let thunk = code.function()?;
    let is_short = thunk.end.wrapping_sub(thunk.start) <= MAX_THUNK_SIZE;
    if !is_short || !code.site.interrupted || !calls_push(sheet) {
        return None;
    }
    let call = code.decoder().range(thunk.start..address).find(|decoded| !decoded.is_padding())?;
    let Flow::Call(Some(label)) = call.flow else { return None };
    let calls_own_label = call.end() < label && label < thunk.end;
    if !calls_own_label {
        return None;
    }
    // The call has pushed one word, which the instructions after the label may have dropped.
    let mut depth = i64::from(sheet.register_size);
    for decoded in code.decoder().range(label..address) {
        for operation in decoded.instruction.operations {
            if let Operation::Set { to, value: Sum { base, index: RNone, offset, .. } } = operation
                && to == sheet.sp_column
                && base == RSome(to)
            {
                depth = depth.wrapping_sub(offset);
            }
        }
    }
    Some(depth)
}

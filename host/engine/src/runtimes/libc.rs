//! The C library's functions that change contexts: `longjmp`, `swapcontext` and their kin.

use super::native_code::NativeCode;
use super::runtime::{Boundary, Runtime};
use crate::code::Flow;
use crate::images::Binary;
use xunwind_debuginfo::cfi::{CfaRule, Row};
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Function, Stage};

const CONTEXT_SWITCHES: [&str; 2] = ["swapcontext", "setcontext"];

const COROUTINE_ENDS: [&str; 3] = ["_start_context", "_startcontext", "_makecontext_ret"];

/// What runs when a coroutine ends only starts another context or exits, in less than this.
const MAX_COROUTINE_END_SIZE: u64 = 512;

struct Libc;

/// Any binary may have it linked in.
pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::new(Libc))
}

impl Runtime for Libc {
    fn boundary(&self, code: &NativeCode<'_>, _: Stage) -> Option<Boundary> {
        // The plugin knows the code that a coroutine returns to by its instructions. A stripped
        // library may have neither a symbol nor CFI for it.
        if !code.rules_to_other_stack().is_empty() {
            return Some(Boundary::InitialReturnAddress);
        }
        // The CFI of a context switch counts from the old stack even after it has left that.
        let name = code.name().strip_prefix(b"__").unwrap_or(code.name());
        let switches = CONTEXT_SWITCHES.iter().any(|switch| name.starts_with(switch.as_bytes()));
        (switches && code.has_switched_stacks()).then_some(Boundary::Stop(Stop::StackSwitched))
    }

    /// The CFI of `longjmp` describes the context that it was given, in its first argument.
    fn is_cfi_wrong(&self, code: &NativeCode<'_>, row: &Row<'_>) -> bool {
        let first_argument = code.abi.sheet.calls.arguments.first();
        first_argument.is_some_and(|&column| row.cfa == CfaRule::Offset { column, offset: 0 })
    }
}

/// Whether the function that starts at a return address is one that `makecontext` or its like puts
/// under a coroutine: it has no caller, so it hands over to another function and never returns. The
/// address of an ordinary function is no return address at all.
pub fn ends_coroutine(code: &NativeCode<'_>) -> bool {
    let Some(Function { start, end, name, .. }) = code.function_starting_here() else {
        return false;
    };
    if COROUTINE_ENDS.iter().any(|known| name.ends_with(known.as_bytes())) {
        return true;
    }
    if end.wrapping_sub(start) > MAX_COROUTINE_END_SIZE {
        return false;
    }
    let flows: Vec<_> = code.decoder().range(start..end).map(|decoded| decoded.flow).collect();
    let is_tail_call =
        |flow: &Flow| matches!(flow, Flow::Jump(target) if !(start..end).contains(target));
    // A tail call returns in the end, unless this is the C library's own, stripped of its name.
    let hands_over = if flows.iter().any(is_tail_call) {
        name.is_empty()
    } else {
        flows.iter().any(|flow| matches!(flow, Flow::Call(_)))
    };
    hands_over && !flows.iter().any(|flow| matches!(flow, Flow::Return | Flow::IndirectJump))
}

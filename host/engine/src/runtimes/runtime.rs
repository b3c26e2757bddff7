//! What a runtime can say about the code in a binary.

use super::native_code::NativeCode;
use xunwind_debuginfo::cfi::Row;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Registers, Rule, Stage, Value};

/// A frame at which a stack ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// It has no caller.
    Root,
    /// It has no caller, and has made no call: the runtime wrote its address on a new stack, for the
    /// first function there to return to.
    InitialReturnAddress,
    /// Its caller cannot be found, for this reason.
    Stop(Stop),
}

/// A frame in a process of which more than the stack is at hand.
pub struct ProcessView<'a> {
    pub registers: &'a Registers,
    pub sp: u64,
    /// The address and the stack pointer of the last frame on each stack that the walk has left,
    /// the latest first.
    pub stack_ends: &'a [(u64, u64)],
    /// What is added to the addresses that the frame's binary states.
    pub bias: u64,
    /// Reads a pointer.
    pub read: &'a dyn Fn(u64) -> Option<u64>,
}

/// The registers that a runtime saved when it left a stack.
pub struct SavedContext {
    pub pc: u64,
    pub sp: u64,
    /// The link register, if it holds the return address.
    pub link: Option<u64>,
    /// Whether `pc` is in a function that never ran, and only stands for the frame that left.
    pub is_placeholder: bool,
}

/// Each question is asked once for each site. `stage` is `BEFORE_CFI` at first, and `WITHOUT_CFI` if
/// a sample then finds no caller.
pub trait Runtime: Send + Sync {
    /// Whether the stack ends at this frame, whatever its CFI says.
    fn boundary(&self, _code: &NativeCode<'_>, _stage: Stage) -> Option<Boundary> {
        None
    }

    /// The rule that holds here, in place of the plugin's and the CFI's.
    fn rule(&self, _code: &NativeCode<'_>, _stage: Stage) -> Option<Rule> {
        None
    }

    /// Where [`Self::rule`] gives one: whether the function is to build its caller's frame, and has
    /// not begun.
    fn caller_has_no_frame(&self, _code: &NativeCode<'_>) -> bool {
        false
    }

    /// Whether the row does not describe the function's own frame.
    fn is_cfi_wrong(&self, _code: &NativeCode<'_>, _row: &Row<'_>) -> bool {
        false
    }

    /// Other ways in which the CFA may be had, where the row's cannot.
    fn cfa_copies(&self, _code: &NativeCode<'_>, _row: &Row<'_>) -> Vec<Value> {
        Vec::new()
    }

    /// Whether the function ends by replacing its own return address with a landing pad's.
    fn raises_exception(&self, _code: &NativeCode<'_>) -> bool {
        false
    }

    /// Whether the frame pointer is the function's own during its calls, though its CFI is silent.
    fn keeps_frame_pointer(&self, _code: &NativeCode<'_>) -> bool {
        false
    }

    /// The stack that the function has left for the one that it runs on. This alone is asked for
    /// each stack, where that ends and other memory is at hand.
    fn saved_context(&self, _code: &NativeCode<'_>, _: &ProcessView<'_>) -> Option<SavedContext> {
        None
    }
}

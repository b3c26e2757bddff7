//! Go, whose goroutines each have a stack, and whose runtime moves between those and its own.
//!
//! Its own table gives each function's frame size, so a stripped program unwinds like any other.

use super::native_code::{NativeCode, rule_at_entry};
use super::runtime::{Boundary, ProcessView, Runtime, SavedContext};
use super::{cgo, goroutines};
use crate::code::calls_push;
use crate::images::Binary;
use xunwind_debuginfo::pclntab::GoFunction;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Evidence, RSome, Rule, Stage, Value};

/// The outermost functions of a goroutine, and of Go's first thread.
const ROOTS: [&str; 2] = ["runtime.goexit", "runtime.rt0_go"];

/// These make their calls on an empty stack, and the callee never returns: a new thread's first
/// function, and the scheduler once a goroutine has left the thread.
const STARTS_STACK: [&str; 2] = ["runtime.clone", "runtime.mcall"];

/// A signal handler makes it look as if the interrupted instruction had called these.
const INJECTED: [&str; 3] = ["runtime.asyncPreempt", "runtime.sigpanic", "runtime.debugCallV2"];

/// The table does not say where these save the registers that their callers expect back.
const CALLED_FROM_C: [&str; 3] = ["crosscall2", "runtime.mstart", "runtime.sigtramp"];

/// How the names of the runtime's functions that may switch stacks start.
const STACK_SWITCHERS: [&str; 3] = ["runtime.", "time.now", "gogo"];

struct Go;

/// Any binary may be Go's: before 1.18 it has no table that we read, and only its names show it.
pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::new(Go))
}

impl Runtime for Go {
    fn saved_context(
        &self,
        code: &NativeCode<'_>,
        process: &ProcessView<'_>,
    ) -> Option<SavedContext> {
        cgo::saved_context(code, process).or_else(|| goroutines::saved_context(code, process))
    }

    fn boundary(&self, code: &NativeCode<'_>, _: Stage) -> Option<Boundary> {
        let is_caller = !code.site.interrupted;
        if is_among(code, &ROOTS) {
            return Some(Boundary::InitialReturnAddress);
        }
        let may_switch =
            STACK_SWITCHERS.iter().any(|start| code.name().starts_with(start.as_bytes()));
        let Some(function) = function(code) else {
            let has_switched = may_switch && code.has_switched_stacks();
            return has_switched.then_some(Boundary::Stop(Stop::StackSwitched));
        };
        if is_among(code, &STARTS_STACK) && (is_caller || code.has_switched_stacks()) {
            return Some(Boundary::Root);
        }
        // A new thread has its parent's link register at first, and an injected call moves the
        // stack pointer by an amount that the table does not state.
        let is_unknown = is_among(code, &INJECTED) || is_among(code, &["runtime.clone"]);
        if is_unknown && !calls_push(&code.abi.sheet) {
            return Some(Boundary::Stop(Stop::NoUnwindInfo));
        }
        // The runtime's own assembly can be read. Other assembly may realign its stack pointer.
        let has_moved = || is_caller || !may_switch || code.has_switched_stacks();
        (function.writes_sp() && has_moved()).then_some(Boundary::Stop(Stop::StackSwitched))
    }

    fn rule(&self, code: &NativeCode<'_>, _: Stage) -> Option<Rule> {
        let (sheet, size) = (&code.abi.sheet, i64::from(frame_size(code)?));
        let is_injected = is_among(code, &INJECTED);
        let evidence = if is_injected { Evidence::SIGNAL_FRAME } else { Evidence::UNWIND_TABLE };
        let mut rule = rule_at_entry(evidence, sheet, size);
        rule.keeps_others = !is_among(code, &CALLED_FROM_C);
        if size > 0 && !calls_push(sheet) {
            // The link register is saved at the bottom of the frame.
            rule.return_address = RSome(Value::at_cfa(sheet.sp_from_cfa - size));
        }
        Some(rule)
    }

    /// A function without a frame leaves the frame pointer as its caller had it.
    fn keeps_frame_pointer(&self, code: &NativeCode<'_>) -> bool {
        frame_size(code).is_some_and(|size| size > 0) && !is_among(code, &STARTS_STACK)
    }
}

fn is_among(code: &NativeCode<'_>, names: &[&str]) -> bool {
    let own = code.name().strip_suffix(b".abi0").unwrap_or(code.name());
    names.iter().any(|name| own == name.as_bytes())
}

/// The frame's function in Go's table. The signal trampoline is left to the plugin, which knows it.
fn function<'a>(code: &NativeCode<'a>) -> Option<GoFunction<'a>> {
    let function = code.binary.symbols().go_function_at(code.site.address)?;
    let is_trampoline = function.name().starts_with(b"runtime.sigreturn");
    // A return address at a function's start follows no call in that function.
    let is_inside = function.start <= code.site.inside();
    (is_inside && !is_trampoline).then_some(function)
}

fn frame_size(code: &NativeCode<'_>) -> Option<u32> {
    function(code)?.frame_size(code.site.address)
}

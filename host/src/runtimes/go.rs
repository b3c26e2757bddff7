//! Go, whose goroutines each have a stack, and whose runtime moves between those and its own.

use super::native_code::NativeCode;
use super::runtime::{Boundary, ProcessView, Runtime, SavedContext};
use crate::images::Binary;
use crate::unwind::Stop;
use xunwind_plugin_api::Stage;

/// The outermost functions of a goroutine, and of Go's first thread.
const ROOTS: [&str; 2] = ["runtime.goexit", "runtime.rt0_go"];

/// How the names of the functions that may switch stacks start.
const STACK_SWITCHERS: [&str; 3] = ["runtime.", "time.now", "gogo"];

struct Go;

pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::new(Go))
}

impl Runtime for Go {
    fn saved_context(
        &self,
        code: &NativeCode<'_>,
        process: &ProcessView<'_>,
    ) -> Option<SavedContext> {
        super::goroutines::saved_context(code, process)
    }

    fn boundary(&self, code: &NativeCode<'_>, _: Stage) -> Option<Boundary> {
        let name = code.name().strip_suffix(b".abi0").unwrap_or(code.name());
        if ROOTS.iter().any(|root| name == root.as_bytes()) {
            return Some(Boundary::InitialReturnAddress);
        }
        // Their CFI counts from the old stack even after they have left it.
        let may_switch = STACK_SWITCHERS.iter().any(|start| name.starts_with(start.as_bytes()));
        (may_switch && code.has_switched_stacks()).then_some(Boundary::Stop(Stop::StackSwitched))
    }
}

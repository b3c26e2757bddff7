//! Going through the C frames between two parts of a goroutine, where C has called Go back.
//!
//! `cgocallback` has a frame of one size on both stacks. The one on the system stack returns to C.
//! The one on the goroutine's stack lies just under the frame that called C.

use super::goroutines::field::{G0, M, SCHED_SP};
use super::native_code::NativeCode;
use super::runtime::{ProcessView, SavedContext};
use crate::code::calls_push;

/// The other side of a callback, if `code` is where a stack ends because of one.
pub fn saved_context(code: &NativeCode<'_>, process: &ProcessView<'_>) -> Option<SavedContext> {
    let is = |address: u64, name: &str| {
        let function = code.binary.symbols().go_function_at(address.wrapping_sub(process.bias));
        function.is_some_and(|function| {
            function.name().strip_suffix(b".abi0").unwrap_or(function.name()) == name.as_bytes()
        })
    };
    let here = code.site.address.wrapping_add(process.bias);
    let callback =
        process.stack_ends.iter().find(|(address, _)| is(*address, "runtime.cgocallback"));
    match callback {
        // Of nested callbacks, only the innermost has its place on the system stack in `g0`.
        None if !code.site.interrupted && is(here, "runtime.cgocallback") => {
            let word = u64::from(code.abi.sheet.pointer_size());
            let read = |base: u64, index: u64| (process.read)(base.wrapping_add(index * word));
            let g = process.registers.get(code.abi.facts.goroutine_column.into_option()?)?;
            let g0 = read(read(g, M)?, G0)?;
            let caller = caller_of(code, process, here, read(g0, SCHED_SP)?)?;
            // A panic takes the system stack back from C, and then overwrites C's frames.
            is(caller.pc, "crosscall2").then_some(caller)
        }
        Some(&(address, sp)) if is(here, "runtime.asmcgocall") => {
            let caller = caller_of(code, process, address, sp)?;
            let is_placeholder = is(caller.pc, "runtime.systemstack_switch");
            is_placeholder.then_some(SavedContext { is_placeholder, ..caller })
        }
        _ => None,
    }
}

/// What the frame of the Go function at `address` returns to, if its stack pointer is `sp`.
fn caller_of(
    code: &NativeCode<'_>,
    process: &ProcessView<'_>,
    address: u64,
    sp: u64,
) -> Option<SavedContext> {
    let stated = address.wrapping_sub(process.bias);
    let size = code.binary.symbols().go_function_at(stated)?.frame_size(stated)?;
    let top = sp.wrapping_add(size.into());
    let (place, sp) = if calls_push(&code.abi.sheet) {
        (top, top.wrapping_add(code.abi.sheet.pointer_size().into()))
    } else {
        (sp, top)
    };
    Some(SavedContext { pc: (process.read)(place)?, sp, link: None, is_placeholder: false })
}

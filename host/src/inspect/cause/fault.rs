//! The faults that the registers and the stack explain.

use super::Cause;
use crate::inspect::recursion::folded_runs;
use crate::inspect::{Inspection, Thread};
use indexmap::IndexSet;
use xunwind_engine::unwind::{Frame, Origin};
use xunwind_formats::snapshot::Signal;

/// A function touches memory this far beyond its stack pointer at most, when it probes for a new frame.
const PROBE_DISTANCE: u64 = 64 << 10;
/// Without the fault's address, the stack pointer must be this close to the end of the stack.
const PUSH_DISTANCE: u64 = 512;

pub fn stack_overflow(
    inspection: &Inspection<'_>,
    thread: &Thread,
    signal: &Signal,
) -> Option<Cause> {
    let (frames, memory) = (&thread.stack.frames, &inspection.snapshot.memory);
    let abi = &inspection.snapshot.abi;
    let top = |frame: &Frame| frame.sp.wrapping_add_signed(abi.sheet.stack_bias);
    let has_overflowed = || {
        let sp = top(frames.first().filter(|_| signal.name == "SIGSEGV")?);
        // Unless some caller is on a real stack, the stack pointer is merely wild.
        let callers_sp = frames.iter().map(top).skip(1).find(|&sp| memory.existed(sp))?;
        Some(match signal.fault_address {
            Some(address) => {
                abi.frame_extent(abi.deeper_by(sp, PROBE_DISTANCE), callers_sp).contains(&address)
                    && !memory.existed(address)
            }
            // qemu-user's cores have no `siginfo`.
            None => signal.code.is_none() && !memory.existed(abi.deeper_by(sp, PUSH_DISTANCE)),
        })
    };
    // Rust's handler aborts only for a fault in the guard page, and else lets it happen again.
    let is_rust_handler = |name: &str| name.ends_with("stack_overflow::imp::signal_handler");
    let has_rust_said_so =
        || signal.name == "SIGABRT" && inspection.find_frame(thread, is_rust_handler).is_some();
    if has_overflowed() != Some(true) && !has_rust_said_so() {
        return None;
    }
    let runs = folded_runs(frames.iter().map(|frame| frame.site));
    let longest = runs.into_iter().max_by_key(ExactSizeIterator::len).unwrap_or_default();
    let recursion = &frames[longest];
    let functions = inspection.function_names(recursion).iter().map(ToString::to_string).collect();
    let sites: IndexSet<_> = recursion.iter().map(|frame| frame.site).collect();
    let count = frames.iter().filter(|frame| sites.contains(&frame.site)).count();
    Some(Cause::StackOverflow { functions, frames: count })
}

/// The walk gives the address 0 a caller only if that has just called it.
pub fn null_call(inspection: &Inspection<'_>, thread: &Thread) -> Option<Cause> {
    let frames = &thread.stack.frames;
    let was_interrupted =
        |frame: &Frame| matches!(frame.origin, Origin::Sampled | Origin::SignalFrame);
    let pair =
        frames.windows(2).find(|pair| was_interrupted(&pair[0]) && pair[0].address.0 == 0)?;
    let symbolized = inspection.engine.symbolize(pair[1].site);
    let innermost = symbolized.inlined.first().unwrap_or(&symbolized.function);
    let module = inspection.engine.module_of(pair[1].site).short_name();
    Some(Cause::NullCall { caller: innermost.name.as_deref().unwrap_or(module).into() })
}

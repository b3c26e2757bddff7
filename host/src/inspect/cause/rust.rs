//! The message of a Rust panic that has aborted.
//!
//! The standard library has no debug information for its variables. But the panic's payload lies in
//! the frame that called the hook, and the frames further in have its address in a register.

use super::{Cause, message};
use crate::inspect::memory::Memory;
use crate::inspect::{Inspection, Thread, only};

pub fn panic(inspection: &Inspection<'_>, thread: &Thread) -> Option<Cause> {
    let with_hook = inspection.find_frame(thread, |name| {
        name.starts_with("std::panicking::") && name.ends_with("panic_with_hook")
    })?;
    let text = || {
        let [owner, its_caller] = thread.stack.frames.get(with_hook + 1..)?.first_chunk()?;
        let memory = inspection.memory(thread);
        let values = inspection.register_values(thread, [with_hook].into_iter());
        let frame = inspection.snapshot.abi.frame_extent(owner.sp, its_caller.sp);
        let payloads = values.into_iter().filter(|address| frame.contains(address));
        only(payloads.filter_map(|payload| text_of(&memory, payload)))
    };
    Some(Cause::Panic(text().map(|text| message(&text))))
}

/// A payload is a `&'static str`, or has a `String` and the address of what was formatted into it.
fn text_of(memory: &Memory<'_>, payload: u64) -> Option<Vec<u8>> {
    let is_writable = |address| memory.snapshot.memory.existed(address);
    let constant = || {
        let address = memory.word(payload, 0).filter(|&address| !is_writable(address))?;
        memory.text(address, memory.word(payload, 1)?)
    };
    let formatted = |first: i64| {
        let [capacity, address, length] =
            [0, 1, 2].map(|index| memory.word(payload, first + index));
        let is_string = length? <= capacity? && !is_writable(capacity?) && is_writable(address?);
        memory.text(address?, length?).filter(|_| is_string)
    };
    constant().or_else(|| formatted(0)).or_else(|| formatted(1))
}

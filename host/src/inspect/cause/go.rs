//! The message of a Go panic that nothing recovered.
//!
//! Before it prints a panic, the runtime turns an error or a `Stringer` into a string, in the
//! `_panic` that lies in the frame of `gopanic`.

use super::{Cause, message};
use crate::inspect::memory::Memory;
use crate::inspect::{Inspection, Thread, only};

/// The frame of `gopanic` is smaller than this many words.
const MAX_FRAME_WORDS: usize = 128;
/// In a type's descriptor, the kind follows two words and this many bytes. Its high bits are flags.
const KIND_OFFSET: u64 = 7;
const KIND_MASK: u64 = 31;
const STRING_KIND: u64 = 24;

pub fn panic(inspection: &Inspection<'_>, thread: &Thread) -> Option<Cause> {
    let fatal = inspection.find_frame(thread, |name| name == "runtime.fatalpanic")?;
    let text = || {
        let [panicking, its_caller] = thread.stack.frames.get(fatal + 1..)?.first_chunk()?;
        let memory = inspection.memory(thread);
        // The place of the argument in a `_panic` differs between versions, but its type marks it.
        let frame = inspection.snapshot.abi.frame_extent(panicking.sp, its_caller.sp);
        let words = frame.step_by(memory.word_size() as usize);
        only(
            words.take(MAX_FRAME_WORDS).filter_map(|address| string_in_interface(&memory, address)),
        )
    };
    Some(Cause::Panic(text().map(|text| message(&text))))
}

fn string_in_interface(memory: &Memory<'_>, interface: u64) -> Option<Vec<u8>> {
    let (descriptor, word) = (memory.word(interface, 0)?, memory.word_size());
    // A string has two words, of which the first is a pointer.
    let has_shape = memory.word(descriptor, 0)? == 2 * word && memory.word(descriptor, 1)? == word;
    let kind = memory.integer(descriptor.wrapping_add(2 * word + KIND_OFFSET), 1)? & KIND_MASK;
    let string = memory.word(interface, 1).filter(|_| has_shape && kind == STRING_KIND)?;
    memory.text(memory.word(string, 0)?, memory.word(string, 1)?)
}

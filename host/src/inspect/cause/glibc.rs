//! The message that glibc leaves for debuggers when it aborts.

use super::{Cause, message};
use crate::inspect::{Inspection, SEARCHED_FRAMES, Thread};
use foldhash::HashSet;
use object::elf;
use xunwind_engine::unwind::Frame;
use xunwind_formats::snapshot::Signal;

/// A pointer to the message's size, of 4 bytes, and its text. Even a stripped library exports it.
const SYMBOL: &str = "__abort_msg";
const TEXT_OFFSET: u64 = 4;

pub fn abort_message(
    inspection: &Inspection<'_>,
    thread: &Thread,
    signal: &Signal,
) -> Option<Cause> {
    if signal.name != "SIGABRT" {
        return None;
    }
    let (engine, memory) = (inspection.engine, inspection.memory(thread));
    let address_in = |frame: &Frame| {
        let (binary, stated) = engine.place(frame.site)?;
        let exported = binary.file.symbols(elf::SHT_DYNSYM);
        // A static program has the C library's symbols among its own.
        let is_static = binary.file.segment(elf::PT_INTERP).is_none();
        let own = || binary.file_with(".symtab").filter(|_| is_static)?.symbols(elf::SHT_SYMTAB);
        let tables = exported.into_iter().chain(std::iter::once_with(own).flatten());
        let symbol = tables.flat_map(|table| table.iter()).find(|symbol| {
            symbol.section != 0
                && symbol.name_starts_with(SYMBOL)
                && symbol.name() == SYMBOL.as_bytes()
        })?;
        Some(frame.address.0.wrapping_sub(stated.0).wrapping_add(symbol.value))
    };
    let mut modules = HashSet::default();
    let frames = thread.stack.frames.iter().take(SEARCHED_FRAMES);
    let variable = frames
        .filter(|frame| modules.insert(engine.module_of(frame.site).id))
        .find_map(address_in)?;
    let saved = memory.word(variable, 0).filter(|&address| address != 0)?;
    Some(Cause::AbortMessage(message(&memory.c_string(saved.wrapping_add(TEXT_OFFSET))?)))
}

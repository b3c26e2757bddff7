//! The layout of CPython 3.13 and later, from the `_Py_DebugOffsets` at the start of `_PyRuntime`.
//!
//! That is an array of 64-bit numbers on every target. It does not describe itself, and each minor
//! version inserts entries, so the index at which each group starts is listed here.

use super::layout::{Gil, Layout, OWNED_BY_C_STACK, Segments};
use crate::runtimes::frame_chain::{ChainLayout, Text};
use xunwind_model::wire::Cursor;

const COOKIE: &[u8] = b"xdebugpy";
/// No structure that we read has an interesting field beyond this, but for the interpreter's.
const MAX_OFFSET: u64 = 1024;

/// Indices in the array. A group starts with the size of its structure.
struct Indices {
    gil_locked: usize,
    thread: usize,
    native_thread_id: usize,
    frame: usize,
    code: usize,
    object: usize,
    bytes: usize,
    unicode: usize,
}

fn indices(minor: u8) -> Option<Indices> {
    let (gil_locked, thread, native_thread_id, frame, code, object, bytes, unicode) = match minor {
        13 => (17, 19, 25, 28, 34, 44, 64, 67),
        14 => (18, 22, 28, 31, 39, 50, 74, 77),
        15 => (18, 22, 31, 39, 47, 58, 86, 89),
        _ => return None,
    };
    Some(Indices { gil_locked, thread, native_thread_id, frame, code, object, bytes, unicode })
}

/// `runtime` is at `_PyRuntime`, as the binary has it.
pub fn layout(minor: u8, mut runtime: Cursor<'_>, word_size: u8) -> Option<Layout> {
    let Indices { gil_locked, thread, native_thread_id, frame, code, object, bytes, unicode } =
        indices(minor)?;
    if !runtime.rest.starts_with(COOKIE) {
        return None;
    }
    let entries = Vec::from_iter(runtime.words(unicode as u64 + 4)?.iter());
    let word = u64::from(word_size);
    let is_free_threaded = entries[2] != 0;
    let has_tlbc = is_free_threaded && minor >= 14;
    // Were the indices those of another version, these would lie outside their structures.
    let groups = [(thread, 4), (frame, 5), (code, 9), (object, 1), (bytes, 2), (unicode, 3)];
    let fits = |(size, count): (usize, usize)| {
        entries[size] < MAX_OFFSET
            && entries[size + 1..][..count].iter().all(|&at| at <= entries[size])
    };
    if !groups.into_iter().all(fits) || entries[native_thread_id + 1] >= entries[thread] {
        return None;
    }
    let datastack_top = entries[native_thread_id + 1] + word;
    let (length, ascii_size) = (entries[unicode + 2], entries[unicode + 3]);
    let string = |pointer| Text { pointer, length, header_size: ascii_size };
    let linetable = Text {
        pointer: entries[code + 4],
        length: entries[bytes + 1],
        header_size: entries[bytes + 2],
    };
    Some(Layout {
        interpreters_head: entries[5],
        chain: ChainLayout {
            word_size,
            next_interpreter: entries[8],
            first_thread: entries[9],
            next_thread: entries[thread + 2],
            thread_id: entries[native_thread_id],
            current_frame: entries[thread + 4],
            thread_size: datastack_top + word,
            frame_in_record: None,
            previous: entries[frame + 1],
            code: entries[frame + 2],
            owner: entries[frame + 5],
            least_marker: OWNED_BY_C_STACK,
            frame_size: entries[frame + 4],
            code_tag: if minor >= 14 { 3 } else { 0 },
            code_identity: entries[code + 6],
            code_size: linetable.pointer + word,
            name: entries[code + 2],
            name_identity: length,
            texts: [string(entries[code + 3]), string(entries[code + 1]), linetable],
        },
        datastack_top,
        gil: Gil::InInterpreter {
            locked: entries[gil_locked],
            last_holder: entries[gil_locked + 1],
        },
        segments: Segments::EntryFrames,
        instr_ptr: entries[frame + 3],
        tlbc_index: has_tlbc.then(|| entries[frame + 7]),
        ob_type: entries[object + 1],
        ob_size: linetable.length,
        co_firstlineno: entries[code + 5],
        co_tlbc: if has_tlbc { entries[code + 10] } else { 0 },
        co_code_adaptive: entries[code + 9],
        state: entries[unicode + 1],
        // There `interned` has a byte of its own.
        kind_bit: if has_tlbc { 8 } else { 2 },
        compact_size: ascii_size + 2 * word,
    })
}

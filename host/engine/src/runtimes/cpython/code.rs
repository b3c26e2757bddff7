//! Code objects: a function's name, its file and its lines.
//!
//! These never change while the object lives, but its address is reused at once. So each is known by
//! an identity that was copied at the sample.

use super::chain::Frame;
use super::layout::{FILENAME, LINETABLE, Layout, QUALNAME, bit_field};
use super::lines::Lines;
use crate::description::language_frames::{LanguageFrame, SourcePosition};
use crate::runtimes::frame_chain::Text;
use crate::runtimes::language::Process;
use crate::runtimes::reader::Reader;
use foldhash::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};
use xunwind_model::text::printable;

/// Past this many, the code objects are read anew. A large application has a few thousand hot ones.
const MAX_KNOWN: usize = 32 << 10;
/// More than the part of a code object that is read.
const MAX_CODE_SIZE: usize = 1032;
const MAX_NAME_LENGTH: u64 = 4096;
/// An instruction and each of its caches take this many bytes.
const CODE_UNIT_SIZE: u64 = 2;
/// An allocator links a free block to another in the same pool, which is no larger than this.
const MAX_POOL_SIZE: u64 = 64 << 10;

#[derive(Default)]
pub struct CodeObjects {
    by_identity: HashMap<u64, Code>,
}

struct Code {
    function: Arc<str>,
    file: Option<Arc<str>>,
    first_line: u32,
    lines: Option<Lines>,
    /// By their index, the addresses of the copies of its bytecode that threads have been seen to run.
    copies: Vec<(u64, u64)>,
    frames: HashMap<Option<u32>, Arc<LanguageFrame>>,
}

impl CodeObjects {
    /// `None` for a frame that CPython hides too.
    pub fn frame(
        &mut self,
        frame: &Frame,
        layout: &Layout,
        process: &Process<'_>,
    ) -> Option<Arc<LanguageFrame>> {
        static UNKNOWN: LazyLock<Arc<LanguageFrame>> =
            LazyLock::new(|| LanguageFrame::new(vec![SourcePosition::named("[unknown]")]));
        let Some(code) = self.find(frame.code, layout, process) else {
            return Some(UNKNOWN.clone());
        };
        // It stands between an `__init__` and its caller, to check what that returns.
        if &*code.function == "__init__" && code.file.as_deref() == Some("__init__") {
            return None;
        }
        let line = code.line_of(frame, layout, process);
        let Code { function, file, frames, .. } = code;
        let position = || SourcePosition { function: function.clone(), file: file.clone(), line };
        Some(frames.entry(line).or_insert_with(|| LanguageFrame::new(vec![position()])).clone())
    }

    fn find(&mut self, address: u64, layout: &Layout, process: &Process<'_>) -> Option<&mut Code> {
        let mut buffer = [0; MAX_CODE_SIZE];
        let header =
            process.at_sample.fill(address, buffer.get_mut(..layout.chain.code_size as usize)?)?;
        let identity = layout.chain.identity(address, header, process.at_sample)?;
        if self.by_identity.len() >= MAX_KNOWN {
            self.by_identity.clear();
        }
        let vacant = match self.by_identity.entry(identity) {
            Entry::Occupied(known) => {
                let known = known.into_mut();
                // A later sample may bring the texts that the first one lacked.
                if !known.is_whole()
                    && let Some(copied) =
                        Code::read(header, layout, process.at_sample).filter(Code::is_whole)
                {
                    *known = copied;
                }
                return Some(known);
            }
            Entry::Vacant(vacant) => vacant,
        };
        let copied = Code::read(header, layout, process.at_sample);
        if copied.as_ref().is_some_and(Code::is_whole) {
            return Some(vacant.insert(copied?));
        }
        let later = Code::read(header, layout, process.later);
        let later =
            later.filter(|_| is_still_alive(address, (header, identity), layout, process.later));
        Some(vacant.insert(later.or(copied)?))
    }
}

/// Whether the code object that a sample saw is still there, so that its texts are its own too.
fn is_still_alive(
    address: u64,
    (header, identity): (&[u8], u64),
    layout: &Layout,
    memory: Reader<'_>,
) -> bool {
    let Some(now) = memory.bytes(address, 0, layout.chain.code_size) else { return false };
    // Freeing it overwrites only its first words. A free-threaded build has no count in the first.
    let has_count_first = layout.ob_type == u64::from(memory.word_size);
    let is_link =
        |first: u64| (first == 0 && has_count_first) || first.abs_diff(address) < MAX_POOL_SIZE;
    layout.chain.identity(address, &now, memory) == Some(identity)
        && memory.word_in(&now, layout.ob_type) == memory.word_in(header, layout.ob_type)
        && !memory.word_in(&now, 0).is_some_and(is_link)
}

impl Code {
    fn read(header: &[u8], layout: &Layout, memory: Reader<'_>) -> Option<Self> {
        let texts = &layout.chain.texts;
        let name =
            |text: &Text| string(memory.word_in(header, text.pointer)?, text, layout, memory);
        let first_line = memory.uint_in(header, layout.co_firstlineno, 4)? as u32;
        let table = || {
            let Text { pointer, length, header_size } = texts[LINETABLE];
            let table = memory.word_in(header, pointer)?;
            memory.bytes(table, header_size, memory.word(table, length)?)
        };
        let size = memory.word_in(header, layout.ob_size)?;
        let lines = table().map(|table| Lines::parse(&table, first_line));
        Some(Self {
            function: name(&texts[QUALNAME])?,
            file: name(&texts[FILENAME]).filter(|file| !file.is_empty()),
            first_line,
            lines: lines.filter(|lines| lines.size() <= size),
            copies: Vec::new(),
            frames: HashMap::default(),
        })
    }

    fn is_whole(&self) -> bool {
        self.file.is_some() && self.lines.is_some()
    }

    fn line_of(&mut self, frame: &Frame, layout: &Layout, process: &Process<'_>) -> Option<u32> {
        let start = self.bytecode_of(frame, layout, process)?;
        // Up to 3.12, a frame that has run nothing points just before its bytecode.
        if frame.instr_ptr == start.wrapping_sub(CODE_UNIT_SIZE) {
            return Some(self.first_line).filter(|&line| line > 0);
        }
        self.lines.as_ref()?.at(frame.instr_ptr.checked_sub(start)? / CODE_UNIT_SIZE)
    }

    /// The address of the bytecode that a frame runs.
    fn bytecode_of(
        &mut self,
        frame: &Frame,
        layout: &Layout,
        process: &Process<'_>,
    ) -> Option<u64> {
        if frame.tlbc_index == 0 {
            return Some(frame.code.wrapping_add(layout.co_code_adaptive));
        }
        let size = self.lines.as_ref()?.size() * CODE_UNIT_SIZE;
        let holds_frame = |start: u64| frame.instr_ptr.wrapping_sub(start) < size;
        let known = self.copies.iter().find(|(index, _)| *index == frame.tlbc_index);
        if let Some(&(_, start)) = known.filter(|(_, start)| holds_frame(*start)) {
            return Some(start);
        }
        // The array has its size, and then a pointer for each copy.
        let memory = process.later;
        let entry = (1 + frame.tlbc_index) * u64::from(memory.word_size);
        let start = memory.word(memory.word(frame.code, layout.co_tlbc)?, entry)?;
        self.copies.retain(|(index, _)| *index != frame.tlbc_index);
        self.copies.push((frame.tlbc_index, start));
        holds_frame(start).then_some(start)
    }
}

/// The text of a `str`. Those of a code object have it right after their header.
fn string(address: u64, text: &Text, layout: &Layout, memory: Reader<'_>) -> Option<Arc<str>> {
    let state = memory.uint(address, layout.state, 4)?;
    let field = |first, width| bit_field(state, layout.kind_bit + first, width, memory.big_endian);
    let (size, is_compact, is_ascii) = (field(0, 3), field(3, 1) != 0, field(4, 1) != 0);
    let length = memory.word(address, text.length)?;
    if !is_compact || ![1, 2, 4].contains(&size) || length > MAX_NAME_LENGTH {
        return None;
    }
    let start = if is_ascii { text.header_size } else { layout.compact_size };
    let bytes = memory.bytes(address, start, length * size)?;
    let character = |unit: &[u8]| char::from_u32(memory.uint_in(unit, 0, size as u8)? as u32);
    let characters = bytes.chunks(size as usize).map(character);
    let text: String =
        characters.map(|found| found.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
    Some(printable(text.as_bytes()).into())
}

//! Where an interpreter keeps a thread's frames, for those who copy them at the moment of a sample.
//!
//! The frames are reused at once, so a later read would give wrong ones. The BPF program and
//! [`FrameChain::copy`] follow the same steps. Neither checks anything: the runtime's reader does
//! that, on the copy.

use super::reader::Reader;
use foldhash::HashSet;
use std::hash::BuildHasher;

/// The most frames that are copied for a sample. Python's own limit is 1,000 by default.
const MAX_FRAMES: u32 = 1024;
/// The most that is copied of a name or a line table, with its header.
pub const MAX_TEXT_SIZE: u32 = 4088;

#[derive(Clone, Copy, Debug)]
pub struct FrameChain {
    /// The address of the pointer to the first interpreter.
    pub interpreters: u64,
    pub layout: ChainLayout,
}

/// Offsets and sizes in bytes. Each size is that of the part of a structure which is copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChainLayout {
    pub word_size: u8,
    /// In an interpreter.
    pub next_interpreter: u64,
    pub first_thread: u64,
    /// In a thread state. The id is the one that the thread has in its own pid namespace.
    pub next_thread: u64,
    pub thread_id: u64,
    pub current_frame: u64,
    pub thread_size: u64,
    /// If `current_frame` leads to a record on the native stack, where that has the frame.
    pub frame_in_record: Option<u64>,
    /// In a frame. One whose byte at `owner` is `least_marker` or more has no code.
    pub previous: u64,
    pub code: u64,
    pub owner: u64,
    pub least_marker: u8,
    pub frame_size: u64,
    /// The low bits of the pointer to the code that are no part of the address.
    pub code_tag: u8,
    /// In a code object, the bytes from here to `code_size` never change.
    pub code_identity: u64,
    pub code_size: u64,
    /// A pointer in a code object, and where its object has two words that never change either.
    pub name: u64,
    pub name_identity: u64,
    /// The objects that are copied the first time that a code object is seen.
    pub texts: [Text; 3],
}

/// An object with a header and then some bytes, to which a code object points.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Text {
    pub pointer: u64,
    /// Where the header has the number of those bytes.
    pub length: u64,
    pub header_size: u64,
}

impl ChainLayout {
    /// What tells a code object from the others that have had its address. `code` has its bytes.
    pub fn identity(&self, address: u64, code: &[u8], memory: Reader<'_>) -> Option<u64> {
        let (name, mut buffer) = (memory.word_in(code, self.name)?, [0; 16]);
        let words = &mut buffer[..2 * usize::from(self.word_size)];
        let name = memory.fill(name.wrapping_add(self.name_identity), words)?;
        let fixed = code.get(self.code_identity as usize..)?;
        Some(foldhash::quality::FixedState::default().hash_one((address, fixed, name)))
    }
}

impl FrameChain {
    /// Reads all that the runtime's reader needs of a stopped thread, and returns its thread state.
    /// `copied` has the code objects whose texts have been read before.
    pub fn copy(
        &self,
        thread_state: u64,
        memory: Reader<'_>,
        copied: &mut HashSet<u64>,
    ) -> Option<u64> {
        let layout = &self.layout;
        let state = memory.bytes(thread_state, 0, layout.thread_size)?;
        let mut frame = memory.word_in(&state, layout.current_frame)?;
        if let Some(offset) = layout.frame_in_record {
            frame = memory.word(frame, offset)?;
        }
        let mut seen = HashSet::default();
        for _ in 0..MAX_FRAMES {
            let Some(bytes) = memory.bytes(frame, 0, layout.frame_size) else { break };
            let code = memory.word_in(&bytes, layout.code)? & !u64::from(layout.code_tag);
            if memory.uint_in(&bytes, layout.owner, 1)? < layout.least_marker.into()
                && seen.insert(code)
            {
                self.copy_code(code, memory, copied);
            }
            frame = memory.word_in(&bytes, layout.previous)?;
        }
        Some(thread_state)
    }

    fn copy_code(&self, address: u64, memory: Reader<'_>, copied: &mut HashSet<u64>) {
        let Some(code) = memory.bytes(address, 0, self.layout.code_size) else { return };
        if !self.layout.identity(address, &code, memory).is_some_and(|new| copied.insert(new)) {
            return;
        }
        for Text { pointer, length, header_size } in self.layout.texts {
            if let Some(text) = memory.word_in(&code, pointer)
                && let Some(length) = memory.word(text, length)
            {
                memory.bytes(text, 0, header_size.saturating_add(length).min(MAX_TEXT_SIZE.into()));
            }
        }
    }

    /// The thread state of the thread with this id in its own pid namespace. After a fork, the one
    /// that is left may still have its id from the parent, and is the main thread's.
    pub fn thread_state_of(&self, tid: u32, is_main: bool, memory: Reader<'_>) -> Option<u64> {
        let states = Vec::from_iter(self.thread_states(memory).into_iter().map(|(state, _)| state));
        let own = states.iter().find(|&&state| self.is_state_of(state, tid, memory));
        own.or(states.last().filter(|_| is_main)).copied()
    }

    pub fn is_state_of(&self, thread_state: u64, tid: u32, memory: Reader<'_>) -> bool {
        memory.word(thread_state, self.layout.thread_id) == Some(tid.into())
    }

    /// Each thread state of the process, with its interpreter. The newest come first.
    pub fn thread_states(&self, memory: Reader<'_>) -> Vec<(u64, u64)> {
        let (layout, mut seen, mut states) = (&self.layout, HashSet::default(), Vec::new());
        let mut next_interpreter = memory.pointer(self.interpreters, 0);
        while let Some(interpreter) = next_interpreter.filter(|&address| seen.insert(address)) {
            let mut next = memory.pointer(interpreter, layout.first_thread);
            while let Some(state) = next.filter(|&address| seen.insert(address)) {
                states.push((state, interpreter));
                next = memory.pointer(state, layout.next_thread);
            }
            next_interpreter = memory.pointer(interpreter, layout.next_interpreter);
        }
        states
    }
}

//! A thread's chain of frames, in segments: one for each call of the evaluator.

use super::layout::{Layout, OWNED_BY_THREAD, Segments};
use crate::runtimes::reader::Reader;

/// Only a cycle is longer. It is far above any limit of recursion that is in real use.
const MAX_FRAMES: usize = 1 << 20;
/// A sample has room for more frames than this, so a chain that ends sooner is damaged.
const LEAST_CUT_FRAMES: usize = 100;
/// More than the header of any frame.
const MAX_FRAME_SIZE: usize = 1024;
/// CPython allocates a thread's frames in chunks of at least this size.
const CHUNK_SIZE: u64 = 16 << 10;

pub struct Frame {
    pub code: u64,
    pub instr_ptr: u64,
    pub tlbc_index: u64,
}

pub struct Segment {
    /// An address in the evaluator's native frame: that of the entry frame or the `_PyCFrame`.
    pub stack_address: u64,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

/// The segments of a thread state, innermost first, for as far as they are whole.
pub fn segments(state: u64, layout: &Layout, memory: Reader<'_>) -> Vec<Segment> {
    let mut segments = Vec::new();
    let Some(mut chain) = Chain::new(state, layout, memory) else { return segments };
    while chain.next != 0
        && let Some(segment) = chain.segment()
    {
        segments.push(segment);
    }
    // A cycle is noticed only after some turns, in which it has passed its entry frames again.
    if chain.next != 0 {
        let mut seen = foldhash::HashSet::default();
        let distinct = segments.iter().take_while(|segment| seen.insert(segment.stack_address));
        segments.truncate(distinct.count());
    }
    segments
}

/// The frames of the segment that follows `whole_count` whole ones, if it goes on past what was
/// copied at the sample. A deep recursion is a single segment.
pub fn cut_segment(
    state: u64,
    whole_count: usize,
    layout: &Layout,
    memory: Reader<'_>,
) -> Option<Vec<Frame>> {
    let mut chain = Chain::new(state, layout, memory)?;
    for _ in 0..whole_count {
        chain.segment()?;
    }
    let mut frames = Vec::new();
    let has_end = chain.read_segment(&mut frames).is_some();
    let last_byte = layout.chain.frame_size - 1;
    let is_cut = !has_end && memory.uint(chain.next, last_byte, 1).is_none();
    (is_cut && chain.count >= LEAST_CUT_FRAMES).then_some(frames)
}

struct Chain<'a> {
    layout: &'a Layout,
    memory: Reader<'a>,
    /// The frame that is read next, and in 3.11 the `_PyCFrame` of its segment.
    next: u64,
    cframe: u64,
    datastack_top: u64,
    count: usize,
    /// A frame that has been read. It moves on at each power of two, so a cycle soon comes back to it.
    earlier: u64,
}

impl<'a> Chain<'a> {
    fn new(state: u64, layout: &'a Layout, memory: Reader<'a>) -> Option<Self> {
        let current = memory.word(state, layout.chain.current_frame)?;
        let next = match layout.chain.frame_in_record {
            Some(offset) => memory.word(current, offset)?,
            None => current,
        };
        let datastack_top = memory.word(state, layout.datastack_top)?;
        Some(Self { layout, memory, next, cframe: current, datastack_top, count: 0, earlier: 0 })
    }

    fn segment(&mut self) -> Option<Segment> {
        let mut frames = Vec::new();
        Some(Segment { stack_address: self.read_segment(&mut frames)?, frames })
    }

    /// Returns the segment's stack address.
    fn read_segment(&mut self, frames: &mut Vec<Frame>) -> Option<u64> {
        let (layout, memory) = (self.layout, self.memory);
        let mut buffer = [0; MAX_FRAME_SIZE];
        loop {
            let address = self.advance()?;
            let bytes =
                memory.fill(address, buffer.get_mut(..layout.chain.frame_size as usize)?)?;
            let owner = memory.uint_in(bytes, layout.chain.owner, 1)?;
            self.next = memory.word_in(bytes, layout.chain.previous)?;
            if owner >= layout.chain.least_marker.into() {
                return Some(address);
            }
            // For a few instructions around a call, the thread state leads to a frame that has been popped.
            let is_popped = self.count == 1
                && owner == OWNED_BY_THREAD
                && address.wrapping_sub(self.datastack_top) < CHUNK_SIZE;
            if !is_popped {
                let tlbc_index = layout.tlbc_index.and_then(|at| memory.uint_in(bytes, at, 4));
                frames.push(Frame {
                    code: memory.word_in(bytes, layout.chain.code)?
                        & !u64::from(layout.chain.code_tag),
                    instr_ptr: memory.word_in(bytes, layout.instr_ptr)?,
                    tlbc_index: tlbc_index.unwrap_or(0),
                });
            }
            if let Segments::CFrames { previous_cframe, is_entry } = layout.segments
                && memory.uint_in(bytes, is_entry, 1)? != 0
            {
                return self.leave_cframe(previous_cframe);
            }
        }
    }

    /// The address of the next frame, unless the chain has come back to itself.
    fn advance(&mut self) -> Option<u64> {
        self.count += 1;
        if self.next == self.earlier || self.count > MAX_FRAMES {
            return None;
        }
        if self.count.is_power_of_two() {
            self.earlier = self.next;
        }
        Some(self.next)
    }

    /// Returns the `_PyCFrame` of the segment that has ended, if the next one agrees with the chain.
    fn leave_cframe(&mut self, previous_cframe: u64) -> Option<u64> {
        let ended = self.cframe;
        if self.next == 0 {
            return Some(ended);
        }
        self.cframe = self.memory.word(ended, previous_cframe)?;
        let innermost = self.memory.word(self.cframe, self.layout.chain.frame_in_record?)?;
        (innermost == self.next).then_some(ended)
    }
}

#[cfg(test)]
mod tests {
    use super::super::layout::{Gil, OWNED_BY_C_STACK};
    use super::*;
    use crate::runtimes::frame_chain::ChainLayout;

    #[test]
    fn a_cycle_through_an_entry_frame_gives_no_segment_twice() {
        // The thread state is two words. A frame is three: `previous`, the code and the owner.
        let chain = ChainLayout {
            code: 8,
            owner: 16,
            least_marker: OWNED_BY_C_STACK,
            frame_size: 24,
            ..ChainLayout::default()
        };
        let layout = Layout {
            chain,
            datastack_top: 8,
            segments: Segments::EntryFrames,
            gil: Gil::WhileActive { status: 0 },
            instr_ptr: 0,
            tlbc_index: None,
            interpreters_head: 0,
            ob_type: 0,
            ob_size: 0,
            co_firstlineno: 0,
            co_tlbc: 0,
            co_code_adaptive: 0,
            state: 0,
            kind_bit: 0,
            compact_size: 0,
        };
        let entry = OWNED_BY_C_STACK.into();
        let frames = [[40, 0xa, 0], [64, 0, entry], [88, 0xb, 0], [16, 0xc, 0]];
        let words = [&[16, 1 << 20], frames.as_flattened()].concat();
        let bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
        let read = |address: u64, buffer: &mut [u8]| {
            buffer.copy_from_slice(&bytes[address as usize..][..buffer.len()]);
            true
        };
        let found = segments(0, &layout, Reader { read: &read, big_endian: false, word_size: 8 });
        let codes = found.iter().flat_map(|segment| &segment.frames).map(|frame| frame.code);
        assert_eq!(Vec::from_iter(codes), [0xa]);
    }
}

//! Where a stream's bytes come from. Records are slices of these chunks, never copies.

use crate::mapped::Window;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

const WINDOW_SIZE: u64 = 8 << 20;
/// Windows start on a huge page, so that the kernel can map one with a single entry.
const WINDOW_ALIGNMENT: u64 = 2 << 20;
/// While more windows than this wait to be used, the pages of each new one are given back.
const RESIDENT_WINDOWS: usize = 6;
pub const BUFFER_SIZE: usize = 512 << 10;

pub struct Source {
    /// The unread part of the latest chunk.
    pub unread: Bytes,
    /// The offset in the input of the byte after it.
    end_offset: u64,
    input: Input,
}

enum Input {
    Mapped { file: File, end: u64, windows: VecDeque<Window> },
    Piped { reader: Box<dyn Read + Send>, buffers: Buffers },
}

impl Source {
    pub fn mapped(file: File, range: Range<u64>) -> Self {
        let input = Input::Mapped { file, end: range.end, windows: VecDeque::new() };
        Self { unread: Bytes::new(), end_offset: range.start, input }
    }

    pub fn piped(reader: Box<dyn Read + Send>) -> Self {
        let input = Input::Piped { reader, buffers: Buffers::default() };
        Self { unread: Bytes::new(), end_offset: super::Magic::SIZE as u64, input }
    }

    pub fn is_mapped(&self) -> bool {
        matches!(self.input, Input::Mapped { .. })
    }

    pub fn offset(&self) -> u64 {
        self.end_offset - self.unread.len() as u64
    }

    /// Extends `unread` to `size` bytes. False if the input ends first.
    pub fn fill(&mut self, size: usize) -> io::Result<bool> {
        let offset = self.offset();
        match &mut self.input {
            Input::Mapped { file, end, windows } => {
                if self.end_offset >= *end {
                    return Ok(false);
                }
                let start = offset - offset % WINDOW_ALIGNMENT;
                let stop = (start + WINDOW_SIZE).max(offset + size as u64).min(*end);
                let window = Window::map(file, start, (stop - start) as usize)?;
                self.unread = window.bytes().slice((offset - start) as usize..);
                windows.retain(Window::is_in_use);
                if let Some(last) = windows.back().filter(|_| windows.len() > RESIDENT_WINDOWS) {
                    last.release_pages();
                }
                windows.push_back(window);
            }
            Input::Piped { reader, buffers } => {
                let mut buffer = buffers.take();
                buffer.extend_from_slice(&self.unread);
                // The buffer grows with what arrives, not with what a record claims.
                let wanted = size.max(BUFFER_SIZE).saturating_sub(buffer.len());
                reader.take(wanted as u64).read_to_end(&mut buffer)?;
                self.unread = buffers.lend(buffer);
            }
        }
        self.end_offset = offset + self.unread.len() as u64;
        Ok(self.unread.len() >= size)
    }
}

/// Buffers that come back when their records are done with: fresh pages cost more than filling them.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

impl Buffers {
    /// An empty buffer with room for [`BUFFER_SIZE`] bytes.
    pub fn take(&self) -> Vec<u8> {
        self.0.lock().pop().unwrap_or_else(|| Vec::with_capacity(BUFFER_SIZE))
    }

    pub fn lend(&self, buffer: Vec<u8>) -> Bytes {
        let lent = Lent { buffer, owner: self.clone() };
        // A few bytes must not hold a whole buffer while they wait for their turn.
        match lent.buffer.len() < BUFFER_SIZE / 4 {
            true => Bytes::copy_from_slice(&lent.buffer),
            false => Bytes::from_owner(lent),
        }
    }
}

struct Lent {
    buffer: Vec<u8>,
    owner: Buffers,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if self.buffer.capacity() == BUFFER_SIZE {
            self.buffer.clear();
            self.owner.0.lock().push(std::mem::take(&mut self.buffer));
        }
    }
}

//! Where a stream's bytes come from. Records are slices of these chunks, never copies.

use bytes::Bytes;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;
use xunwind_debuginfo::mapped::{WatchedWindow, Window};

/// Windows start at multiples of this, so that the kernel can map huge pages with single entries.
const WINDOW_STEP: u64 = 8 << 20;
/// Each reaches this far into the next, so that any ordinary record lies whole in one.
const WINDOW_OVERLAP: u64 = 64 << 10;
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
    Mapped(Windows),
    Piped { reader: Box<dyn Read + Send>, buffers: Buffers, is_live: bool },
}

impl Source {
    pub fn mapped(file: impl Into<Arc<File>>, range: Range<u64>) -> Self {
        let file = file.into();
        let input = Input::Mapped(Windows {
            opened_as: size_and_time(&file),
            file,
            start: range.start,
            end: range.end,
            step: WINDOW_STEP,
            used: Vec::new(),
            ahead: None,
            upcoming: None,
        });
        Self { unread: Bytes::new(), end_offset: range.start, input }
    }

    pub fn piped(reader: Box<dyn Read + Send>) -> Self {
        let input = Input::Piped { reader, buffers: Buffers::default(), is_live: true };
        Self { unread: Bytes::new(), end_offset: super::Magic::SIZE as u64, input }
    }

    pub fn in_memory(bytes: Vec<u8>) -> Self {
        let reader = Box::new(io::Cursor::new(bytes));
        let input = Input::Piped { reader, buffers: Buffers::default(), is_live: false };
        Self { unread: Bytes::new(), end_offset: 0, input }
    }

    /// Files that are read side by side share the memory that one would get.
    pub fn one_of(mut self, count: usize) -> Self {
        if let Input::Mapped(windows) = &mut self.input {
            windows.step = (WINDOW_STEP / count.next_power_of_two() as u64).max(2 * WINDOW_OVERLAP);
        }
        self
    }

    /// The file and the part of it that this reads, unless it is a pipe.
    pub fn extent(&self) -> Option<(Arc<File>, Range<u64>)> {
        let Input::Mapped(Windows { file, start, end, .. }) = &self.input else { return None };
        Some((file.clone(), *start..*end))
    }

    pub fn is_mapped(&self) -> bool {
        matches!(self.input, Input::Mapped(_))
    }

    /// Whether its writer may still be recording.
    pub fn is_live(&self) -> bool {
        matches!(self.input, Input::Piped { is_live: true, .. })
    }

    /// Returns once the writer has finished. What it wrote meanwhile waits in a temporary file.
    pub fn await_end(&mut self) -> io::Result<()> {
        if let Input::Piped { reader, is_live: is_live @ true, .. } = &mut self.input {
            *is_live = false;
            let mut copy = tempfile::tempfile()?;
            zstd::stream::copy_encode(&mut *reader, &mut copy, 1)?;
            copy.rewind()?;
            *reader = Box::new(zstd::Decoder::new(copy)?);
        }
        Ok(())
    }

    /// By how many bytes the file has grown since it was opened, if it has been written to.
    pub fn growth(&self) -> Option<i64> {
        let Input::Mapped(Windows { file, opened_as, .. }) = &self.input else { return None };
        let (old_size, old_time) = (*opened_as)?;
        let (size, time) = size_and_time(file)?;
        let was_written = size != old_size || time != old_time;
        was_written.then_some(size.wrapping_sub(old_size) as i64)
    }

    pub fn offset(&self) -> u64 {
        self.end_offset - self.unread.len() as u64
    }

    pub fn take_upcoming(&mut self) -> Option<Bytes> {
        match &mut self.input {
            Input::Mapped(windows) => windows.upcoming.take(),
            Input::Piped { .. } => None,
        }
    }

    /// Extends `unread` to `size` bytes. False if the input ends first.
    pub fn fill(&mut self, size: usize) -> io::Result<bool> {
        let offset = self.offset();
        match &mut self.input {
            Input::Mapped(windows) if self.end_offset >= windows.end => return Ok(false),
            Input::Mapped(windows) => self.unread = windows.bytes_from(offset, size)?,
            Input::Piped { reader, buffers, .. } => {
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

fn size_and_time(file: &File) -> Option<(u64, SystemTime)> {
    let status = file.metadata().ok()?;
    Some((status.len(), status.modified().ok()?))
}

/// A file, mapped a part at a time, so that its size costs neither memory nor address space.
struct Windows {
    file: Arc<File>,
    start: u64,
    /// Its size and modification time when it was opened.
    opened_as: Option<(u64, SystemTime)>,
    end: u64,
    step: u64,
    /// Those whose records may still wait for their turn.
    used: Vec<WatchedWindow>,
    /// The next one, with its offset.
    ahead: Option<(u64, Window)>,
    /// The bytes of the next window, until a thread takes them to fault them in.
    upcoming: Option<Bytes>,
}

impl Windows {
    /// The bytes from `offset` on: `size` or more, unless the file ends first.
    fn bytes_from(&mut self, offset: u64, size: usize) -> io::Result<Bytes> {
        let (start, needed) = (offset - offset % self.step, offset + size as u64);
        let window = match self.ahead.take() {
            Some((at, window)) if at == start && needed <= start + self.step + WINDOW_OVERLAP => {
                window
            }
            _ => self.map(start, needed)?,
        };
        self.used.retain(WatchedWindow::is_mapped);
        if self.used.len() > RESIDENT_WINDOWS
            && let Some(last) = self.used.last().and_then(WatchedWindow::get)
        {
            last.release_pages();
        }
        let next = start + self.step;
        if next < self.end {
            let (_, ahead) = self.ahead.insert((next, self.map(next, next)?));
            self.upcoming = Some(ahead.bytes());
        }
        let bytes = window.bytes().slice((offset - start) as usize..);
        self.used.push(window.watch());
        Ok(bytes)
    }

    fn map(&self, start: u64, needed: u64) -> io::Result<Window> {
        let stop = (start + self.step + WINDOW_OVERLAP).max(needed).min(self.end);
        let window = Window::map(&self.file, start, (stop - start) as usize)?;
        window.expect_sequential_reads();
        Ok(window)
    }
}

/// A pool of buffers, to which each returns once its records are dropped. Fresh pages would cost
/// more than filling them does.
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
        if lent.buffer.len() < BUFFER_SIZE / 4 {
            Bytes::copy_from_slice(&lent.buffer)
        } else {
            Bytes::from_owner(lent)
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

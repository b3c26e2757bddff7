//! The ring buffer into which the kernel writes one CPU's records.
#![allow(unsafe_code)]

use super::syscalls::EventFd;
use memmap2::{MmapOptions, MmapRaw};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use xunwind_formats::perf::record::HEADER_SIZE;

/// The offsets of `data_head` and `data_tail` in the control page.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

pub struct MappedRing {
    map: MmapRaw,
    /// A power of two. The data follow the control page.
    size: usize,
    /// For a record that wraps around the end.
    joined: Vec<u8>,
}

impl MappedRing {
    pub fn new(owner: &EventFd, size: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(rustix::param::page_size() + size).map_raw(&owner.0)?;
        Ok(Self { map, size, joined: Vec::new() })
    }

    /// See [`super::Ring::drain`].
    pub fn drain(&mut self, each: &mut dyn FnMut(&[u8])) -> usize {
        let mut most_used = 0;
        let mut joined = std::mem::take(&mut self.joined);
        let head = self.position(HEAD).load(Ordering::Acquire);
        let mut tail = self.position(TAIL).load(Ordering::Relaxed);
        while head.wrapping_sub(tail) >= HEADER_SIZE {
            // Records are multiples of 8 bytes, so a header never wraps.
            let header = self.filled(tail, HEADER_SIZE);
            let size = usize::from(u16::from_ne_bytes([header[6], header[7]]));
            let size = size.clamp(HEADER_SIZE, head.wrapping_sub(tail));
            let first = self.filled(tail, size);
            if first.len() == size {
                each(first);
            } else {
                joined.clear();
                joined.extend(first);
                joined.extend(self.filled(0, size - first.len()));
                each(&joined);
            }
            let used = self.position(HEAD).load(Ordering::Relaxed).wrapping_sub(tail);
            most_used = most_used.max(used);
            tail = tail.wrapping_add(size);
            self.position(TAIL).store(tail, Ordering::Release);
        }
        self.joined = joined;
        self.size.saturating_sub(most_used)
    }

    /// Up to `size` bytes between the tail and the head, as far as the ring's end.
    fn filled(&self, position: usize, size: usize) -> &[u8] {
        let start = position % self.size;
        let offset = self.map.len() - self.size + start;
        // SAFETY: the bytes lie in the mapping, and the kernel leaves them alone until the tail moves.
        unsafe {
            std::slice::from_raw_parts(self.map.as_ptr().add(offset), size.min(self.size - start))
        }
    }

    /// The positions are u64, but their low word is enough, and every machine has atomics of that size.
    fn position(&self, offset: usize) -> &AtomicUsize {
        let low_word = if cfg!(target_endian = "big") { 8 - size_of::<usize>() } else { 0 };
        // SAFETY: the word is aligned, lies in the control page, and is only ever accessed whole.
        unsafe { AtomicUsize::from_ptr(self.map.as_mut_ptr().add(offset + low_word).cast()) }
    }
}

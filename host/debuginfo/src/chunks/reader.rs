//! What gimli reads a section through, whether it is all in memory or inflated a chunk at a time.

use super::Chunks;
use gimli::{Error, ReaderOffsetId, Result, RunTimeEndian};
use std::borrow::Cow;
use std::fmt;

/// A range of a section's bytes.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// Its first bytes, and all of them unless the section is in chunks.
    at_hand: &'a [u8],
    /// The offset in the section at which those end.
    rest_start: u32,
    /// How many bytes follow them.
    rest_size: u32,
    chunks: Option<&'a Chunks>,
    endian: RunTimeEndian,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], endian: RunTimeEndian) -> Self {
        Self { at_hand: bytes, rest_start: 0, rest_size: 0, chunks: None, endian }
    }

    pub(crate) fn of_chunks(chunks: &'a Chunks, endian: RunTimeEndian) -> Self {
        Self { rest_size: chunks.size(), chunks: Some(chunks), ..Self::new(&[], endian) }
    }

    pub(crate) fn chunks(&self) -> Option<&'a Chunks> {
        self.chunks
    }

    /// For bytes that are read once. `None` unless the section is in chunks.
    pub(crate) fn copy(&self) -> Option<Vec<u8>> {
        self.chunks?.copy_of(self.position() as u32..self.rest_start + self.rest_size)
    }

    /// All its bytes in one piece. Meant for a string or a block.
    #[inline]
    pub fn slice(&self) -> &'a [u8] {
        match self.chunks {
            Some(chunks) if self.rest_size > 0 => {
                chunks.bytes_of(self.position() as u32..self.rest_start + self.rest_size)
            }
            _ => self.at_hand,
        }
    }

    /// Only the distance between two positions in one section means something.
    #[inline]
    fn position(&self) -> usize {
        match self.chunks {
            Some(_) => self.rest_start as usize - self.at_hand.len(),
            None => self.at_hand.as_ptr().addr(),
        }
    }

    #[cold]
    fn unexpected_end(self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.position() as u64))
    }

    /// Passes over the bytes at hand, and takes the next ones in their place.
    fn next_part(self) -> Result<Self> {
        let chunks = self.chunks.filter(|_| self.rest_size > 0);
        let bytes = chunks.map_or(&[][..], |chunks| chunks.bytes_from(self.rest_start));
        if bytes.is_empty() {
            return Err(self.unexpected_end());
        }
        let size = bytes.len().min(self.rest_size as usize);
        Ok(Self {
            at_hand: &bytes[..size],
            rest_start: self.rest_start + size as u32,
            rest_size: self.rest_size - size as u32,
            ..self
        })
    }

    /// Gives what is left afterwards.
    #[cold]
    fn read_across_parts(mut self, mut buffer: &mut [u8]) -> Result<Self> {
        while buffer.len() > self.at_hand.len() {
            let (filled, empty) = buffer.split_at_mut(self.at_hand.len());
            filled.copy_from_slice(self.at_hand);
            (self, buffer) = (self.next_part()?, empty);
        }
        let (read, at_hand) = self.at_hand.split_at(buffer.len());
        buffer.copy_from_slice(read);
        Ok(Self { at_hand, ..self })
    }

    /// How many of the first `size` bytes are not at hand.
    #[inline]
    fn beyond(&self, size: usize) -> Result<u32> {
        let beyond = u32::try_from(size - self.at_hand.len()).ok();
        beyond.filter(|&beyond| beyond <= self.rest_size).ok_or_else(|| self.unexpected_end())
    }
}

impl gimli::Reader for Reader<'_> {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.endian
    }

    #[inline]
    fn len(&self) -> usize {
        self.at_hand.len() + self.rest_size as usize
    }

    #[inline]
    fn empty(&mut self) {
        self.at_hand = &self.at_hand[self.at_hand.len()..];
        self.rest_size = 0;
    }

    #[inline]
    fn truncate(&mut self, size: usize) -> Result<()> {
        if let Some((kept, cut)) = self.at_hand.split_at_checked(size) {
            self.rest_start = self.rest_start.wrapping_sub(cut.len() as u32);
            (self.at_hand, self.rest_size) = (kept, 0);
        } else {
            self.rest_size = self.beyond(size)?;
        }
        Ok(())
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.position().wrapping_sub(base.position())
    }

    #[inline]
    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.position() as u64)
    }

    /// It serves only the wording of errors, and a position does not tell one section from another.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut part = *self;
        loop {
            if let Some(index) = memchr::memchr(byte, part.at_hand) {
                return Ok(part.offset_from(self) + index);
            }
            part = part.next_part()?;
        }
    }

    #[inline]
    fn skip(&mut self, size: usize) -> Result<()> {
        if let Some(rest) = self.at_hand.get(size..) {
            self.at_hand = rest;
        } else {
            let beyond = self.beyond(size)?;
            self.at_hand = &[];
            self.rest_start += beyond;
            self.rest_size -= beyond;
        }
        Ok(())
    }

    #[inline]
    fn split(&mut self, size: usize) -> Result<Self> {
        let mut first = *self;
        first.truncate(size)?;
        self.skip(size)?;
        Ok(first)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        Ok(self.slice().into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        Ok(str::from_utf8(self.slice()).map_err(|_| Error::BadUtf8)?.into())
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(self.slice()))
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        if let Some((read, rest)) = self.at_hand.split_at_checked(buffer.len()) {
            buffer.copy_from_slice(read);
            self.at_hand = rest;
        } else {
            *self = self.read_across_parts(buffer)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", gimli::Reader::len(self))
    }
}

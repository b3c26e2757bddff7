//! The one zstd stream that all of a file's compressed records form, as perf writes them.

use super::source::{BUFFER_SIZE, Buffers};
use bytes::{Buf, Bytes};
use std::io;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

/// Recordings shrink by a few hundred times at best. Data that grows by more than this is a bomb.
const MAX_RATIO: u64 = 5_000;
/// The ratio is not held against the first bytes, which may be one sample repeated.
const UNCHECKED_SIZE: u64 = 256 << 20;

pub struct Inflater {
    /// Output that has not been split into records yet. A record may span compressed records.
    pub unread: Bytes,
    decoder: Decoder<'static>,
    input: Bytes,
    /// A full output buffer may have left some output inside the decoder.
    may_have_more: bool,
    buffers: Buffers,
    total_in: u64,
    total_out: u64,
}

impl Inflater {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            unread: Bytes::new(),
            decoder: Decoder::new()?,
            input: Bytes::new(),
            may_have_more: false,
            buffers: Buffers::default(),
            total_in: 0,
            total_out: 0,
        })
    }

    /// Call only after [`Self::inflate_more`] has said false.
    pub fn feed(&mut self, input: Bytes) {
        self.total_in += input.len() as u64;
        self.input = input;
    }

    /// Extends `unread`. False if that needs another compressed record.
    pub fn inflate_more(&mut self) -> io::Result<bool> {
        if self.input.is_empty() && !self.may_have_more {
            return Ok(false);
        }
        if self.unread.len() > BUFFER_SIZE / 2 {
            return Err(io::Error::other("a compressed record is too large"));
        }
        let mut buffer = self.buffers.take();
        buffer.extend_from_slice(&self.unread);
        let carried = buffer.len();
        let mut input = InBuffer::around(&self.input);
        self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut buffer, carried))?;
        let consumed = input.pos();
        self.input.advance(consumed);
        self.may_have_more = buffer.len() == buffer.capacity();
        self.total_out += (buffer.len() - carried) as u64;
        if self.total_out > UNCHECKED_SIZE + self.total_in * MAX_RATIO {
            return Err(io::Error::other(format!("it expands more than {MAX_RATIO} times")));
        }
        self.unread = self.buffers.lend(buffer);
        Ok(true)
    }
}

//! The calls of zlib that stop at the end of a deflate block and start again there, as in its
//! example `zran.c`. The safe interface of zlib-rs has neither `data_type` nor `inflatePrime`.

#![allow(unsafe_code)]

use libz_rs_sys as zlib;
use std::ffi::c_int;
use std::io;

const WINDOW_BITS: c_int = 15;
/// The parts of `data_type`.
const UNUSED_BITS: c_int = 63;
const IN_LAST_BLOCK: c_int = 64;
const AT_BLOCK_BOUNDARY: c_int = 128;

pub struct Inflater<'a> {
    /// zlib does not allow it to move.
    stream: Box<zlib::z_stream>,
    input: &'a [u8],
    consumed: usize,
}

/// Why inflating has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// Another block starts at this bit of the input.
    BeforeBlock(u64),
    /// The stream has ended, and its checksum is right.
    End,
    Elsewhere,
}

impl<'a> Inflater<'a> {
    /// At the header of a zlib stream.
    pub fn new(input: &'a [u8]) -> io::Result<Self> {
        Self::with_window_bits(input, WINDOW_BITS)
    }

    /// At the block that starts at `bit`. `window` is the output just before it.
    pub fn restart(input: &'a [u8], bit: u64, window: &[u8]) -> io::Result<Self> {
        let from = usize::try_from(bit / 8).ok().and_then(|start| input.get(start..));
        let (first, rest) =
            from.and_then(<[u8]>::split_first).ok_or(io::ErrorKind::UnexpectedEof)?;
        // A negative size means that there is no header.
        let mut inflater = Self::with_window_bits(rest, -WINDOW_BITS)?;
        let (stream, used) = (&mut *inflater.stream, (bit % 8) as c_int);
        // SAFETY: the stream has been initialised.
        check(unsafe { zlib::inflatePrime(stream, 8 - used, c_int::from(*first) >> used) })?;
        // SAFETY: likewise, and zlib copies no more than the window's length from it.
        check(unsafe { zlib::inflateSetDictionary(stream, window.as_ptr(), window.len() as _) })?;
        Ok(inflater)
    }

    fn with_window_bits(input: &'a [u8], bits: c_int) -> io::Result<Self> {
        let mut stream = Box::<zlib::z_stream>::default();
        let size = size_of::<zlib::z_stream>() as c_int;
        // SAFETY: the stream is new, and has Rust's allocator.
        check(unsafe { zlib::inflateInit2_(&mut *stream, bits, zlib::zlibVersion(), size) })?;
        Ok(Self { stream, input, consumed: 0 })
    }

    /// Inflates up to the end of the header or of a block, and says how much it has written.
    pub fn inflate_block(&mut self, output: &mut [u8]) -> io::Result<(usize, Stop)> {
        let (written, code) = self.inflate(output, zlib::Z_BLOCK)?;
        let state = self.stream.data_type;
        let stop = if code == zlib::Z_STREAM_END {
            Stop::End
        } else if state & (AT_BLOCK_BOUNDARY | IN_LAST_BLOCK) == AT_BLOCK_BOUNDARY {
            Stop::BeforeBlock(self.consumed as u64 * 8 - (state & UNUSED_BITS) as u64)
        } else {
            Stop::Elsewhere
        };
        Ok((written, stop))
    }

    /// Inflates until `output` is full or the stream ends, and says how much it has written.
    pub fn fill(&mut self, output: &mut [u8]) -> io::Result<usize> {
        Ok(self.inflate(output, zlib::Z_NO_FLUSH)?.0)
    }

    fn inflate(&mut self, output: &mut [u8], flush: c_int) -> io::Result<(usize, c_int)> {
        let (stream, input) = (&mut *self.stream, &self.input[self.consumed..]);
        let [available, room] = [input.len(), output.len()].map(|size| size.min(u32::MAX as usize));
        (stream.next_in, stream.avail_in) = (input.as_ptr(), available as _);
        (stream.next_out, stream.avail_out) = (output.as_mut_ptr(), room as _);
        // SAFETY: the stream has been initialised, and points to two slices that outlive the call.
        let code = check(unsafe { zlib::inflate(stream, flush) })?;
        self.consumed += available - stream.avail_in as usize;
        Ok((room - stream.avail_out as usize, code))
    }
}

impl Drop for Inflater<'_> {
    fn drop(&mut self) {
        // SAFETY: the stream has been initialised, and is not used again.
        unsafe { zlib::inflateEnd(&mut *self.stream) };
    }
}

/// A call that makes no progress is an error too, so no loop over these calls is endless.
fn check(code: c_int) -> io::Result<c_int> {
    match code {
        zlib::Z_OK | zlib::Z_STREAM_END => Ok(code),
        _ => Err(io::Error::other(format!("zlib's error {code}"))),
    }
}

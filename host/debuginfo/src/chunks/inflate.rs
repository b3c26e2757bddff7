//! Finding a stream's restart points in one pass, and inflating from one of them.

use super::index::{Chunk, Index, Stream, UNIT_START_SIZE, Windows};
use super::zlib::{Inflater, Stop};
use crate::compression::{crc32, decompress_zstd};
use crate::mapped;
use gimli::Reader;
use std::io;
use std::ops::Range;

/// How far back deflate can refer.
const WINDOW_SIZE: usize = 32 << 10;
/// A chunk ends with the first block that makes it this long. The windows of `.debug_info` then take
/// 6% of its size on disk.
const MIN_CHUNK_SIZE: usize = 256 << 10;
const WINDOW_ZSTD_LEVEL: i32 = 1;
/// The first block follows zlib's header of two bytes.
const FIRST_BIT: u64 = 16;

/// Fails if the stream is damaged, or its output is not of the stated size.
pub fn index(stream: &Stream) -> io::Result<Index> {
    let mut inflater = Inflater::new(&stream.bytes)?;
    let mut compressor = zstd::bulk::Compressor::new(WINDOW_ZSTD_LEVEL)?;
    let (mut chunks, mut windows, mut checksum) = (Vec::new(), Vec::new(), 0);
    let mut units = UnitStarts::default();
    // It holds a chunk after its window.
    let mut buffer = vec![0; 2 * MIN_CHUNK_SIZE];
    let (mut offset, mut bit) = (0, FIRST_BIT);
    let mut hashed = 0;
    loop {
        let max_size = (stream.inflated_size - offset) as usize;
        let (size, next_bit) = next_chunk(&mut inflater, &mut buffer, max_size)?;
        let bits = bit..next_bit.unwrap_or(stream.bytes.len() as u64 * 8);
        let input = &stream.bytes[hashed..(bits.end / 8) as usize];
        checksum = zlib_rs::crc32::crc32(checksum, input);
        hashed += input.len();
        mapped::release_pages_of(input);

        let (window, output) = buffer[..WINDOW_SIZE + size].split_at(WINDOW_SIZE);
        let range = offset..offset + size as u32;
        (offset, bit) = (range.end, bits.end);
        if size > 0 {
            let start = windows.len() as u32;
            windows.extend(compressor.compress(window)?);
            let window = start..windows.len() as u32;
            chunks.push(Chunk { range, bits, window, checksum: crc32(output) });
        }
        if let Some(endian) = stream.units {
            units.collect(&buffer[..WINDOW_SIZE + size], offset, endian);
        }
        if next_bit.is_none() {
            break;
        }
        buffer.copy_within(size..size + WINDOW_SIZE, 0);
    }
    if offset != stream.inflated_size {
        return Err(io::Error::other("it is shorter than stated"));
    }
    Ok(Index { chunks, unit_starts: units.found, checksum, windows: Windows::InMemory(windows) })
}

/// Inflates a chunk into `buffer`, after the window. Gives its size, and the bit at which the next starts.
fn next_chunk(
    inflater: &mut Inflater<'_>,
    buffer: &mut Vec<u8>,
    max_size: usize,
) -> io::Result<(usize, Option<u64>)> {
    let mut size = 0;
    loop {
        if buffer.len() == WINDOW_SIZE + size {
            buffer.try_reserve(MIN_CHUNK_SIZE)?;
            buffer.resize(buffer.len() + MIN_CHUNK_SIZE, 0);
        }
        let (written, stop) = inflater.inflate_block(&mut buffer[WINDOW_SIZE + size..])?;
        size += written;
        match stop {
            _ if size > max_size => return Err(io::Error::other("it is longer than stated")),
            Stop::End => return Ok((size, None)),
            Stop::BeforeBlock(bit) if size >= MIN_CHUNK_SIZE => return Ok((size, Some(bit))),
            _ => {}
        }
    }
}

#[derive(Default)]
struct UnitStarts {
    found: Vec<(u32, [u8; UNIT_START_SIZE])>,
    /// The offset of the next unit.
    next: u64,
}

impl UnitStarts {
    /// `output` ends at the offset `end`. It starts with the end of the last call's.
    fn collect(&mut self, output: &[u8], end: u32, endian: gimli::RunTimeEndian) {
        while let Some(distance) = u64::from(end).checked_sub(self.next)
            && let Some(start) = output[output.len() - distance as usize..].first_chunk()
        {
            // Tiny units would otherwise take more room here than in the section.
            let offset = self.next as u32;
            if self.found.last().is_none_or(|(last, _)| offset - last >= UNIT_START_SIZE as u32) {
                self.found.push((offset, *start));
            }
            self.next = match gimli::EndianSlice::new(start, endian).read_initial_length() {
                Ok((length, format)) => (self.next + u64::from(format.initial_length_size()))
                    .saturating_add(length as u64),
                Err(_) => u64::MAX,
            };
        }
    }
}

/// Fails unless the bytes are those that the index was made from.
pub fn chunk(stream: &Stream, windows: &Windows, chunk: &Chunk) -> io::Result<Vec<u8>> {
    let mut window = [0; WINDOW_SIZE];
    decompress_zstd(&windows.read(chunk.window.clone())?, &mut window)?;
    let mut output = vec![0; chunk.range.len()];
    let written = Inflater::restart(&stream.bytes, chunk.bits.start, &window)?.fill(&mut output)?;
    let Range { start, end } = chunk.bits;
    let input = stream.bytes.get((start / 8) as usize..(end / 8) as usize);
    mapped::release_pages_of(input.unwrap_or_default());
    if written != output.len() || crc32(&output) != chunk.checksum {
        return Err(io::Error::other("its checksum is wrong"));
    }
    Ok(output)
}

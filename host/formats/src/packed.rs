//! Compressed files: tarballs, cores, kernel modules and `.gnu_debugdata`.

use bytes::{Buf, Bytes};
use std::io::{self, Read};

/// Binaries shrink by ten times or so, and stack dumps by some hundreds. More than this is a bomb.
const MAX_RATIO: u64 = 2_000;
const UNCHECKED_SIZE: u64 = 64 << 20;
/// What is unpacked into memory, and the window that a decoder may ask for.
const MAX_SIZE_IN_MEMORY: u64 = 256 << 20;

/// The most that so many packed bytes are believed to hold.
pub fn size_limit(packed_size: usize) -> u64 {
    UNCHECKED_SIZE + packed_size as u64 * MAX_RATIO
}

/// The same as [`decoder`], but it ends at the limit.
pub fn reader(bytes: Bytes) -> io::Result<impl Read> {
    let limit = size_limit(bytes.len());
    Ok(decoder(bytes)?.take(limit))
}

/// What bzip2, gzip, lz4, xz or zstd has packed, or else the bytes as they are.
pub fn decoder(bytes: Bytes) -> io::Result<Box<dyn Read>> {
    let input = bytes.clone().reader();
    Ok(match bytes[..] {
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [0x04, 0x22, 0x4d, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        [0xfd, b'7', b'z', ..] => {
            let memory_kib = (MAX_SIZE_IN_MEMORY >> 10) as u32;
            Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, memory_kib))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(input)?),
        _ => Box::new(input),
    })
}

pub fn unpack(bytes: Bytes) -> io::Result<Bytes> {
    let (limit, mut unpacked) = (size_limit(bytes.len()).min(MAX_SIZE_IN_MEMORY), Vec::new());
    if decoder(bytes)?.take(limit).read_to_end(&mut unpacked)? as u64 == limit {
        return Err(io::Error::other(format!("it unpacks to more than {} MiB", limit >> 20)));
    }
    Ok(unpacked.into())
}

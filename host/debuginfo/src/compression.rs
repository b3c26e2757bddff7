//! The compression of ELF sections, and the checksum of a debug file.
//!
//! With the feature `c-decompressors`, libdeflate and libzstd do the work. Without it the crate
//! needs no C compiler and ten crates fewer, but reads zlib more slowly and zstd not at all.

use object::elf;
use std::io;

/// Debug sections shrink by ten times or so, and zlib cannot do better than this.
const MAX_COMPRESSION_RATIO: u64 = 1100;

/// The checksum that `.gnu_debuglink` states.
pub fn crc32(bytes: &[u8]) -> u32 {
    zlib_rs::crc32::crc32(0, bytes)
}

/// The whole of a section, if it has the `size` that its header states.
pub fn decompress_section(
    input: &[u8],
    format: elf::CompressionType,
    size: u64,
) -> Option<Vec<u8>> {
    if size > input.len() as u64 * MAX_COMPRESSION_RATIO {
        return None;
    }
    let size = usize::try_from(size).ok()?;
    // Asking for zeroed memory cannot fail gracefully, so first see that there is enough.
    Vec::<u8>::new().try_reserve_exact(size).ok()?;
    let mut output = vec![0; size];
    let written = match format {
        elf::ELFCOMPRESS_ZLIB => decompress_zlib(input, &mut output).ok()?,
        elf::ELFCOMPRESS_ZSTD => decompress_zstd(input, &mut output).ok()?,
        _ => return None,
    };
    (written == size).then_some(output)
}

/// Returns how much of `output` was filled. libdeflate is twice as fast as a streaming decoder, and
/// on a small recording this is most of the run.
#[cfg(feature = "c-decompressors")]
pub fn decompress_zlib(input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    libdeflater::Decompressor::new().zlib_decompress(input, output).map_err(io::Error::other)
}

/// Returns how much of `output` was filled.
#[cfg(not(feature = "c-decompressors"))]
pub fn decompress_zlib(input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    match zlib_rs::decompress_slice(output, input, zlib_rs::InflateConfig::default()) {
        (filled, zlib_rs::ReturnCode::Ok) => Ok(filled.len()),
        (_, code) => Err(io::Error::other(format!("zlib: {code:?}"))),
    }
}

/// Returns how much of `output` was filled.
#[cfg(feature = "c-decompressors")]
pub fn decompress_zstd(input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    zstd::bulk::decompress_to_buffer(input, output)
}

#[cfg(not(feature = "c-decompressors"))]
pub fn decompress_zstd(_input: &[u8], _output: &mut [u8]) -> io::Result<usize> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "zstd needs the feature `c-decompressors`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_that_of_zlib() {
        assert_eq!(crc32(b"123456789"), 0xcbf4_3926);
    }

    #[test]
    fn zlib_is_read_unless_it_is_cut_short_or_does_not_fit() {
        let packed = [0x78, 0x9c, 0x4b, 0x4c, 0x4a, 0x06, 0x00, 0x02, 0x4d, 0x01, 0x27];
        let mut output = [0; 3];
        assert_eq!(decompress_zlib(&packed, &mut output).unwrap(), 3);
        assert_eq!(&output, b"abc");
        assert!(decompress_zlib(&packed[..5], &mut output).is_err());
        assert!(decompress_zlib(&packed, &mut output[..2]).is_err());
    }
}

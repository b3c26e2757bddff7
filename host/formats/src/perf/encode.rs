//! Making records and their fields.

use super::record::HEADER_SIZE;

/// The byte order of a recording that is being written.
#[derive(Clone, Copy)]
pub struct ByteOrder {
    pub big_endian: bool,
}

impl ByteOrder {
    #[inline]
    pub fn u64(self, value: u64) -> [u8; 8] {
        if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() }
    }

    pub fn u32(self, value: u32) -> [u8; 4] {
        if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() }
    }

    pub fn words(self, words: impl IntoIterator<Item = u64>) -> Vec<u8> {
        words.into_iter().flat_map(|word| self.u64(word)).collect()
    }

    /// Converts between an attr's word of flags and flags that count from bit 0. Big-endian
    /// compilers fill a bit field from its top.
    pub fn flags(self, flags: u64) -> u64 {
        if self.big_endian { flags.reverse_bits() } else { flags }
    }

    #[inline]
    pub fn record_header(self, kind: u32, misc: u16, size: u16) -> [u8; 8] {
        let (kind, misc, size) = (u64::from(kind), u64::from(misc), u64::from(size));
        self.u64(if self.big_endian {
            kind << 32 | misc << 16 | size
        } else {
            size << 48 | misc << 32 | kind
        })
    }

    /// A record, padded to a multiple of 8 bytes. `None` if it would be too large.
    pub fn record(self, kind: u32, misc: u16, parts: &[&[u8]]) -> Option<Vec<u8>> {
        let body = parts.concat();
        let size = (HEADER_SIZE + body.len()).next_multiple_of(8);
        let mut bytes =
            [&self.record_header(kind, misc, size.try_into().ok()?), &body[..]].concat();
        bytes.resize(size, 0);
        Some(bytes)
    }

    /// A string in a feature, after its size.
    pub fn string(self, text: &[u8]) -> Vec<u8> {
        let padded = padded_name(text);
        [&self.u32(padded.len() as u32), &padded[..]].concat()
    }
}

/// A name with at least one NUL after it, in a multiple of 8 bytes.
pub fn padded_name(name: &[u8]) -> Vec<u8> {
    let mut bytes = name.to_vec();
    bytes.resize((name.len() + 1).next_multiple_of(8), 0);
    bytes
}

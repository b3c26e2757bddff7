//! Bytes in the recording machine's order.

/// A buffer that integers are appended to, for the body of a record or a feature.
#[derive(Clone, Debug, Default)]
pub struct Bytes {
    pub big_endian: bool,
    pub bytes: Vec<u8>,
}

impl Bytes {
    pub fn new(big_endian: bool) -> Self {
        Self { big_endian, bytes: Vec::new() }
    }

    /// The low `size` bytes of `value`.
    pub fn uint(&mut self, value: u64, size: usize) -> &mut Self {
        if self.big_endian {
            self.raw(&value.to_be_bytes()[8 - size..])
        } else {
            self.raw(&value.to_le_bytes()[..size])
        }
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.uint(value.into(), 2)
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.uint(value.into(), 4)
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.uint(value, 8)
    }

    pub fn u64s(&mut self, values: &[u64]) -> &mut Self {
        values.iter().fold(self, |bytes, &value| bytes.u64(value))
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// `bytes`, then zeros up to `size`.
    pub fn padded(&mut self, bytes: &[u8], size: usize) -> &mut Self {
        self.raw(bytes).raw(&vec![0; size - bytes.len()])
    }

    /// A name in a record: ended by a zero and padded to 8 bytes.
    pub fn name(&mut self, name: &[u8]) -> &mut Self {
        self.padded(name, (name.len() + 1).next_multiple_of(8))
    }

    /// A string in a feature: its padded length, then its bytes.
    pub fn string(&mut self, text: &str) -> &mut Self {
        let size = (text.len() + 1).next_multiple_of(64);
        self.u32(size as u32).padded(text.as_bytes(), size)
    }

    /// A record: its header, then `body`.
    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        let size = u16::try_from(8 + body.len()).expect("a record is smaller than 64 KiB");
        self.u32(kind).u16(misc).u16(size).raw(body)
    }
}

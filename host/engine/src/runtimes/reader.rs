//! Reading a runtime's structures out of a process, in the byte order and word size of its ABI.

use xunwind_plugin_api::read_uint;

/// The largest array or text that is read. A damaged size would otherwise take all our memory.
const MAX_SIZE: u64 = 4 << 20;
const MAX_C_STRING_SIZE: usize = 256;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// Fills the buffer from an address. False if some of those bytes are not at hand.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> bool,
    pub big_endian: bool,
    pub word_size: u8,
}

impl Reader<'_> {
    /// The unsigned integer of `size` bytes that lies `offset` bytes past `base`.
    pub fn uint(&self, base: u64, offset: u64, size: u8) -> Option<u64> {
        let mut buffer = [0; 8];
        let bytes = self.fill(base.wrapping_add(offset), buffer.get_mut(..size.into())?)?;
        self.uint_in(bytes, 0, size)
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.uint(base, offset, self.word_size)
    }

    /// `None` also for a null pointer.
    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&pointer| pointer != 0)
    }

    pub fn fill<'b>(&self, address: u64, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        (self.read)(address, buffer).then_some(buffer)
    }

    pub fn bytes(&self, base: u64, offset: u64, size: u64) -> Option<Vec<u8>> {
        if size > MAX_SIZE {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        (self.read)(base.wrapping_add(offset), &mut bytes).then_some(bytes)
    }

    pub fn c_string(&self, address: u64) -> Option<Vec<u8>> {
        // An aligned block never reaches into another page, which might not be there.
        const BLOCK_SIZE: u64 = 64;
        let mut text = Vec::new();
        while text.len() < MAX_C_STRING_SIZE {
            let next = address.wrapping_add(text.len() as u64);
            let block = self.bytes(next, 0, BLOCK_SIZE - next % BLOCK_SIZE);
            let block = block.or_else(|| self.bytes(next, 0, 1))?;
            if let Some(end) = memchr::memchr(0, &block) {
                text.extend(&block[..end]);
                return Some(text);
            }
            text.extend(block);
        }
        None
    }

    /// An integer in bytes that have been read.
    pub fn uint_in(&self, bytes: &[u8], offset: u64, size: u8) -> Option<u64> {
        read_uint(bytes.get(usize::try_from(offset).ok()?..)?, size.into(), self.big_endian)
    }

    pub fn word_in(&self, bytes: &[u8], offset: u64) -> Option<u64> {
        self.uint_in(bytes, offset, self.word_size)
    }
}

/// The signed value of an integer of `size` bytes, from 1 to 8.
pub fn signed(value: u64, size: u8) -> i64 {
    let unused_bits = 64 - 8 * u32::from(size.clamp(1, 8));
    (value << unused_bits) as i64 >> unused_bits
}

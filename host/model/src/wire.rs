//! Reading integers and strings from untrusted bytes, in either byte order.

/// A position in a byte slice. Every read gives `None` past the end.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub big_endian: bool,
}

macro_rules! read_integer {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Option<$name> {
            let (bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(if self.big_endian { $name::from_be_bytes(*bytes) } else { $name::from_le_bytes(*bytes) })
        }
    )*};
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(rest: &'a [u8], big_endian: bool) -> Self {
        Self { rest, big_endian }
    }

    /// A cursor at `offset` from this one; empty if that is past the end.
    #[inline]
    pub fn at(self, offset: usize) -> Self {
        Self { rest: self.rest.get(offset..).unwrap_or_default(), ..self }
    }

    read_integer!(u8, u16, u32, u64);

    #[inline]
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        let (bytes, rest) = self.rest.split_at_checked(usize::try_from(count).ok()?)?;
        self.rest = rest;
        Some(bytes)
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        let words = self.bytes(count.checked_mul(8)?)?.as_chunks().0;
        Some(Words { words, big_endian: self.big_endian })
    }

    /// An unsigned integer of at most 8 bytes.
    pub fn uint(&mut self, size: u8) -> Option<u64> {
        xunwind_plugin_api::read_uint(self.bytes(size.into())?, size.into(), self.big_endian)
    }

    pub fn uleb(&mut self) -> Option<u64> {
        self.with_gimli(gimli::leb128::read::unsigned)
    }

    pub fn sleb(&mut self) -> Option<i64> {
        self.with_gimli(gimli::leb128::read::signed)
    }

    fn with_gimli<T>(
        &mut self,
        read: impl FnOnce(&mut gimli::EndianSlice<'a, gimli::LittleEndian>) -> gimli::Result<T>,
    ) -> Option<T> {
        let mut reader = gimli::EndianSlice::new(self.rest, gimli::LittleEndian);
        let value = read(&mut reader).ok()?;
        self.rest = reader.slice();
        Some(value)
    }

    /// The bytes up to a NUL, which is consumed, or else up to the end.
    pub fn c_string(&mut self) -> &'a [u8] {
        let text = until_nul(self.rest);
        *self = self.at(text.len() + 1);
        text
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

pub fn gimli_endian(big_endian: bool) -> gimli::RunTimeEndian {
    if big_endian { gimli::RunTimeEndian::Big } else { gimli::RunTimeEndian::Little }
}

/// An array of u64, read in place.
#[derive(Clone, Copy, Default)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    big_endian: bool,
}

impl<'a> Words<'a> {
    /// Words that are in this machine's byte order already.
    #[inline]
    pub fn native(words: &'a [u64]) -> Self {
        let words = object::pod::bytes_of_slice(words).as_chunks().0;
        Self { words, big_endian: cfg!(target_endian = "big") }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.words.get(index).map(|word| self.decode(*word))
    }

    pub fn iter(self) -> impl Iterator<Item = u64> + Clone + 'a {
        self.words.iter().map(move |word| self.decode(*word))
    }

    #[inline]
    fn decode(&self, word: [u8; 8]) -> u64 {
        if self.big_endian { u64::from_be_bytes(word) } else { u64::from_le_bytes(word) }
    }
}

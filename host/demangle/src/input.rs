//! Reading a mangled name from left to right.

/// What is left of the name. A failed read consumes nothing, except for the digits of a number.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a str);

impl<'a> Input<'a> {
    /// The byte that far ahead, or 0 past the end.
    #[inline]
    pub fn peek(&self, distance: usize) -> u8 {
        self.0.as_bytes().get(distance).copied().unwrap_or(0)
    }

    /// Consumes `prefix` if it comes next.
    #[inline]
    pub fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.0.strip_prefix(prefix) else { return false };
        self.0 = rest;
        true
    }

    /// Consumes the first code in `table` that comes next, and gives its meaning.
    pub fn one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let first = self.peek(0);
        for &(code, meaning) in table {
            // Comparing one byte first is faster, and rules out most codes.
            if code.as_bytes()[0] == first && self.eat(code) {
                return Some(meaning);
            }
        }
        None
    }

    /// Whether one of the codes in `table` comes next.
    pub fn is_at_one_of<T: Copy>(&self, table: &[(&str, T)]) -> bool {
        let mut ahead = *self;
        ahead.one_of(table).is_some()
    }

    /// Consumes the next `size` bytes.
    pub fn take(&mut self, size: usize) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at_checked(size)?;
        self.0 = rest;
        Some(taken)
    }

    /// `accepts` must accept ASCII only.
    pub fn take_while(&mut self, accepts: impl Fn(&u8) -> bool) -> &'a str {
        self.take(self.0.bytes().take_while(accepts).count()).unwrap_or_default()
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(u8::is_ascii_digit)
    }

    pub fn number(&mut self) -> Option<usize> {
        self.digits().parse().ok()
    }

    /// A length, and then that many bytes.
    pub fn identifier(&mut self) -> Option<&'a str> {
        let size = self.number().filter(|&size| size > 0)?;
        self.take(size)
    }
}

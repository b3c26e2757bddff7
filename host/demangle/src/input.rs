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
        self.expect(prefix).is_some()
    }

    #[inline]
    pub fn expect(&mut self, prefix: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(prefix)?;
        Some(())
    }

    /// Consumes the first code in `table` that comes next, and gives its meaning.
    pub fn one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let first = self.peek(0);
        let mut candidates = table.iter().filter(|(code, _)| code.as_bytes()[0] == first);
        candidates.find(|(code, _)| self.eat(code)).map(|(_, meaning)| *meaning)
    }

    pub fn take(&mut self, size: usize) -> Option<&'a str> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(size)?;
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

//! Protocol Buffers' wire format, for the one message that simpleperf writes.
//!
//! A crate for it would bring a code generator into the build of every user of the library.

use xunwind_model::wire::Cursor;

#[derive(Debug, PartialEq)]
pub enum Value<'a> {
    Varint(u64),
    /// A string, a nested message, or a number of fixed size.
    Bytes(&'a [u8]),
}

/// Each field's number and value. `None` stands for a malformed field, after which none can be trusted.
pub fn fields(message: &[u8]) -> impl Iterator<Item = Option<(u64, Value<'_>)>> {
    let mut rest = Cursor::new(message, false);
    std::iter::from_fn(move || {
        if rest.rest.is_empty() {
            return None;
        }
        let field = read_field(&mut rest);
        if field.is_none() {
            rest.rest = &[];
        }
        Some(field)
    })
}

fn read_field<'a>(rest: &mut Cursor<'a>) -> Option<(u64, Value<'a>)> {
    let key = rest.uleb()?;
    let size = match key & 7 {
        0 => return Some((key >> 3, Value::Varint(rest.uleb()?))),
        1 => 8,
        2 => rest.uleb()?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, Value::Bytes(rest.bytes(size)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_read_up_to_a_malformed_one() {
        let found: Vec<_> = fields(b"\x08\x96\x01\x12\x02hi\x1dabcd\x22\x7fshort").collect();
        let whole = [(1, Value::Varint(150)), (2, Value::Bytes(b"hi")), (3, Value::Bytes(b"abcd"))];
        assert_eq!(found, Vec::from_iter(whole.map(Some).into_iter().chain([None])));
    }
}

//! Writing JSON tables column by column, without holding them in memory.

use serde::Serialize;
use std::io::{self, Write};
use std::iter::repeat_n;

/// A JSON object that is being written. In a table, each array is a column of `length` rows.
pub struct Object<'a, W> {
    pub out: &'a mut W,
    is_empty: bool,
    length: usize,
}

impl<'a, W: Write> Object<'a, W> {
    pub fn open(out: &'a mut W) -> io::Result<Self> {
        out.write_all(b"{")?;
        Ok(Self { out, is_empty: true, length: 0 })
    }

    fn key(&mut self, key: &str) -> io::Result<()> {
        let separator = if self.is_empty { "" } else { "," };
        self.is_empty = false;
        write!(self.out, "{separator}\"{key}\":")
    }

    pub fn field(&mut self, key: &str, value: impl Serialize) -> io::Result<&mut Self> {
        self.key(key)?;
        serde_json::to_writer(&mut *self.out, &value)?;
        Ok(self)
    }

    pub fn table(&mut self, key: &str, length: usize) -> io::Result<Object<'_, W>> {
        self.key(key)?;
        let mut table = Object { length, ..Object::open(&mut *self.out)? };
        table.field("length", length)?;
        Ok(table)
    }

    pub fn column(
        &mut self,
        key: &str,
        values: impl Iterator<Item: Serialize>,
    ) -> io::Result<&mut Self> {
        self.key(key)?;
        serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut *self.out), values)?;
        Ok(self)
    }

    /// Writes columns in which every row has `value`.
    pub fn constant(
        &mut self,
        keys: &[&str],
        value: impl Serialize + Copy,
    ) -> io::Result<&mut Self> {
        for key in keys {
            self.column(key, repeat_n(value, self.length))?;
        }
        Ok(self)
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.out.write_all(b"}")
    }
}

//! Go's table of functions, lines, inlined calls and frame sizes, which survives stripping.
//!
//! The layouts are those of Go 1.18 and later, in the target's byte order.

mod find;

use crate::function::plain_function;
use bytes::Bytes;
use xunwind_model::wire::Cursor;
use xunwind_plugin_api::Function;

/// Go inlines a dozen deep or so.
const MAX_INLINE_DEPTH: usize = 256;
/// Among a function's pc-value tables, the one that gives an index into its inline tree.
const PCDATA_INLINE_INDEX: usize = 2;
/// Among a function's data, its inline tree.
const FUNCDATA_INLINE_TREE: usize = 3;
const FLAG_SP_WRITE: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Go118,
    Go120,
}

/// The fields of a function's record that all versions share, by their order.
#[derive(Clone, Copy)]
enum Field {
    Name = 1,
    FrameSizes = 4,
    Files,
    Lines,
    PcdataCount,
    FirstFileOfUnit,
}

pub struct Pclntab {
    version: Version,
    big_endian: bool,
    /// The unit of distances between instructions.
    quantum: u8,
    /// The address that functions' offsets count from.
    text: u64,
    count: usize,
    names: Bytes,
    units: Bytes,
    files: Bytes,
    pc_values: Bytes,
    /// Each function's offset and that of its record, and then the records.
    functions: Bytes,
    /// What the offsets of functions' data count from.
    funcdata: Bytes,
}

pub struct GoFunction<'a> {
    table: &'a Pclntab,
    pub start: u64,
    pub end: u64,
    record: Cursor<'a>,
}

/// A function that is running at an address.
pub struct GoScope<'a> {
    pub name: &'a [u8],
    /// The address whose line it is at.
    pub address: u64,
}

impl Pclntab {
    fn cursor<'a>(&self, bytes: &'a [u8], offset: usize) -> Cursor<'a> {
        Cursor::new(bytes, self.big_endian).at(offset)
    }

    /// The index just past the last function gives that function's end.
    fn start_of(&self, index: usize) -> Option<u64> {
        Some(self.text.wrapping_add(self.cursor(&self.functions, 8 * index).u32()?.into()))
    }

    /// `None` also for C code that Go's linker took in, about which it knows little.
    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let offset = self.cursor(&self.functions, 8 * index + 4).u32()?;
        let record = self.cursor(&self.functions, offset as usize);
        let (start, end) = (self.start_of(index)?, self.start_of(index + 1)?);
        let function = GoFunction { table: self, start, end, record };
        (function.field(Field::FrameSizes)? != 0).then_some(function)
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let entries = self.functions.as_chunks::<8>().0.get(..self.count)?;
        let after = entries.partition_point(|entry| self.cursor(entry, 0).u32() <= Some(offset));
        self.function(after.checked_sub(1)?).filter(|function| address < function.end)
    }

    fn name(&self, offset: u32) -> &[u8] {
        self.cursor(&self.names, offset as usize).c_string()
    }
}

impl<'a> GoFunction<'a> {
    fn field(&self, field: Field) -> Option<u32> {
        self.record.at(4 * field as usize).u32()
    }

    /// The end of its record: a byte each for its id, its flags, padding and its count of data, and
    /// then the offsets of its tables.
    fn trailer(&self) -> Cursor<'a> {
        self.record.at(if self.table.version == Version::Go118 { 36 } else { 40 })
    }

    /// Whether it sets the stack pointer in a way that its frame sizes do not describe.
    pub fn writes_sp(&self) -> bool {
        self.trailer().at(1).u8().is_some_and(|flags| flags & FLAG_SP_WRITE != 0)
    }

    pub fn name(&self) -> &'a [u8] {
        self.field(Field::Name).map_or(&[], |offset| self.table.name(offset))
    }

    pub fn function(&self) -> Function<'a> {
        plain_function(self.start..self.end, self.name())
    }

    /// How far the stack pointer is below its value at the function's entry.
    pub fn frame_size(&self, address: u64) -> Option<u32> {
        self.value(self.field(Field::FrameSizes)?, address)
    }

    /// The file and the line of the innermost scope.
    pub fn line(&self, address: u64) -> Option<(&'a [u8], u32)> {
        let table = self.table;
        let in_unit = self.value(self.field(Field::Files)?, address)?;
        let index = self.field(Field::FirstFileOfUnit)?.checked_add(in_unit)?.checked_mul(4)?;
        let offset = table.cursor(&table.units, index as usize).u32()?;
        let file = table.cursor(&table.files, offset as usize).c_string();
        let line = self.value(self.field(Field::Lines)?, address)?;
        (!file.is_empty() && line != 0).then_some((file, line))
    }

    /// Innermost first. The last is the function itself.
    pub fn scopes(&self, mut address: u64) -> Vec<GoScope<'a>> {
        let mut scopes = Vec::new();
        while scopes.len() < MAX_INLINE_DEPTH
            && let Some(index) = self.pcdata(PCDATA_INLINE_INDEX, address)
            && let Some((name, call)) = self.inlined_call(index)
        {
            scopes.push(GoScope { name: self.table.name(name), address });
            address = call;
        }
        scopes.push(GoScope { name: self.name(), address });
        scopes
    }

    fn inline_tree(&self) -> Option<u32> {
        let funcdata_count = usize::from(self.trailer().at(3).u8()?);
        if funcdata_count <= FUNCDATA_INLINE_TREE {
            return None;
        }
        let funcdata = self.trailer().at(self.field(Field::PcdataCount)?.checked_mul(4)? as usize);
        funcdata.at(4 + 4 * FUNCDATA_INLINE_TREE).u32().filter(|&offset| offset != u32::MAX)
    }

    /// The offset of the callee's name, and an address that has the caller's line.
    fn inlined_call(&self, index: u32) -> Option<(u32, u64)> {
        let table = self.table;
        let (size, name_at) = if table.version == Version::Go118 { (20, 12) } else { (16, 4) };
        let offset = self.inline_tree()?.checked_add(index.checked_mul(size)?)?;
        let mut entry = table.cursor(&table.funcdata, offset as usize).at(name_at);
        let (name, call) = (entry.u32()?, self.start.checked_add(entry.u32()?.into())?);
        (call < self.end).then_some((name, call))
    }

    fn pcdata(&self, index: usize, address: u64) -> Option<u32> {
        if index >= self.field(Field::PcdataCount)? as usize {
            return None;
        }
        self.value(self.trailer().at(4 + 4 * index).u32()?, address)
    }

    /// Reads a table of pairs: a zigzag change of the value, and how far that value holds. Go
    /// writes a negative value where there is none, and an offset of 0 where there is no table.
    fn value(&self, offset: u32, address: u64) -> Option<u32> {
        if offset == 0 {
            return None;
        }
        let table = self.table;
        let mut pairs = table.cursor(&table.pc_values, offset as usize);
        let (mut value, mut end) = (-1i32, self.start);
        loop {
            let change = pairs.uleb()?;
            // A change of 0 ends the table, unless it is the first.
            if change == 0 && end != self.start {
                return None;
            }
            let change = change as u32;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(pairs.uleb()?.checked_mul(table.quantum.into())?)?;
            if address < end {
                return value.try_into().ok();
            }
        }
    }
}

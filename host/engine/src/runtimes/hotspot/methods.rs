//! Java methods: their names, their source files and their line tables.

use super::stream::Stream;
use super::tables::{Field, Tables};
use crate::description::language_frames::{LanguageFrame, SourcePosition};
use crate::runtimes::language::Process;
use crate::runtimes::reader::Reader;
use foldhash::HashMap;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::text::printable;

/// Past this many, the methods are read anew.
const MAX_KNOWN: usize = 64 << 10;
/// In a line table, this byte is followed by two integers. Any other holds both differences itself.
const LONG_ENTRY: u8 = 0xff;

/// Reads the names in classes.
#[derive(Clone, Copy)]
pub struct Symbols {
    length: Field,
    body: Field,
    pool_size: u64,
}

impl Symbols {
    pub fn new(tables: &Tables) -> Option<Self> {
        Some(Self {
            length: Field { size: 2, ..tables.field(&["Symbol::_length"])? },
            body: tables.field(&["Symbol::_body"])?,
            pool_size: tables.size_of("ConstantPool")?,
        })
    }

    fn text(&self, symbol: u64, memory: Reader<'_>) -> Option<String> {
        let bytes = memory.bytes(symbol, self.body.offset, self.length.at(symbol, memory)?)?;
        Some(printable(&bytes).into_owned()).filter(|text| !text.is_empty())
    }

    /// The entry of a constant pool with this index.
    pub fn in_pool(&self, pool: u64, index: u64, memory: Reader<'_>) -> Option<String> {
        let entry = self.pool_size + index * u64::from(memory.word_size);
        self.text(memory.pointer(pool, entry).filter(|_| index != 0)? & !1, memory)
    }
}

struct Layout {
    const_method: Field,
    constants: Field,
    flags: Field,
    has_lines: u64,
    code_size: Field,
    name_index: Field,
    const_method_size: u64,
    pool_holder: Field,
    class_name: Field,
    /// Up to JDK 14 it is in the class, and later in its constant pool.
    file_in_class: Option<Field>,
    file_in_pool: Option<Field>,
    symbols: Symbols,
    bias: u8,
}

pub struct Methods {
    layout: Layout,
    by_address: HashMap<u64, Method>,
}

pub struct Method {
    /// Its `ConstMethod`'s address, constant pool and name. An unloaded class's memory is used again.
    identity: [u64; 3],
    /// It was seen to have that identity at this time.
    checked_at: u64,
    /// Empty for a native method.
    pub bytecodes: Range<u64>,
    name: Arc<str>,
    file: Option<Arc<str>>,
    /// The first bytecode index of each line, in their order.
    lines: Vec<(u32, u32)>,
    frames: HashMap<Option<u32>, Arc<LanguageFrame>>,
}

impl Methods {
    pub fn new(tables: &Tables, bias: u8) -> Option<Self> {
        let has_lines =
            ["ConstMethod::_has_linenumber_table", "ConstMethodFlags::_misc_has_linenumber_table"];
        let layout = Layout {
            const_method: tables.field(&["Method::_constMethod"])?,
            constants: tables.field(&["ConstMethod::_constants"])?,
            flags: tables.field(&["ConstMethod::_flags", "ConstMethod::_flags._flags"])?,
            has_lines: tables.constant(&has_lines)? as u64,
            code_size: tables.field(&["ConstMethod::_code_size"])?,
            name_index: tables.field(&["ConstMethod::_name_index"])?,
            const_method_size: tables.size_of("ConstMethod")?,
            pool_holder: tables.field(&["ConstantPool::_pool_holder"])?,
            class_name: tables.field(&["Klass::_name"])?,
            file_in_class: tables.field(&["InstanceKlass::_source_file_name_index"]),
            file_in_pool: tables.field(&["ConstantPool::_source_file_name_index"]),
            symbols: Symbols::new(tables)?,
            bias,
        };
        Some(Self { layout, by_address: HashMap::default() })
    }

    /// The `Method` at an address, if one is there.
    pub fn at(&mut self, address: u64, process: &Process<'_>) -> Option<&mut Method> {
        let known = self.by_address.get(&address);
        if known.is_none_or(|method| method.checked_at < process.sample_time) {
            self.read_again(address, process);
        }
        self.by_address.get_mut(&address)
    }

    /// What was known stays if nothing can be read, as when the process has just ended.
    fn read_again(&mut self, address: u64, process: &Process<'_>) {
        let Some((identity, header)) = self.layout.identity(address, process.later) else { return };
        match self.by_address.get_mut(&address) {
            Some(method) if method.identity == identity => method.checked_at = process.later_time,
            _ => {
                if self.by_address.len() >= MAX_KNOWN {
                    self.by_address.clear();
                }
                self.by_address.remove(&address);
                let method = self.layout.method(identity, &header, process);
                self.by_address.extend(method.map(|method| (address, method)));
            }
        }
    }
}

impl Layout {
    /// Also gives the bytes of the `ConstMethod`.
    fn identity(&self, method: u64, memory: Reader<'_>) -> Option<([u64; 3], Vec<u8>)> {
        let address = self.const_method.at(method, memory)?;
        let header = memory.bytes(address, 0, self.const_method_size)?;
        let (pool, name) =
            (self.constants.of(&header, memory)?, self.name_index.of(&header, memory)?);
        Some(([address, pool, name], header))
    }

    fn method(&self, identity: [u64; 3], header: &[u8], process: &Process<'_>) -> Option<Method> {
        let (memory, [address, pool, name_index]) = (process.later, identity);
        let holder = self.pool_holder.at(pool, memory)?;
        let class = self.symbols.text(self.class_name.at(holder, memory)?, memory)?;
        let name = self.symbols.in_pool(pool, name_index, memory)?;
        let in_class = self.file_in_class.and_then(|field| field.at(holder, memory));
        let file_index = in_class.or_else(|| self.file_in_pool?.at(pool, memory));
        let file = file_index.and_then(|index| self.symbols.in_pool(pool, index, memory));
        // Sources lie in the folders of their packages.
        let folder = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];
        let start = address.checked_add(self.const_method_size)?;
        let bytecodes = start..start.checked_add(self.code_size.of(header, memory)?)?;
        let has_lines = self.flags.of(header, memory)? & self.has_lines != 0;
        Some(Method {
            identity,
            checked_at: process.later_time,
            // Java spells a hidden class with a slash before its address.
            name: format!("{}.{name}", class.replace('/', ".").replace("+0x", "/0x")).into(),
            file: file.map(|file| format!("{folder}{file}").into()),
            lines: if has_lines {
                self.lines(bytecodes.end, memory).unwrap_or_default()
            } else {
                Vec::new()
            },
            bytecodes,
            frames: HashMap::default(),
        })
    }

    /// The table follows the bytecodes, and only its end tells its size.
    fn lines(&self, address: u64, memory: Reader<'_>) -> Option<Vec<(u32, u32)>> {
        let sizes = [16, 128, 1 << 10, 8 << 10, 64 << 10, 512 << 10];
        let mut tables = sizes.into_iter().map_while(|size| memory.bytes(address, 0, size));
        tables.find_map(|table| parse_lines(Stream { rest: &table, bias: self.bias }))
    }
}

/// `None` if the table does not end in the stream.
fn parse_lines(mut stream: Stream<'_>) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut index, mut line) = (Vec::new(), 0u32, 0u32);
    loop {
        let (more_bytes, more_lines) = match stream.byte()? {
            0 => break,
            LONG_ENTRY => (stream.signed()?, stream.signed()?),
            byte => (i32::from(byte >> 3), i32::from(byte & 7)),
        };
        (index, line) =
            (index.wrapping_add_signed(more_bytes), line.wrapping_add_signed(more_lines));
        lines.push((index, line));
    }
    lines.sort_by_key(|(index, _)| *index);
    Some(lines)
}

impl Method {
    /// `index` is that of a bytecode, if it is known.
    pub fn position(&self, index: Option<u32>) -> SourcePosition {
        SourcePosition {
            function: self.name.clone(),
            file: self.file.clone(),
            line: self.line(index),
        }
    }

    fn line(&self, index: Option<u32>) -> Option<u32> {
        let index = index?;
        let before = self.lines.partition_point(|(start, _)| *start <= index);
        self.lines[..before].last().map(|(_, line)| *line).filter(|&line| line > 0)
    }

    /// A frame of this method alone.
    pub fn frame(&mut self, index: Option<u32>) -> Arc<LanguageFrame> {
        let line = self.line(index);
        if let Some(frame) = self.frames.get(&line) {
            return frame.clone();
        }
        let frame = LanguageFrame::new(vec![self.position(index)]);
        self.frames.insert(line, frame.clone());
        frame
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_table_has_short_and_long_entries() {
        let table = [LONG_ENTRY, 0, 40, 4 << 3 | 1, LONG_ENTRY, 10, 5, 0];
        let parse = |rest| parse_lines(Stream { rest, bias: 0 });
        assert_eq!(parse(&table), Some(vec![(0, 20), (4, 21), (9, 18)]));
        assert_eq!(parse(&table[..6]), None);
    }
}

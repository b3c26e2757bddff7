//! The tables of fields, types and constants that `libjvm.so` exports for its Serviceability Agent.

use crate::runtimes::language::{Library, NoReader};
use crate::runtimes::reader::{Reader, signed};
use foldhash::HashMap;

/// The largest table has about 1,300 entries.
const MAX_ENTRIES: u64 = 8192;
/// With this many, the search stops short of the library's own symbols, of which it has very many.
const EXPORTED_SYMBOLS: usize = 24;
const MAX_STRIDE: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// In its structure; for a static field, its address.
    pub offset: u64,
    /// That of a pointer if its type is not listed.
    pub size: u8,
}

impl Field {
    /// Its value in the structure at `base`.
    pub fn at(self, base: u64, memory: Reader<'_>) -> Option<u64> {
        memory.uint(base, self.offset, self.size)
    }

    /// The value of a static field.
    pub fn value(self, memory: Reader<'_>) -> Option<u64> {
        self.at(0, memory)
    }

    /// Its value in a structure that has been read.
    pub fn of(self, bytes: &[u8], memory: Reader<'_>) -> Option<u64> {
        memory.uint_in(bytes, self.offset, self.size)
    }

    pub fn signed_of(self, bytes: &[u8], memory: Reader<'_>) -> Option<i64> {
        Some(signed(self.of(bytes, memory)?, self.size))
    }
}

#[derive(Default)]
pub struct Tables {
    /// By `Type::_field`.
    fields: HashMap<String, Field>,
    sizes: HashMap<String, u64>,
    constants: HashMap<String, i64>,
}

impl Tables {
    pub fn read(library: &Library<'_>, memory: Reader<'_>) -> Result<Self, NoReader> {
        let exported = library.file.defined_symbols("gHotSpotVM").take(EXPORTED_SYMBOLS);
        let addresses =
            exported.map(|symbol| (symbol.name(), symbol.value.wrapping_add(library.bias)));
        let exports = Exports { addresses: addresses.collect(), memory };
        if exports.addresses.is_empty() {
            return Err(NoReader::Absent);
        }
        exports.tables().ok_or(NoReader::NotReady)
    }

    /// The first of these that exists. Fields are renamed and moved between releases.
    pub fn field(&self, names: &[&str]) -> Option<Field> {
        names.iter().find_map(|&name| self.fields.get(name).copied())
    }

    /// Whether one of the virtual machine's `-XX` flags exists and is set.
    pub fn is_flag_on(&self, name: &str, memory: Reader<'_>) -> bool {
        self.flag_address(name, memory)
            .and_then(|address| memory.uint(address, 0, 1))
            .is_some_and(|value| value != 0)
    }

    fn flag_address(&self, wanted: &str, memory: Reader<'_>) -> Option<u64> {
        let (name, address) = (self.field(&["JVMFlag::_name"])?, self.field(&["JVMFlag::_addr"])?);
        let size = self.size_of("JVMFlag").filter(|size| (1..MAX_STRIDE).contains(size))?;
        let count = self.field(&["JVMFlag::numFlags"])?.value(memory)?.min(MAX_ENTRIES);
        let flags =
            memory.bytes(self.field(&["JVMFlag::flags"])?.value(memory)?, 0, count * size)?;
        let name_of = |flag| memory.c_string(name.of(flag, memory)?);
        let mut flags = flags.chunks(size as usize);
        address.of(flags.find(|flag| name_of(flag).as_deref() == Some(wanted.as_bytes()))?, memory)
    }

    pub fn size_of(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied()
    }

    pub fn constant(&self, names: &[&str]) -> Option<i64> {
        names.iter().find_map(|&name| self.constants.get(name).copied())
    }
}

struct Exports<'a> {
    addresses: HashMap<&'a [u8], u64>,
    memory: Reader<'a>,
}

impl Exports<'_> {
    fn tables(&self) -> Option<Tables> {
        let memory = self.memory;
        let mut tables = Tables::default();
        let Tables { fields, sizes, constants } = &mut tables;
        let [name, size] = self.columns("Type", ["TypeName", "Size"])?;
        for (name, entry) in self.entries("Type", name)? {
            sizes.insert(name, memory.uint_in(&entry, size, 8)?);
        }

        let columns = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        let [owner, name, kind, is_static, offset, address] = self.columns("Struct", columns)?;
        for (owner, entry) in self.entries("Struct", owner)? {
            let kind = self.text(&entry, kind).unwrap_or_default();
            let kind = kind.trim_start_matches("const ").trim_start_matches("volatile ");
            let size = sizes.get(kind).copied().filter(|size| (1..=8).contains(size));
            let offset = match memory.uint_in(&entry, is_static, 4)? {
                0 => memory.uint_in(&entry, offset, 8)?,
                _ => memory.word_in(&entry, address)?,
            };
            let field = Field { offset, size: size.map_or(memory.word_size, |size| size as u8) };
            fields.insert(format!("{owner}::{}", self.text(&entry, name)?), field);
        }

        let [name, value] = self.columns("IntConstant", ["Name", "Value"])?;
        for (name, entry) in self.entries("IntConstant", name)? {
            constants.insert(name, signed(memory.uint_in(&entry, value, 4)?, 4));
        }
        Some(tables)
    }

    fn address(&self, name: &str) -> Option<u64> {
        self.addresses.get(format!("gHotSpotVM{name}").as_bytes()).copied()
    }

    /// The offsets of some columns in a table's entries.
    fn columns<const COUNT: usize>(
        &self,
        table: &str,
        names: [&str; COUNT],
    ) -> Option<[u64; COUNT]> {
        let offset =
            |name| self.memory.uint(self.address(&format!("{table}Entry{name}Offset"))?, 0, 8);
        names.into_iter().map(offset).collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// Each entry after its name, which is in the column `name`. An entry without one ends the table.
    fn entries(&self, table: &str, name: u64) -> Option<Vec<(String, Vec<u8>)>> {
        let memory = self.memory;
        let start = memory.pointer(self.address(&format!("{table}s"))?, 0)?;
        let stride = memory.uint(self.address(&format!("{table}EntryArrayStride"))?, 0, 8);
        let stride = stride.filter(|stride| (1..MAX_STRIDE).contains(stride))?;
        let mut entries = Vec::new();
        for index in 0..MAX_ENTRIES {
            let entry = memory.bytes(start, index * stride, stride)?;
            if memory.word_in(&entry, name)? == 0 {
                return (!entries.is_empty()).then_some(entries);
            }
            entries.push((self.text(&entry, name)?, entry));
        }
        None
    }

    fn text(&self, entry: &[u8], column: u64) -> Option<String> {
        let address = self.memory.word_in(entry, column).filter(|&address| address != 0)?;
        String::from_utf8(self.memory.c_string(address)?).ok()
    }
}

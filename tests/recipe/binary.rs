//! A compiled file, as the running program has it.

use anyhow::{Context, Result};
use object::{File, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use xunwind_tests::Mapping;

pub const PAGE: u64 = 4096;

pub struct Binary<'a> {
    pub elf: File<'a>,
    /// What is added to the file's addresses.
    pub bias: u64,
}

impl<'a> Binary<'a> {
    pub fn new(bytes: &'a [u8], bias: u64) -> Result<Self> {
        Ok(Self { elf: File::parse(bytes)?, bias })
    }

    /// Where the symbol's data or first instruction lies.
    pub fn address(&self, name: &str) -> Result<u64> {
        let symbol = self.elf.symbol_by_name(name).filter(|symbol| !symbol.is_undefined());
        Ok(self.code_address(symbol.with_context(|| format!("no symbol {name}"))?.address()))
    }

    /// Follows a function descriptor, and drops the Thumb bit.
    fn code_address(&self, value: u64) -> u64 {
        let descriptors = self.elf.section_by_name(".opd");
        let descriptor = descriptors.and_then(|opd| opd.data_range(value, 8).ok()??.first_chunk());
        let mode_bit = u64::from(self.elf.architecture() == object::Architecture::Arm);
        self.bias + descriptor.map_or(value & !mode_bit, |bytes| u64::from_be_bytes(*bytes))
    }

    pub fn function_starts(&self) -> impl Iterator<Item = u64> {
        let functions = self.elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        functions.map(|symbol| self.code_address(symbol.address()))
    }

    /// Its executable segments, as a kernel reports them.
    pub fn mappings(&self, path: &str) -> impl Iterator<Item = Mapping> {
        let executable = self.elf.segments().filter(|segment| segment.permissions().executable());
        executable.map(move |segment| {
            let slack = segment.address() % PAGE;
            let (offset, size) = segment.file_range();
            let start = self.bias + segment.address() - slack;
            Mapping {
                file_offset: offset - slack,
                build_id: self.elf.build_id().ok().flatten().unwrap_or_default().to_vec(),
                ..Mapping::code(0, start, (slack + size).next_multiple_of(PAGE), path)
            }
        })
    }
}

//! A compiled file, as the running program has it.

use anyhow::{Context, Result};
use object::{File, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use std::ops::Range;
use xunwind_tests::Mapping;
use xunwind_tests::perf_data::Bytes;

pub const PAGE: u64 = 4096;
/// The stack of a widened program, where its 32-bit pointers reach.
pub const LOW_STACK: Range<u64> = 0x7f00_0000..0x7f02_0000;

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
        let descriptor =
            descriptors.and_then(|opd| opd.data_range(value, 8).ok().flatten()?.first_chunk());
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

/// A static 32-bit program behind a page of 64-bit headers, which also map [`LOW_STACK`].
pub fn widen(narrow: &[u8]) -> Result<Vec<u8>> {
    const EXECUTABLE: u16 = 2;
    let elf = File::parse(narrow)?;
    let mut segments = vec![[0, LOW_STACK.start, 0, LOW_STACK.end - LOW_STACK.start]];
    segments.extend(elf.segments().map(|segment| {
        let (offset, file_size) = segment.file_range();
        [PAGE + offset, segment.address(), file_size, segment.size()]
    }));
    let mut out = Bytes::new(!elf.is_little_endian());
    out.raw(b"\x7fELF\x02").raw(&narrow[5..16]).u16(EXECUTABLE).raw(&narrow[18..24]);
    out.u64s(&[elf.entry(), 64, 0]).u32(0).u16(64).u16(56).u16(segments.len() as u16);
    out.raw(&[0; 6]);
    for [offset, address, file_size, size] in segments {
        // Loadable, with every permission.
        out.u32(1).u32(7).u64s(&[offset, address, address, file_size, size, PAGE]);
    }
    out.bytes.resize(PAGE as usize, 0);
    Ok([&out.bytes, narrow].concat())
}

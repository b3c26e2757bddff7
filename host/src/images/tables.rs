//! An ELF file's symbol, relocation and dynamic tables, whatever its class.

use super::elf::{ElfFile, Section};
use crate::wire::until_nul;
use object::read::elf::{FileHeader, Rela, Sym};
use object::{Endianness, elf};
use xunwind_plugin_api::Relocation;

type Elf32 = elf::FileHeader32<Endianness>;
type Elf64 = elf::FileHeader64<Endianness>;

#[derive(Clone, Copy)]
pub struct ElfSymbol<'a> {
    pub value: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    pub other: u8,
    /// The index of its section; 0 if it is undefined.
    pub section: usize,
    /// Its name and all that follows it in the string table.
    name_onwards: &'a [u8],
}

impl<'a> ElfSymbol<'a> {
    pub fn name(&self) -> &'a [u8] {
        until_nul(self.name_onwards)
    }

    pub fn name_starts_with(&self, prefix: &str) -> bool {
        self.name_onwards.starts_with(prefix.as_bytes())
    }
}

/// `.symtab` or `.dynsym`.
#[derive(Clone, Copy)]
pub struct Symbols<'a> {
    file: &'a ElfFile,
    entries: &'a [u8],
    strings: &'a [u8],
}

impl<'a> Symbols<'a> {
    #[inline]
    pub fn get(&self, index: usize) -> Option<ElfSymbol<'a>> {
        if self.file.is_64 { self.read::<Elf64>(index) } else { self.read::<Elf32>(index) }
    }

    pub fn iter(self) -> impl Iterator<Item = ElfSymbol<'a>> {
        (0..).map_while(move |index| self.get(index))
    }

    #[inline]
    fn read<Elf: FileHeader<Endian = Endianness>>(&self, index: usize) -> Option<ElfSymbol<'a>> {
        let entry = self.entries.get(index.checked_mul(size_of::<Elf::Sym>())?..)?;
        let (symbol, _) = object::from_bytes::<Elf::Sym>(entry).ok()?;
        let endian = self.file.endian();
        Some(ElfSymbol {
            value: symbol.st_value(endian).into(),
            size: symbol.st_size(endian).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            other: symbol.st_other().0,
            section: symbol.st_shndx(endian).0.into(),
            name_onwards: self.strings.get(symbol.st_name(endian) as usize..).unwrap_or_default(),
        })
    }
}

impl ElfFile {
    fn endian(&self) -> Endianness {
        if self.big_endian { Endianness::Big } else { Endianness::Little }
    }

    /// The table of type `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub fn symbols(&self, kind: elf::SectionType) -> Option<Symbols<'_>> {
        self.symbols_in(self.sections.iter().find(|section| section.kind == kind)?)
    }

    pub fn symbols_in<'a>(&'a self, section: &'a Section) -> Option<Symbols<'a>> {
        let strings = self.sections.get(section.link)?.bytes();
        Some(Symbols { file: self, entries: section.bytes(), strings })
    }

    pub fn dynamic_value(&self, tag: u64) -> Option<u64> {
        self.dynamic_values(tag).next()
    }

    pub fn dynamic_values(&self, tag: u64) -> impl Iterator<Item = u64> {
        let table = self.segment(elf::PT_DYNAMIC).map(|segment| self.bytes_at(segment.address));
        let (mut entries, size) = (self.cursor(table.unwrap_or_default()), self.pointer_size());
        let entries = std::iter::from_fn(move || Some((entries.uint(size)?, entries.uint(size)?)));
        let entries = entries.take_while(|&(tag, _)| tag != 0);
        entries.filter(move |entry| entry.0 == tag).map(|entry| entry.1)
    }

    /// The relocations that the loader applies, in the file's order.
    pub fn dynamic_relocations(&self) -> Vec<Relocation<'_>> {
        if self.is_64 { self.read_relocations::<Elf64>() } else { self.read_relocations::<Elf32>() }
    }

    fn read_relocations<Elf: FileHeader<Endian = Endianness>>(&self) -> Vec<Relocation<'_>> {
        let endian = self.endian();
        let swapped_info =
            Elf::parse(&self.bytes[..]).is_ok_and(|header| header.is_mips64el(endian));
        let symbols = self.symbols(elf::SHT_DYNSYM);
        let mut relocations = Vec::new();
        // Those that the linker was asked to keep have no address.
        for section in self.sections.iter().filter(|section| section.address != 0) {
            let for_plt = section.name.ends_with("plt");
            let mut add = |entry: &Elf::Rela| {
                let index = entry.r_sym(endian, swapped_info) as usize;
                let symbol = symbols.and_then(|symbols| symbols.get(index));
                relocations.push(Relocation {
                    address: entry.r_offset(endian).into(),
                    kind: entry.r_type(endian, swapped_info).0,
                    addend: entry.r_addend(endian).into(),
                    symbol: symbol.map(|symbol| symbol.name()).unwrap_or_default().into(),
                    for_plt,
                });
            };
            if section.kind == elf::SHT_RELA {
                let entries = object::slice_from_all_bytes::<Elf::Rela>(section.bytes());
                entries.unwrap_or_default().iter().for_each(add);
            } else if section.kind == elf::SHT_REL {
                let entries = object::slice_from_all_bytes::<Elf::Rel>(section.bytes());
                entries.unwrap_or_default().iter().for_each(|entry| add(&(*entry).into()));
            }
        }
        relocations
    }
}

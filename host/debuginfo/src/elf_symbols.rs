//! An ELF file's `.symtab` and `.dynsym`, whatever its class.

use crate::elf::ElfFile;
use object::read::elf::Sym;
use object::{Endianness, elf};
use xunwind_model::wire::until_nul;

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
    has_hidden_version: bool,
}

impl<'a> ElfSymbol<'a> {
    /// Without the `@VERSION` or `@@VERSION` that `.symtab` may append.
    pub fn name(&self) -> &'a [u8] {
        self.name_and_version().0
    }

    /// Whether it is kept only for old programs, as `cfree` is.
    pub fn is_compatibility_symbol(&self) -> bool {
        let (_, version) = self.name_and_version();
        self.has_hidden_version || !version.is_empty() && !version.starts_with(b"@@")
    }

    fn name_and_version(&self) -> (&'a [u8], &'a [u8]) {
        let whole = until_nul(self.name_onwards);
        let is_version = |&at: &usize| {
            let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"@_.-".contains(byte);
            at > 0 && whole[at..].iter().all(is_part) && !whole.ends_with(b"@plt")
        };
        whole.split_at(memchr::memchr(b'@', whole).filter(is_version).unwrap_or(whole.len()))
    }

    pub fn name_starts_with(&self, prefix: &str) -> bool {
        self.name_onwards.starts_with(prefix.as_bytes())
    }
}

#[derive(Clone, Copy)]
pub struct Symbols<'a> {
    file: &'a ElfFile,
    entries: &'a [u8],
    strings: &'a [u8],
    /// `.gnu.version`, or empty.
    versions: &'a [u8],
}

impl<'a> Symbols<'a> {
    #[inline]
    pub fn get(&self, index: usize) -> Option<ElfSymbol<'a>> {
        if self.file.is_64 {
            self.read::<elf::Sym64<Endianness>>(index)
        } else {
            self.read::<elf::Sym32<Endianness>>(index)
        }
    }

    pub fn iter(self) -> impl Iterator<Item = ElfSymbol<'a>> {
        (0..).map_while(move |index| self.get(index))
    }

    #[inline]
    fn read<Raw: Sym<Endian = Endianness>>(&self, index: usize) -> Option<ElfSymbol<'a>> {
        const HIDDEN: u16 = 0x8000;
        let entry = self.entries.get(index.checked_mul(size_of::<Raw>())?..)?;
        let (symbol, _) = object::from_bytes::<Raw>(entry).ok()?;
        let endian = self.file.endian();
        let version = self.file.cursor(self.versions).at(2 * index).u16();
        Some(ElfSymbol {
            value: symbol.st_value(endian).into(),
            size: symbol.st_size(endian).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            other: symbol.st_other().0,
            section: symbol.st_shndx(endian).0.into(),
            name_onwards: self.strings.get(symbol.st_name(endian) as usize..).unwrap_or_default(),
            has_hidden_version: version.is_some_and(|version| version & HIDDEN != 0),
        })
    }
}

impl ElfFile {
    /// The symbols that it defines whose names start so: the exported ones, and then its own.
    pub fn defined_symbols<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = ElfSymbol<'a>> {
        let tables =
            [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter().filter_map(|kind| self.symbols(kind));
        let symbols = tables.flat_map(Symbols::iter);
        symbols.filter(move |symbol| symbol.section != 0 && symbol.name_starts_with(prefix))
    }

    pub fn defined_symbol<'a>(&'a self, name: &'a str) -> Option<ElfSymbol<'a>> {
        self.defined_symbols(name).find(|symbol| symbol.name() == name.as_bytes())
    }

    /// The table of type `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub fn symbols(&self, kind: elf::SectionType) -> Option<Symbols<'_>> {
        let of_kind = |kind| self.sections.iter().find(|section| section.kind == kind);
        let is_dynamic = kind == elf::SHT_DYNSYM;
        let Some(table) = of_kind(kind) else {
            return if is_dynamic { self.symbols_by_dynamic_segment() } else { None };
        };
        let versions = if is_dynamic { of_kind(elf::SHT_GNU_VERSYM) } else { None };
        Some(Symbols {
            file: self,
            entries: Some(table.bytes()).filter(|bytes| !bytes.is_empty())?,
            strings: self.sections.get(table.link)?.bytes(),
            versions: versions.map_or(&[], |section| section.bytes()),
        })
    }

    /// A file without section headers has its dynamic symbols where the loader finds them.
    fn symbols_by_dynamic_segment(&self) -> Option<Symbols<'_>> {
        let entry_size = if self.is_64 { 24 } else { 16 };
        let size = self.dynamic_symbol_count()?.checked_mul(entry_size)?;
        Some(Symbols {
            file: self,
            entries: self.cursor(self.dynamic_table(elf::DT_SYMTAB)?).bytes(size)?,
            strings: self.dynamic_table(elf::DT_STRTAB)?,
            versions: self.dynamic_table(elf::DT_VERSYM).unwrap_or_default(),
        })
    }

    fn dynamic_table(&self, tag: elf::DynamicTag) -> Option<&[u8]> {
        Some(self.bytes_at(self.dynamic_value(tag.0 as u64)?))
    }

    /// The dynamic segment does not state the count, so it is worked out from a hash table.
    fn dynamic_symbol_count(&self) -> Option<u64> {
        if let Some(table) = self.dynamic_table(elf::DT_HASH) {
            // Some ABIs have entries of 8 bytes, and then half of the bucket count is 0.
            let mut words = self.cursor(table);
            let (first, second) = (words.u32()?, words.u32()?);
            return if first == 0 || second == 0 { words.u64() } else { Some(second.into()) };
        }
        let mut table = self.cursor(self.dynamic_table(elf::DT_GNU_HASH)?);
        let (bucket_count, first_hashed) = (u64::from(table.u32()?), u64::from(table.u32()?));
        let (filter_words, _filter_shift) = (u64::from(table.u32()?), table.u32()?);
        table.bytes(filter_words * u64::from(self.pointer_size()))?;
        // Each bucket has the index of its chain's first symbol, and the last chain ends the table.
        let mut buckets = self.cursor(table.bytes(bucket_count * 4)?);
        let last_chain = u64::from(std::iter::from_fn(|| buckets.u32()).max()?);
        table.bytes(last_chain.checked_sub(first_hashed)? * 4)?;
        // The lowest bit of a hash marks the end of its chain.
        let last = std::iter::from_fn(|| table.u32()).position(|hash| hash & 1 != 0)?;
        Some(last_chain + last as u64 + 1)
    }
}

//! An ELF file's relocation and dynamic tables, whatever its class.

use crate::elf::ElfFile;
use object::read::elf::{FileHeader, Rela};
use object::{Endianness, elf};
use xunwind_plugin_api::Relocation;

type Elf32 = elf::FileHeader32<Endianness>;
type Elf64 = elf::FileHeader64<Endianness>;

impl ElfFile {
    pub fn endian(&self) -> Endianness {
        if self.big_endian { Endianness::Big } else { Endianness::Little }
    }

    pub fn dynamic_value(&self, tag: u64) -> Option<u64> {
        self.dynamic_values(tag).next()
    }

    pub fn dynamic_values(&self, tag: u64) -> impl Iterator<Item = u64> {
        let table = self.segment(elf::PT_DYNAMIC).map(|segment| self.bytes_at(segment.address));
        let (mut entries, size) = (self.cursor(table.unwrap_or_default()), self.pointer_size());
        let entries = std::iter::from_fn(move || Some((entries.uint(size)?, entries.uint(size)?)));
        let entries = entries.take_while(|&(tag, _)| tag != 0);
        entries.filter(move |&(own, _)| own == tag).map(|(_, value)| value)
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
        // The sections that `--emit-relocs` leaves are not loaded, and so have no address.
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
                for entry in entries.unwrap_or_default() {
                    add(entry);
                }
            } else if section.kind == elf::SHT_REL {
                let entries = object::slice_from_all_bytes::<Elf::Rel>(section.bytes());
                for &entry in entries.unwrap_or_default() {
                    add(&entry.into());
                }
            }
        }
        relocations
    }
}

//! Following the pointers in a file's data, to find the tables that stripping has left without names.

use crate::elf::ElfFile;
use memchr::memmem;
use std::cell::OnceCell;

/// A file's pointers, as they would be if it were loaded at the addresses that it states.
pub struct Words<'a> {
    pub file: &'a ElfFile,
    /// Some linkers leave a pointer 0, and put its value in its relocation. By address.
    relocated: OnceCell<Vec<(u64, u64)>>,
}

impl<'a> Words<'a> {
    pub fn new(file: &'a ElfFile) -> Self {
        Self { file, relocated: OnceCell::new() }
    }

    fn relocated(&self) -> &[(u64, u64)] {
        self.relocated.get_or_init(|| {
            let all = self.file.dynamic_relocations().into_iter();
            let relative = all.filter(|entry| entry.symbol.is_empty() && entry.addend != 0);
            let mut pointers: Vec<_> =
                relative.map(|entry| (entry.address, entry.addend as u64)).collect();
            pointers.sort_unstable();
            pointers
        })
    }

    pub fn get(&self, base: u64, index: u64) -> Option<u64> {
        let size = self.file.pointer_size();
        let address = base.checked_add(index * u64::from(size))?;
        let stored = self.file.cursor(self.file.bytes_at(address)).uint(size)?;
        let relocated = || {
            let found = self.relocated().binary_search_by_key(&address, |&(address, _)| address);
            found.map_or(0, |index| self.relocated()[index].1)
        };
        Some(if stored == 0 { relocated() } else { stored })
    }

    /// The addresses of the words that may point to `target`: in these sections, or by a relocation.
    pub fn pointers_to(&self, target: u64, sections: &[&str]) -> impl Iterator<Item = u64> {
        let pointer = encode(self.file, target, self.file.pointer_size().into());
        let sections = sections.iter().filter_map(|name| self.file.section(name));
        let stored = sections.flat_map(move |section| {
            let offsets = memmem::find_iter(section.bytes(), &pointer).into_owned();
            offsets.map(|offset| section.address.wrapping_add(offset as u64))
        });
        let relocated = std::iter::once_with(|| self.relocated().iter()).flatten();
        stored.chain(
            relocated.filter(move |(_, value)| *value == target).map(|&(address, _)| address),
        )
    }
}

pub fn encode(file: &ElfFile, value: u64, size: usize) -> Vec<u8> {
    if file.big_endian {
        value.to_be_bytes()[8 - size..].into()
    } else {
        value.to_le_bytes()[..size].into()
    }
}

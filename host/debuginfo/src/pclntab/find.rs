//! Finding a Go program's table, and the module data that gives its base addresses.

use super::{Pclntab, Version};
use crate::elf::ElfFile;
use bytes::Bytes;
use memchr::memmem;
use std::cell::OnceCell;
use std::ops::Range;

const MAGIC_NUMBERS: [(u32, Version); 2] =
    [(0xffff_fff1, Version::Go120), (0xffff_fff0, Version::Go118)];

/// Words of the module data. They have not moved since Go 1.16.
const NAMES_WORD: u64 = 1;
const END_WORD: u64 = 21;
const TEXT_WORD: u64 = 22;
/// The base of functions' data is one of these, by the release.
const FUNCDATA_WORDS: Range<u64> = 38..48;
/// How many inline trees must make sense at a base before it is believed.
const CHECKED_TREES: usize = 32;
/// How many places that merely look like the table or its module data are tried.
const MAX_CANDIDATES: usize = 64;

impl Pclntab {
    pub fn find(file: &ElfFile) -> Option<Self> {
        let is_go = |name: &str| name.ends_with(".gopclntab") || name.starts_with(".go.");
        if !file.sections.iter().any(|section| is_go(&section.name)) {
            return None;
        }
        let words = Words { file, relocated: OnceCell::new() };
        let own = file.sections.iter().find(|section| section.name.ends_with(".gopclntab"));
        if let Some(section) = own {
            return read(&words, section.address);
        }
        // An external linker merges the table into another section.
        let merged = file.section(".data.rel.ro")?;
        MAGIC_NUMBERS.iter().find_map(|&(magic, _)| {
            let start = [encode(file, magic.into(), 4), vec![0; 2]].concat();
            let mut offsets = memmem::find_iter(merged.bytes(), &start).take(MAX_CANDIDATES);
            offsets.find_map(|offset| read(&words, merged.address.wrapping_add(offset as u64)))
        })
    }
}

/// The table at `address`, if one is there and the module data confirms it.
fn read(words: &Words<'_>, address: u64) -> Option<Pclntab> {
    let file = words.file;
    let from = |address| file.bytes.slice_ref(file.bytes_at(address));
    let mut header = file.cursor(file.bytes_at(address));
    let magic = header.u32()?;
    let &(_, version) = MAGIC_NUMBERS.iter().find(|(known, _)| *known == magic)?;
    let (_, quantum, size) = (header.u16()?, header.u8()?, header.u8()?);
    if size != file.pointer_size() || quantum == 0 {
        return None;
    }
    let [count, _file_count, _text_start, offsets @ ..] = [(); 8].map(|()| header.uint(size));
    let [names, units, files, pc_values, functions] =
        offsets.map(|offset| address.wrapping_add(offset.unwrap_or(0)));
    let mut candidates = words.pointers_to(address).take(MAX_CANDIDATES);
    let module = candidates.find(|&module| words.get(module, NAMES_WORD) == Some(names))?;
    let mut table = Pclntab {
        version,
        big_endian: file.big_endian,
        quantum,
        text: words.get(module, TEXT_WORD)?,
        count: usize::try_from(count?).ok().filter(|&count| count < from(functions).len() / 8)?,
        names: from(names),
        units: from(units),
        files: from(files),
        pc_values: from(pc_values),
        functions: from(functions),
        funcdata: Bytes::new(),
    };
    // A very large program has several text sections, with gaps that the offsets leave out.
    if table.start_of(table.count) != words.get(module, END_WORD) {
        return None;
    }
    for base in FUNCDATA_WORDS.filter_map(|index| words.get(module, index)) {
        table.funcdata = from(base);
        if has_sound_inline_trees(&table) {
            return Some(table);
        }
    }
    Some(Pclntab { funcdata: Bytes::new(), ..table })
}

fn has_sound_inline_trees(table: &Pclntab) -> bool {
    let starts_name = |offset: u32| offset > 0 && table.names.get(offset as usize - 1) == Some(&0);
    let with_trees = table.functions().filter(|function| function.inline_tree().is_some());
    let mut calls = with_trees.take(CHECKED_TREES).map(|function| function.inlined_call(0));
    calls.all(|call| call.is_some_and(|(name, _)| starts_name(name)))
}

/// A file's pointers, as they would be if it were loaded at the addresses that it states.
struct Words<'a> {
    file: &'a ElfFile,
    /// Some linkers leave a pointer 0, and put its value in its relocation. By address.
    relocated: OnceCell<Vec<(u64, u64)>>,
}

impl Words<'_> {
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

    fn get(&self, base: u64, index: u64) -> Option<u64> {
        let size = self.file.pointer_size();
        let address = base.checked_add(index * u64::from(size))?;
        let stored = self.file.cursor(self.file.bytes_at(address)).uint(size)?;
        let relocated = || {
            let found = self.relocated().binary_search_by_key(&address, |&(address, _)| address);
            found.map_or(0, |index| self.relocated()[index].1)
        };
        Some(if stored == 0 { relocated() } else { stored })
    }

    /// The addresses of the words that may point to `target`.
    fn pointers_to(&self, target: u64) -> impl Iterator<Item = u64> {
        let pointer = encode(self.file, target, self.file.pointer_size().into());
        let sections =
            [".go.module", ".noptrdata"].into_iter().filter_map(|name| self.file.section(name));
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

fn encode(file: &ElfFile, value: u64, size: usize) -> Vec<u8> {
    if file.big_endian {
        value.to_be_bytes()[8 - size..].into()
    } else {
        value.to_le_bytes()[..size].into()
    }
}

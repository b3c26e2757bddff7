//! Finding a Go program's table, and the module data that gives its base addresses.

use super::{Pclntab, Version};
use crate::elf::ElfFile;
use crate::pointers::{Words, encode};
use bytes::Bytes;
use memchr::memmem;
use std::ops::Range;

/// Where the linker puts the `moduledata` that points to the table.
const MODULE_SECTIONS: &[&str] = &[".go.module", ".noptrdata"];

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
        let words = Words::new(file);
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
    let mut candidates = words.pointers_to(address, MODULE_SECTIONS).take(MAX_CANDIDATES);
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

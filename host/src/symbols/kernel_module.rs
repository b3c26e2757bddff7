//! A kernel module's functions, from its `.ko` file.

use object::elf;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::symbol_list::SymbolList;

/// `start` is where the module was loaded.
pub fn list(file: &ElfFile, start: u64) -> Option<SymbolList> {
    let places = section_places(file);
    let symbols = file.symbols(elf::SHT_SYMTAB)?.iter().filter_map(|symbol| {
        let place =
            places.get(symbol.section).copied()?.filter(|_| symbol.kind == elf::STT_FUNC)?;
        Some((
            place.wrapping_add(symbol.value),
            symbol.size,
            bytes::Bytes::copy_from_slice(symbol.name()),
        ))
    });
    Some(SymbolList::new(".symtab", &file.path, start.wrapping_neg(), symbols))
}

/// The loader lays out the code that stays after `init` in the file's order. It also gives some
/// empty sections room for stubs, and where the sections after one of those lie is not known.
fn section_places(file: &ElfFile) -> Vec<Option<u64>> {
    let mut end = Some(0u64);
    let places = file.sections.iter().map(|section| {
        let name = &section.name;
        if !section.is_code || name.starts_with(".init") {
            return None;
        }
        let has_stubs = ["plt", "stubs", "trampoline"].iter().any(|word| name.contains(word));
        let is_resized = has_stubs && (section.kind == elf::SHT_NOBITS || section.size <= 1);
        let place = end.and_then(|end| end.checked_next_multiple_of(section.alignment.max(1)));
        end = place.and_then(|place| place.checked_add(section.size)).filter(|_| !is_resized);
        place
    });
    places.collect()
}

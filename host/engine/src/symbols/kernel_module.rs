//! A kernel module's functions, from its `.ko` file.

use object::elf;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::symbol_list::SymbolList;

/// `start` is where the module was loaded.
pub fn list(file: &ElfFile, start: u64) -> Option<SymbolList> {
    let places = section_places(file);
    let symbols = file.symbols(elf::SHT_SYMTAB)?.iter().filter_map(|symbol| {
        if symbol.kind != elf::STT_FUNC {
            return None;
        }
        let place = places.get(symbol.section).copied().flatten()?;
        let name = bytes::Bytes::copy_from_slice(symbol.name());
        Some((place.wrapping_add(symbol.value), symbol.size, name))
    });
    Some(SymbolList::new(".symtab", &file.path, start.wrapping_neg(), symbols))
}

/// Each section's offset in the loaded module, where that is known.
///
/// The loader lays out the code that stays after `init` in the file's order. It also gives some
/// empty sections room for stubs, and where the sections after one of those lie is not known.
fn section_places(file: &ElfFile) -> Vec<Option<u64>> {
    let mut places = vec![None; file.sections.len()];
    let mut end = 0u64;
    for (index, section) in file.sections.iter().enumerate() {
        let name = &section.name;
        if !section.is_code || name.starts_with(".init") {
            continue;
        }
        let Some(place) = end.checked_next_multiple_of(section.alignment.max(1)) else { break };
        places[index] = Some(place);
        let has_stubs = ["plt", "stubs", "trampoline"].iter().any(|word| name.contains(word));
        let is_resized = has_stubs && (section.kind == elf::SHT_NOBITS || section.size <= 1);
        match place.checked_add(section.size) {
            Some(next) if !is_resized => end = next,
            _ => break,
        }
    }
    places
}

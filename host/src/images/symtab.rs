//! A binary's functions, by address, from its symbol tables.

use super::elf::ElfFile;
use super::tables::ElfSymbol;
use object::elf;
use std::cmp::Reverse;
use std::sync::Arc;
use xunwind_plugin_api::{Abi, Function, RawSymbol};

/// How far back a function is sought that holds smaller ones, as assembly with several entries does.
const NESTING_REACH: usize = 8;

/// A symbol table, and the file whose sections it refers to.
pub struct SymbolSource {
    pub file: Arc<ElfFile>,
    section: usize,
}

impl SymbolSource {
    /// The file's table of type `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub fn new(file: &Arc<ElfFile>, kind: elf::SectionType) -> Option<Self> {
        let section = file
            .sections
            .iter()
            .position(|section| section.kind == kind && !section.bytes().is_empty())?;
        Some(Self { file: file.clone(), section })
    }

    pub fn section_name(&self) -> &str {
        &self.file.sections[self.section].name
    }

    fn is_dynamic(&self) -> bool {
        self.file.sections[self.section].kind == elf::SHT_DYNSYM
    }
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    index: u32,
    source: u8,
    mode_bit: bool,
    /// Whether `size` is only the distance to whatever comes next.
    is_unsized: bool,
}

impl Entry {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

pub struct SymbolTable {
    pub sources: Vec<SymbolSource>,
    functions: Vec<Entry>,
    /// The names that `functions` leaves out.
    aliases: Vec<Entry>,
    markers: Vec<Entry>,
}

pub struct FoundSymbol<'a> {
    pub function: Function<'a>,
    /// Whether its end is a guess.
    pub is_unsized: bool,
}

impl SymbolTable {
    /// `code` is the binary itself: a debug file lacks the bytes of function descriptors.
    pub fn new(sources: Vec<SymbolSource>, code: &ElfFile, abi: &Abi) -> Self {
        let (functions, aliases, markers) = Default::default();
        let mut table = Self { sources, functions, aliases, markers };
        for source in 0..table.sources.len() {
            table.read(source, code, abi);
        }
        table.markers.sort_unstable_by_key(|entry| (entry.start, entry.source, entry.index));
        table.functions.sort_unstable_by_key(|entry| entry.start);
        table.merge_aliases();
        table
    }

    fn read(&mut self, source_index: usize, code: &ElfFile, abi: &Abi) -> Option<()> {
        let source = &self.sources[source_index];
        let file = &source.file;
        let descriptors = abi.descriptor_section.as_ref().into_option().map(|name| name.as_str());
        for (symbol, index) in file.symbols_in(&file.sections[source.section])?.iter().zip(0..) {
            let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
            let Some(section) = file.sections.get(symbol.section).filter(|_| symbol.section != 0)
            else {
                continue;
            };
            let mut start = symbol.value;
            if is_function && descriptors == Some(&section.name) {
                let Some(address) = code.cursor(code.bytes_at(start)).uint(code.pointer_size())
                else {
                    continue;
                };
                start = address;
            } else if !section.is_code || !(is_function || symbol.kind == elf::STT_NOTYPE) {
                continue;
            }
            let mode_bit = abi.symbols_have_mode_bit && is_function && start & 1 != 0;
            let start = start - u64::from(mode_bit);
            let is_unsized = symbol.size == 0;
            // A stripped file lacks the local functions that would end an unsized symbol.
            let size = match (is_unsized, source.is_dynamic()) {
                (false, _) => symbol.size,
                (true, true) => 1,
                (true, false) => section.address.saturating_add(section.size).saturating_sub(start),
            };
            let size = size.try_into().unwrap_or(u32::MAX);
            let entry =
                Entry { start, size, index, source: source_index as u8, mode_bit, is_unsized };
            let is_marker =
                || abi.marker_prefixes.iter().any(|prefix| symbol.name_starts_with(prefix));
            if !is_function && is_marker() {
                self.markers.push(entry);
            } else if size > 0 && (is_function || !symbol.name().is_empty()) {
                self.functions.push(entry);
            }
        }
        Some(())
    }

    /// Keeps one name for each address, drops labels inside functions, and ends unsized symbols.
    fn merge_aliases(&mut self) {
        let mut kept: Vec<Entry> = Vec::with_capacity(self.functions.len());
        let mut covered_to = 0;
        for aliases in self.functions.chunk_by(|a, b| a.start == b.start) {
            let best = match aliases {
                [only] => only,
                _ => aliases.iter().max_by_key(|entry| self.rank(entry)).unwrap_or(&aliases[0]),
            };
            let is_label = best.is_unsized && best.start < covered_to;
            if is_label || aliases.len() > 1 {
                self.aliases.extend(aliases);
            }
            if is_label {
                continue;
            }
            if let Some(last) = kept.last_mut().filter(|last| last.is_unsized) {
                last.size = last.size.min((best.start - last.start).try_into().unwrap_or(u32::MAX));
            }
            if !best.is_unsized {
                covered_to = covered_to.max(best.end());
            }
            kept.push(*best);
        }
        self.functions = kept;
    }

    /// Among aliases the public one wins, by the same signs that perf goes by.
    fn rank(&self, entry: &Entry) -> Option<impl Ord> {
        let symbol = self.symbol(entry)?;
        let name = symbol.name();
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        Some((
            !entry.is_unsized,
            symbol.kind != elf::STT_NOTYPE,
            symbol.binding != elf::STB_WEAK,
            symbol.binding == elf::STB_GLOBAL,
            Reverse(underscores),
            name.len(),
            Reverse((entry.source, entry.index)),
        ))
    }

    fn symbol(&self, entry: &Entry) -> Option<ElfSymbol<'_>> {
        let SymbolSource { file, section } = &self.sources[usize::from(entry.source)];
        file.symbols_in(&file.sections[*section])?.get(entry.index as usize)
    }

    fn found(&self, entry: &Entry) -> Option<FoundSymbol<'_>> {
        let symbol = self.symbol(entry)?;
        let function = Function {
            start: entry.start,
            end: entry.end(),
            name: symbol.name().into(),
            mode_bit: entry.mode_bit,
            other: symbol.other,
        };
        Some(FoundSymbol { function, is_unsized: entry.is_unsized })
    }

    pub fn at(&self, address: u64) -> Option<FoundSymbol<'_>> {
        let mut nearest = up_to(&self.functions, address).iter().rev().take(NESTING_REACH);
        self.found(nearest.find(|entry| address < entry.end())?)
    }

    pub fn before(&self, address: u64) -> Option<Function<'_>> {
        Some(self.found(up_to(&self.functions, address).last()?)?.function)
    }

    /// The starts of the functions that have a matching name.
    pub fn starts_of(&self, matches: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = u64> {
        let entries = self.functions.iter().chain(&self.aliases);
        let named = entries
            .filter(move |entry| self.symbol(entry).is_some_and(|symbol| matches(symbol.name())));
        named.map(|entry| entry.start)
    }

    pub fn marker_before(&self, address: u64) -> Option<RawSymbol<'_>> {
        let entry = up_to(&self.markers, address).last()?;
        Some(RawSymbol {
            name: self.symbol(entry)?.name().into(),
            value: entry.start,
            defined: true,
        })
    }
}

fn up_to(entries: &[Entry], address: u64) -> &[Entry] {
    &entries[..entries.partition_point(|entry| entry.start <= address)]
}

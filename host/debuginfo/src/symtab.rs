//! A binary's functions, by address, from its symbol tables.

use crate::elf::ElfFile;
use crate::elf_symbols::{ElfSymbol, Symbols};
use crate::pclntab::{GoFunction, Pclntab};
use crate::search_index::SearchIndex;
use crate::v8_builtins::Builtins;
use object::elf;
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};
use xunwind_plugin_api::{Abi, Function, RawSymbol};

/// How far back a function is sought that holds smaller ones, as assembly with several entries does.
const NESTING_REACH: usize = 8;

self_cell::self_cell! {
    struct Cell {
        owner: Arc<ElfFile>,
        #[covariant]
        dependent: Symbols,
    }
}

/// A symbol table, and the file whose sections it refers to.
pub struct SymbolSource {
    cell: Cell,
    is_dynamic: bool,
}

impl SymbolSource {
    /// The file's table of type `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub fn new(file: &Arc<ElfFile>, kind: elf::SectionType) -> Option<Self> {
        let cell = Cell::try_new(file.clone(), |file| file.symbols(kind).ok_or(())).ok()?;
        Some(Self { cell, is_dynamic: kind == elf::SHT_DYNSYM })
    }

    pub fn file(&self) -> &ElfFile {
        self.cell.borrow_owner()
    }

    pub fn section_name(&self) -> &str {
        if self.is_dynamic { ".dynsym" } else { ".symtab" }
    }
}

/// What a search needs of a symbol. The rest is read from its table when it is found.
#[derive(Clone, Copy)]
struct IndexedSymbol {
    start: u64,
    size: u32,
    /// Its index in its table.
    index: u32,
    /// The index of that table among the sources.
    source: u8,
    mode_bit: bool,
    /// Whether `size` is only the distance to whatever comes next.
    is_unsized: bool,
}

impl IndexedSymbol {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

pub struct SymbolTable {
    pub sources: Vec<SymbolSource>,
    /// It goes before the other tables, so that a Go program has the same names once it is stripped.
    pub go: Option<Pclntab>,
    builtins: Builtins,
    functions: Vec<IndexedSymbol>,
    index: SearchIndex,
    /// By address: all the names of a function that has several, and labels inside functions.
    aliases: Vec<IndexedSymbol>,
    /// By address: the symbols that the plugin's `marker_prefixes` name, such as mapping symbols.
    markers: Vec<IndexedSymbol>,
    /// The source and the index of each `STT_FILE` symbol, which its file's local symbols follow.
    files: Vec<(u8, u32)>,
    /// The functions and their aliases, by the hash of their names.
    by_name: OnceLock<Vec<(u64, IndexedSymbol)>>,
}

pub struct FoundSymbol<'a> {
    pub function: Function<'a>,
    /// Whether its end is a guess.
    pub is_unsized: bool,
}

impl SymbolTable {
    /// `code` is the binary itself: a debug file lacks the bytes of function descriptors.
    pub fn new(sources: Vec<SymbolSource>, code: &ElfFile, abi: &Abi) -> Self {
        let (builtins, functions, index, aliases, markers, files, by_name) = Default::default();
        let go = Pclntab::find(code);
        let mut table =
            Self { sources, go, builtins, functions, index, aliases, markers, files, by_name };
        for source in 0..table.sources.len() {
            table.read(source, code, abi);
        }
        table.markers.sort_unstable_by_key(|entry| (entry.start, entry.source, entry.index));
        table.functions.sort_unstable_by_key(|entry| entry.start);
        table.merge_aliases();
        table.index = SearchIndex::new(&table.functions, |entry| entry.start);
        if table.sources.iter().all(|source| source.is_dynamic) {
            let gaps = table.functions.windows(2).map(|pair| pair[0].end()..pair[1].start);
            table.builtins = Builtins::find(code, gaps).unwrap_or_default();
        }
        table
    }

    fn read(&mut self, source_index: usize, code: &ElfFile, abi: &Abi) {
        let source = &self.sources[source_index];
        let file = source.file();
        let descriptors = abi.descriptor_section.as_ref().into_option().map(|name| name.as_str());
        for (symbol, index) in source.cell.borrow_dependent().iter().zip(0..) {
            // The processors that put a symbol type of their own in code use it for functions.
            let is_function = matches!(
                symbol.kind,
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_PARISC_MILLICODE
            );
            if symbol.kind == elf::STT_FILE {
                self.files.push((source_index as u8, index));
            }
            let (section, mut start) = (file.sections.get(symbol.section), symbol.value);
            let is_code = match section {
                _ if symbol.section == 0 => continue,
                Some(section) => section.is_code,
                // Without sections, a label cannot be told from data in the same segment.
                None if file.sections.is_empty() && is_function => file.is_code_at(start),
                None => continue,
            };
            let is_descriptor = |name| section.map_or(!is_code, |section| section.name == name);
            if is_function && descriptors.is_some_and(is_descriptor) {
                let Some(address) = code.cursor(code.bytes_at(start)).uint(code.pointer_size())
                else {
                    continue;
                };
                start = address;
            } else if !is_code || !(is_function || symbol.kind == elf::STT_NOTYPE) {
                continue;
            }
            let mode_bit = abi.symbols_have_mode_bit && is_function && start & 1 != 0;
            let start = start - u64::from(mode_bit);
            let is_unsized = symbol.size == 0;
            // A stripped file lacks the local functions that would end an unsized symbol.
            let size = match section.filter(|_| is_unsized && !source.is_dynamic) {
                Some(section) => section.address.saturating_add(section.size).saturating_sub(start),
                None => symbol.size.max(1),
            };
            let size = size.try_into().unwrap_or(u32::MAX);
            let entry = IndexedSymbol {
                start,
                size,
                index,
                source: source_index as u8,
                mode_bit,
                is_unsized,
            };
            let is_marker =
                || abi.marker_prefixes.iter().any(|prefix| symbol.name_starts_with(prefix));
            if !is_function && is_marker() {
                self.markers.push(entry);
            } else if size > 0 && (is_function || !symbol.name().is_empty()) {
                self.functions.push(entry);
            }
        }
    }

    /// Keeps one name for each address, drops labels inside functions, and ends unsized symbols.
    fn merge_aliases(&mut self) {
        let mut merged: Vec<IndexedSymbol> = Vec::with_capacity(self.functions.len());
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
            if let Some(last) = merged.last_mut().filter(|last| last.is_unsized) {
                last.size = last.size.min((best.start - last.start).try_into().unwrap_or(u32::MAX));
            }
            if !best.is_unsized {
                covered_to = covered_to.max(best.end());
            }
            merged.push(*best);
        }
        self.functions = merged;
    }

    /// Among aliases, the name that programs call wins. Exported names come first, and their order in
    /// the table counts for nothing, so a debug file does not change the choice.
    fn rank(&self, entry: &IndexedSymbol) -> Option<impl Ord> {
        let symbol = self.symbol(entry)?;
        let name = symbol.name();
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        Some((
            !entry.is_unsized,
            symbol.kind != elf::STT_NOTYPE,
            symbol.binding != elf::STB_LOCAL,
            !symbol.is_compatibility_symbol(),
            // glibc calls its own functions by these.
            !name.starts_with(b"__GI_"),
            Reverse(underscores),
            symbol.binding != elf::STB_WEAK,
            Reverse((name.len(), name)),
        ))
    }

    fn symbol(&self, entry: &IndexedSymbol) -> Option<ElfSymbol<'_>> {
        self.sources[usize::from(entry.source)].cell.borrow_dependent().get(entry.index as usize)
    }

    fn found(&self, entry: &IndexedSymbol) -> Option<FoundSymbol<'_>> {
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

    fn functions_up_to(&self, address: u64) -> &[IndexedSymbol] {
        self.index.up_to(&self.functions, address, |entry| entry.start)
    }

    fn entry_at(&self, address: u64) -> Option<&IndexedSymbol> {
        let mut nearest = self.functions_up_to(address).iter().rev().take(NESTING_REACH);
        nearest.find(|entry| address < entry.end())
    }

    pub fn go_function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        self.go.as_ref()?.function_at(address)
    }

    pub fn at(&self, address: u64) -> Option<FoundSymbol<'_>> {
        let go = self.go_function_at(address).map(|go| go.function());
        match go.or_else(|| self.builtins.at(address)) {
            Some(function) => Some(FoundSymbol { function, is_unsized: false }),
            None => self.found(self.entry_at(address)?),
        }
    }

    pub fn before(&self, address: u64) -> Option<Function<'_>> {
        let listed = || Some(self.found(self.functions_up_to(address).last()?)?.function);
        self.go_function_at(address)
            .map(|go| go.function())
            .or_else(|| self.builtins.at(address))
            .or_else(listed)
    }

    /// All the symbols of the function at `start`, if it has several.
    pub fn aliases(&self, start: u64) -> impl Iterator<Item = ElfSymbol<'_>> {
        let from = &self.aliases[self.aliases.partition_point(|entry| entry.start < start)..];
        let entries = from.iter().take_while(move |entry| entry.start == start);
        entries.filter_map(|entry| self.symbol(entry))
    }

    /// The name of the source file whose static function holds `address`.
    pub fn file_of_local(&self, address: u64) -> Option<&[u8]> {
        let entry = self.entry_at(address)?;
        if self.symbol(entry)?.binding != elf::STB_LOCAL {
            return None;
        }
        let before = self.files.partition_point(|&file| file < (entry.source, entry.index));
        let &(source, index) = self.files[..before].last()?;
        if source != entry.source {
            return None;
        }
        let name = self.symbol(&IndexedSymbol { index, ..*entry })?.name();
        (!name.is_empty()).then_some(name)
    }

    /// The start and the symbol of each function of this name.
    pub fn named(&self, name: &[u8]) -> impl Iterator<Item = (u64, ElfSymbol<'_>)> {
        let hash = |name: &[u8]| foldhash::fast::FixedState::default().hash_one(name);
        let all = self.by_name.get_or_init(|| {
            let hashed = |entry: &IndexedSymbol| Some((hash(self.symbol(entry)?.name()), *entry));
            let mut all: Vec<_> =
                self.functions.iter().chain(&self.aliases).filter_map(hashed).collect();
            all.sort_unstable_by_key(|&(hash, entry)| (hash, entry.start));
            all.dedup_by_key(|&mut (hash, entry)| (hash, entry.start));
            all
        });
        let wanted = hash(name);
        let from = &all[all.partition_point(|&(hash, _)| hash < wanted)..];
        let entries = from.iter().take_while(move |&&(hash, _)| hash == wanted);
        let symbols = entries.filter_map(|(_, entry)| Some((entry.start, self.symbol(entry)?)));
        symbols.filter(move |(_, symbol)| symbol.name() == name)
    }

    /// The starts of the functions that have a matching name.
    pub fn starts_of(&self, matches: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = u64> {
        let entries = self.functions.iter().chain(&self.aliases);
        let listed = entries.filter_map(|entry| Some((entry.start, self.symbol(entry)?.name())));
        let go = self.go.iter().flat_map(Pclntab::functions).map(|go| (go.start, go.name()));
        listed.chain(go).filter(move |(_, name)| matches(name)).map(|(start, _)| start)
    }

    pub fn marker_before(&self, address: u64) -> Option<RawSymbol<'_>> {
        let count = self.markers.partition_point(|entry| entry.start <= address);
        let entry = self.markers[..count].last()?;
        Some(RawSymbol {
            name: self.symbol(entry)?.name().into(),
            value: entry.start,
            defined: true,
        })
    }
}

//! What the linker left for code to find variables by: symbols, the GOT, and thread-local storage.

use foldhash::HashMap;
use object::elf;
use std::ops::Range;
use std::sync::OnceLock;
use xunwind_debuginfo::dwarf::types::Space;
use xunwind_debuginfo::elf_symbols::ElfSymbol;
use xunwind_engine::images::Binary;
use xunwind_plugin_api::{Abi, RSome, Relocation};

/// The sections whose words the linker or the loader fills, and the program never changes.
const TABLES: [&str; 4] = [".got", ".got.plt", ".got2", ".toc"];

/// A variable of another binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImportId(u32);

/// What a word of the GOT holds once the binary is loaded.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    /// An address in the file, or any other number.
    Number(i64),
    /// An offset into a variable of another binary.
    Import(ImportId, i64),
    /// An offset into the binary's block of thread-local variables.
    ThreadOffset(i64),
}

pub struct DataSymbol<'a> {
    pub space: Space,
    pub address: u64,
    pub size: u64,
    pub name: &'a [u8],
}

struct Dynamic<'a> {
    /// Those that write into the tables, by address.
    relocations: Vec<Relocation<'a>>,
    /// The values of the symbols that the binary defines.
    defined: HashMap<&'a [u8], u64>,
}

pub struct Linkage<'a> {
    binary: &'a Binary,
    abi: &'a Abi,
    tables: Vec<Range<u64>>,
    symbols: OnceLock<Option<Vec<DataSymbol<'a>>>>,
    dynamic: OnceLock<Dynamic<'a>>,
}

impl<'a> Linkage<'a> {
    pub fn new(binary: &'a Binary, abi: &'a Abi) -> Self {
        let tables = TABLES.iter().filter_map(|name| binary.file.section(name));
        let tables =
            tables.map(|table| table.address..table.address.saturating_add(table.size)).collect();
        Self { binary, abi, tables, symbols: OnceLock::new(), dynamic: OnceLock::new() }
    }

    /// The symbols of the variable at an address, or `None` if the binary has no full table.
    pub fn symbols_at(&self, space: Space, address: u64) -> Option<&[DataSymbol<'a>]> {
        let all = self.symbols.get_or_init(|| self.read_symbols()).as_ref()?;
        let before = &all
            [..all.partition_point(|symbol| (symbol.space, symbol.address) <= (space, address))];
        let holds = |symbol: &&DataSymbol<'_>| {
            symbol.space == space && address - symbol.address < symbol.size
        };
        let count = before.iter().rev().take_while(holds).count();
        Some(&before[before.len() - count..])
    }

    fn read_symbols(&self) -> Option<Vec<DataSymbol<'a>>> {
        let as_data = |symbol: ElfSymbol<'a>| {
            let space = match symbol.kind {
                elf::STT_OBJECT => Space::File,
                elf::STT_TLS => Space::ThreadBlock,
                _ => return None,
            };
            // A copied variable's name carries its version.
            let name = symbol.name().split(|&byte| byte == b'@').next()?;
            if symbol.size == 0 || symbol.section == 0 {
                return None;
            }
            Some(DataSymbol { space, address: symbol.value, size: symbol.size, name })
        };
        let table = self.binary.file_with(".symtab")?.symbols(elf::SHT_SYMTAB)?;
        let mut all: Vec<_> = table.iter().filter_map(as_data).collect();
        all.sort_by_key(|symbol| (symbol.space, symbol.address, symbol.size));
        Some(all)
    }

    /// The word at an address in one of the tables.
    pub fn word(&self, address: u64) -> Option<Word> {
        if !self.in_table(address) {
            return None;
        }
        let Some(index) = self.relocation(address) else {
            return Some(Word::Number(self.stored(address)?));
        };
        let kind = self.dynamic().relocations[index].kind;
        if self.abi.data.thread_locals.map(|locals| locals.offset_relocation) == RSome(kind) {
            return Some(self.target(index, Word::ThreadOffset));
        }
        self.abi.data.address_relocations.contains(&kind).then(|| self.target(index, Word::Number))
    }

    /// What `__tls_get_addr` returns for an argument, if that points to a module's id and an offset.
    pub fn get_addr_result(&self, argument: u64) -> Option<Word> {
        let locals = self.abi.data.thread_locals.into_option()?;
        let index = self.relocation(argument)?;
        let relocation = &self.dynamic().relocations[index];
        if relocation.kind != locals.module_relocation {
            return None;
        }
        if !relocation.symbol.is_empty() {
            return Some(self.target(index, Word::ThreadOffset));
        }
        let second = argument.wrapping_add(self.abi.register_size.into());
        let offset = match self.relocation(second) {
            Some(index) => return Some(self.target(index, Word::ThreadOffset)),
            None => self.stored(second)?,
        };
        Some(Word::ThreadOffset(offset.wrapping_add(locals.module_bias)))
    }

    /// What the function of the descriptor at an address returns.
    pub fn descriptor_result(&self, descriptor: u64) -> Option<Word> {
        let index = self.relocation(descriptor)?;
        let kind = self.abi.data.thread_locals.into_option()?.descriptor_relocation;
        (kind == RSome(self.dynamic().relocations[index].kind))
            .then(|| self.target(index, Word::ThreadOffset))
    }

    /// The value of a symbol that the binary offers to others.
    pub fn exported(&self, name: &[u8]) -> Option<u64> {
        self.dynamic().defined.get(name).copied()
    }

    pub fn import_name(&self, import: ImportId) -> &'a [u8] {
        self.dynamic().relocations[import.0 as usize].symbol.as_slice()
    }

    /// From the thread pointer to the binary's block. Only a program's is known before it runs.
    pub fn block_distance(&self) -> Option<i64> {
        let locals = self.abi.data.thread_locals.into_option()?;
        let block = self.binary.file.segment(elf::PT_TLS)?;
        let aligned = |size: u64| {
            size.checked_next_multiple_of(block.alignment.max(1)).map(|size| size as i64)
        };
        let distance = if locals.below_pointer {
            aligned(block.memory_size)?.wrapping_neg()
        } else {
            aligned(locals.control_block_size)?
        };
        Some(distance.wrapping_sub(locals.pointer_bias))
    }

    fn in_table(&self, address: u64) -> bool {
        self.tables.iter().any(|table| table.contains(&address))
    }

    fn relocation(&self, address: u64) -> Option<usize> {
        if !self.in_table(address) {
            return None;
        }
        let relocations = &self.dynamic().relocations;
        relocations.binary_search_by_key(&address, |relocation| relocation.address).ok()
    }

    /// What a relocation writes. `own` makes the word for a target in this binary.
    fn target(&self, index: usize, own: fn(i64) -> Word) -> Word {
        let Dynamic { relocations, defined } = self.dynamic();
        let Relocation { symbol, addend, address, .. } = relocations[index];
        if symbol.is_empty() {
            // A table without addends keeps them in place.
            let is_in_place = addend == 0 && !self.binary.file.is_64;
            return own(if is_in_place { self.stored(address).unwrap_or(0) } else { addend });
        }
        match defined.get(symbol.as_slice()) {
            Some(&value) => own(addend.wrapping_add_unsigned(value)),
            None => Word::Import(ImportId(index as u32), addend),
        }
    }

    fn stored(&self, address: u64) -> Option<i64> {
        let file = &self.binary.file;
        let word = file.cursor(file.bytes_at(address)).uint(file.pointer_size())?;
        Some(if file.is_64 { word as i64 } else { (word as i32).into() })
    }

    fn dynamic(&self) -> &Dynamic<'a> {
        self.dynamic.get_or_init(|| {
            let file = &self.binary.file;
            let mut relocations = file.dynamic_relocations();
            relocations.retain(|relocation| self.in_table(relocation.address));
            relocations.sort_by_key(|relocation| relocation.address);
            let symbols =
                file.symbols(elf::SHT_DYNSYM).into_iter().flat_map(|symbols| symbols.iter());
            let defined = symbols
                .filter(|symbol| symbol.section != 0)
                .map(|symbol| (symbol.name(), symbol.value));
            Dynamic { relocations, defined: defined.collect() }
        })
    }
}

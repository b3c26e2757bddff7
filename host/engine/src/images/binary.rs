//! A binary with its debug files, and the tables that are built from them on first use.

use super::locate::Locator;
use super::machine::PluginAbi;
use object::elf;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use xunwind_debuginfo::cfi::{Corrupt, Fde, FrameSection, Placed, Row, SectionKind};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::function::plain_function;
use xunwind_debuginfo::jit_code::JitCode;
use xunwind_debuginfo::mapped::guarded;
use xunwind_debuginfo::symtab::{SymbolSource, SymbolTable};
use xunwind_plugin_api::{
    Abi, Function, Image, ImageView, ROption, RSlice, RStr, RVec, RawSymbol, Relocation, Section,
    Stub,
};

pub struct Binary {
    /// The file that has the code.
    pub file: Arc<ElfFile>,
    /// Its path on the recorded machine.
    pub recorded_path: PathBuf,
    /// `None` without a plugin for it. It still has symbols then.
    pub abi: Option<Arc<PluginAbi>>,
    pub locator: Arc<Locator>,
    /// For a jitdump, what stands in for the file's segments and sections.
    pub jit: Option<JitCode>,
    tables: Arc<Tables>,
}

/// They refer to nothing in an engine, so they can be kept through a reset.
#[derive(Default)]
struct Tables {
    debug_files: OnceLock<Vec<Arc<ElfFile>>>,
    symbols: OnceLock<SymbolTable>,
    stubs: OnceLock<Vec<Stub>>,
    eh_frame: OnceLock<Option<FrameSection>>,
    debug_frame: OnceLock<Option<FrameSection>>,
}

impl Binary {
    pub fn new(
        file: impl Into<Arc<ElfFile>>,
        recorded_path: &Path,
        abi: Option<Arc<PluginAbi>>,
        locator: Arc<Locator>,
    ) -> Self {
        Self {
            file: file.into(),
            recorded_path: recorded_path.into(),
            abi,
            locator,
            jit: None,
            tables: Arc::default(),
        }
    }

    /// Uses the tables of another binary of the same file, so that they are not built again.
    pub fn share_tables(&mut self, other: &Self) {
        self.tables = other.tables.clone();
    }

    /// The binary, or else a debug file or a less stripped copy, that has this section.
    pub fn file_with(&self, section: &str) -> Option<&Arc<ElfFile>> {
        if self.file.section(section).is_some() {
            return Some(&self.file);
        }
        self.debug_files().iter().find(|file| file.section(section).is_some())
    }

    /// Whether a guarded file that it has read from has been written to since it was opened.
    pub fn has_changed(&self) -> bool {
        let mut files = self.tables.debug_files.get().into_iter().flatten().chain([&self.file]);
        files.any(|file| guarded::file_of(&file.bytes).is_some_and(|file| file.has_changed()))
    }

    fn debug_files(&self) -> &[Arc<ElfFile>] {
        self.tables
            .debug_files
            .get_or_init(|| self.locator.debug_files(&self.file, &self.recorded_path))
    }

    /// `strip -x` leaves some symbols, so the fullest table is taken. `.gnu_debugdata` has only what
    /// `.dynsym` lacks.
    fn symbol_sources(&self) -> Vec<SymbolSource> {
        let files = self.debug_files().iter().chain([&self.file]);
        let fullest = files.max_by_key(|file| file.section(".symtab").map(|table| table.size));
        let full = fullest.and_then(|file| SymbolSource::new(file, elf::SHT_SYMTAB));
        let is_partial = full.is_none() || self.file.section(".gnu_debugdata").is_some();
        let dynamic = SymbolSource::new(&self.file, elf::SHT_DYNSYM).filter(|_| is_partial);
        full.into_iter().chain(dynamic).collect()
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.tables.symbols.get_or_init(|| {
            let no_quirks = Abi::default();
            let abi = self.abi.as_ref().map_or(&no_quirks, |abi| &abi.sheet);
            SymbolTable::new(self.symbol_sources(), &self.file, abi)
        })
    }

    /// The function that holds `address`: by its symbol, else unnamed by its CFI.
    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        if let Some(jit) = &self.jit {
            return jit.function_before(address).filter(|function| address < function.end);
        }
        let symbol = self.symbols().at(address);
        if let Some(symbol) = symbol.as_ref().filter(|symbol| !symbol.is_unsized) {
            return Some(symbol.function);
        }
        let bounded = self.fde_at(address).ok().flatten().map(|fde| unnamed(&fde));
        later(symbol.map(|symbol| symbol.function), bounded)
    }

    /// The PLT entry or other stub that holds `address`.
    pub fn stub_at(&self, address: u64) -> Option<&Stub> {
        let abi = self.abi.as_ref()?;
        let stubs = self.tables.stubs.get_or_init(|| {
            let mut stubs = abi.plugin.stubs(&abi.sheet, &self.image()).unwrap_or_default();
            stubs.sort_by_key(|stub| stub.start);
            stubs
        });
        let before = &stubs[..stubs.partition_point(|stub| stub.start <= address)];
        before.last().filter(|stub| address < stub.end)
    }

    /// The CFI row at `address`, from `.eh_frame` or else `.debug_frame`.
    pub fn row_at(&self, address: u64, abi: &Abi) -> Result<Option<Row<'_>>, Corrupt> {
        let opcodes = self.abi.as_ref().map_or(&[][..], |abi| &abi.facts.leb128_opcodes);
        self.fde_at(address)?.map(|fde| fde.row(address, abi, opcodes)).transpose()
    }

    pub fn fde_at(&self, address: u64) -> Result<Option<Fde<'_>>, Corrupt> {
        if let Some(jit) = &self.jit {
            return jit.fde_at(address);
        }
        let mut verdict = Ok(None);
        for section in self.frame_sections() {
            match section.fde_at(address) {
                Ok(None) => {}
                Err(corrupt) => verdict = Err(corrupt),
                found => return found,
            }
        }
        verdict
    }

    /// Lazy, so that debug files stay closed for code that `.eh_frame` covers.
    pub fn frame_sections(&self) -> impl Iterator<Item = &FrameSection> {
        [SectionKind::EhFrame, SectionKind::DebugFrame].into_iter().filter_map(|kind| match kind {
            SectionKind::EhFrame => {
                self.tables.eh_frame.get_or_init(|| read_eh_frame(&self.file)).as_ref()
            }
            SectionKind::DebugFrame => {
                let read = || read_debug_frame(self.file_with(kind.name())?);
                self.tables.debug_frame.get_or_init(read).as_ref()
            }
        })
    }

    /// Each section of CFI, and the file that has it.
    pub fn cfi_sources(&self) -> Vec<(&str, &Path)> {
        let sections = self.frame_sections().map(|section| match section.kind {
            SectionKind::EhFrame => (section.kind.name(), &self.file),
            kind => (kind.name(), self.file_with(kind.name()).unwrap_or(&self.file)),
        });
        let jit = self.jit.iter().filter(|jit| jit.has_cfi()).map(|_| ("jitdump", &self.file));
        let go = self.symbols().go.iter().map(|_| (".gopclntab", &self.file));
        go.chain(sections).chain(jit).map(|(name, file)| (name, &*file.path)).collect()
    }

    /// The address of the code at the entry point.
    pub fn entry_address(&self) -> Option<u64> {
        let (abi, file) = (&self.abi.as_ref()?.sheet, &self.file);
        let descriptors =
            abi.descriptor_section.as_ref().into_option().and_then(|name| file.section(name));
        let is_descriptor = descriptors
            .is_some_and(|section| file.entry.wrapping_sub(section.address) < section.size);
        if is_descriptor {
            file.cursor(file.bytes_at(file.entry)).uint(file.pointer_size())
        } else {
            Some(file.entry & !u64::from(abi.symbols_have_mode_bit))
        }
    }

    /// The view that plugins get.
    pub fn image(&self) -> Image<'_> {
        Image::new(self)
    }
}

fn unnamed(fde: &Fde<'_>) -> Function<'static> {
    plain_function(fde.range.clone(), b"")
}

/// The one that starts later; the named one if they start together.
fn later<'a>(named: Option<Function<'a>>, other: Option<Function<'a>>) -> Option<Function<'a>> {
    other.into_iter().chain(named).max_by_key(|function| function.start)
}

fn read_eh_frame(file: &ElfFile) -> Option<FrameSection> {
    let loaded = |address| Placed { address, bytes: file.bytes.slice_ref(file.bytes_at(address)) };
    let header = file.segment(elf::PT_GNU_EH_FRAME).map(|segment| loaded(segment.address));
    let data = match file.section(SectionKind::EhFrame.name()) {
        Some(section) => Placed { address: section.address, bytes: section.bytes().clone() },
        None => loaded(FrameSection::address_from_header(header.as_ref()?, file.big_endian)?),
    };
    Some(FrameSection::new(
        SectionKind::EhFrame,
        data,
        header,
        file.big_endian,
        file.pointer_size(),
    ))
}

fn read_debug_frame(file: &ElfFile) -> Option<FrameSection> {
    let kind = SectionKind::DebugFrame;
    let data = Placed { address: 0, bytes: file.section(kind.name())?.bytes().clone() };
    Some(FrameSection::new(kind, data, None, file.big_endian, file.pointer_size()))
}

impl ImageView for Binary {
    fn big_endian(&self) -> bool {
        self.file.big_endian
    }

    fn bytes_at(&self, address: u64) -> RSlice<'_, u8> {
        match &self.jit {
            Some(jit) => jit.bytes_at(address).into(),
            None => self.file.bytes_at(address).into(),
        }
    }

    fn flags(&self) -> u32 {
        self.file.flags
    }

    fn section<'a>(&'a self, name: RStr<'_>) -> ROption<Section<'a>> {
        let section = self.file.section(name.as_str());
        section
            .map(|section| Section { address: section.address, bytes: section.bytes()[..].into() })
            .into()
    }

    fn function_at(&self, address: u64) -> ROption<Function<'_>> {
        Binary::function_at(self, address).into()
    }

    fn function_before(&self, address: u64) -> ROption<Function<'_>> {
        if let Some(jit) = &self.jit {
            return jit.function_before(address).into();
        }
        let fdes = self.frame_sections().filter_map(|section| section.fde_before(address).ok()?);
        let bounded = fdes.map(|fde| unnamed(&fde)).max_by_key(|function| function.start);
        later(self.symbols().before(address), bounded).into()
    }

    fn marker_before(&self, address: u64) -> ROption<RawSymbol<'_>> {
        self.symbols().marker_before(address).into()
    }

    fn dynamic_symbol(&self, index: u32) -> ROption<RawSymbol<'_>> {
        let symbol = self.file.symbols(elf::SHT_DYNSYM).and_then(|all| all.get(index as usize));
        let raw = symbol.map(|symbol| RawSymbol {
            name: symbol.name().into(),
            value: symbol.value,
            defined: symbol.section != 0,
        });
        raw.into()
    }

    fn dynamic_value(&self, tag: u64) -> ROption<u64> {
        self.file.dynamic_value(tag).into()
    }

    fn segment_start(&self, address: u64) -> ROption<u64> {
        let mut segments = self.file.loaded();
        let holding =
            segments.find(|segment| address.wrapping_sub(segment.address) < segment.memory_size);
        holding.map(|segment| segment.address).into()
    }

    fn relocations(&self) -> RVec<Relocation<'_>> {
        // lld and mold put an indirect function's relocation, which has no symbol, among the ordinary
        // ones. It is recognised by its place in a GOT or a PLT.
        let sections = self.file.sections.iter();
        let tables: Vec<_> = sections
            .filter(|section| section.name.starts_with(".got") || section.name.ends_with("plt"))
            .collect();
        let in_table = |address: u64| {
            tables.iter().any(|section| address.wrapping_sub(section.address) < section.size)
        };
        let all = self.file.dynamic_relocations().into_iter();
        all.filter(|relocation| {
            relocation.for_plt || !relocation.symbol.is_empty() || in_table(relocation.address)
        })
        .collect()
    }
}

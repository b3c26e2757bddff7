//! The files of a core without `NT_FILE`, from the auxiliary vector and the loader's own list.

use super::binaries::{Binaries, check, other_file};
use super::notes::auxv;
use super::segments::Segments;
use crate::snapshot::MappedCode;
use foldhash::HashSet;
use object::elf;
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_engine::images::{Mismatch, Missing};
use xunwind_model::region::Region;
use xunwind_model::wire::{Cursor, until_nul};
use xunwind_plugin_api::Facts;

const MAX_LIBRARIES: usize = 16 << 10;
const MAX_DYNAMIC_ENTRIES: usize = 4096;
const MAX_PATH_SIZE: usize = 4096;

/// A file that the kernel or the loader has mapped.
struct Loaded {
    name: Vec<u8>,
    /// What is added to the addresses that the file states.
    bias: u64,
    /// The core's copy of its first page.
    headers: Option<ElfFile>,
    file: Result<Arc<ElfFile>, Missing>,
}

impl Loaded {
    /// What has its program headers: the file, or else the core's copy.
    fn layout(&self) -> Option<&ElfFile> {
        self.file.as_deref().ok().or(self.headers.as_ref())
    }
}

/// An entry of the link map.
struct Library {
    bias: u64,
    name: Vec<u8>,
    /// The address of its dynamic section.
    dynamic: Option<u64>,
}

struct Reader<'a> {
    segments: &'a Segments,
    binaries: &'a Binaries<'a>,
}

pub fn loaded_files(
    segments: &Segments,
    binaries: &Binaries<'_>,
    facts: &Facts,
) -> Vec<MappedCode> {
    let reader = Reader { segments, binaries };
    let program = reader.program();
    if program.file.is_err() && binaries.program.is_none() {
        let warning = "the core lists no files, and its program was not found: give --exe PROGRAM";
        binaries.locator.warnings.add(warning);
    }
    let mut code = reader.code_of(&program, binaries.notes.auxv(auxv::ENTRY));
    let mut seen = HashSet::from_iter(binaries.notes.auxv(auxv::SYSINFO_EHDR));
    let listed = reader.link_map(&program, facts).unwrap_or_default();
    // A process may die before the loader has begun its list.
    for library in listed.into_iter().chain(reader.loader(&program)) {
        let Library { bias, dynamic, .. } = library;
        if !library.name.is_empty() && bias != program.bias && seen.insert(bias) {
            code.extend(reader.code_of(&reader.library(library), dynamic));
        }
    }
    code
}

impl Reader<'_> {
    fn program(&self) -> Loaded {
        let Binaries { notes, memory, .. } = self.binaries;
        let first = notes.auxv(auxv::PHDR).and_then(|address| self.load_at(address));
        let headers = first.and_then(|load| self.binaries.headers_at(load.range.start));
        let bias_of = |file: &ElfFile| {
            notes.auxv(auxv::ENTRY).map_or(0, |entry| entry.wrapping_sub(file.entry))
        };
        let verify = |file: Arc<ElfFile>| {
            let count = notes.auxv(auxv::PHNUM);
            let is_in_place = bias_of(&file).is_multiple_of(self.binaries.page_size())
                && (file.kind != elf::ET_EXEC || bias_of(&file) == 0)
                && count.is_none_or(|count| count == file.segments.len() as u64);
            if !is_in_place {
                return Err(other_file(&file, Mismatch::Layout));
            }
            self.verify_segments(bias_of(&file), file)
        };
        // For a script, the first of these names the script and the second its interpreter.
        let executed = notes.auxv(auxv::EXECFN).map(|address| string(memory.at(address)));
        let first_argument = notes.arguments.split(|&byte| byte == b' ').next();
        let names = executed.into_iter().chain(first_argument).filter(|name| !name.is_empty());
        let (name, file) = match &self.binaries.program {
            Some(given) => {
                let name = given.path.as_os_str().as_encoded_bytes();
                (name, check(given.clone(), headers.as_ref()).and_then(verify))
            }
            None => names
                .map(|name| (name, self.binaries.find(name, headers.as_ref()).and_then(verify)))
                .min_by_key(|(_, file)| file.is_err())
                .unwrap_or((b"unnamed program", Err(Missing::NotFound))),
        };
        let mut program = Loaded { name: name.into(), bias: 0, headers, file };
        program.bias = program.layout().map_or(0, bias_of);
        program
    }

    fn library(&self, Library { bias, name, dynamic }: Library) -> Loaded {
        let headers = self.binaries.headers_at(bias);
        let file = self.binaries.find(&name, headers.as_ref()).and_then(|file| {
            let stated = file.segment(elf::PT_DYNAMIC).map(|segment| segment.address);
            if dynamic.is_some_and(|dynamic| stated != Some(dynamic.wrapping_sub(bias))) {
                return Err(other_file(&file, Mismatch::Layout));
            }
            self.verify_segments(bias, file)
        });
        Loaded { name, bias, headers, file }
    }

    /// Checks that the core's segments, and the constants that it has, are those of the file.
    fn verify_segments(&self, bias: u64, file: Arc<ElfFile>) -> Result<Arc<ElfFile>, Missing> {
        for segment in file.loaded().filter(|segment| segment.is_code) {
            let start = segment.address.wrapping_add(bias);
            let last = start.wrapping_add(segment.memory_size.saturating_sub(1));
            let is_data = |address| self.load_at(address).is_some_and(|load| !load.is_executable);
            if is_data(start) || is_data(last) {
                return Err(other_file(&file, Mismatch::Layout));
            }
        }
        if let Some(index) = file.segment(elf::PT_GNU_EH_FRAME) {
            let in_file = file.bytes_at(index.address).iter().take(index.memory_size as usize);
            let in_core = self.binaries.memory.at(index.address.wrapping_add(bias));
            if in_file.zip(in_core).any(|(ours, theirs)| ours != theirs) {
                return Err(other_file(&file, Mismatch::Contents));
            }
        }
        Ok(file)
    }

    fn link_map(&self, program: &Loaded, facts: &Facts) -> Option<Vec<Library>> {
        let word = self.segments.elf.pointer_size();
        let mut entry =
            self.read(program, self.r_debug(program, facts)?).at(word.into()).uint(word)?;
        let (mut libraries, mut seen) = (Vec::new(), HashSet::default());
        while libraries.len() < MAX_LIBRARIES && seen.insert(entry) {
            let mut fields = self.read(program, entry);
            let [Some(bias), Some(name), dynamic, Some(next)] = [(); 4].map(|()| fields.uint(word))
            else {
                break;
            };
            libraries.push(Library {
                bias,
                name: string(self.read(program, name).rest).into(),
                dynamic,
            });
            entry = next;
        }
        Some(libraries)
    }

    /// The address of the loader's `r_debug`, which `DT_DEBUG` or a tag of the ABI's own leads to.
    fn r_debug(&self, program: &Loaded, facts: &Facts) -> Option<u64> {
        let word = self.segments.elf.pointer_size();
        let start = program.layout()?.segment(elf::PT_DYNAMIC)?.address.wrapping_add(program.bias);
        let mut entries = self.read(program, start);
        let entries = std::iter::from_fn(|| Some((entries.uint(word)?, entries.uint(word)?)));
        let entries = entries.take(MAX_DYNAMIC_ENTRIES).take_while(|&(tag, _)| tag != 0);
        entries.zip(0..).find_map(|((tag, value), index): (_, u64)| {
            if tag == elf::DT_DEBUG.0 as u64 {
                return (value != 0).then_some(value);
            }
            let debug_tag = facts.debug_tags.iter().find(|other| other.tag == tag)?;
            let entry_address = start.wrapping_add(2 * u64::from(word) * index);
            let base = if debug_tag.is_relative { entry_address } else { program.bias };
            let place = base.wrapping_add(value) & (u64::MAX >> (64 - 8 * word));
            self.read(program, place).uint(word).filter(|&address| address != 0)
        })
    }

    fn loader(&self, program: &Loaded) -> Option<Library> {
        let name = program.layout()?.segment(elf::PT_INTERP)?.address.wrapping_add(program.bias);
        let name = string(self.read(program, name).rest).into();
        Some(Library { bias: self.binaries.notes.auxv(auxv::BASE)?, name, dynamic: None })
    }

    /// The executable regions of a file. Without the file or its headers, they are taken to lie
    /// between its bias and `inside`, which is an address known to be in it.
    fn code_of(&self, loaded: &Loaded, inside: Option<u64>) -> Vec<MappedCode> {
        let code = |range, offset| MappedCode {
            region: Region {
                range,
                offset,
                is_executable: true,
                name: loaded.name.clone(),
                ..Region::default()
            },
            build_id: loaded.headers.as_ref().and_then(|headers| headers.build_id.clone()),
            binary: Some(loaded.file.clone()),
        };
        let Some(layout) = loaded.layout() else {
            let loads = &self.segments.loads;
            let below = loads.partition_point(|(load, _)| Some(load.range.start) <= inside);
            let nearest = loads[..below].iter().rev().take(4).map(|(load, _)| load);
            let mut own = nearest.take_while(|load| load.range.start >= loaded.bias);
            let text = own.find(|load| load.is_executable);
            return Vec::from_iter(text.map(|load| code(load.range.clone(), 0)));
        };
        let segments = layout.loaded().filter(|segment| segment.is_code);
        let mapped = segments.map(|segment| {
            let start = segment.address.wrapping_add(loaded.bias);
            // A return address may stand just past the code.
            let end = start.saturating_add(segment.memory_size).saturating_add(1);
            code(start..end, segment.file.start)
        });
        mapped.collect()
    }

    /// The process's memory. What was never written to is not in a core, but in the program.
    fn read<'a>(&'a self, program: &'a Loaded, address: u64) -> Cursor<'a> {
        self.segments.elf.cursor(match (self.binaries.memory.at(address), &program.file) {
            ([], Ok(file)) if address != 0 => file.bytes_at(address.wrapping_sub(program.bias)),
            (bytes, _) => bytes,
        })
    }

    fn load_at(&self, address: u64) -> Option<&Region> {
        let loads = &self.segments.loads;
        let below = loads.partition_point(|(load, _)| load.range.start <= address);
        loads[..below].last().map(|(load, _)| load).filter(|load| load.range.contains(&address))
    }
}

fn string(bytes: &[u8]) -> &[u8] {
    until_nul(&bytes[..bytes.len().min(MAX_PATH_SIZE)])
}

//! What was in each executable region of a crashed process.

use super::binaries::{Binaries, check, other_file};
use super::link_map;
use super::notes::auxv;
use super::segments::Segments;
use crate::snapshot::{ElfIdentity, MappedCode, Thread, loaded_image, name_kernel_pages};
use bytes::Bytes;
use foldhash::HashMap;
use object::elf;
use std::path::Path;
use std::sync::Arc;
use xunwind_debuginfo::elf::{ElfFile, Segment};
use xunwind_engine::images::{Mismatch, Missing, PluginAbi};
use xunwind_model::region::Region;
use xunwind_plugin_api::{Code, Evidence, Image, ImageView, RSlice, RuleQuery, Site, Stage};

/// How many anonymous pages are searched for a signal trampoline, and how far.
const MAX_SEARCHED_PAGES: usize = 8;
const SEARCHED_SIZE: usize = 4096;

/// The program's code comes first.
pub fn find(
    segments: &Segments,
    binaries: &Binaries<'_>,
    abi: &PluginAbi,
    threads: &[Thread],
) -> Vec<MappedCode> {
    let has_file_list = !binaries.notes.files.is_empty();
    let mut code = if let Some(mut unpacked) = unpacked_program(segments, binaries) {
        // The program that the kernel knows of is the packer's.
        unpacked.extend(listed_files(segments, binaries, None));
        unpacked
    } else if has_file_list {
        listed_files(segments, binaries, binaries.program.as_ref())
    } else {
        link_map::loaded_files(segments, binaries, &abi.facts)
    };
    let mut taken: Vec<_> = code.iter().map(|code| code.region.range.clone()).collect();
    let tops = threads.iter().filter_map(|thread| thread.stack_top);
    // Where stacks are executable, a pointer into one would pass for a return address.
    taken.extend(tops.map(|top| top..top.saturating_add(1)));
    taken.sort_by_key(|range| range.start);
    let mut searched_pages = 0;
    for (region, bytes) in segments.loads.iter().filter(|(region, _)| region.is_executable) {
        let below = taken.partition_point(|range| range.start < region.range.end);
        if taken[..below].last().is_some_and(|range| range.end > region.range.start) {
            continue;
        }
        let named = |name: &str| Region { name: name.into(), ..region.clone() };
        let is_vdso = binaries.notes.auxv(auxv::SYSINFO_EHDR) == Some(region.range.start);
        let may_be_sigpage = !is_vdso
            && !region.is_writable
            && region.size() <= binaries.page_size()
            && searched_pages < MAX_SEARCHED_PAGES;
        if may_be_sigpage {
            searched_pages += 1;
        }
        code.push(if is_vdso {
            match ElfFile::parse(bytes.clone(), Path::new("the core")) {
                Ok(vdso) => MappedCode::with_binary(named("[vdso]"), vdso.into()),
                Err(error) => {
                    log::debug!("cannot read the vdso in the core: {error}");
                    MappedCode::without_binary(named("[vdso]"))
                }
            }
        } else if may_be_sigpage && has_signal_trampoline(bytes, segments.elf, abi) {
            MappedCode::with_binary(named("[sigpage]"), page_as_binary(bytes, segments.elf).into())
        } else if has_file_list || region.is_writable {
            MappedCode::new(region.clone())
        } else {
            // It must not be taken for a JIT compiler's code, where the frame pointer is followed.
            MappedCode::without_binary(named("unnamed file"))
        });
    }
    name_kernel_pages(&mut code, abi);
    code
}

/// The code of `--exe`, if the core has it in anonymous memory, where a packer such as UPX leaves it.
fn unpacked_program(segments: &Segments, binaries: &Binaries<'_>) -> Option<Vec<MappedCode>> {
    let (program, files) = (binaries.program.as_ref()?, &binaries.notes.files);
    let is_in_file = |address: u64| {
        let below = files.partition_point(|file| file.range.start <= address);
        files[..below].last().is_some_and(|file| file.range.contains(&address))
    };
    let code = || program.loaded().filter(|segment| segment.is_code);
    let is_there = |bias: &u64| {
        code().all(|segment| {
            let (start, size) =
                (segment.address.wrapping_add(*bias), segment.file.end - segment.file.start);
            let in_file = program.bytes_at(segment.address).get(..size as usize);
            !is_in_file(start)
                && in_file.is_some_and(|bytes| binaries.memory.at(start).starts_with(bytes))
        })
    };
    let first = program.loaded().next()?.address;
    let starts = segments.loads.iter().filter(|(_, bytes)| bytes.starts_with(&elf::ELFMAG));
    let moved = starts.map(|(region, _)| region.range.start.wrapping_sub(first));
    let mut biases = [0].into_iter().chain(moved.filter(|_| program.kind == elf::ET_DYN));
    let bias = biases.find(is_there).filter(|_| !files.is_empty())?;
    let mapped = code().map(|segment| {
        let start = segment.address.wrapping_add(bias);
        let region = Region {
            range: start..start.saturating_add(segment.memory_size),
            offset: segment.file.start,
            is_executable: true,
            name: program.path.as_os_str().as_encoded_bytes().into(),
            ..Region::default()
        };
        MappedCode::with_binary(region, program.clone())
    });
    Some(mapped.collect::<Vec<_>>()).filter(|code| !code.is_empty())
}

/// The file that starts at `start`, as the core holds it, if it is not found anywhere else.
fn held_by_core(
    binaries: &Binaries<'_>,
    code: &Region,
    start: u64,
    headers: &ElfFile,
) -> Option<ElfFile> {
    // By default a core has no code, and then nothing is searched here.
    let has_code = binaries.memory.at(code.range.start).len() as u64 >= code.size();
    if !has_code || binaries.find(&code.name, Some(headers)).is_ok() {
        return None;
    }
    let read = |address, size| binaries.memory.copy(address, size as usize);
    loaded_image(headers, start, Path::new("the core"), read)
}

/// The code among the mappings of `NT_FILE`. `given` takes the place of the program.
fn listed_files(
    segments: &Segments,
    binaries: &Binaries<'_>,
    given: Option<&Arc<ElfFile>>,
) -> Vec<MappedCode> {
    let (files, entry) = (&binaries.notes.files, binaries.notes.auxv(auxv::ENTRY));
    let holds_entry = |file: &&Region| entry.is_some_and(|entry| file.range.contains(&entry));
    let program = files.iter().find(holds_entry).or(files.first()).map(|file| &file.name);
    let (mut starts, mut code) = (HashMap::default(), Vec::new());
    for file in files {
        // Some linkers let a file's second segment start in its first page.
        if file.offset == 0 && !binaries.memory.at(file.range.start).is_empty() {
            starts.insert(&file.name, file.range.start);
        }
        let loads = &segments.loads;
        let load = loads.binary_search_by_key(&file.range.start, |(load, _)| load.range.start);
        if load.is_ok_and(|index| !loads[index].0.is_executable) {
            continue;
        }
        let headers = starts.get(&file.name).and_then(|&start| binaries.headers_at(start));
        let page_size = binaries.page_size();
        // gcore has no segment, and so no permissions, for what it does not dump.
        if load.is_err()
            && headers.as_ref().is_some_and(|headers| !is_code(file, headers, page_size))
        {
            continue;
        }
        let build_id = headers.as_ref().and_then(|headers| headers.build_id.clone());
        let held = || held_by_core(binaries, file, *starts.get(&file.name)?, headers.as_ref()?);
        let found = match given.filter(|_| Some(&file.name) == program) {
            Some(given) => {
                let checked = check(given.clone(), headers.as_ref());
                if let Err(problem) = &checked {
                    binaries
                        .locator
                        .warnings
                        .add(format!("--exe is not the core's program: {problem}"));
                }
                Some(checked)
            }
            None if let Some(held) = held() => Some(Ok(held.into())),
            None if build_id.is_some() => None,
            None => Some(binaries.find(&file.name, headers.as_ref())),
        };
        let binary = match found {
            Some(Ok(found)) if headers.is_none() && !is_code(file, &found, page_size) => {
                if load.is_err() {
                    continue;
                }
                Some(Err(other_file(&found, Mismatch::Layout)))
            }
            Some(Ok(found)) if holds_entry(&file) && !starts_at(file, &found, entry) => {
                Some(Err(other_file(&found, Mismatch::Layout)))
            }
            // The usual search knows better what a file that is no ELF file may be.
            Some(Err(Missing::NotFound | Missing::Unusable { .. })) => None,
            found => found,
        };
        let region = Region { is_executable: true, ..file.clone() };
        code.push(MappedCode { region, build_id, binary });
    }
    code.sort_by_key(|code| Some(&code.region.name) != program);
    code
}

/// Whether the program, mapped as in `region`, starts where the process did.
fn starts_at(region: &Region, program: &ElfFile, entry: Option<u64>) -> bool {
    let offset = entry.map(|entry| (entry - region.range.start).wrapping_add(region.offset));
    offset.and_then(|offset| program.address_of(offset)) == Some(program.entry)
}

/// Whether a region is an executable segment of a file, or what `mprotect` has left of one.
fn is_code(region: &Region, file: &ElfFile, page_size: u64) -> bool {
    file.loaded().filter(|segment| segment.is_code).any(|segment| {
        let start = segment.file.start - segment.file.start % page_size;
        let end = segment.file.end.checked_next_multiple_of(page_size).unwrap_or(0);
        start <= region.offset && region.offset.saturating_add(region.size()) <= end
    })
}

/// A core does not name the page in which arm's kernel and qemu-user keep their trampolines.
fn has_signal_trampoline(page: &[u8], elf: ElfIdentity, abi: &PluginAbi) -> bool {
    let view = Page { bytes: page, big_endian: elf.big_endian };
    let image = Image::new(&view);
    // Most of such a page is filled with one byte, and those places are skipped.
    let starts = (0..).zip(page.windows(4).take(SEARCHED_SIZE));
    starts.filter(|(_, bytes)| bytes[1..] != bytes[..3]).any(|(address, _)| {
        let site = Site { address, interrupted: false, mode_bit: false };
        let query = RuleQuery { site, stage: Stage::BEFORE_CFI, code: Code::AT_HAND };
        let rules = abi.plugin.rules(&abi.sheet, &image, &query).unwrap_or_default();
        rules.iter().any(|rule| rule.evidence == Evidence::SIGNAL_FRAME)
    })
}

struct Page<'a> {
    bytes: &'a [u8],
    big_endian: bool,
}

impl ImageView for Page<'_> {
    fn big_endian(&self) -> bool {
        self.big_endian
    }

    fn bytes_at(&self, address: u64) -> RSlice<'_, u8> {
        let rest = usize::try_from(address).ok().and_then(|start| self.bytes.get(start..));
        rest.unwrap_or_default().into()
    }
}

fn page_as_binary(page: &Bytes, elf: ElfIdentity) -> ElfFile {
    let size = page.len() as u64;
    let code = Segment {
        kind: elf::PT_LOAD,
        is_code: true,
        is_writable: false,
        address: 0,
        memory_size: size,
        alignment: 1,
        file: 0..size,
    };
    let ElfIdentity { machine, is_64, big_endian, flags } = elf;
    let (path, bytes, segments) = ("the core".into(), page.clone(), vec![code]);
    ElfFile { path, bytes, machine, is_64, big_endian, flags, segments, ..ElfFile::default() }
}

//! .NET's precompiled code, which CoreCLR maps from PE files. It is laid out as JIT code is, so it is
//! unwound as a jitdump's functions are.

use crate::elf::{ElfFile, Segment};
use bytes::Bytes;
use object::read::pe::{ImageNtHeaders, PeFile};
use object::{LittleEndian, elf, pe};
use std::ops::Range;
use std::path::Path;
use xunwind_model::wire::Cursor;

pub struct ReadyToRun {
    /// Its sections as segments, whose addresses are their offsets in the file.
    pub file: ElfFile,
    /// The offsets of each method, in order.
    pub methods: Vec<Range<u64>>,
}

/// `None` for any other file, such as a DLL of Windows under Wine.
pub fn parse(bytes: &Bytes, path: &Path) -> Option<ReadyToRun> {
    parse_class::<pe::ImageNtHeaders64>(bytes, path)
        .or_else(|| parse_class::<pe::ImageNtHeaders32>(bytes, path))
}

fn parse_class<Headers: ImageNtHeaders>(bytes: &Bytes, path: &Path) -> Option<ReadyToRun> {
    let image = PeFile::<Headers>::parse(&bytes[..]).ok()?;
    // Only a .NET assembly has this directory.
    image.data_directory(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?;
    let sections = image.section_table();
    let table = image
        .data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)?
        .data(&bytes[..], &sections)
        .ok()?;
    let places = method_starts(table)?.into_iter().map(|start| sections.pe_file_range_at(start));
    let places: Vec<_> =
        places.flatten().map(|(offset, rest)| (u64::from(offset), u64::from(rest))).collect();
    // A method reaches to the next one, or else over the rest of its section.
    let methods = places.iter().enumerate().map(|(index, &(start, rest))| {
        let next = places.get(index + 1).map_or(u64::MAX, |&(next, _)| next);
        start..next.min(start + rest).min(bytes.len() as u64)
    });
    let segments = sections.iter().map(|section| {
        let (offset, size) = section.pe_file_range();
        let (offset, size) = (u64::from(offset), u64::from(size));
        Segment {
            // Its flags are not read, so none of its bytes are taken to be constant.
            is_writable: true,
            kind: elf::PT_LOAD,
            is_code: section.characteristics.get(LittleEndian).contains(pe::IMAGE_SCN_MEM_EXECUTE),
            address: offset,
            memory_size: size,
            alignment: 1,
            file: offset..offset + size,
        }
    });
    let (is_64, segments) = (image.nt_headers().is_type_64(), segments.collect());
    let file =
        ElfFile { path: path.into(), bytes: bytes.clone(), is_64, segments, ..ElfFile::default() };
    Some(ReadyToRun { file, methods: methods.filter(|method| !method.is_empty()).collect() })
}

/// The table is sorted by each entry's first word. An entry has two words or three, by architecture,
/// and only the right count gives a sorted column.
fn method_starts(table: &[u8]) -> Option<Vec<u32>> {
    [12, 8].into_iter().filter(|&size| table.len().is_multiple_of(size)).find_map(|size| {
        let starts = table.chunks(size).map(|entry| Cursor::new(entry, false).u32());
        starts.collect::<Option<Vec<_>>>().filter(|starts| starts.is_sorted())
    })
}

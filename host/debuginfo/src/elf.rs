//! One ELF file: its header, segments and sections.

use crate::cache::Cache;
use crate::chunks::{Chunks, Stream};
use crate::compression::decompress_section;
use crate::mapped::map_file;
use bytes::Bytes;
use object::read::elf::{
    CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader,
};
use object::{Endianness, elf};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable;
use xunwind_model::wire::Cursor;

#[derive(Default)]
pub struct ElfFile {
    pub path: PathBuf,
    pub bytes: Bytes,
    /// Its offset in the file that the recording maps, if that is an APK.
    pub mapped_from: u64,
    pub big_endian: bool,
    pub is_64: bool,
    pub kind: elf::FileType,
    pub machine: u16,
    pub flags: u32,
    pub entry: u64,
    pub build_id: Option<BuildId>,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
}

pub struct Segment {
    pub kind: elf::ProgramType,
    pub is_code: bool,
    pub is_writable: bool,
    pub address: u64,
    pub memory_size: u64,
    pub alignment: u64,
    /// Its offsets in the file.
    pub file: Range<u64>,
}

pub struct Section {
    /// `.zdebug_x` is called `.debug_x`.
    pub name: String,
    pub kind: elf::SectionType,
    pub is_code: bool,
    pub address: u64,
    pub size: u64,
    pub alignment: u64,
    pub link: usize,
    /// Its bytes as the file has them, without a compression header.
    stored: Bytes,
    compression: Option<Compression>,
    inflated: OnceLock<Bytes>,
    chunks: OnceLock<Option<Box<Chunks>>>,
    /// Whether a thread has started to decompress it ahead of its use.
    is_claimed: AtomicBool,
}

#[derive(Clone, Copy)]
struct Compression {
    format: elf::CompressionType,
    inflated_size: u64,
}

impl ElfFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::parse(map_file(path)?, path)
    }

    pub fn parse(bytes: Bytes, path: &Path) -> io::Result<Self> {
        let parsed = match bytes.get(..5) {
            Some(b"\x7fELF\x01") => {
                Self::parse_class::<elf::FileHeader32<Endianness>>(&bytes, path)
            }
            Some(b"\x7fELF\x02") => {
                Self::parse_class::<elf::FileHeader64<Endianness>>(&bytes, path)
            }
            _ => return Err(io::Error::other("not an ELF file")),
        };
        parsed.map_err(io::Error::other)
    }

    fn parse_class<Elf: FileHeader<Endian = Endianness>>(
        bytes: &Bytes,
        path: &Path,
    ) -> object::Result<Self> {
        let data: &[u8] = bytes;
        let header = Elf::parse(data)?;
        let endian = header.endian()?;
        let programs = header.program_headers(endian, data)?;
        // A file that lost its sections still has its code, and CFI that a segment points to.
        let table = header.sections(endian, data).unwrap_or_default();
        let section_notes = table.iter().filter_map(|section| section.notes(endian, data).ok()?);
        let segment_notes =
            programs.iter().filter_map(|segment| segment.notes(endian, data).ok()?);
        let segments = programs.iter().map(|program| {
            let (offset, size) = program.file_range(endian);
            Segment {
                kind: program.p_type(endian),
                is_code: program.p_flags(endian).contains(elf::PF_X),
                is_writable: program.p_flags(endian).contains(elf::PF_W),
                address: program.p_vaddr(endian).into(),
                memory_size: program.p_memsz(endian).into(),
                alignment: program.p_align(endian).into(),
                file: offset..offset.saturating_add(size),
            }
        });
        let sections = table.iter().map(|section| {
            let name = table.section_name(endian, section).unwrap_or_default();
            Section::new::<Elf>(section, name, endian, bytes)
        });
        Ok(Self {
            path: path.into(),
            mapped_from: 0,
            big_endian: header.is_big_endian(),
            is_64: header.is_class_64(),
            kind: header.e_type(endian),
            machine: header.e_machine(endian).0,
            flags: header.e_flags(endian).0,
            entry: header.e_entry(endian).into(),
            build_id: section_notes
                .chain(segment_notes)
                .find_map(|notes| build_id_in(notes, endian)),
            segments: segments.collect(),
            sections: sections.collect(),
            bytes: bytes.clone(),
        })
    }

    pub fn is_build(&self, id: &BuildId) -> bool {
        self.build_id.as_ref().is_some_and(|own| own.matches(id))
    }

    pub fn pointer_size(&self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }

    pub fn cursor<'a>(&self, bytes: &'a [u8]) -> Cursor<'a> {
        Cursor::new(bytes, self.big_endian)
    }

    /// The section of this name, if the file holds its bytes.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && !section.stored.is_empty())
    }

    pub fn segment(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The address of the byte at `offset`. Segments that share a page have different distances
    /// between offset and address, so only the one that holds this very byte will do.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let offset = offset.checked_sub(self.mapped_from)?;
        // A return address may stand just past the code.
        let holds = |segment: &&Segment| {
            segment.file.contains(&offset) || (segment.is_code && offset == segment.file.end)
        };
        let segment = self.loaded().filter(holds).max_by_key(|segment| segment.is_code)?;
        Some(segment.address.wrapping_add(offset - segment.file.start))
    }

    /// What is added to its addresses in a process that has its code from `offset` on at `start`.
    pub fn load_bias(&self, start: u64, offset: u64) -> Option<u64> {
        let offset = offset.checked_sub(self.mapped_from)?;
        let code = self.loaded().find(|segment| segment.is_code && offset < segment.file.end)?;
        let stated = code.address.wrapping_add(offset).wrapping_sub(code.file.start);
        Some(start.wrapping_sub(stated))
    }

    /// The inverse of [`Self::address_of`].
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.loaded().find_map(|segment| {
            let offset = segment.file.start.checked_add(address.checked_sub(segment.address)?)?;
            offset.checked_add(self.mapped_from).filter(|_| segment.file.contains(&offset))
        })
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let bytes = self.loaded().find_map(|segment| {
            let start = segment.file.start.checked_add(address.checked_sub(segment.address)?)?;
            let end = segment.file.end.min(self.bytes.len() as u64);
            (start < end).then(|| &self.bytes[start as usize..end as usize])
        });
        bytes.unwrap_or_default()
    }

    /// The same, unless a process could have written to that segment.
    pub fn constants_at(&self, address: u64) -> Option<&[u8]> {
        let holds =
            |segment: &&Segment| address.wrapping_sub(segment.address) < segment.memory_size;
        self.loaded().find(holds).filter(|segment| !segment.is_writable)?;
        Some(self.bytes_at(address))
    }

    pub fn is_code_at(&self, address: u64) -> bool {
        let holds = |segment: &Segment| address.wrapping_sub(segment.address) < segment.memory_size;
        self.loaded().any(|segment| segment.is_code && holds(segment))
    }

    /// Whether it holds its code. A separate debug file does not.
    pub fn has_code(&self) -> bool {
        let mut code = self.sections.iter().filter(|section| section.is_code).peekable();
        code.peek().is_none() || code.any(|section| section.kind != elf::SHT_NOBITS)
    }
}

pub fn build_id_in<Elf: FileHeader>(
    mut notes: NoteIterator<'_, Elf>,
    endian: Elf::Endian,
) -> Option<BuildId> {
    while let Some(note) = notes.next().ok()? {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
            return BuildId::new(note.desc());
        }
    }
    None
}

impl Section {
    fn new<Elf: FileHeader>(
        header: &Elf::SectionHeader,
        name: &[u8],
        endian: Elf::Endian,
        file: &Bytes,
    ) -> Self {
        // Names that overlap could otherwise add up to far more than the file.
        let mut name = String::from_utf8_lossy(&name[..name.len().min(256)]).into_owned();
        let mut stored = header.data(endian, &file[..]).unwrap_or_default();
        let mut compression = None;
        if let Ok(Some((chdr, _, _))) = header.compression(endian, &file[..]) {
            compression = Some(Compression {
                format: chdr.ch_type(endian),
                inflated_size: chdr.ch_size(endian).into(),
            });
            stored = stored.get(size_of_val(chdr)..).unwrap_or_default();
        } else if name.starts_with(".zdebug_")
            && let Some((size, rest)) =
                stored.strip_prefix(b"ZLIB").and_then(<[u8]>::split_first_chunk)
        {
            name.remove(1);
            compression = Some(Compression {
                format: elf::ELFCOMPRESS_ZLIB,
                inflated_size: u64::from_be_bytes(*size),
            });
            stored = rest;
        }
        Self {
            name,
            kind: header.sh_type(endian),
            is_code: header.sh_flags(endian).contains(elf::SHF_EXECINSTR),
            address: header.sh_addr(endian).into(),
            size: header.sh_size(endian).into(),
            alignment: header.sh_addralign(endian).into(),
            link: header.sh_link(endian) as usize,
            stored: file.slice_ref(stored),
            compression,
            inflated: OnceLock::new(),
            chunks: OnceLock::new(),
            is_claimed: AtomicBool::new(false),
        }
    }

    /// Whether the caller is the first to offer to decompress it.
    pub(crate) fn claim(&self) -> bool {
        !self.is_claimed.swap(true, Ordering::Relaxed)
    }

    /// Its contents, decompressed on first use. Empty if that fails.
    pub fn bytes(&self) -> &Bytes {
        let Some(Compression { format, inflated_size }) = self.compression else {
            return &self.stored;
        };
        self.inflated.get_or_init(|| {
            let inflated = decompress_section(&self.stored, format, inflated_size);
            inflated.map(Bytes::from).unwrap_or_else(|| {
                log::debug!("cannot decompress the section {}", printable(self.name.as_bytes()));
                Bytes::new()
            })
        })
    }

    /// Its contents, if it pays to inflate them only where they are read.
    pub(crate) fn chunks(
        &self,
        units: Option<gimli::RunTimeEndian>,
        cache: Option<&Cache>,
        keeps_pages: bool,
    ) -> Option<&Chunks> {
        let zlib = self.compression.filter(|stated| stated.format == elf::ELFCOMPRESS_ZLIB)?;
        let inflated_size = zlib.inflated_size.try_into().ok()?;
        let stream = Stream { bytes: self.stored.clone(), inflated_size, units };
        self.chunks
            .get_or_init(|| Chunks::open(stream, cache, keeps_pages).map(Box::new))
            .as_deref()
    }
}

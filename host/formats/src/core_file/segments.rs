//! A core's ELF header and program headers, which may be all that is left of it.

use super::file::has_core_header;
use crate::snapshot::ElfIdentity;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf, pod};
use xunwind_model::region::Region;

/// Every writer makes one. Many that overlap could stand for far more notes than the file holds.
const MAX_NOTE_SEGMENTS: usize = 8;

pub struct Segments {
    pub elf: ElfIdentity,
    pub notes: Vec<Bytes>,
    /// Each `PT_LOAD`, with the bytes that the file has of it. By address.
    pub loads: Vec<(Region, Bytes)>,
    /// The size that the file had when it was whole.
    pub whole_size: u64,
}

impl Segments {
    pub fn parse(file: &Bytes) -> Result<Self> {
        match &file[..] {
            [] => bail!("it is empty: `ulimit -c` may have been 0, or the disk full"),
            [b'P', b'E', b'R', b'F', ..] | [b'2', b'E', b'L', b'I', ..] => {
                bail!("it is a recording and not a core file: `xunwind script` prints its stacks")
            }
            [0x7f, b'E', b'L', b'F', class, ..] if has_core_header(file) => match class {
                2 => Self::parse_class::<elf::FileHeader64<Endianness>>(file),
                _ => Self::parse_class::<elf::FileHeader32<Endianness>>(file),
            }
            .context("its ELF header is damaged or truncated"),
            [0x7f, b'E', b'L', b'F', ..] => bail!("it is an ELF file, but not a core file"),
            _ => bail!("it is not a core file"),
        }
    }

    fn parse_class<Elf: FileHeader<Endian = Endianness>>(file: &Bytes) -> Option<Self> {
        let header = Elf::parse(&file[..]).ok()?;
        let endian = header.endian().ok()?;
        let entry_size = size_of::<Elf::ProgramHeader>();
        let table_offset = header.e_phoff(endian).into();
        let table = part(file, table_offset, u64::MAX);
        let (table, _) =
            pod::slice_from_bytes::<Elf::ProgramHeader>(&table, table.len() / entry_size).ok()?;
        // A count above 65,534 is kept at the file's very end. If that is lost, the notes, which
        // follow the table, bound it.
        let count = match header.phnum(endian, &file[..]) {
            Ok(count) => count as u64,
            Err(_) => {
                let notes_offset: u64 = table.first()?.p_offset(endian).into();
                notes_offset.checked_sub(table_offset)? / entry_size as u64
            }
        };
        let identity = ElfIdentity {
            machine: header.e_machine(endian).0,
            is_64: header.is_class_64(),
            big_endian: header.is_big_endian(),
            flags: header.e_flags(endian).0,
        };
        let whole_size = table_offset.saturating_add(count.saturating_mul(entry_size as u64));
        let mut segments = Self { elf: identity, notes: Vec::new(), loads: Vec::new(), whole_size };
        for program in table.iter().take(usize::try_from(count).ok()?) {
            let (offset, size) = program.file_range(endian);
            if size > 0 {
                segments.whole_size = segments.whole_size.max(offset.saturating_add(size));
            }
            match program.p_type(endian) {
                elf::PT_NOTE if segments.notes.len() < MAX_NOTE_SEGMENTS => {
                    segments.notes.push(part(file, offset, size));
                }
                elf::PT_LOAD => {
                    let (start, flags): (u64, _) =
                        (program.p_vaddr(endian).into(), program.p_flags(endian));
                    let region = Region {
                        range: start..start.saturating_add(program.p_memsz(endian).into()),
                        is_readable: flags.contains(elf::PF_R),
                        is_writable: flags.contains(elf::PF_W),
                        is_executable: flags.contains(elf::PF_X),
                        ..Region::default()
                    };
                    let bytes = part(file, offset, size.min(region.size()));
                    segments.loads.push((region, bytes));
                }
                _ => {}
            }
        }
        segments.loads.sort_by_key(|(region, _)| region.range.start);
        Some(segments)
    }
}

/// As much of a range as the file has.
fn part(file: &Bytes, offset: u64, size: u64) -> Bytes {
    let clamp = |position: u64| position.min(file.len() as u64) as usize;
    file.slice(clamp(offset)..clamp(offset.saturating_add(size)))
}

//! The notes of a core: its threads, its mapped files and the auxiliary vector.

use super::segments::Segments;
use crate::snapshot::ElfIdentity;
use object::read::elf::NoteIterator;
use object::{Endianness, elf};
use xunwind_model::region::Region;
use xunwind_model::wire::{Cursor, until_nul};

/// Four process ids, the command's name and its arguments end `NT_PRPSINFO` on every machine.
const PRPSINFO_TAIL_SIZE: usize = 4 * 4 + COMM_SIZE as usize + 80;
const COMM_SIZE: u64 = 16;
const MAX_AUXV_ENTRIES: usize = 128;

/// The types of the entries in the auxiliary vector.
pub mod auxv {
    pub const PHDR: u64 = 3;
    pub const PHNUM: u64 = 5;
    pub const PAGESZ: u64 = 6;
    pub const BASE: u64 = 7;
    pub const ENTRY: u64 = 9;
    pub const EXECFN: u64 = 31;
    pub const SYSINFO_EHDR: u64 = 33;
}

#[derive(Default)]
pub struct Notes<'a> {
    pub threads: Vec<ThreadNotes<'a>>,
    pub pid: Option<u32>,
    pub comm: &'a [u8],
    /// The start of the command line.
    pub arguments: &'a [u8],
    /// What `NT_FILE` lists, without permissions.
    pub files: Vec<Region>,
    auxv: Vec<(u64, u64)>,
}

pub struct ThreadNotes<'a> {
    /// `NT_PRSTATUS`.
    pub status: &'a [u8],
    /// The notes from there to the next thread's, by type.
    pub others: Vec<(u32, &'a [u8])>,
}

impl ThreadNotes<'_> {
    pub fn get(&self, note_type: u32) -> Option<&[u8]> {
        self.others.iter().find(|(kind, _)| *kind == note_type).map(|(_, bytes)| *bytes)
    }
}

impl<'a> Notes<'a> {
    /// Reads each segment up to its first damaged note.
    pub fn parse(segments: &'a Segments) -> Self {
        let (mut notes, identity) = (Self::default(), segments.elf);
        let endian = if identity.big_endian { Endianness::Big } else { Endianness::Little };
        for segment in &segments.notes {
            // A core's notes have 32-bit headers and alignment in either class.
            let entries = NoteIterator::<elf::FileHeader32<_>>::new(endian, 4, segment);
            for note in entries.into_iter().flatten().map_while(Result::ok) {
                if matches!(note.name(), elf::ELF_NOTE_CORE | elf::ELF_NOTE_LINUX) {
                    notes.add(note.n_type(endian), note.desc(), identity);
                }
            }
        }
        notes
    }

    /// A note that is too short is passed over.
    fn add(&mut self, kind: elf::NoteType, bytes: &'a [u8], elf: ElfIdentity) {
        let (mut cursor, word) = (elf.cursor(bytes), elf.pointer_size());
        match kind {
            elf::NT_PRSTATUS => {
                self.threads.push(ThreadNotes { status: bytes, others: Vec::new() });
            }
            elf::NT_PRPSINFO => {
                let Some(tail_start) = bytes.len().checked_sub(PRPSINFO_TAIL_SIZE) else { return };
                self.pid = cursor.at(tail_start).u32();
                let mut names = cursor.at(tail_start + 4 * 4);
                self.comm = until_nul(names.bytes(COMM_SIZE).unwrap_or_default());
                self.arguments = names.c_string();
            }
            elf::NT_AUXV => {
                let entries = std::iter::from_fn(|| Some((cursor.uint(word)?, cursor.uint(word)?)));
                self.auxv = entries.take(MAX_AUXV_ENTRIES).collect();
            }
            // Some MIPS kernels wrote a 32-bit process's list in 64-bit words.
            elf::NT_FILE => match parse_files(cursor, word).or_else(|| parse_files(cursor, 8)) {
                Some(files) => self.files = files,
                None => log::debug!("passed over the core's NT_FILE note, which is malformed"),
            },
            _ => {
                if let Some(thread) = self.threads.last_mut() {
                    thread.others.push((kind.0, bytes));
                }
            }
        }
    }

    /// A value of the auxiliary vector, unless it is absent or 0.
    pub fn auxv(&self, kind: u64) -> Option<u64> {
        let (_, value) = self.auxv.iter().find(|&&(key, value)| key == kind && value != 0)?;
        Some(*value)
    }
}

fn parse_files(mut note: Cursor<'_>, word: u8) -> Option<Vec<Region>> {
    let (count, page_size) = (note.uint(word)?, note.uint(word)?);
    if count == 0 || !page_size.is_power_of_two() {
        return None;
    }
    let mut table = note;
    note.bytes(count.checked_mul(3 * u64::from(word))?)?;
    let mut entry = || {
        let range = table.uint(word)?..table.uint(word)?;
        let offset = table.uint(word)?.wrapping_mul(page_size);
        Some(Region { range, offset, name: note.c_string().into(), ..Region::default() })
    };
    let mut files: Vec<_> = (0..count).map(|_| entry()).collect::<Option<_>>()?;
    files.sort_by_key(|file| file.range.start);
    Some(files)
}

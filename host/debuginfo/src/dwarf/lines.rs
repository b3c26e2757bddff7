//! A unit's line table, and the files that it lists.

use super::{DebugInfo, Reader, UnitId, UnitRef};
use gimli::{FileEntry, IncompleteLineProgram, LineProgramHeader};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use xunwind_model::text::printable;

/// A line of source code.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// The path that the compiler saw.
    pub file: &'a Arc<str>,
    /// From 1.
    pub number: u32,
}

/// The header of a unit's line program, and the paths that have been put together from it.
pub struct FileNames<'a> {
    /// With the type of offsets spelled out, the compiler may shorten `'a`.
    program: IncompleteLineProgram<Reader<'a>, usize>,
    paths: Vec<OnceLock<Option<Arc<str>>>>,
}

impl<'a> FileNames<'a> {
    pub fn new(program: IncompleteLineProgram<Reader<'a>>) -> Self {
        // Before DWARF 5, files are numbered from 1.
        let paths = vec![OnceLock::new(); program.header().file_names().len() + 1];
        Self { program, paths }
    }
}

/// By address. Line 0 is code without a line, or the end of a sequence.
pub struct LineTable(Vec<Row>);

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
}

impl DebugInfo {
    fn line_rows(&self, unit: UnitId) -> Option<&[Row]> {
        let read = || Some(read_table(self.file_names(unit)?.program.clone()));
        let LineTable(rows) = self.caches(unit)?.lines.get_or_init(read).as_ref()?;
        Some(rows)
    }

    /// The addresses in `range` at which a line begins. Each is that of an instruction.
    pub fn line_starts(&self, unit: UnitId, range: Range<u64>) -> impl Iterator<Item = u64> {
        let rows = self.line_rows(unit).unwrap_or_default();
        let from = &rows[rows.partition_point(|row| row.address < range.start)..];
        let inside = from.iter().take_while(move |row| row.address < range.end);
        inside.filter(|row| row.line != 0).map(|row| row.address)
    }

    /// The folder in which a unit was compiled.
    pub fn compilation_folder(&self, unit: UnitId) -> Option<Cow<'_, str>> {
        Some(printable(self.unsplit_unit(unit)?.comp_dir?.slice()))
    }

    pub fn line_at(&self, unit: UnitId, address: u64) -> Option<Line<'_>> {
        let rows = self.line_rows(unit)?;
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        self.source_line(unit, row.file.into(), row.line.into())
    }

    /// A line of the file that a unit calls by the number `file`.
    pub fn source_line(&self, unit: UnitId, file: u64, line: u64) -> Option<Line<'_>> {
        let number = line.try_into().ok().filter(|&number| number != 0)?;
        Some(Line { file: self.path(unit, file)?, number })
    }

    /// The path of the file that a unit calls by this number.
    pub fn path(&self, unit: UnitId, file: u64) -> Option<&Arc<str>> {
        let FileNames { program, paths } = self.file_names(unit)?;
        let header = program.header();
        let join = || path_of(self.unsplit_unit(unit)?, header, header.file(file)?);
        paths.get(usize::try_from(file).ok()?)?.get_or_init(join).as_ref()
    }

    /// The checksum of a unit's file, where DWARF 5 states one.
    pub fn md5_of(&self, unit: UnitId, path: &str) -> Option<[u8; 16]> {
        let header = self.file_names(unit)?.program.header();
        if !header.file_has_md5() {
            return None;
        }
        let is_wanted = |&file: &u64| self.path(unit, file).is_some_and(|own| **own == *path);
        let file = (0..header.file_names().len() as u64).find(is_wanted)?;
        let md5 = *header.file(file)?.md5();
        (md5 != [0; 16]).then_some(md5)
    }
}

fn read_table(program: IncompleteLineProgram<Reader<'_>>) -> LineTable {
    let mut program = program.rows();
    let (mut sequences, mut sequence) = (Vec::new(), Vec::<Row>::new());
    while let Ok(Some((_, row))) = program.next_row() {
        let line = row.line().filter(|_| !row.end_sequence()).map_or(0, |line| line.get() as u32);
        // Of several rows for one address, the last describes the instruction.
        sequence.pop_if(|last| last.address == row.address());
        sequence.push(Row { address: row.address(), file: row.file_index() as u32, line });
        if row.end_sequence() {
            sequences.push(std::mem::take(&mut sequence));
        }
    }
    // What a linker discards is left at address 0.
    sequences.retain(|rows| rows.len() > 1 && rows[0].address != 0);
    sequences.sort_by_key(|rows| rows[0].address);
    let mut rows: Vec<Row> = Vec::new();
    for sequence in sequences {
        if rows.last().is_none_or(|end| end.address <= sequence[0].address) {
            rows.extend(sequence);
        }
    }
    LineTable(rows)
}

fn path_of<'a>(
    unit: UnitRef<'a>,
    header: &LineProgramHeader<Reader<'a>>,
    file: &FileEntry<Reader<'a>>,
) -> Option<Arc<str>> {
    let name = unit.attr_string(file.path_name()).ok()?;
    // Folder 0 is the compilation's own.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let mut path = Vec::new();
    for part in [unit.comp_dir, folder, Some(name)].into_iter().flatten() {
        let part = part.slice();
        if part.starts_with(b"/") {
            path.clear();
        } else if !path.is_empty() && !path.ends_with(b"/") {
            path.push(b'/');
        }
        path.extend(part.strip_prefix(b"./").unwrap_or(part));
    }
    Some(printable(&path).into())
}

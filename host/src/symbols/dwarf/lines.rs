//! A unit's line table.

use super::{Index, Reader, UnitId};
use crate::symbols::SourceLine;
use crate::text::printable;
use gimli::{FileEntry, LineProgramHeader, UnitRef};
use std::sync::Arc;

pub struct LineTable {
    /// By address. Line 0 is code without a line, or the end of a sequence.
    rows: Vec<Row>,
    files: Vec<Option<Arc<str>>>,
}

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
}

impl LineTable {
    pub fn at(&self, address: u64) -> Option<SourceLine> {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?;
        self.source_line(row.file.into(), row.line.into())
    }

    pub fn source_line(&self, file: u64, line: u64) -> Option<SourceLine> {
        let file = self.files.get(usize::try_from(file).ok()?)?.clone()?;
        Some(SourceLine { file, line: line.try_into().ok().filter(|&line| line != 0)? })
    }
}

impl Index<'_> {
    /// Needs [`super::Detail::Lines`].
    pub fn lines(&self, id: UnitId) -> Option<&LineTable> {
        let opened = self.opened(id)?;
        let read = || read_table(UnitRef::new(&self.dwarf, &opened.unit), opened.line_program?);
        opened.lines.get_or_init(read).as_ref()
    }
}

fn read_table(unit: UnitRef<'_, Reader<'_>>, offset: gimli::DebugLineOffset) -> Option<LineTable> {
    let lines = unit.dwarf.debug_line;
    let mut program =
        lines.program(offset, unit.address_size(), unit.comp_dir, unit.name).ok()?.rows();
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
    let header = program.header();
    let indices = 0..=header.file_names().len() as u64;
    let files = indices.map(|index| path_of(unit, header, header.file(index)?));
    Some(LineTable { rows, files: files.collect() })
}

fn path_of<'a>(
    unit: UnitRef<'_, Reader<'a>>,
    header: &LineProgramHeader<Reader<'a>>,
    file: &FileEntry<Reader<'a>>,
) -> Option<Arc<str>> {
    let name = unit.attr_string(file.path_name()).ok()?;
    // Folder 0 is the compilation's own.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let mut path = Vec::new();
    for part in [unit.comp_dir, folder, Some(name)].into_iter().flatten() {
        if part.starts_with(b"/") {
            path.clear();
        } else if !path.is_empty() && !path.ends_with(b"/") {
            path.push(b'/');
        }
        path.extend(part.strip_prefix(b"./").unwrap_or(&part));
    }
    Some(printable(&path).into())
}

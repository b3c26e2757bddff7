//! A unit's line table, and the files that it lists.

use super::files::section;
use super::{Index, Reader, UnitId};
use crate::symbols::SourceLine;
use gimli::{DebugLine, FileEntry, IncompleteLineProgram, LineProgramHeader, SectionId, UnitRef};
use std::sync::{Arc, OnceLock};
use xunwind_model::text::printable;

pub struct FileNames<'a> {
    program: IncompleteLineProgram<Reader<'a>>,
    paths: Vec<OnceLock<Option<Arc<str>>>>,
}

/// By address. Line 0 is code without a line, or the end of a sequence.
pub struct LineTable(Vec<Row>);

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
}

impl<'a> Index<'a> {
    pub fn line_at(&self, id: UnitId, address: u64) -> Option<SourceLine> {
        let read = || Some(read_table(self.file_names(id)?.program.clone()));
        let LineTable(rows) = self.opened(id)?.lines.get_or_init(read).as_ref()?;
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        self.source_line(id, row.file.into(), row.line.into())
    }

    pub fn source_line(&self, id: UnitId, file: u64, line: u64) -> Option<SourceLine> {
        let line = line.try_into().ok().filter(|&line| line != 0)?;
        Some(SourceLine { file: self.path(id, file)?.clone(), line })
    }

    /// The path of the file that a unit calls by this number.
    pub fn path(&self, id: UnitId, file: u64) -> Option<&Arc<str>> {
        let FileNames { program, paths } = self.file_names(id)?;
        let join = || {
            let unit = UnitRef::new(self.file_of(id), &self.opened(id)?.unit);
            path_of(unit, program.header(), program.header().file(file)?)
        };
        paths.get(usize::try_from(file).ok()?)?.get_or_init(join).as_ref()
    }

    /// The checksum of a unit's file, where DWARF 5 states one.
    pub fn md5_of(&self, id: UnitId, path: &str) -> Option<[u8; 16]> {
        let header = self.file_names(id)?.program.header();
        let is_wanted = |&file: &u64| self.path(id, file).is_some_and(|own| **own == *path);
        let mut files = (0..header.file_names().len() as u64).filter(|_| header.file_has_md5());
        Some(*header.file(files.find(is_wanted)?)?.md5()).filter(|md5| *md5 != [0; 16])
    }

    fn file_names(&self, id: UnitId) -> Option<&FileNames<'a>> {
        let opened = self.opened(id)?;
        let read = || {
            let (files, unit) = (self.files, &opened.unit);
            let supplement =
                files.supplement.as_ref().filter(|_| self.supplement.contains(&id.slot()));
            let lines =
                section(supplement.unwrap_or(&files.debug), Some(SectionId::DebugLine.name()));
            let (lines, size) = (DebugLine::from(lines), unit.header.address_size());
            let program =
                lines.program(opened.line_program?, size, unit.comp_dir, unit.name).ok()?;
            let paths = vec![OnceLock::new(); program.header().file_names().len() + 1];
            Some(FileNames { program, paths })
        };
        opened.file_names.get_or_init(read).as_ref()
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

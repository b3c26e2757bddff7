//! Putting the text of source lines into an annotation.

use super::line_weights::WeighedLine;
use super::sources::{Expected, SourceFile, SourcePaths};
use super::{Line, Listing, Source, Weights};
use crate::profile::{IndexMap, OwnCode};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use xunwind_debuginfo::dwarf::DebugInfo;
use xunwind_engine::engine::Engine;
use xunwind_engine::images::Binary;
use xunwind_model::text::printable_path;

/// Up to this many lines without code, such as a comment, are shown between two that have some.
const LONGEST_GAP: u32 = 24;
/// An excerpt has this many lines on each side of one that has weight.
const CONTEXT: u32 = 4;

/// A line whose text is needed.
pub struct WantedLine<'a> {
    pub file: &'a Arc<str>,
    pub line: u32,
    /// Of some code in the function that has the line.
    pub address: u64,
}

impl Listing {
    pub(super) fn wanted_lines(&self) -> impl Iterator<Item = WantedLine<'_>> {
        self.instructions.iter().flat_map(|instruction| {
            instruction.frames.iter().filter_map(|frame| {
                let (file, line) = frame.file.as_ref().zip(frame.line)?;
                Some(WantedLine { file, line, address: instruction.address })
            })
        })
    }
}

/// The files that an annotation's instructions come from.
pub struct SourceFiles<'a> {
    folders: &'a [PathBuf],
    files: IndexMap<Arc<str>, SourceFile>,
    has_binary: bool,
}

impl<'a> SourceFiles<'a> {
    pub fn new(folders: &'a [PathBuf]) -> Self {
        Self { folders, files: IndexMap::default(), has_binary: false }
    }

    /// Looks for the files of some lines of `binary`. A language's own frames have none.
    pub fn find_for<'l>(
        &mut self,
        lines: impl Iterator<Item = WantedLine<'l>>,
        engine: &Engine,
        binary: Option<&Binary>,
        debug_info: Option<&DebugInfo>,
    ) {
        // By file, the highest line that is needed and the address of some code from the file.
        let mut last_lines = IndexMap::default();
        for WantedLine { file, line, address } in lines {
            let (last_line, _) = last_lines.entry(file).or_insert((line, address));
            *last_line = line.max(*last_line);
        }
        let sysroots = engine.images().search_paths().symfs.iter().map(|sysroot| &*sysroot.folder);
        let paths = SourcePaths { folders: self.folders, sysroots: sysroots.collect() };
        let built = match binary {
            Some(binary) => {
                binary.file.path.metadata().and_then(|metadata| metadata.modified()).ok()
            }
            None => engine.images().locator.attachments.written,
        };
        self.has_binary |= binary.is_some();
        for (path, (last_line, address)) in last_lines {
            self.files.entry(path.clone()).or_insert_with(|| {
                let md5 = debug_info.and_then(|debug_info| {
                    debug_info.units_at(address).find_map(|unit| debug_info.md5_of(unit, path))
                });
                let compiled_in = debug_info.and_then(|debug_info| {
                    debug_info
                        .units_at(address)
                        .find_map(|unit| debug_info.compilation_folder(unit))
                });
                let (compiled_in, is_library) = (compiled_in.as_deref(), is_library(path));
                paths.find(&Expected { path, compiled_in, is_library, md5, last_line, built })
            });
        }
    }

    fn text(&self, file: &str, line: u32) -> Option<Arc<str>> {
        self.files.get(file)?.line(line)
    }

    /// Gives the listings' frames their text, and returns the function's own lines.
    pub fn fill(&self, listings: &mut [Listing], weighed: Vec<WeighedLine>) -> Vec<Line> {
        let mut by_file = IndexMap::<Arc<str>, BTreeMap<u32, Weights>>::default();
        for instruction in listings.iter_mut().flat_map(|listing| &mut listing.instructions) {
            for (depth, frame) in instruction.frames.iter_mut().enumerate() {
                let Some((file, line)) = frame.file.as_ref().zip(frame.line) else { continue };
                frame.source = self.text(file, line);
                if depth == 0 {
                    by_file.entry(file.clone()).or_default().entry(line).or_default();
                }
            }
        }
        for WeighedLine { line, weights, .. } in weighed {
            by_file.entry(line.file).or_default().insert(line.line, weights);
        }
        by_file.iter().flat_map(|(file, weights)| self.lines_of(file, weights)).collect()
    }

    /// The lines that have weight, and a few around each if their text was found.
    pub fn with_context(&self, weighed: Vec<WeighedLine>) -> Vec<Line> {
        let mut by_file = IndexMap::<Arc<str>, BTreeMap<u32, Weights>>::default();
        for WeighedLine { line, weights, .. } in weighed {
            let numbers = by_file.entry(line.file).or_default();
            for near in line.line.saturating_sub(CONTEXT)..=line.line.saturating_add(CONTEXT) {
                numbers.entry(near).or_default();
            }
            numbers.insert(line.line, weights);
        }
        let lines = by_file.iter().flat_map(|(file, weights)| self.lines_of(file, weights));
        lines.filter(|line| line.source.is_some() || line.weights.total() > 0).collect()
    }

    fn lines_of(&self, file: &Arc<str>, with_code: &BTreeMap<u32, Weights>) -> Vec<Line> {
        let line = |line, weights| Line {
            file: file.clone(),
            line,
            source: self.text(file, line),
            weights,
        };
        let mut lines = Vec::<Line>::new();
        for (&number, &weights) in with_code {
            let gap = lines.last().map_or(number, |last| last.line.saturating_add(1))..number;
            if gap.len() <= LONGEST_GAP as usize {
                let between = gap.map(|number| line(number, Weights::default()));
                lines.extend(between.filter(|line| line.source.is_some()));
            }
            lines.push(line(number, weights));
        }
        lines
    }

    /// A library's sources are seldom installed, so they count only if the function is in them.
    pub fn problems(&self, own_lines: &[Line]) -> Vec<String> {
        let matters =
            |path: &str| !is_library(path) || own_lines.iter().any(|line| *line.file == *path);
        let files = self.files.iter().filter(|(path, _)| matters(path));
        let (missing, found): (Vec<_>, Vec<_>) =
            files.partition(|(_, file)| file.found_at.is_none());
        let missing = missing.split_first().map(|((path, _), others)| match others.len() {
            0 => format!("{path} was not found: give --source-path"),
            count => format!("{path} and {count} more were not found: give --source-path"),
        });
        missing
            .into_iter()
            .chain(found.iter().filter_map(|(_, file)| file.doubt(self.has_binary)))
            .collect()
    }

    pub fn sources(&self) -> Vec<Source> {
        let source = |(path, file): (&Arc<str>, &SourceFile)| Source {
            file: path.clone(),
            status: file.status,
            found_at: file.found_at.as_deref().map(|path| printable_path(path).into()),
        };
        self.files.iter().map(source).collect()
    }
}

fn is_library(path: &str) -> bool {
    !OwnCode::default().has_file(path)
}

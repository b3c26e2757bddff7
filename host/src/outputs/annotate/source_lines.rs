//! Putting the text of source lines into an annotation.

use super::sampled::{Sampled, group_by};
use super::sources::{Expected, SourceFile, SourcePaths, Status};
use super::{Line, Listing, Source, Weights};
use crate::profile::{IndexMap, OwnCode, View};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use xunwind_debuginfo::dwarf::DebugInfo;
use xunwind_engine::engine::Engine;
use xunwind_engine::images::Binary;
use xunwind_model::text::printable_path;

/// Up to this many lines without code, such as a comment, are shown between two that have some.
const LONGEST_GAP: u32 = 24;

/// The files that an annotation's instructions come from.
pub struct SourceFiles<'a> {
    folders: &'a [PathBuf],
    files: IndexMap<Arc<str>, SourceFile>,
}

impl<'a> SourceFiles<'a> {
    pub fn new(folders: &'a [PathBuf]) -> Self {
        Self { folders, files: IndexMap::default() }
    }

    /// Looks for the files of a listing of `binary`.
    pub fn find_for(
        &mut self,
        listing: &Listing,
        engine: &Engine,
        binary: &Binary,
        debug_info: Option<&DebugInfo>,
    ) {
        // By file, the highest line that is needed and the address of some code from the file.
        let mut last_lines = IndexMap::default();
        for instruction in &listing.instructions {
            for frame in &instruction.frames {
                let (Some(file), Some(line)) = (&frame.file, frame.line) else { continue };
                let (last_line, _) = last_lines.entry(file).or_insert((line, instruction.address));
                *last_line = line.max(*last_line);
            }
        }
        let sysroots = engine.images().search_paths().symfs.iter().map(|sysroot| &*sysroot.folder);
        let paths = SourcePaths { folders: self.folders, sysroots: sysroots.collect() };
        let built = binary.file.path.metadata().and_then(|metadata| metadata.modified()).ok();
        for (path, (last_line, address)) in last_lines {
            self.files.entry(path.clone()).or_insert_with(|| {
                let md5 = debug_info.and_then(|debug_info| {
                    debug_info.units_at(address).find_map(|unit| debug_info.md5_of(unit, path))
                });
                paths.find(&Expected { path, is_library: is_library(path), md5, last_line, built })
            });
        }
    }

    fn text(&self, file: &str, line: u32) -> Option<Arc<str>> {
        self.files.get(file)?.line(line)
    }

    /// Gives the listings' frames their text, and returns the function's own lines.
    pub fn fill(
        &self,
        listings: &mut [Listing],
        view: &View,
        sampled: &[Sampled<'_>],
    ) -> Vec<Line> {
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
        let line_of =
            |place: &Sampled<'_>| view.profile.frames_at(place.location)[place.frame].line.clone();
        for (line, (_, weights)) in group_by(view, sampled, line_of) {
            if let Some(line) = line {
                by_file.entry(line.file).or_default().insert(line.line, weights);
            }
        }
        by_file.iter().flat_map(|(file, weights)| self.lines_of(file, weights)).collect()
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
            let gap = lines.last().map_or(number, |last| last.line + 1)..number;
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
            files.partition(|(_, file)| file.status == Status::Missing);
        let missing = missing.split_first().map(|((path, _), others)| match others.len() {
            0 => format!("{path} was not found: give --source-path"),
            count => format!("{path} and {count} more were not found: give --source-path"),
        });
        missing.into_iter().chain(found.iter().filter_map(|(_, file)| file.doubt())).collect()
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

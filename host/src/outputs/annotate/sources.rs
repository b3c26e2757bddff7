//! Finding source files, and checking that they are the ones that were compiled.

use bstr::ByteSlice;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use unicode_width::UnicodeWidthStr;
use xunwind_debuginfo::mapped;
use xunwind_model::text::{printable, printable_path};

/// SQLite's amalgamation, which is among the largest, has 9 MiB.
const MAX_SOURCE_SIZE: u64 = 64 << 20;
const TAB_WIDTH: usize = 4;
/// Every crate has a `src/lib.rs`, so a library's file is not taken for one of the user's that
/// shares fewer parts of its path.
const LEAST_PARTS_OF_LIBRARY_PATH: usize = 3;

/// Where to look for source files.
pub struct SourcePaths<'a> {
    /// Folders that may hold a file under any ending of its path.
    pub folders: &'a [PathBuf],
    /// Copies of the recorded machine's files.
    pub sysroots: Vec<&'a Path>,
}

/// What a binary says of a source file.
pub struct Expected<'a> {
    pub path: &'a str,
    /// Whether it belongs to a toolchain or a package.
    pub is_library: bool,
    /// DWARF 5 may state it.
    pub md5: Option<[u8; 16]>,
    /// The highest line that has code, of those that are needed.
    pub last_line: u32,
    /// When the binary was written.
    pub built: Option<SystemTime>,
}

/// From the most trustworthy to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It has the checksum that the binary states.
    Verified,
    /// The binary states no checksum, and nothing speaks against the file.
    Found,
    /// It was written after the binary, as a fresh checkout is too.
    Newer,
    /// It has another checksum, or too few lines.
    Differs,
    Missing,
}

pub struct SourceFile {
    pub status: Status,
    pub found_at: Option<PathBuf>,
    /// Empty for a file that differs: its lines would be the wrong ones.
    lines: Vec<Arc<str>>,
}

impl SourceFile {
    /// `number` counts from 1.
    pub fn line(&self, number: u32) -> Option<Arc<str>> {
        self.lines.get(number.checked_sub(1)? as usize).cloned()
    }

    /// What speaks against the copy that was found.
    pub fn doubt(&self) -> Option<String> {
        let doubt = match self.status {
            Status::Newer => "is newer than the binary, so it may not be the source that was built",
            Status::Differs => "is not the source that was built, and is not shown",
            _ => return None,
        };
        Some(format!("{} {doubt}", printable_path(self.found_at.as_ref()?)))
    }
}

impl SourcePaths<'_> {
    /// The most trustworthy copy; of equal ones, the first.
    pub fn find(&self, expected: &Expected<'_>) -> SourceFile {
        let copies = self.candidates(expected).filter_map(|path| match read(&path, expected) {
            Ok(copy) => Some(copy),
            Err(error) => {
                log::debug!("passed over the source file {}: {error}", printable_path(&path));
                None
            }
        });
        let missing = SourceFile { status: Status::Missing, found_at: None, lines: Vec::new() };
        copies.min_by_key(|copy| copy.status).unwrap_or(missing)
    }

    fn candidates(&self, expected: &Expected<'_>) -> impl Iterator<Item = PathBuf> {
        let parts: Vec<_> = expected.path.split('/').filter(|part| !part.is_empty()).collect();
        let least = if expected.is_library { LEAST_PARTS_OF_LIBRARY_PATH } else { 1 };
        let endings = (0..=parts.len().saturating_sub(least)).map(|first| parts[first..].join("/"));
        let endings: Vec<_> = endings.collect();
        let in_sysroots: Vec<_> = self.sysroots.iter().map(|root| root.join(&endings[0])).collect();
        // A shorter ending would be a namesake in another folder.
        let longest_under = move |folder: &PathBuf| {
            endings.iter().map(|ending| folder.join(ending)).find(|path| path.is_file())
        };
        let moved = self.folders.iter().filter_map(longest_under);
        moved.chain(in_sysroots).chain([Path::new(expected.path).to_owned()])
    }
}

fn read(path: &Path, expected: &Expected<'_>) -> anyhow::Result<SourceFile> {
    let mut file = mapped::open_regular(path)?;
    let metadata = file.metadata()?;
    anyhow::ensure!(metadata.len() <= MAX_SOURCE_SIZE, "it is too large");
    let mut bytes = Vec::new();
    // Some files under /proc state no size and never end.
    file.by_ref().take(metadata.len()).read_to_end(&mut bytes)?;

    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let text = text.replace("\r\n", "\n").replace("\r", "\n");
    let is_newer = match (metadata.modified(), expected.built) {
        (Ok(modified), Some(built)) => modified > built,
        _ => false,
    };
    // A checkout on another system may have converted the line ends.
    let has_checksum = |wanted| {
        [&bytes, &text, &text.replace("\n", "\r\n")]
            .iter()
            .any(|form| md5::compute(form).0 == wanted)
    };
    let status = match expected.md5.map(has_checksum) {
        Some(true) => Status::Verified,
        Some(false) => Status::Differs,
        None if text.lines().count() < expected.last_line as usize => Status::Differs,
        None if is_newer => Status::Newer,
        None => Status::Found,
    };
    let lines =
        if status == Status::Differs { Vec::new() } else { text.lines().map(shown).collect() };
    Ok(SourceFile { status, found_at: Some(path.to_owned()), lines })
}

/// A line with its tabs expanded and its control characters made harmless.
fn shown(line: &[u8]) -> Arc<str> {
    let mut text = String::new();
    for (index, piece) in line.trim_ascii_end().split_str("\t").enumerate() {
        if index > 0 {
            text.extend(std::iter::repeat_n(' ', TAB_WIDTH - text.width() % TAB_WIDTH));
        }
        text += &printable(piece);
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_chooses_among_the_copies_whatever_their_line_ends() {
        let folder = tempfile::tempdir().unwrap();
        let folders = ["edited", "converted"].map(|name| folder.path().join(name));
        for (folder, text) in folders.iter().zip(["int b;\n", "int a;\r\n"]) {
            std::fs::create_dir(folder).unwrap();
            std::fs::write(folder.join("lib.rs"), text).unwrap();
        }
        let find = |folders, is_library| {
            let (path, md5) = ("/built/crate/src/lib.rs", Some(md5::compute("int a;\n").0));
            let expected = Expected { path, is_library, md5, last_line: 1, built: None };
            let file = SourcePaths { folders, sysroots: Vec::new() }.find(&expected);
            (file.status, file.line(1))
        };
        assert_eq!(find(&folders, false), (Status::Verified, Some("int a;".into())));
        assert_eq!(find(&folders[..1], false), (Status::Differs, None));
        assert_eq!(find(&folders, true), (Status::Missing, None));
    }
}

//! Finding source files, and checking that they are the ones that were compiled.

use bstr::ByteSlice;
use std::cmp::Reverse;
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
    /// The compiler's working folder.
    pub compiled_in: Option<&'a str>,
    /// Whether it belongs to a toolchain or a package.
    pub is_library: bool,
    /// DWARF 5 may state it.
    pub md5: Option<[u8; 16]>,
    /// The highest line that has code, of those that are needed.
    pub last_line: u32,
    /// When the binary was written, or else the recording.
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
    /// It has the name, but lies in another folder of its project, and no checksum speaks for it.
    Namesake,
    Missing,
}

pub struct SourceFile {
    pub status: Status,
    pub found_at: Option<PathBuf>,
    /// Empty for a file that differs or is a namesake: its lines would be the wrong ones.
    lines: Vec<Arc<str>>,
}

impl SourceFile {
    /// `number` counts from 1.
    pub fn line(&self, number: u32) -> Option<Arc<str>> {
        self.lines.get(number.checked_sub(1)? as usize).cloned()
    }

    /// What speaks against the copy that was found. `has_binary` is false for the source of a
    /// language's own frames, whose time is compared with the recording's.
    pub fn doubt(&self, has_binary: bool) -> Option<String> {
        let doubt = match self.status {
            Status::Newer if !has_binary => {
                "is newer than the recording, so it may not be the source that ran"
            }
            Status::Newer => "is newer than the binary, so it may not be the source that was built",
            Status::Differs => "is not the source that was built, and is not shown",
            Status::Namesake => "has only the name of the source that was built, and is not shown",
            _ => return None,
        };
        Some(format!("{} {doubt}", printable_path(self.found_at.as_ref()?)))
    }
}

impl Expected<'_> {
    fn parts(&self) -> impl DoubleEndedIterator<Item = &str> {
        parts_of(self.path)
    }

    /// How many of the last parts of its path a local file's path has too.
    fn parts_shared_with(&self, local: &Path) -> usize {
        let local = std::path::absolute(local).unwrap_or_else(|_| local.into());
        let pairs = self.parts().rev().zip(local.iter().rev());
        pairs.take_while(|(ours, theirs)| *theirs == *ours).count()
    }

    /// Whether it lies in a folder inside its project. A project's own folder is often renamed, and
    /// is taken to be the one that holds both the file and the compiler's working folder.
    fn is_in_subfolder(&self) -> bool {
        let Some(compiled_in) = self.compiled_in else { return false };
        let pairs = self.parts().zip(parts_of(compiled_in));
        let in_common = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        // A build in a folder of its own, far from the sources, says nothing about their layout.
        in_common > 0 && self.parts().count() - in_common > 1
    }
}

fn parts_of(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|part| !["", "."].contains(part))
}

impl SourcePaths<'_> {
    /// The most trustworthy copy. Of equal ones, that which has most of the path; then the first.
    /// A file's time only breaks a tie, since a checkout or a `touch` changes it too.
    pub fn find(&self, expected: &Expected<'_>) -> SourceFile {
        let read = |path: PathBuf| {
            let copy = read(&path, expected).inspect_err(|error| {
                log::debug!("passed over the source file {}: {error}", printable_path(&path));
            });
            Some((copy.ok()?, expected.parts_shared_with(&path)))
        };
        let mut moved: Vec<_> = self.in_folders(expected).into_iter().filter_map(read).collect();
        let most_shared = moved.iter().map(|(_, shared)| *shared).max().unwrap_or(0);
        let least_shared = most_shared.max(1 + usize::from(expected.is_in_subfolder()));
        for (copy, shared) in &mut moved {
            if *shared < least_shared && matches!(copy.status, Status::Found | Status::Newer) {
                (copy.status, copy.lines) = (Status::Namesake, Vec::new());
            }
        }
        let relative = expected.path.trim_start_matches('/');
        let in_sysroots = self.sysroots.iter().map(|root| root.join(relative));
        let in_place = in_sysroots.chain([expected.path.into()]).filter_map(read);
        let best = moved.into_iter().chain(in_place).min_by_key(|(copy, shared)| {
            let by_content = if copy.status == Status::Newer { Status::Found } else { copy.status };
            (by_content, Reverse(*shared), copy.status)
        });
        let missing = || SourceFile { status: Status::Missing, found_at: None, lines: Vec::new() };
        best.map_or_else(missing, |(copy, _)| copy)
    }

    /// In each folder, the file under the longest ending of the path.
    fn in_folders(&self, expected: &Expected<'_>) -> Vec<PathBuf> {
        let parts: Vec<_> = expected.parts().collect();
        let least = if expected.is_library { LEAST_PARTS_OF_LIBRARY_PATH } else { 1 };
        let endings = (0..=parts.len().saturating_sub(least)).map(|first| parts[first..].join("/"));
        let longest_under = |folder: &PathBuf| {
            endings.clone().map(|ending| folder.join(ending)).find(|path| path.is_file())
        };
        self.folders.iter().filter_map(longest_under).collect()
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
            let expected =
                Expected { path, compiled_in: None, is_library, md5, last_line: 1, built: None };
            let file = SourcePaths { folders, sysroots: Vec::new() }.find(&expected);
            (file.status, file.line(1))
        };
        assert_eq!(find(&folders, false), (Status::Verified, Some("int a;".into())));
        assert_eq!(find(&folders[..1], false), (Status::Differs, None));
        assert_eq!(find(&folders, true), (Status::Missing, None));
    }

    #[test]
    fn a_touched_file_at_its_path_wins_over_an_older_one_of_its_name() {
        let root = tempfile::tempdir().unwrap();
        let [right, wrong] = ["right", "wrong"].map(|name| root.path().join(name));
        for (folder, text) in [(&right, "right"), (&wrong, "wrong")] {
            std::fs::create_dir(folder).unwrap();
            std::fs::write(folder.join("a.c"), text).unwrap();
        }
        let built = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1000);
        let older = std::fs::File::options().write(true).open(wrong.join("a.c")).unwrap();
        older.set_modified(built).unwrap();
        let (path, folders) = (right.join("a.c"), [wrong]);
        let find = |md5| {
            let expected = Expected {
                path: path.to_str().unwrap(),
                compiled_in: right.to_str(),
                is_library: false,
                md5,
                last_line: 1,
                built: Some(built),
            };
            let file = SourcePaths { folders: &folders, sysroots: Vec::new() }.find(&expected);
            (file.status, file.line(1))
        };
        assert_eq!(find(None), (Status::Newer, Some("right".into())));
        assert_eq!(find(Some(md5::compute("wrong").0)), (Status::Verified, Some("wrong".into())));
    }

    #[test]
    fn a_file_that_only_has_the_name_is_not_shown() {
        let root = tempfile::tempdir().unwrap();
        for folder in ["tools", "app/net"] {
            std::fs::create_dir_all(root.path().join(folder)).unwrap();
            std::fs::write(root.path().join(folder).join("util.c"), folder).unwrap();
        }
        let shown = |folders: &[&str], compiled_in| {
            let folders: Vec<_> = folders.iter().map(|name| root.path().join(name)).collect();
            let expected = Expected {
                path: "/gone/project/net/util.c",
                compiled_in: Some(compiled_in),
                is_library: false,
                md5: None,
                last_line: 1,
                built: None,
            };
            let file = SourcePaths { folders: &folders, sysroots: Vec::new() }.find(&expected);
            file.line(1).map(|line| line.to_string())
        };
        for compiled_in in ["/gone/project", "/gone/project/build", "/gone/project/net"] {
            assert_eq!(shown(&["tools", "app"], compiled_in).unwrap(), "app/net");
            assert_eq!(shown(&["tools", "app/net"], compiled_in).unwrap(), "app/net");
        }
        assert_eq!(shown(&["tools"], "/gone/project"), None);
        // Here the file is at the top of its project, whose folder may have any name.
        assert_eq!(shown(&["tools"], "/gone/project/net").unwrap(), "tools");
    }
}

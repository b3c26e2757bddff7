//! The folders of `--binaries`: files in any layout, known by build id and by name.

use foldhash::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;
use xunwind_model::warnings::Warnings;

const MAX_ENTRIES: usize = 1 << 20;

#[derive(Default)]
pub struct FileIndex {
    by_id: HashMap<BuildId, Vec<PathBuf>>,
    by_name: HashMap<OsString, Vec<PathBuf>>,
}

impl FileIndex {
    pub fn new(roots: &[PathBuf], warnings: &Warnings) -> Self {
        let mut files = Self::default();
        for root in roots {
            let mut search = FolderSearch::default();
            search.visit(root, &mut files);
            if search.entry_count > MAX_ENTRIES {
                let root = printable_path(root);
                warnings
                    .add(format!("only the first {MAX_ENTRIES} entries of {root} were searched"));
            }
        }
        files
    }

    fn add(&mut self, path: &Path) {
        let name = path.file_name().unwrap_or_default();
        self.by_name.entry(name.into()).or_default().push(path.into());
        // What is opened counts as an input, and the folder may also hold an earlier run's output.
        if is_elf(path)
            && let Some(id) = ElfFile::open(path).ok().and_then(|file| file.build_id)
        {
            self.by_id.entry(id.as_recorded()).or_default().push(path.into());
        }
    }

    pub fn with_id(&self, id: &BuildId) -> Vec<PathBuf> {
        self.by_id.get(&id.as_recorded()).cloned().unwrap_or_default()
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.by_name.values().flatten()
    }

    pub fn named(&self, name: Option<&OsStr>) -> Vec<PathBuf> {
        name.and_then(|name| self.by_name.get(name)).cloned().unwrap_or_default()
    }
}

/// Goes through a folder and those in it, in the order of the names. It follows links.
#[derive(Default)]
struct FolderSearch {
    entry_count: usize,
    /// The device and inode of each folder that is being listed, to which a link may lead back.
    ancestors: Vec<(u64, u64)>,
}

impl FolderSearch {
    fn visit(&mut self, path: &Path, index: &mut FileIndex) {
        self.entry_count += 1;
        if self.entry_count > MAX_ENTRIES {
            return;
        }
        if let Err(error) = self.try_visit(path, index) {
            log::debug!("{} was not searched: {error}", printable_path(path));
        }
    }

    fn try_visit(&mut self, path: &Path, index: &mut FileIndex) -> io::Result<()> {
        let status = path.metadata()?;
        if status.is_file() {
            index.add(path);
        }
        let identity = (status.dev(), status.ino());
        if !status.is_dir() || self.ancestors.contains(&identity) {
            return Ok(());
        }
        let mut names: Vec<_> = path.read_dir()?.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        self.ancestors.push(identity);
        for name in names {
            self.visit(&path.join(name), index);
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == object::elf::ELFMAG
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::symlink;

    #[test]
    fn links_are_followed_in_the_order_of_the_names_but_not_in_a_circle() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        fs::create_dir(root.join("b")).unwrap();
        fs::write(root.join("b/file"), "").unwrap();
        symlink("b", root.join("a")).unwrap();
        symlink("..", root.join("b/up")).unwrap();
        symlink("nowhere", root.join("b/dangling")).unwrap();
        let index = FileIndex::new(&[root.into()], &Warnings::default());
        assert_eq!(index.named(Some("file".as_ref())), [root.join("a/file"), root.join("b/file")]);
        assert_eq!(index.paths().count(), 2);
    }
}

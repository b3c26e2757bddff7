//! The folders of `--binaries`: files in any layout, known by build id and by name.

use foldhash::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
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
            let walk = walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name();
            let mut entries = walk.into_iter();
            let readable = entries.by_ref().take(MAX_ENTRIES).flatten();
            readable
                .filter(|entry| entry.file_type().is_file())
                .for_each(|entry| files.add(entry.path()));
            if entries.next().is_some() {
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

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == object::elf::ELFMAG
}

//! Finding what a binary was stripped of.

use super::Locator;
use super::elf::ElfFile;
use crate::build_id::BuildId;
use crate::packed;
use crate::text::path_from;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const DEBUG_FOLDER: &str = "/usr/lib/debug";

impl Locator {
    /// The debug files and other copies of a binary.
    pub fn debug_files(&self, file: &ElfFile, recorded: &Path) -> Vec<Arc<ElfFile>> {
        let link = file.section(".gnu_debuglink").map(|section| {
            let name = file.cursor(section.bytes()).c_string();
            let checksum =
                file.cursor(section.bytes()).at((name.len() + 1).next_multiple_of(4)).u32();
            (path_from(name), checksum)
        });
        let mut paths = file.build_id.as_ref().map(|id| self.by_build_id(id)).unwrap_or_default();
        let mirrored = Path::new(DEBUG_FOLDER).join(recorded.strip_prefix("/").unwrap_or(recorded));
        if let Some((name, _)) = &link {
            for binary in [recorded, &mirrored] {
                let beside =
                    [binary.with_file_name(name), binary.with_file_name(".debug").join(name)];
                paths.extend(beside.iter().flat_map(|path| self.local_paths(path)));
            }
            paths.push(file.path.with_file_name(name));
            paths.extend(self.index().named(name.file_name()));
        }
        let by_path = [mirrored.with_added_extension("debug"), mirrored];
        paths.extend(by_path.iter().flat_map(|path| self.local_paths(path)));
        paths.retain(|path| *path != file.path);
        paths.dedup();
        let belongs = |other: &ElfFile| match (&file.build_id, &link) {
            (Some(id), _) => other.build_id.as_ref() == Some(id),
            (None, Some((_, checksum))) => Some(crc32fast::hash(&other.bytes)) == *checksum,
            (None, None) => false,
        };
        let mut files: Vec<_> =
            paths.iter().filter_map(|path| self.open(path).ok()).filter(belongs).collect();
        if !files.iter().chain([file]).any(|file| file.section(".debug_info").is_some()) {
            files.extend(file.build_id.as_ref().and_then(|id| self.fetch(id, "debuginfo")));
        }
        if !files.iter().chain([file]).any(|file| file.section(".symtab").is_some()) {
            files.extend(mini_debug_info(file));
        }
        files.into_iter().map(Arc::new).collect()
    }

    pub(super) fn by_build_id(&self, id: &BuildId) -> Vec<PathBuf> {
        let installed = format!("{DEBUG_FOLDER}/.build-id/{}.debug", id.index_path());
        let installed = self.local_paths(Path::new(&installed));
        [installed, self.caches.paths(id, "debug"), self.copies_of(id)].concat()
    }

    /// The file into which dwz moved what `debug_file` shares with others.
    pub fn supplement(&self, debug_file: &ElfFile) -> Option<ElfFile> {
        let mut link = debug_file.cursor(debug_file.section(".gnu_debugaltlink")?.bytes());
        let (name, id) = (path_from(link.c_string()), BuildId::new(link.rest)?);
        let named = match name.has_root() {
            true => self.local_path(&name),
            false => debug_file.path.canonicalize().ok().map(|path| path.with_file_name(name)),
        };
        let mut files = named.into_iter().chain(self.by_build_id(&id)).map(|path| self.open(&path));
        let found = files.find_map(|file| file.ok().filter(|file| file.is_build(&id)));
        found.or_else(|| self.fetch(&id, "debuginfo"))
    }

    /// Where a `.dwo` or `.dwp` file may be: at its recorded path, or beside the binary.
    pub fn split_paths(&self, recorded: &Path, binary: &ElfFile) -> Vec<PathBuf> {
        let beside = recorded.file_name().map(|name| binary.path.with_file_name(name));
        // The build tree is often on this machine, and each unit is checked by its id.
        let paths = self.local_path(recorded).into_iter().chain([recorded.into()]).chain(beside);
        paths.chain(self.index().named(recorded.file_name())).collect()
    }
}

/// Fedora and Android pack the symbols that `.dynsym` lacks into the binary, and at times its CFI.
fn mini_debug_info(file: &ElfFile) -> Option<ElfFile> {
    let bytes = packed::unpack(file.section(".gnu_debugdata")?.bytes().clone()).ok()?;
    let mut path = file.path.clone().into_os_string();
    path.push("(.gnu_debugdata)");
    ElfFile::parse(bytes, Path::new(&path)).ok()
}

//! Finding what a binary was stripped of.

use super::{FileKind, Locator};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::{path_from, printable_path};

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
            (None, Some((_, checksum))) => Some(libdeflater::crc32(&other.bytes)) == *checksum,
            (None, None) => false,
        };
        let mut files: Vec<_> =
            paths.iter().filter_map(|path| self.open(path).ok()).filter(belongs).collect();
        if !files.iter().chain([file]).any(|file| file.section(".debug_info").is_some()) {
            files.extend(file.build_id.as_ref().and_then(|id| self.fetch(id, FileKind::DebugInfo)));
        }
        if !files.iter().chain([file]).any(|file| file.section(".symtab").is_some()) {
            files.extend(mini_debug_info(self, file));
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
        let (name, id) = supplement_link(debug_file)?;
        let named = match name.has_root() {
            true => self.local_path(&name),
            false => debug_file.path.canonicalize().ok().map(|path| path.with_file_name(&name)),
        };
        let beside = name.file_name().map(|name| debug_file.path.with_file_name(name));
        let paths = [named, beside].into_iter().flatten().chain(self.by_build_id(&id));
        let paths = paths.chain(self.index().named(name.file_name()));
        // DWARF 5's supplement states the checksum in a link of its own, which names no file.
        let is_it = |file: &ElfFile| {
            file.is_build(&id) || supplement_link(file) == Some((PathBuf::new(), id.clone()))
        };
        let found = paths.filter_map(|path| self.open(&path).ok()).find(is_it);
        found.or_else(|| self.fetch(&id, FileKind::DebugInfo)).or_else(|| {
            self.warnings.add(format!(
                "{} lacks names and types without {}: give its folder to --binaries",
                printable_path(&debug_file.path),
                printable_path(&name)
            ));
            None
        })
    }

    /// Where a `.dwo` or `.dwp` file may be: at its recorded path, or beside the binary.
    pub fn split_paths(&self, recorded: &Path, binary: &ElfFile) -> Vec<PathBuf> {
        let beside = recorded.file_name().map(|name| binary.path.with_file_name(name));
        // The build tree is often on this machine, and each unit is checked by its id.
        let paths = self.local_path(recorded).into_iter().chain([recorded.into()]).chain(beside);
        paths.chain(self.index().named(recorded.file_name())).collect()
    }
}

/// The path and the id that `.gnu_debugaltlink` or `.debug_sup` states.
fn supplement_link(file: &ElfFile) -> Option<(PathBuf, BuildId)> {
    if let Some(section) = file.section(".gnu_debugaltlink") {
        let mut link = file.cursor(section.bytes());
        return Some((path_from(link.c_string()), BuildId::new(link.rest)?));
    }
    // A version and a flag come first.
    let mut link = file.cursor(file.section(".debug_sup")?.bytes()).at(3);
    let (name, size) = (path_from(link.c_string()), link.uleb()?);
    Some((name, BuildId::new(link.bytes(size)?)?))
}

/// Fedora and Android pack the symbols that `.dynsym` lacks into the binary, and at times its CFI.
fn mini_debug_info(locator: &Locator, file: &ElfFile) -> Option<ElfFile> {
    let bytes = locator
        .containers()
        .ok()?
        .decompress(file.section(".gnu_debugdata")?.bytes().clone())
        .ok()?;
    let mut path = file.path.clone().into_os_string();
    path.push("(.gnu_debugdata)");
    ElfFile::parse(bytes, Path::new(&path)).ok()
}

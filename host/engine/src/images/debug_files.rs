//! Finding what a binary was stripped of.

use super::locate::log_passed_over;
use super::{FileKind, Locator};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_debuginfo::compression::crc32;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::{path_from, printable_path};

pub const DEBUG_FOLDER: &str = "/usr/lib/debug";

impl Locator {
    /// The debug files and other copies of a binary.
    pub fn debug_files(&self, file: &ElfFile, recorded: &Path) -> Vec<Arc<ElfFile>> {
        log::debug!("{}: looking for debug files", printable_path(recorded));
        let link = DebugLink::of(file);
        let belongs = |other: &ElfFile| match (&file.build_id, &link) {
            (Some(id), _) => other.build_id.as_ref() == Some(id),
            (None, Some(link)) => link.checksum == Some(crc32(&other.bytes)),
            (None, None) => false,
        };
        let mut files = Vec::new();
        for path in self.debug_paths(file, recorded, link.as_ref()) {
            let Some(other) = self.try_open(&path) else { continue };
            if belongs(&other) {
                log::debug!("{}: also using {}", printable_path(recorded), printable_path(&path));
                files.push(other);
            } else {
                log_passed_over(&path, "neither its build id nor its checksum is the binary's");
            }
        }
        let lacks = |section, others: &[ElfFile]| {
            others.iter().chain([file]).all(|file| file.section(section).is_none())
        };
        if lacks(".debug_info", &files)
            && let Some(id) = &file.build_id
        {
            files.extend(self.fetch(id, FileKind::DebugInfo));
        }
        if lacks(".symtab", &files) {
            files.extend(self.mini_debug_info(file));
        }
        files.into_iter().map(Arc::new).collect()
    }

    /// Where a binary's debug file may be: by its build id, by its link, and by its own path.
    fn debug_paths(
        &self,
        file: &ElfFile,
        recorded: &Path,
        link: Option<&DebugLink>,
    ) -> Vec<PathBuf> {
        let mut paths = file.build_id.as_ref().map(|id| self.by_build_id(id)).unwrap_or_default();
        let mirrored = Path::new(DEBUG_FOLDER).join(recorded.strip_prefix("/").unwrap_or(recorded));
        if let Some(DebugLink { name, .. }) = link {
            for binary in [recorded, &mirrored] {
                paths.extend(self.local_paths(&binary.with_file_name(name)));
                paths.extend(self.local_paths(&binary.with_file_name(".debug").join(name)));
            }
            paths.push(file.path.with_file_name(name));
            paths.extend(self.index().named(name.file_name()));
        }
        paths.extend(self.local_paths(&mirrored.with_added_extension("debug")));
        paths.extend(self.local_paths(&mirrored));
        paths.retain(|path| *path != file.path);
        paths.dedup();
        paths
    }

    /// Fedora and Android pack the symbols that `.dynsym` lacks into the binary, and at times its CFI.
    fn mini_debug_info(&self, file: &ElfFile) -> Option<ElfFile> {
        let packed = file.section(".gnu_debugdata")?.bytes().clone();
        let mut path = file.path.clone();
        path.as_mut_os_string().push("(.gnu_debugdata)");
        let bytes = self.containers().and_then(|containers| containers.decompress(packed));
        match bytes.and_then(|bytes| ElfFile::parse(bytes, &path)) {
            Ok(inner) => Some(inner),
            Err(error) => {
                log_passed_over(&path, error);
                None
            }
        }
    }

    /// Where the debug file or a copy of a build may be.
    pub(super) fn by_build_id(&self, id: &BuildId) -> Vec<PathBuf> {
        let installed = format!("{DEBUG_FOLDER}/.build-id/{}.debug", id.index_path());
        let installed = self.local_paths(Path::new(&installed));
        [installed, self.caches.paths(id, "debug"), self.copies_of(id)].concat()
    }

    /// The file into which dwz moved what `debug_file` shares with others.
    pub fn supplement(&self, debug_file: &ElfFile) -> Option<ElfFile> {
        let (name, id) = supplement_link(debug_file)?;
        let named = if name.has_root() {
            self.local_path(&name)
        } else {
            debug_file.path.canonicalize().ok().map(|path| path.with_file_name(&name))
        };
        let beside = name.file_name().map(|name| debug_file.path.with_file_name(name));
        let paths = [named, beside].into_iter().flatten().chain(self.by_build_id(&id));
        let paths = paths.chain(self.index().named(name.file_name()));
        // DWARF 5's supplement states the checksum in a link of its own, which names no file.
        let is_it = |file: &ElfFile| {
            file.is_build(&id) || supplement_link(file) == Some((PathBuf::new(), id.clone()))
        };
        for path in paths {
            match self.try_open(&path) {
                Some(file) if is_it(&file) => return Some(file),
                Some(_) => log_passed_over(&path, "it is the supplement of another build"),
                None => {}
            }
        }
        let fetched = self.fetch(&id, FileKind::DebugInfo);
        if fetched.is_none() {
            self.warnings.add(format!(
                "{} lacks names and types without {}: give its folder to --binaries",
                printable_path(&debug_file.path),
                printable_path(&name)
            ));
        }
        fetched
    }

    /// Where a `.dwo` or `.dwp` file may be: at its recorded path, or beside the binary.
    pub fn split_paths(&self, recorded: &Path, binary: &ElfFile) -> Vec<PathBuf> {
        let beside = recorded.file_name().map(|name| binary.path.with_file_name(name));
        // The build tree is often on this machine, and each unit is checked by its id.
        let paths = self.local_path(recorded).into_iter().chain([recorded.into()]).chain(beside);
        paths.chain(self.index().named(recorded.file_name())).collect()
    }
}

/// What `.gnu_debuglink` says about the debug file.
struct DebugLink {
    name: PathBuf,
    /// `None` if the section is cut short.
    checksum: Option<u32>,
}

impl DebugLink {
    fn of(file: &ElfFile) -> Option<Self> {
        let bytes = file.section(".gnu_debuglink")?.bytes();
        let name = file.cursor(bytes).c_string();
        let checksum = file.cursor(bytes).at((name.len() + 1).next_multiple_of(4)).u32();
        Some(Self { name: path_from(name), checksum })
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

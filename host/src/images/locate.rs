//! Finding the files that a recording names.

use super::elf::ElfFile;
use super::{Missing, sysroot};
use crate::build_id::BuildId;
use crate::text::path_from;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to look for binaries and symbols.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    /// A copy of the recorded machine's files.
    pub symfs: Option<PathBuf>,
    /// perf's build-id cache. By default, `.debug` in the sysroot and in the home folder.
    pub buildid_dir: Option<PathBuf>,
    /// The recorded machine's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// The recorded kernel's image.
    pub vmlinux: Option<PathBuf>,
}

pub struct Locator {
    pub paths: SearchPaths,
    caches: Vec<PathBuf>,
}

impl Locator {
    pub fn new(paths: SearchPaths) -> Self {
        let caches = match &paths.buildid_dir {
            Some(folder) => vec![folder.clone()],
            None => {
                let parents = paths.symfs.clone().into_iter().chain(std::env::home_dir());
                parents.map(|parent| parent.join(".debug")).collect()
            }
        };
        Self { paths, caches }
    }

    /// Where a path of the recorded machine is on this one.
    pub fn local_path(&self, recorded: &Path) -> Option<PathBuf> {
        match &self.paths.symfs {
            Some(root) => sysroot::resolve(root, recorded),
            None => Some(recorded.into()),
        }
    }

    /// The caches' copies of a build. `name` is `elf`, `debug`, `vdso` or `kallsyms`.
    pub fn cached(&self, id: &BuildId, name: &str) -> Vec<PathBuf> {
        let entries = self.caches.iter().map(|cache| cache.join(".build-id").join(id.index_path()));
        // In old caches the entry is the file itself.
        entries.map(|entry| if entry.is_file() { entry } else { entry.join(name) }).collect()
    }

    /// The caches' copies of every build that was recorded under a name such as `[vdso]`.
    pub fn cached_builds(&self, recorded_name: &str, name: &str) -> Vec<PathBuf> {
        let folders = self.caches.iter().filter_map(|it| it.join(recorded_name).read_dir().ok());
        let mut paths: Vec<_> =
            folders.flatten().flatten().map(|it| it.path().join(name)).collect();
        paths.sort();
        paths
    }

    /// The code of a mapped file. A file with another build id than `id` is never used.
    pub fn binary(&self, recorded: &Path, id: Option<&BuildId>) -> Result<ElfFile, Missing> {
        // What now stands at the path of a deleted file can be trusted only by its build id.
        let undeleted = id.and(recorded.to_str()).and_then(|path| path.strip_suffix(" (deleted)"));
        let local = self.local_path(undeleted.map_or(recorded, Path::new));
        let cached = id.map(|id| self.cached(id, "elf")).unwrap_or_default();
        first_match(local.into_iter().chain(cached), id)
    }

    /// The debug files and other copies of a binary, which may have what it was stripped of.
    pub fn companions(&self, file: &ElfFile, recorded: &Path) -> Vec<Arc<ElfFile>> {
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
                paths.extend(beside.iter().filter_map(|path| self.local_path(path)));
            }
            paths.push(file.path.with_file_name(name));
        }
        let by_path = [mirrored.with_added_extension("debug"), mirrored];
        paths.extend(by_path.iter().filter_map(|path| self.local_path(path)));
        paths.dedup();
        let belongs = |other: &ElfFile| match (&file.build_id, &link) {
            (Some(id), _) => other.build_id.as_ref() == Some(id),
            (None, Some((_, checksum))) => Some(crc32fast::hash(&other.bytes)) == *checksum,
            (None, None) => false,
        };
        paths
            .iter()
            .filter_map(|path| ElfFile::open(path).ok())
            .filter(belongs)
            .map(Arc::new)
            .collect()
    }

    fn by_build_id(&self, id: &BuildId) -> Vec<PathBuf> {
        let installed =
            PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{}.debug", id.index_path()));
        let cached = ["debug", "elf"].into_iter().flat_map(|name| self.cached(id, name));
        self.local_path(&installed).into_iter().chain(cached).collect()
    }

    /// The file into which dwz moved what `debug_file` shares with others.
    pub fn supplement(&self, debug_file: &ElfFile) -> Option<ElfFile> {
        let mut link = debug_file.cursor(debug_file.section(".gnu_debugaltlink")?.bytes());
        let (name, id) = (path_from(link.c_string()), BuildId::new(link.rest)?);
        let named = match name.has_root() {
            true => self.local_path(&name),
            false => debug_file.path.canonicalize().ok().map(|path| path.with_file_name(name)),
        };
        let mut files = named.into_iter().chain(self.by_build_id(&id)).map(|it| ElfFile::open(&it));
        files.find_map(|file| file.ok().filter(|file| file.build_id.as_ref() == Some(&id)))
    }

    /// Where a `.dwo` or `.dwp` file may be: at its recorded path, or beside the binary.
    pub fn split_paths(&self, recorded: &Path, binary: &ElfFile) -> Vec<PathBuf> {
        let beside = recorded.file_name().map(|name| binary.path.with_file_name(name));
        // The build tree is often on this machine, and each unit is checked by its id.
        self.local_path(recorded).into_iter().chain([recorded.into()]).chain(beside).collect()
    }
}

/// The first of `paths` that has code and the build id `id`, or else the most telling failure.
pub fn first_match(
    paths: impl IntoIterator<Item = PathBuf>,
    id: Option<&BuildId>,
) -> Result<ElfFile, Missing> {
    let mut failure = None;
    for path in paths {
        let problem = match ElfFile::open(&path) {
            Ok(file)
                if id
                    .is_some_and(|id| !file.build_id.as_ref().is_some_and(|it| it.matches(id))) =>
            {
                Missing::BuildIdDiffers { path, found: file.build_id }
            }
            Ok(file) if file.has_code() => return Ok(file),
            Ok(_) => Missing::Unusable { path, cause: "it holds only debug information".into() },
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            Err(error) => Missing::Unusable { path, cause: error.to_string() },
        };
        failure.get_or_insert(problem);
    }
    Err(failure.unwrap_or(Missing::NotFound))
}

//! Finding the files that a recording names.

use super::cache::Caches;
use super::containers::{Containers, FileKind, SymbolServers, split_apk_path};
use super::identity::{Mismatch, Place, Proof};
use super::index::FileIndex;
use super::module::Module;
use super::sysroot::Neighbours;
use super::{Missing, SearchPaths, identity};
use crate::description::Attachments;
use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::{MAX_COPIED_SIZE, map_file};
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;
use xunwind_model::warnings::Warnings;

pub struct Locator {
    pub paths: SearchPaths,
    pub attachments: Attachments,
    pub caches: Caches,
    index: OnceLock<FileIndex>,
    neighbours: Neighbours,
    /// The contents of the binaries that are held in memory, which equal files share.
    small_files: Mutex<HashSet<Bytes>>,
    pub(super) foreign_maps: OnceLock<Vec<(u32, PathBuf)>>,
    servers: Option<Box<dyn SymbolServers>>,
    pub warnings: Arc<Warnings>,
}

impl Locator {
    /// For binaries that belong to no recording.
    pub fn new(paths: SearchPaths) -> Self {
        Self::for_recording(paths, Attachments::default(), Arc::default())
    }

    pub fn for_recording(
        paths: SearchPaths,
        attachments: Attachments,
        warnings: Arc<Warnings>,
    ) -> Self {
        Self {
            caches: Caches::new(&paths, attachments.archive.as_ref(), warnings.clone()),
            index: OnceLock::new(),
            neighbours: Neighbours::default(),
            small_files: Mutex::default(),
            foreign_maps: OnceLock::new(),
            servers: paths
                .containers
                .and_then(|containers| containers.servers(&paths.debuginfod, warnings.clone())),
            paths,
            attachments,
            warnings,
        }
    }

    /// Where a path of the recorded machine may be on this one.
    pub fn local_paths(&self, recorded: &Path) -> Vec<PathBuf> {
        match &self.paths.symfs[..] {
            [] => vec![recorded.into()],
            roots => roots.iter().filter_map(|root| root.path_of(recorded)).collect(),
        }
    }

    /// The first of those that exists, or else the first.
    pub fn local_path(&self, recorded: &Path) -> Option<PathBuf> {
        let paths = self.local_paths(recorded);
        paths.iter().find(|path| paths.len() == 1 || path.exists()).or(paths.first()).cloned()
    }

    pub(super) fn index(&self) -> &FileIndex {
        self.index.get_or_init(|| FileIndex::new(&self.paths.binaries, &self.warnings))
    }

    pub(super) fn fetch(&self, id: &BuildId, kind: FileKind) -> Option<ElfFile> {
        self.servers.as_ref()?.fetch(id, kind)
    }

    pub(super) fn containers(&self) -> io::Result<&dyn Containers> {
        let cause = "it is packed, and xunwind-engine alone reads only plain files";
        self.paths.containers.ok_or_else(|| io::Error::new(ErrorKind::Unsupported, cause))
    }

    /// The bytes of a file, which may be in a tarball.
    pub fn read(&self, path: &Path) -> io::Result<Bytes> {
        let inside = self.attachments.kept.read(path).or_else(|| self.caches.member(path));
        inside.map_or_else(|| map_file(path), Ok)
    }

    /// Kernel modules are installed compressed.
    pub fn open(&self, path: &Path) -> io::Result<ElfFile> {
        let mut bytes = self.read(path)?;
        if bytes.len() as u64 <= MAX_COPIED_SIZE {
            let mut known = self.small_files.lock();
            bytes = known.get(&bytes).cloned().unwrap_or(bytes);
            known.insert(bytes.clone());
        }
        if let Some(precompiled) = super::ready_to_run::parse(&bytes, path) {
            return Ok(precompiled.file);
        }
        let is_module =
            path.file_stem().is_some_and(|stem| stem.as_encoded_bytes().ends_with(b".ko"));
        let is_packed = is_module && !bytes.starts_with(b"\x7fELF");
        ElfFile::parse(if is_packed { self.containers()?.decompress(bytes)? } else { bytes }, path)
    }

    /// The code of a mapped file, unless something shows that another file ran.
    pub fn binary(&self, module: &Module) -> Result<ElfFile, Missing> {
        let file = self.find(module)?;
        let place = self.place_of(module, &file);
        let is_other_build = || {
            let other_builds = self.attachments.other_builds.as_ref();
            other_builds.is_some_and(|files| files.contains(&module.file_key()))
        };
        let mismatch = if identity::was_replaced(module, place, &self.attachments) {
            Mismatch::Replaced
        } else if module.build_id().is_none() && place == Place::Copy && is_other_build() {
            Mismatch::ReturnAddresses
        } else {
            return Ok(file);
        };
        Err(Missing::AnotherFile { path: file.path, mismatch })
    }

    fn place_of(&self, module: &Module, file: &ElfFile) -> Place {
        let is_original = self.paths.symfs.is_empty() && file.path == module.path;
        if is_original { Place::RecordedPath } else { Place::Copy }
    }

    /// The file that has the recorded build id or, without one, fits the mapping.
    pub fn find(&self, module: &Module) -> Result<ElfFile, Missing> {
        let packed = split_apk_path(&module.path, module.first_mapping.offset);
        let recorded = packed.map_or(&*module.path, |(apk, _)| apk);
        let attempt = |path: PathBuf| match packed {
            Some((_, member)) => (
                self.containers().and_then(|containers| containers.open_in_apk(&path, member)),
                path,
            ),
            None => (self.open(&path), path),
        };
        let undeleted = recorded.to_str().and_then(|path| path.strip_suffix(" (deleted)"));
        let recorded = undeleted.map_or(recorded, Path::new);
        let by_name = || self.index().named(recorded.file_name()).into_iter().map(attempt);
        // What now stands at the path of a deleted file is its successor, in a sysroot too.
        let is_replaced = undeleted.is_some() && module.build_id().is_none();
        let local = if is_replaced { Vec::new() } else { self.local_paths(recorded) };
        let at_path = local.iter().cloned().map(attempt);
        let found = match module.build_id() {
            Some(id) => {
                let copies = lazily(|| self.copies_of(id)).map(|path| (self.open(&path), path));
                first_match(at_path.chain(copies).chain(lazily(by_name)), Some(id))
                    .or_else(|failure| self.fetch(id, FileKind::Executable).ok_or(failure))
            }
            None => {
                let judged = |attempt| self.judge(module, first_match([attempt], None)?);
                let mut failure = Missing::NotFound;
                for verdict in at_path.map(judged) {
                    match verdict {
                        Ok(file) => return Ok(file),
                        Err(problem) if matches!(failure, Missing::NotFound) => failure = problem,
                        Err(_) => {}
                    }
                }
                the_only_build(by_name().map(judged).collect(), failure)
            }
        };
        if !matches!(found, Err(Missing::NotFound)) || self.paths.symfs.is_empty() || is_replaced {
            return found;
        }
        let mut nearby = None;
        for (root, path) in self.neighbours.having(&self.paths.symfs, recorded) {
            match (first_match([attempt(path)], module.build_id()), module.build_id()) {
                (Ok(file), Some(_)) => {
                    let advice = "files with the recorded build ids were found beside the sysroot";
                    self.warnings.add(format!("{advice}: give `--symfs {root}`"));
                    return Ok(file);
                }
                // Only the user can vouch for a file without a build id.
                (Ok(_), None) => _ = nearby.get_or_insert_with(|| root.clone()),
                (Err(_), _) => {}
            }
        }
        Err(Missing::NotInSysroot { tried: local, nearby })
    }

    pub(super) fn copies_of(&self, id: &BuildId) -> Vec<PathBuf> {
        [self.caches.paths(id, "elf"), self.index().with_id(id)].concat()
    }

    fn judge(&self, module: &Module, file: ElfFile) -> Result<ElfFile, Missing> {
        match self.evidence(module, &file) {
            Ok(_) => Ok(file),
            Err(mismatch) => Err(Missing::AnotherFile { path: file.path, mismatch }),
        }
    }

    /// What speaks for or against a file, where no build id was recorded.
    pub(super) fn evidence(
        &self,
        module: &Module,
        file: &ElfFile,
    ) -> Result<Option<Proof>, Mismatch> {
        let mut mapping = module.first_mapping;
        mapping.offset = mapping.offset.wrapping_sub(file.mapped_from);
        identity::judge(
            file,
            &mapping,
            self.place_of(module, file),
            &self.attachments,
            self.paths.local_system,
        )
    }
}

/// The items are not worked out unless they are reached.
fn lazily<I: IntoIterator>(items: impl FnOnce() -> I) -> impl Iterator<Item = I::Item> {
    std::iter::once_with(items).flatten()
}

/// A name alone picks a file only if all the files that could be meant are the same.
fn the_only_build(
    named: Vec<Result<ElfFile, Missing>>,
    failure: Missing,
) -> Result<ElfFile, Missing> {
    let refusal = named.iter().find_map(|file| file.as_ref().err()).cloned();
    let mut files = named.into_iter().flatten();
    let Some(file) = files.next() else {
        return Err(refusal.filter(|_| matches!(failure, Missing::NotFound)).unwrap_or(failure));
    };
    let is_same = |other: &ElfFile| match &file.build_id {
        Some(id) => other.is_build(id),
        None => other.bytes == file.bytes,
    };
    match files.find(|other| !is_same(other)) {
        None => Ok(file),
        Some(other) => {
            let other = printable_path(&other.path);
            let cause = format!("no build id was recorded, so it may as well be {other}");
            Err(Missing::Unusable { path: file.path, cause })
        }
    }
}

/// The first file that has code and the build id `id`, or else the most telling failure.
pub(super) fn first_match(
    attempts: impl IntoIterator<Item = (io::Result<ElfFile>, PathBuf)>,
    id: Option<&BuildId>,
) -> Result<ElfFile, Missing> {
    let (mut failure, mut without_sections) = (None, None);
    for (attempt, path) in attempts {
        let problem = match attempt {
            Ok(file) if id.is_some_and(|id| !file.is_build(id)) => {
                Missing::BuildIdDiffers { path, found: file.build_id }
            }
            Ok(file) if file.sections.is_empty() => {
                without_sections.get_or_insert(file);
                continue;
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
    without_sections.ok_or(failure.unwrap_or(Missing::NotFound))
}

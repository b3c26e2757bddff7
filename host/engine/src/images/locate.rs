//! Finding the files that a recording names.

use super::cache::Caches;
use super::containers::{ApkMember, Containers, FileKind, SymbolServers, split_apk_path};
use super::identity::{Mismatch, Place, Proof};
use super::index::FileIndex;
use super::jit_files::ForeignMap;
use super::module::Module;
use super::sysroot::Neighbours;
use super::{Missing, SearchPaths, identity};
use crate::description::Attachments;
use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::{MAX_COPIED_SIZE, map_file};
use xunwind_debuginfo::ready_to_run;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;
use xunwind_model::warnings::Warnings;

/// Searches this machine for the files of the recorded one.
pub struct Locator {
    pub paths: SearchPaths,
    pub attachments: Attachments,
    pub caches: Caches,
    index: OnceLock<FileIndex>,
    neighbours: Neighbours,
    /// The contents of the binaries that are held in memory, which equal files share.
    small_files: Mutex<HashSet<Bytes>>,
    pub(super) foreign_maps: OnceLock<Vec<ForeignMap>>,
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
            caches: Caches::new(&paths, &attachments, warnings.clone()),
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
        if paths.len() > 1
            && let Some(existing) = paths.iter().find(|path| path.exists())
        {
            return Some(existing.clone());
        }
        paths.into_iter().next()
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
        let inside = self.attachments.stored.read(path).or_else(|| self.caches.member(path));
        inside.map_or_else(|| map_file(path), Ok)
    }

    /// Opens a file that may be what is sought, and logs it if that fails.
    pub(super) fn try_open(&self, path: &Path) -> Option<ElfFile> {
        match self.open(path) {
            Ok(file) => Some(file),
            Err(error) => {
                log_passed_over(path, error);
                None
            }
        }
    }

    /// Opens an ELF file, .NET's precompiled code, or a kernel module that may be compressed.
    pub fn open(&self, path: &Path) -> io::Result<ElfFile> {
        let mut bytes = self.read(path)?;
        if bytes.len() as u64 <= MAX_COPIED_SIZE {
            let mut known = self.small_files.lock();
            bytes = known.get(&bytes).cloned().unwrap_or(bytes);
            known.insert(bytes.clone());
        }
        if let Some(precompiled) = ready_to_run::parse(&bytes, path) {
            return Ok(precompiled.file);
        }
        let is_module =
            path.file_stem().is_some_and(|stem| stem.as_encoded_bytes().ends_with(b".ko"));
        if is_module && !bytes.starts_with(b"\x7fELF") {
            bytes = self.containers()?.decompress(bytes)?;
        }
        ElfFile::parse(bytes, path)
    }

    /// The code of a mapped file, unless something shows that another file ran.
    pub fn binary(&self, module: &Module) -> Result<ElfFile, Missing> {
        let file = self.find(module)?;
        let place = self.place_of(module, &file);
        let is_other_build = || {
            let other_builds = self.attachments.other_builds.as_ref();
            other_builds.is_some_and(|files| files.contains(&module.file_key()))
        };
        let system = self.paths.local_system;
        let mismatch = if identity::was_replaced(module, &file, place, &self.attachments, system) {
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
        let wanted = Wanted::of(module);
        // What now stands at the path of a deleted file is its successor, in a sysroot too.
        let is_replaced = wanted.is_deleted && module.build_id().is_none();
        let local = if is_replaced { Vec::new() } else { self.local_paths(wanted.path) };
        let found = match module.build_id() {
            Some(id) => self.find_build(&wanted, &local, id),
            None => self.find_fitting(&wanted, &local, module),
        };
        let is_absent = matches!(found, Err(Missing::NotFound));
        if is_absent && !self.paths.symfs.is_empty() && !is_replaced {
            return self.find_near_sysroots(&wanted, local, module.build_id());
        }
        found
    }

    /// Opens the file at `path`, or the wanted member if that is an APK.
    fn attempt(&self, wanted: &Wanted<'_>, path: PathBuf) -> Attempt {
        let file = match wanted.apk_member {
            Some(member) => self.containers().and_then(|all| all.open_in_apk(&path, member)),
            None => self.open(&path),
        };
        Attempt { path, file }
    }

    /// Tries the recorded path, the caches, the files of the same name, and then the servers.
    fn find_build(
        &self,
        wanted: &Wanted<'_>,
        local: &[PathBuf],
        id: &BuildId,
    ) -> Result<ElfFile, Missing> {
        let at_path = local.iter().map(|path| self.attempt(wanted, path.clone()));
        let copies =
            lazily(|| self.copies_of(id)).map(|path| Attempt { file: self.open(&path), path });
        let named = lazily(|| self.index().named(wanted.path.file_name()));
        let named = named.map(|path| self.attempt(wanted, path));
        first_match(at_path.chain(copies).chain(named), Some(id))
            .or_else(|failure| self.fetch(id, FileKind::Executable).ok_or(failure))
    }

    /// Without a build id, tries the recorded path and then the files of the same name.
    fn find_fitting(
        &self,
        wanted: &Wanted<'_>,
        local: &[PathBuf],
        module: &Module,
    ) -> Result<ElfFile, Missing> {
        let try_path = |path: PathBuf| {
            let file = first_match([self.attempt(wanted, path)], None)?;
            self.judge(module, file)
        };
        let mut failure = Missing::NotFound;
        for path in local {
            match try_path(path.clone()) {
                Ok(file) => return Ok(file),
                Err(problem) if matches!(failure, Missing::NotFound) => failure = problem,
                Err(_) => {}
            }
        }
        let named = self.index().named(wanted.path.file_name());
        the_only_build(named.into_iter().map(try_path).collect(), failure)
    }

    /// The user may have named a folder just above or below the real sysroot.
    fn find_near_sysroots(
        &self,
        wanted: &Wanted<'_>,
        tried: Vec<PathBuf>,
        id: Option<&BuildId>,
    ) -> Result<ElfFile, Missing> {
        for (root, path) in self.neighbours.having(&self.paths.symfs, wanted.path) {
            let Ok(file) = first_match([self.attempt(wanted, path)], id) else { continue };
            if id.is_none() {
                // Only the user can vouch for a file without a build id.
                return Err(Missing::NotInSysroot { tried, nearby: Some(root.clone()) });
            }
            let advice = "files with the recorded build ids were found beside the sysroot";
            self.warnings.add(format!("{advice}: give `--symfs {root}`"));
            return Ok(file);
        }
        Err(Missing::NotInSysroot { tried, nearby: None })
    }

    pub(super) fn copies_of(&self, id: &BuildId) -> Vec<PathBuf> {
        [self.caches.paths(id, "elf"), self.index().with_id(id)].concat()
    }

    fn judge(&self, module: &Module, file: ElfFile) -> Result<ElfFile, Missing> {
        match self.evidence(module, &file) {
            Ok(_) => Ok(file),
            Err(mismatch) => {
                log_passed_over(&file.path, mismatch);
                Err(Missing::AnotherFile { path: file.path, mismatch })
            }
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

/// The file that a module was mapped from.
struct Wanted<'a> {
    /// As recorded, without the kernel's ` (deleted)`. For a library in an APK, that of the APK.
    path: &'a Path,
    apk_member: Option<ApkMember<'a>>,
    is_deleted: bool,
}

impl<'a> Wanted<'a> {
    fn of(module: &'a Module) -> Self {
        let (path, apk_member) = match split_apk_path(&module.path, module.first_mapping.offset) {
            Some((apk, member)) => (apk, Some(member)),
            None => (&*module.path, None),
        };
        match path.to_str().and_then(|path| path.strip_suffix(" (deleted)")) {
            Some(undeleted) => Self { path: Path::new(undeleted), apk_member, is_deleted: true },
            None => Self { path, apk_member, is_deleted: false },
        }
    }
}

/// A path that was tried, and what came of opening it.
pub(super) struct Attempt {
    pub path: PathBuf,
    pub file: io::Result<ElfFile>,
}

pub(super) fn log_passed_over(path: &Path, why: impl Display) {
    log::debug!("passed over {}: {why}", printable_path(path));
}

/// The items are not worked out unless they are reached.
pub(super) fn lazily<I: IntoIterator>(items: impl FnOnce() -> I) -> impl Iterator<Item = I::Item> {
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
        return match (failure, refusal) {
            (Missing::NotFound, Some(refusal)) => Err(refusal),
            (failure, _) => Err(failure),
        };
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
    attempts: impl IntoIterator<Item = Attempt>,
    id: Option<&BuildId>,
) -> Result<ElfFile, Missing> {
    let (mut failure, mut without_sections) = (None, None);
    for Attempt { path, file } in attempts {
        let problem = match file {
            Ok(file) if id.is_some_and(|id| !file.is_build(id)) => {
                Missing::BuildIdDiffers { path, found: file.build_id }
            }
            Ok(file) if file.sections.is_empty() => {
                // It will do, but a later copy may have symbols too.
                log::debug!(
                    "{} has no section headers, and may be cut short",
                    printable_path(&path)
                );
                without_sections.get_or_insert(file);
                continue;
            }
            Ok(file) if file.has_code() => return Ok(file),
            Ok(_) => Missing::Unusable { path, cause: "it holds only debug information".into() },
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                log_passed_over(&path, error);
                continue;
            }
            Err(error) => Missing::Unusable { path, cause: error.to_string() },
        };
        log::debug!("passed over a file: {problem}");
        failure.get_or_insert(problem);
    }
    without_sections.ok_or(failure.unwrap_or(Missing::NotFound))
}

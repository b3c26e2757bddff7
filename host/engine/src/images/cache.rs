//! perf's build-id caches, as folders or as the tarballs of `perf archive`.

use super::{Containers, SearchPaths};
use crate::description::{Archive, Attachments};
use bytes::Bytes;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;
use xunwind_model::warnings::Warnings;

pub struct Caches {
    /// A tarball counts as a folder.
    roots: Vec<PathBuf>,
    tarballs: Vec<Tarball>,
    /// Whether the user chose them, so that they can be taken to be the recorded machine's.
    pub are_chosen: bool,
    containers: Option<&'static dyn Containers>,
    warnings: Arc<Warnings>,
}

struct Tarball {
    path: PathBuf,
    /// Unpacking is slow, so it waits until a file is sought in the tarball.
    contents: OnceLock<Arc<Archive>>,
}

impl Caches {
    pub fn new(paths: &SearchPaths, attachments: &Attachments, warnings: Arc<Warnings>) -> Self {
        let (mut roots, mut tarballs) = (Vec::new(), Vec::new());
        if let Some(archive) = &attachments.archive {
            warn_of_damage(archive, &warnings);
            roots.push(archive.path.clone());
            tarballs.push(Tarball { path: archive.path.clone(), contents: archive.clone().into() });
        }
        if let Some(path) = &paths.buildid_dir {
            roots.push(path.clone());
            if path.is_file() {
                tarballs.push(Tarball { path: path.clone(), contents: OnceLock::new() });
            }
        }
        let are_chosen = !roots.is_empty();
        if !are_chosen {
            roots.extend(paths.symfs.iter().map(|root| root.folder.join(".debug")));
            roots.extend(std::env::home_dir().map(|home| home.join(".debug")));
        }
        roots.extend(attachments.own_cache.clone());
        Self { roots, tarballs, are_chosen, containers: paths.containers, warnings }
    }

    /// Where copies of a build would be. `name` is `elf`, `debug`, `vdso` or `kallsyms`.
    pub fn paths(&self, id: &BuildId, name: &str) -> Vec<PathBuf> {
        let entries = self.roots.iter().map(|root| root.join(".build-id").join(id.index_path()));
        // In old caches the entry is the file itself.
        entries.map(|entry| if entry.is_file() { entry } else { entry.join(name) }).collect()
    }

    /// The first copy of a build.
    pub fn find(&self, id: &BuildId, name: &str) -> Option<PathBuf> {
        self.paths(id, name).into_iter().find(|path| path.is_file() || self.member(path).is_some())
    }

    /// The copies of every build that was recorded under a name such as `[vdso]`.
    pub fn builds(&self, recorded_name: &str, name: &str) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for root in &self.roots {
            let folder = root.join(recorded_name);
            let entries = folder.read_dir().into_iter().flatten().flatten();
            paths.extend(entries.map(|entry| entry.path().join(name)));
            let members = self.archive_of(&folder).into_iter().flat_map(Archive::paths);
            paths.extend(members.filter(|path| path.starts_with(&folder) && path.ends_with(name)));
        }
        paths.sort();
        paths
    }

    /// The bytes at a path that leads into a tarball.
    pub fn member(&self, path: &Path) -> Option<Bytes> {
        self.archive_of(path)?.member(path).cloned()
    }

    fn archive_of(&self, path: &Path) -> Option<&Archive> {
        let tarball = self.tarballs.iter().find(|tarball| path.starts_with(&tarball.path))?;
        if let Some(archive) = tarball.contents.get() {
            return Some(archive);
        }
        let containers = self.containers?;
        Some(tarball.contents.get_or_init(|| {
            let archive = containers.open_tarball(&tarball.path);
            warn_of_damage(&archive, &self.warnings);
            archive.into()
        }))
    }
}

fn warn_of_damage(archive: &Archive, warnings: &Warnings) {
    if let Some(damage) = &archive.damage {
        let name = printable_path(&archive.path);
        warnings.add(format!("{name}: {damage}; the whole files before that were used"));
    }
}

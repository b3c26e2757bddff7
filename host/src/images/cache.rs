//! perf's build-id caches, as folders or as the tarballs of `perf archive`.

use super::{Containers, SearchPaths};
use crate::description::Archive;
use bytes::Bytes;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;
use xunwind_model::warnings::Warnings;

pub struct Caches {
    /// A tarball counts as a folder.
    roots: Vec<PathBuf>,
    /// Tarballs are slow to unpack, so that waits until a file is sought in one.
    archives: Vec<(PathBuf, OnceLock<Arc<Archive>>)>,
    /// Whether the user chose them, so that they can be taken to be the recorded machine's.
    pub are_chosen: bool,
    containers: Option<&'static dyn Containers>,
    warnings: Arc<Warnings>,
}

impl Caches {
    pub fn new(paths: &SearchPaths, own: Option<&Arc<Archive>>, warnings: Arc<Warnings>) -> Self {
        let mut archives =
            Vec::from_iter(own.map(|archive| (archive.path.clone(), archive.clone().into())));
        let mut roots = Vec::from_iter(own.map(|archive| archive.path.clone()));
        if let Some(damage) = own.and_then(|archive| describe_damage(archive)) {
            warnings.add(damage);
        }
        match &paths.buildid_dir {
            Some(path) => {
                archives.extend(path.is_file().then(|| (path.clone(), OnceLock::new())));
                roots.push(path.clone());
            }
            None if own.is_some() => {}
            None => {
                let parents = paths.symfs.iter().map(|root| root.folder.clone());
                roots.extend(
                    parents.chain(std::env::home_dir()).map(|parent| parent.join(".debug")),
                );
            }
        }
        Self {
            roots,
            archives,
            are_chosen: own.is_some() || paths.buildid_dir.is_some(),
            containers: paths.containers,
            warnings,
        }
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
        let (root, archive) = self.archives.iter().find(|(root, _)| path.starts_with(root))?;
        if let Some(unpacked) = archive.get() {
            return Some(unpacked);
        }
        let containers = self.containers?;
        Some(archive.get_or_init(|| {
            let archive = containers.open_tarball(root);
            describe_damage(&archive).into_iter().for_each(|damage| self.warnings.add(damage));
            archive.into()
        }))
    }
}

fn describe_damage(archive: &Archive) -> Option<String> {
    let (name, damage) = (printable_path(&archive.path), archive.damage.as_ref()?);
    Some(format!("{name}: {damage}; the whole files before that were used"))
}

//! The contents of a tarball of `perf archive`, once it has been unpacked.

use bytes::Bytes;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub struct Archive {
    pub path: PathBuf,
    /// The files of its build-id cache, by their paths in a cache.
    pub members: BTreeMap<PathBuf, Bytes>,
    /// Why some members could not be read.
    pub damage: Option<String>,
}

impl Archive {
    pub fn unreadable(path: &Path, error: &anyhow::Error) -> Self {
        Self { path: path.into(), members: BTreeMap::new(), damage: Some(format!("{error:#}")) }
    }

    /// `path` is as if the tarball were a folder.
    pub fn member(&self, path: &Path) -> Option<&Bytes> {
        self.members.get(path.strip_prefix(&self.path).ok()?)
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.members.keys().map(|name| self.path.join(name))
    }
}

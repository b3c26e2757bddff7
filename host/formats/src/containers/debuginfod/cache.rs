//! The cache that elfutils, gdb and perf share: `BUILD_ID/KIND`, where an empty file is a miss.

use super::config::variable;
use anyhow::{Context, Result, ensure};
use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;

/// Unless the cache's file `cache_miss_s` says otherwise.
const USUAL_MISS_SECONDS: u64 = 600;

pub struct Cache(PathBuf);

/// The place of one file, which need not exist.
pub struct CachedFile<'a> {
    cache: &'a Path,
    id: &'a BuildId,
    folder: PathBuf,
    path: PathBuf,
}

impl Cache {
    pub fn find() -> Option<Self> {
        let in_home = |name| Some(std::env::home_dir()?.join(name));
        let older = || in_home(".debuginfod_client_cache").filter(|folder| folder.is_dir());
        let usual = || {
            let caches = variable("XDG_CACHE_HOME").or_else(|| in_home(".cache"))?;
            Some(caches.join("debuginfod_client"))
        };
        variable("DEBUGINFOD_CACHE_PATH").or_else(older).or_else(usual).map(Self)
    }

    pub fn entry<'a>(&'a self, id: &'a BuildId, kind: &str) -> CachedFile<'a> {
        let folder = self.0.join(id.to_string());
        CachedFile { cache: &self.0, id, path: folder.join(kind), folder }
    }
}

impl CachedFile<'_> {
    pub fn open(&self) -> Option<ElfFile> {
        ElfFile::open(&self.path).ok().filter(|file| file.is_build(self.id))
    }

    pub fn is_recent_miss(&self) -> bool {
        let status = self.path.metadata().ok().filter(|status| status.len() == 0);
        let Some(written) = status.and_then(|status| status.modified().ok()) else { return false };
        let setting = fs::read_to_string(self.cache.join("cache_miss_s")).unwrap_or_default();
        let seconds = setting.trim().parse().unwrap_or(USUAL_MISS_SECONDS);
        written.elapsed().is_ok_and(|age| age.as_secs() < seconds)
    }

    pub fn save_miss(&self) -> Result<()> {
        // Another client may have fetched the file meanwhile.
        if !self.path.metadata().is_ok_and(|status| status.len() > 0) {
            self.temporary()?.persist(&self.path)?;
        }
        Ok(())
    }

    /// Only a whole file of the right build enters the cache.
    pub fn save(&self, contents: impl Read, max_size: u64) -> Result<()> {
        let mut file = self.temporary()?;
        let size = io::copy(&mut contents.take(max_size.saturating_add(1)), &mut file)?;
        ensure!(size <= max_size, "its file for {} is larger than DEBUGINFOD_MAXSIZE", self.id);
        let is_right = ElfFile::open(file.path()).is_ok_and(|file| file.is_build(self.id));
        ensure!(is_right, "what it sent for {} is not that build", self.id);
        file.persist(&self.path)?;
        Ok(())
    }

    /// The files may be private, so only their owner can enter the folders.
    fn temporary(&self) -> Result<NamedTempFile> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        let file = created.and_then(|()| NamedTempFile::new_in(&self.folder));
        file.with_context(|| format!("cannot write in {}", printable_path(&self.folder)))
    }
}

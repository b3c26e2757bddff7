//! A folder that keeps, from one run to the next, what is slow to work out from a debug file.
//!
//! An entry's name says what it was made from. Its file holds a checksum, the size of its table, the
//! table, and an appendix that is read a part at a time. A file is written under another name and
//! then renamed, so runs need no lock. Whatever goes wrong here only means that work is done again.

mod journal;

pub(crate) use journal::Journal;

use crate::compression::crc32;
use crate::mapped::open_regular;
use rustix::fs::Access;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use xunwind_model::text::printable_path;

const MAX_SIZE: u64 = 100 << 20;
/// The checksum and the size of the table.
const HEADER_SIZE: u64 = 8;
/// Only files with this extension are ever deleted, since the folder may be a link to one that has others.
const EXTENSION: &str = "xunwind";

#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    max_size: u64,
}

/// The part of an entry that the table's checksum does not cover. Its reader has to check it.
pub(crate) struct Appendix {
    file: File,
    path: PathBuf,
    start: u64,
}

impl Cache {
    /// The folder is made when there is something to keep.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, max_size: MAX_SIZE }
    }

    /// The cache in `XDG_CACHE_HOME`, or else in `~/.cache`.
    pub fn of_user() -> Option<Self> {
        let absolute =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        Some(Self::new(caches?.join("xunwind/debug-files")))
    }

    /// An entry's table and appendix.
    pub(crate) fn load(&self, name: &str) -> Option<(Vec<u8>, Appendix)> {
        let path = self.path_of(name);
        let entry = self.check_privacy().and_then(|()| read_entry(&path));
        entry.inspect_err(|error| log_failure("read", &path, error)).ok()
    }

    /// Adds an entry, and deletes those that have gone unused for longest if it needs their room.
    pub(crate) fn store(&self, name: &str, table: &[u8], appendix: &[u8]) -> Option<Appendix> {
        let path = self.path_of(name);
        let stored = self.write_entry(&path, table, appendix);
        stored.inspect_err(|error| log_failure("write", &path, error)).ok()
    }

    pub(crate) fn is_writable(&self) -> bool {
        let check = || Ok(rustix::fs::access(&self.folder, Access::WRITE_OK)?);
        let checked = self.create().and_then(|()| check());
        checked.inspect_err(|error| log_failure("write", &self.folder, error)).is_ok()
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.folder.join(name).with_added_extension(EXTENSION)
    }

    fn create(&self) -> io::Result<()> {
        // A write past this limit would end the program with SIGXFSZ.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| limit < self.max_size) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // Under `sudo`, the home folder may be another user's, who could not delete what root left.
        let nearest = self.folder.ancestors().find_map(|folder| fs::metadata(folder).ok());
        let is_for_all = |folder: &Metadata| folder.mode() & 0o002 != 0;
        if !nearest.is_some_and(|folder| is_own(&folder) || is_for_all(&folder)) {
            return Err(io::Error::other("its folder is another user's"));
        }
        let mut parts = self.folder.ancestors().filter_map(|part| part.symlink_metadata().ok());
        if parts.any(|part| part.is_symlink() && !is_own(&part) && part.uid() != 0) {
            return Err(io::Error::other("another user's link leads to its folder"));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        self.check_privacy()
    }

    /// Entries hold parts of debug files, and are believed.
    fn check_privacy(&self) -> io::Result<()> {
        let folder = fs::metadata(&self.folder)?;
        if is_own(&folder) && folder.mode() & 0o077 == 0 {
            Ok(())
        } else {
            Err(io::Error::other("its folder is open to other users"))
        }
    }

    fn write_entry(&self, path: &Path, table: &[u8], appendix: &[u8]) -> io::Result<Appendix> {
        let start = HEADER_SIZE + table.len() as u64;
        let size = start + appendix.len() as u64;
        let room = self.max_size.checked_sub(size).ok_or(io::ErrorKind::FileTooLarge)?;
        self.create()?;
        self.shrink_to(room)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let unfinished = self.path_of(&format!("unfinished-{}-{now}", std::process::id()));
        let mut options = OpenOptions::new();
        let mut file =
            options.read(true).write(true).create_new(true).mode(0o600).open(&unfinished)?;
        let header = [crc32(table), table.len() as u32].map(u32::to_le_bytes);
        let parts = [header.as_flattened(), table, appendix];
        let written = parts.into_iter().try_for_each(|part| file.write_all(part));
        if let Err(error) = written.and_then(|()| fs::rename(&unfinished, path)) {
            let _ = fs::remove_file(unfinished);
            return Err(error);
        }
        // Others may have taken the same room meanwhile.
        self.shrink_to(self.max_size)?;
        Ok(Appendix { file, path: path.into(), start })
    }

    /// This also clears away, in time, what a killed run left unfinished.
    fn shrink_to(&self, max_size: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION)
                && let Ok(status) = entry.metadata()
            {
                files.push((status.modified()?, status.len(), path));
            }
        }
        files.sort_unstable();
        let mut total = 0u64;
        for (_, size, path) in files.into_iter().rev() {
            total = total.saturating_add(size);
            if total > max_size {
                // Another run may have been faster.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

impl Appendix {
    pub fn read(&self, range: Range<u32>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.file.read_exact_at(&mut bytes, self.start + u64::from(range.start))?;
        Ok(bytes)
    }

    /// Deletes a damaged entry, so that the next run makes it again.
    pub fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn read_entry(path: &Path) -> io::Result<(Vec<u8>, Appendix)> {
    let file = open_regular(path)?;
    let mut header = [[0; 4]; 2];
    file.read_exact_at(header.as_flattened_mut(), 0)?;
    let [checksum, size] = header.map(u32::from_le_bytes);
    let mut table = vec![0; u64::from(size).min(file.metadata()?.len()).min(MAX_SIZE) as usize];
    file.read_exact_at(&mut table, HEADER_SIZE)?;
    // A file of zeros would pass for an empty table.
    if table.is_empty() || crc32(&table) != checksum {
        return Err(io::Error::other("it is damaged"));
    }
    // The time says when an entry was last used. On a read-only file system it stays.
    let _ = file.set_modified(SystemTime::now());
    Ok((table, Appendix { file, path: path.into(), start: HEADER_SIZE + u64::from(size) }))
}

fn is_own(status: &Metadata) -> bool {
    status.uid() == rustix::process::geteuid().as_raw()
}

fn log_failure(verb: &str, path: &Path, error: &io::Error) {
    log::debug!("cannot {verb} the cache's {}: {error}", printable_path(path));
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    #[test]
    fn the_entries_that_were_used_last_stay_within_the_bound() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache { folder: home.path().join("cache"), max_size: 3500 };
        for (age, name) in [(30, "a"), (20, "b"), (10, "c")] {
            let entry = cache.store(name, b"table", &[0; 1000]).unwrap();
            entry.file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        assert_eq!(cache.load("a").unwrap().0, b"table");
        assert!(cache.store("d", b"table", &[0; 1000]).is_some());
        assert!(cache.store("too-large", b"table", &[0; 3500]).is_none());
        let left = fs::read_dir(&cache.folder).unwrap().map(|entry| entry.unwrap().file_name());
        let mut left = Vec::from_iter(left);
        left.sort();
        assert_eq!(left, ["a.xunwind", "c.xunwind", "d.xunwind"]);
    }

    #[test]
    fn files_that_it_has_not_made_stay() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache { folder: home.path().join("cache"), max_size: 3500 };
        cache.create().unwrap();
        fs::write(cache.folder.join("video"), [0; 5000]).unwrap();
        assert!(cache.store("a", b"table", &[0; 1000]).is_some());
        assert!(cache.folder.join("video").exists() && cache.load("a").is_some());
    }

    #[test]
    fn it_is_private_or_not_used() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::new(home.path().join("cache"));
        let entry = cache.store("a", b"table", b"appendix").unwrap();
        assert_eq!(entry.read(1..4).unwrap(), b"ppe");
        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
        assert_eq!((mode(&cache.folder), mode(&entry.path)), (0o700, 0o600));
        fs::set_permissions(&cache.folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(cache.load("a").is_none() && cache.store("b", b"table", b"").is_none());
    }
}

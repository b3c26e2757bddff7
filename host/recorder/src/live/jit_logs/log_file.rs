//! One perf map or jitdump, and how much of it has been read.

use super::leftovers::Contents;
use rustix::fs::{Mode, OFlags};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use xunwind_engine::description::stored::{MAX_FILE_SIZE, PIECE_SIZE};

pub struct LogFile {
    /// It stays within reach when its container has gone.
    folder: OwnedFd,
    file_name: OsString,
    /// It stays within reach when it has been deleted.
    file: Option<File>,
    /// The start of the file, if an earlier process wrote that.
    pub stale: Option<Contents>,
    /// The file as it was when it was last known to be its process's.
    pub own: Option<Contents>,
    /// The file as it was last read.
    read: Option<Contents>,
}

/// Opens no link and waits for no FIFO, since anyone may put one in `/tmp`.
pub fn open_in(folder: impl std::os::fd::AsFd, name: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    Ok(file)
}

impl LogFile {
    /// Only its folder need exist yet.
    pub fn new(path: &Path) -> io::Result<Self> {
        let (Some(folder), Some(file_name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::InvalidFilename.into());
        };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(folder, flags, Mode::empty())?;
        let file_name = file_name.into();
        Ok(Self { folder, file_name, file: None, stale: None, own: None, read: None })
    }

    /// A path that leads to it for as long as this is held.
    pub fn path(&self) -> PathBuf {
        let folder = Path::new("/proc/self/fd").join(self.folder.as_raw_fd().to_string());
        folder.join(&self.file_name)
    }

    /// The file that has its name now if `is_allowed` takes its owner, or else the one that had it.
    pub fn current(&mut self, is_allowed: impl Fn(u32) -> bool) -> io::Result<(File, Contents)> {
        let named = open_in(&self.folder, self.file_name.as_ref()).ok();
        let named = named.filter(|file| file.metadata().is_ok_and(|file| is_allowed(file.uid())));
        let file = match (named, &self.file) {
            (Some(named), _) => named,
            (None, Some(held)) => held.try_clone()?,
            (None, None) => return Err(io::ErrorKind::NotFound.into()),
        };
        if self.file.is_none() {
            self.file = Some(file.try_clone()?);
        }
        let contents = Contents::of(&file, &file.metadata()?)?;
        Ok((file, contents))
    }

    /// Takes these for what its process has made of the file.
    pub fn accept(&mut self, file: File, contents: Contents) {
        // A file that was written to and has not grown was written anew, if with the same lines.
        let is_left = |stale: &Contents| {
            *stale == contents || (stale.size < contents.size && stale.are_start_of(&file))
        };
        if self.stale.take_if(|stale| !is_left(stale)).is_some() {
            self.read = None;
        }
        (self.file, self.own) = (Some(file), Some(contents));
    }

    pub fn rewind(&mut self) {
        self.read = None;
    }

    pub fn stale_size(&self) -> u64 {
        self.stale.map_or(0, |stale| stale.size)
    }

    /// Gives `store` what was accepted and is new, with its offset in the process's own part.
    pub fn read_new(&mut self, mut store: impl FnMut(u64, &[u8])) -> io::Result<()> {
        let (Some(file), Some(own)) = (&self.file, self.own) else { return Ok(()) };
        if self.read == self.own {
            return Ok(());
        }
        let (start, read) = (self.stale_size(), self.read.filter(|read| read.are_start_of(file)));
        let end = own.size.min(start + MAX_FILE_SIZE);
        let first = read.map_or(start, |read| read.size.max(start));
        for offset in (first..end).step_by(PIECE_SIZE) {
            let mut piece = vec![0; (end - offset).min(PIECE_SIZE as u64) as usize];
            file.read_exact_at(&mut piece, offset)?;
            store(offset - start, &piece);
        }
        self.read = self.own;
        Ok(())
    }
}

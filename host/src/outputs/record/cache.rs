//! Copying sampled binaries into perf's build-id cache, `~/.debug`. The recording itself has their
//! functions' names; the copies keep lines, inlined frames and instructions past a rebuild.

use super::binaries::{MAX_COPY_SIZE, is_unstripped, paths_to};
use crate::build_id::BuildId;
use crate::images::elf::ElfFile;
use crate::mapped::{Window, open_regular};
use bytes::Bytes;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

/// The most that one recording adds.
const MAX_ADDED_BYTES: u64 = 1 << 30;
/// A copy may take one part in this many of the disk's free space.
const FREE_SPACE_PARTS: u64 = 10;

pub struct Cache {
    root: PathBuf,
    room: u64,
    /// Copying a large file must not hold up the unwinder.
    copier: Option<(Sender<Entry>, JoinHandle<()>)>,
}

struct Entry {
    id: BuildId,
    /// Its folder, from the cache's root.
    folder: PathBuf,
    size: u64,
    contents: Contents,
}

enum Contents {
    Bytes(Bytes),
    /// Reading a large file through its mapping would make all of it resident.
    File(File),
}

impl Cache {
    /// `None` if the home folder is another user's, as it may be under `sudo`.
    pub fn in_home() -> Option<Self> {
        let is_ours = |home: &PathBuf| {
            home.metadata().is_ok_and(|home| home.uid() == rustix::process::geteuid().as_raw())
        };
        let root = std::env::home_dir().filter(is_ours)?.join(".debug");
        Some(Self { root, room: MAX_ADDED_BYTES, copier: None })
    }

    /// `pid` has just run code in `file`. Whatever fails leaves the recording with names alone.
    pub fn add(&mut self, file: &ElfFile, pid: u32) -> Option<()> {
        let (id, size) = (file.build_id.clone()?, file.bytes.len() as u64);
        let is_wanted = is_unstripped(file)
            && file.path.has_root()
            && !index_entry(&self.root, &id).join("elf").exists();
        self.room = self.room.checked_sub(size).filter(|_| is_wanted)?;
        let reopen =
            |path: &PathBuf| open_regular(path).ok().filter(|found| is_build(found, size, &id));
        let contents = match file.bytes.len() <= MAX_COPY_SIZE {
            true => Contents::Bytes(Bytes::copy_from_slice(&file.bytes)),
            false => Contents::File(paths_to(pid, &file.path).iter().find_map(reopen)?),
        };
        let folder = file.path.strip_prefix("/").ok()?.join(id.to_string());
        let (entries, _) = self.copier.get_or_insert_with(|| {
            let ((entries, queue), root) = (mpsc::channel::<Entry>(), self.root.clone());
            (entries, thread::spawn(move || queue.iter().for_each(|entry| _ = entry.store(&root))))
        });
        entries.send(Entry { id, folder, size, contents }).ok()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        if let Some((entries, copier)) = self.copier.take() {
            drop(entries);
            _ = copier.join();
        }
    }
}

impl Entry {
    /// The folders that we make, and the copy, are closed to other users.
    fn store(self, root: &Path) -> io::Result<()> {
        let (folder, link) = (root.join(&self.folder), index_entry(root, &self.id));
        let make = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        make(root)?;
        let disk = rustix::fs::statvfs(root)?;
        if self.size > disk.f_bavail.saturating_mul(disk.f_frsize) / FREE_SPACE_PARTS {
            return Ok(());
        }
        [&folder, link.parent().unwrap_or(root)].into_iter().try_for_each(make)?;
        let mut copy = tempfile::NamedTempFile::new_in(&folder)?;
        match self.contents {
            Contents::Bytes(bytes) => copy.write_all(&bytes)?,
            Contents::File(file) => _ = io::copy(&mut file.take(self.size), copy.as_file_mut())?,
        }
        // The file may have been overwritten meanwhile.
        if is_build(copy.as_file(), self.size, &self.id) {
            copy.persist(folder.join("elf"))?;
            symlink(Path::new("../..").join(self.folder), link)?;
        }
        Ok(())
    }
}

fn index_entry(root: &Path, id: &BuildId) -> PathBuf {
    root.join(".build-id").join(id.index_path())
}

fn is_build(file: &File, size: u64, id: &BuildId) -> bool {
    let parse = || ElfFile::parse(Window::map(file, 0, size as usize)?.bytes(), "".as_ref());
    file.metadata().is_ok_and(|file| file.len() == size)
        && parse().is_ok_and(|file| file.is_build(id))
}

//! Copying sampled binaries into perf's build-id cache, `~/.debug`. The recording itself has their
//! functions' names; the copies keep lines, inlined frames and instructions past a rebuild.
//!
//! A recording that rotates its files has a cache of its own. There, a copy's modification time says
//! when a file last needed it, so that it can be deleted after that file.

use crate::live::is_unstripped;
use bytes::Bytes;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use std::fs::DirEntry;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::guarded;
use xunwind_debuginfo::mapped::guarded::GuardedFile;
use xunwind_formats::output_file::place::{Folder, Place};
use xunwind_formats::output_file::replace;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;

/// The most that one recording adds.
const MAX_ADDED_BYTES: u64 = 1 << 30;
/// A copy may take one part in this many of the disk's free space.
const FREE_SPACE_PARTS: u64 = 10;

pub struct Cache {
    root: PathBuf,
    room: u64,
    /// If it belongs to a rotation: its size at most, and the builds that the current file needs.
    rotation: Option<(u64, Vec<BuildId>)>,
    /// Copying a large file must not hold up the unwinder.
    thread: Option<(Sender<PendingCopy>, JoinHandle<()>)>,
}

struct PendingCopy {
    id: BuildId,
    /// Its folder, from the cache's root. `None` if it lies in the index itself.
    folder: Option<PathBuf>,
    size: u64,
    contents: Contents,
}

enum Contents {
    Bytes(Bytes),
    /// Reading a large file through its mapping would make all of it resident.
    File(Arc<GuardedFile>),
}

impl Cache {
    /// `None` if the home folder is another user's, as it may be under `sudo`.
    pub fn in_home() -> Option<Self> {
        let is_ours = |home: &PathBuf| {
            home.metadata().is_ok_and(|home| home.uid() == rustix::process::geteuid().as_raw())
        };
        let root = std::env::home_dir().filter(is_ours)?.join(".debug");
        Some(Self { root, room: MAX_ADDED_BYTES, rotation: None, thread: None })
    }

    pub fn of_rotation(root: PathBuf, max_size: Option<u64>) -> Self {
        let max_size = max_size.unwrap_or(u64::MAX).min(MAX_ADDED_BYTES);
        let mut cache =
            Self { root, room: 0, rotation: Some((max_size, Vec::new())), thread: None };
        cache.delete_unused_since(SystemTime::UNIX_EPOCH);
        cache
    }

    /// Marks the copies that the current file needs as newer than that file.
    pub fn finish_file(&mut self) {
        let Some((_, needed)) = &mut self.rotation else { return };
        for id in needed.drain(..) {
            let copy = index_entry(&self.root, &id).join("elf");
            let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
            let times = Timestamps { last_access: now, last_modification: now };
            // A copy that is still being made will be newer anyway.
            _ = rustix::fs::utimensat(CWD, copy, &times, AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    /// Returns the size of the copies that stay.
    pub fn delete_unused_since(&mut self, time: SystemTime) -> u64 {
        let Some((max_size, needed)) = &self.rotation else { return 0 };
        let needed: Vec<_> = needed.iter().map(|id| index_entry(&self.root, id)).collect();
        let entries = |folder: PathBuf| {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let is_folder = |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
            entries.filter(is_folder).map(|entry| entry.path())
        };
        let mut size = 0;
        for entry in entries(self.root.join(".build-id")).flat_map(entries) {
            let Ok(status) = entry.join("elf").symlink_metadata() else { continue };
            let is_needed =
                needed.contains(&entry) || status.modified().is_ok_and(|used| used >= time);
            if is_needed || delete_copy(&entry).is_err() {
                size += status.len();
            }
        }
        self.room = max_size.saturating_sub(size);
        size
    }

    /// Whatever fails leaves the recording with names alone.
    pub fn add(&mut self, file: &ElfFile) {
        let (Some(id), Ok(name)) = (file.build_id.clone(), file.path.strip_prefix("/")) else {
            return;
        };
        let size = file.bytes.len() as u64;
        if !is_unstripped(file)
            || !name.components().all(|part| matches!(part, Component::Normal(_)))
        {
            return;
        }
        if let Some((_, needed)) = &mut self.rotation
            && !needed.contains(&id)
        {
            needed.push(id.clone());
        }
        if size > self.room || index_entry(&self.root, &id).join("elf").exists() {
            return;
        }
        self.room -= size;
        let contents = match guarded::file_of(&file.bytes) {
            Some(mapped) => Contents::File(mapped),
            None => Contents::Bytes(file.bytes.clone()),
        };
        // perf files a copy under its path, and links to it from the index.
        let folder = self.rotation.is_none().then(|| name.join(id.to_string()));
        let (queue, _) = self.thread.get_or_insert_with(|| start_thread(self.root.clone()));
        // The thread ends only when the queue is closed.
        _ = queue.send(PendingCopy { id, folder, size, contents });
    }
}

fn start_thread(root: PathBuf) -> (Sender<PendingCopy>, JoinHandle<()>) {
    let (queue, pending) = mpsc::channel::<PendingCopy>();
    let thread = thread::spawn(move || {
        for copy in pending {
            if let Err(error) = copy.store(&root) {
                log::debug!("cannot copy a binary to {}: {error}", printable_path(&root));
            }
        }
    });
    (queue, thread)
}

impl Drop for Cache {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.thread.take() {
            drop(queue);
            _ = thread.join();
        }
    }
}

impl PendingCopy {
    /// The folders that we make, and the copy, are closed to other users.
    fn store(self, root: &Path) -> io::Result<()> {
        let disk = rustix::fs::fstatvfs(Folder::make(root)?.handle)?;
        if self.size > disk.f_bavail.saturating_mul(disk.f_frsize) / FREE_SPACE_PARTS {
            return Ok(());
        }
        let link = index_entry(root, &self.id);
        let folder =
            Folder::make(&self.folder.as_ref().map_or(link.clone(), |own| root.join(own)))?;
        let mut copy = replace::begin(&folder, replace::PRIVATE_MODE)?;
        match self.contents {
            Contents::Bytes(bytes) => copy.write_all(&bytes)?,
            Contents::File(file) => file.copy_to(&mut copy)?,
        }
        replace::commit(copy, &Place { folder, name: "elf".into(), is_descriptor: false })?;
        let Some(own_folder) = self.folder else { return Ok(()) };
        let index = Folder::make(link.parent().unwrap_or(root))?;
        let target = Path::new("../..").join(own_folder);
        Ok(rustix::fs::symlinkat(target, index.handle, link.file_name().unwrap_or_default())?)
    }
}

/// No other user's link is followed, since root may record in a folder of theirs.
fn delete_copy(entry: &Path) -> io::Result<()> {
    let copy = Place::of(&entry.join("elf"))?;
    rustix::fs::unlinkat(copy.folder.handle, copy.name, AtFlags::empty())?;
    let folder = Place::of(entry)?;
    Ok(rustix::fs::unlinkat(folder.folder.handle, folder.name, AtFlags::REMOVEDIR)?)
}

fn index_entry(root: &Path, id: &BuildId) -> PathBuf {
    root.join(".build-id").join(id.index_path())
}

//! Copying sampled binaries into perf's build-id cache, `~/.debug`. The recording itself has their
//! functions' names; the copies keep lines, inlined frames and instructions past a rebuild.

use crate::live::is_unstripped;
use bytes::Bytes;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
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
    /// Copying a large file must not hold up the unwinder.
    thread: Option<(Sender<PendingCopy>, JoinHandle<()>)>,
}

struct PendingCopy {
    id: BuildId,
    /// Its folder, from the cache's root.
    folder: PathBuf,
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
        Some(Self { root, room: MAX_ADDED_BYTES, thread: None })
    }

    /// Whatever fails leaves the recording with names alone.
    pub fn add(&mut self, file: &ElfFile) {
        let (Some(id), Ok(name)) = (file.build_id.clone(), file.path.strip_prefix("/")) else {
            return;
        };
        let size = file.bytes.len() as u64;
        let is_wanted = is_unstripped(file)
            && name.components().all(|part| matches!(part, Component::Normal(_)))
            && !index_entry(&self.root, &id).join("elf").exists();
        if !is_wanted || size > self.room {
            return;
        }
        self.room -= size;
        let contents = match guarded::file_of(&file.bytes) {
            Some(mapped) => Contents::File(mapped),
            None => Contents::Bytes(file.bytes.clone()),
        };
        let folder = name.join(id.to_string());
        let (queue, _) = self.thread.get_or_insert_with(|| start_thread(self.root.clone()));
        // The thread ends only when the queue is closed.
        _ = queue.send(PendingCopy { id, folder, size, contents });
    }
}

fn start_thread(root: PathBuf) -> (Sender<PendingCopy>, JoinHandle<()>) {
    let (queue, pending) = mpsc::channel::<PendingCopy>();
    let thread = thread::spawn(move || {
        for copy in pending {
            let folder = root.join(&copy.folder);
            if let Err(error) = copy.store(&root) {
                log::debug!("cannot copy a binary to {}: {error}", printable_path(&folder));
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
        let folder = Folder::make(&root.join(&self.folder))?;
        let mut copy = replace::begin(&folder, replace::PRIVATE_MODE)?;
        match self.contents {
            Contents::Bytes(bytes) => copy.write_all(&bytes)?,
            Contents::File(file) => file.copy_to(&mut copy)?,
        }
        replace::commit(copy, &Place { folder, name: "elf".into(), is_descriptor: false })?;
        let link = index_entry(root, &self.id);
        let index = Folder::make(link.parent().unwrap_or(root))?;
        let target = Path::new("../..").join(self.folder);
        Ok(rustix::fs::symlinkat(target, index.handle, link.file_name().unwrap_or_default())?)
    }
}

fn index_entry(root: &Path, id: &BuildId) -> PathBuf {
    root.join(".build-id").join(id.index_path())
}

//! Following the perf maps and jitdumps of running processes, and keeping them in the recording.

use super::file::GrowingFile;
use crate::processes::perf_map_name;
use crate::sources::KeptFiles;
use crate::sources::kept::{MAX_FILE_SIZE, PIECE_SIZE};
use crate::sources::process::Process;
use rustix::fs::{Mode, OFlags};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// This much of a log's end is compared, to tell one that has grown from one that was written anew.
const COMPARED_SIZE: usize = 256;

pub struct JitLogs {
    /// Tells the engine where the logs are.
    places: Arc<KeptFiles>,
    /// By process and recorded path.
    logs: BTreeMap<(u32, PathBuf), Log>,
    /// Whether any log has had contents.
    pub has_kept_any: bool,
}

struct Log {
    /// It stays within reach when its container has gone.
    folder: OwnedFd,
    file_name: OsString,
    user: u32,
    /// It stays within reach when it has been deleted.
    file: Option<File>,
    kept_size: u64,
    kept_end: Vec<u8>,
}

impl JitLogs {
    pub fn new(places: Arc<KeptFiles>) -> Self {
        Self { places, logs: BTreeMap::new(), has_kept_any: false }
    }

    /// The log need not exist yet.
    pub fn follow(&mut self, pid: u32, recorded: PathBuf) -> Option<()> {
        let key = (pid, recorded);
        if self.logs.contains_key(&key) {
            return None;
        }
        let process = Process::open(pid).ok();
        // In a container, a perf map is named after the pid that the process has there.
        let inner_pid = process.as_ref().and_then(Process::inner_pid).unwrap_or(pid);
        let is_perf_map = key.1 == Path::new(&perf_map_name(pid));
        let inner = if is_perf_map { perf_map_name(inner_pid).into() } else { key.1.clone() };
        let root = process.as_ref().and_then(Process::own_root).unwrap_or("/".into());
        let folder = root.join(inner.parent()?.strip_prefix("/").ok()?);
        let folder = rustix::fs::open(
            folder,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        let file_name = inner.file_name()?.to_owned();
        self.places.redirect(
            &key.1,
            Some(Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(&file_name)),
        );
        let user = process
            .and_then(|process| process.user())
            .unwrap_or(rustix::process::geteuid().as_raw());
        let mut log =
            Log { folder, file_name, user, file: None, kept_size: 0, kept_end: Vec::new() };
        log.reopen();
        self.logs.insert(key, log);
        Some(())
    }

    /// A child has its parent's JIT code, and may add to it.
    pub fn fork(&mut self, parent: u32, child: u32) {
        if self.logs.contains_key(&(parent, perf_map_name(parent).into())) {
            self.follow(child, perf_map_name(child).into());
        }
    }

    /// Keeps what is new in the logs that `is_wanted` picks by process and recorded path.
    pub fn write(&mut self, out: &mut GrowingFile, is_wanted: impl Fn(u32, &Path) -> bool) {
        for ((pid, recorded), log) in &mut self.logs {
            if is_wanted(*pid, recorded) {
                log.reopen();
                log.write(recorded, out);
                self.has_kept_any |= log.kept_size > 0;
            }
        }
    }

    pub fn forget(&mut self, pid: u32) {
        let own = (pid, PathBuf::new())..(pid.saturating_add(1), PathBuf::new());
        self.logs
            .extract_if(own, |_, _| true)
            .for_each(|((_, recorded), _)| self.places.redirect(&recorded, None));
    }
}

impl Log {
    /// Anyone may put a file in `/tmp`, so only the process's own counts, and no link.
    fn reopen(&mut self) {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            rustix::fs::openat(&self.folder, &self.file_name, flags, Mode::empty()).map(File::from);
        let is_its_own = |file: &File| {
            file.metadata().is_ok_and(|file| file.is_file() && [0, self.user].contains(&file.uid()))
        };
        self.file = file.ok().filter(is_its_own).or(self.file.take());
    }

    fn write(&mut self, recorded: &Path, out: &mut GrowingFile) -> Option<()> {
        let (file, mut end) = (self.file.as_ref()?, vec![0; self.kept_end.len()]);
        if file.read_exact_at(&mut end, self.kept_size - self.kept_end.len() as u64).is_err()
            || end != self.kept_end
        {
            (self.kept_size, self.kept_end) = (0, Vec::new());
        }
        let size = file.metadata().ok()?.len().min(MAX_FILE_SIZE);
        while self.kept_size < size {
            let mut piece = vec![0; (size - self.kept_size).min(PIECE_SIZE as u64) as usize];
            file.read_exact_at(&mut piece, self.kept_size).ok()?;
            out.keep(recorded, self.kept_size, &piece);
            self.kept_size += piece.len() as u64;
            self.kept_end = piece.split_off(piece.len().saturating_sub(COMPARED_SIZE));
        }
        Some(())
    }
}

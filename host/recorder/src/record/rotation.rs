//! `--switch-output`: when a file is finished, what it is called, and which old ones are deleted.

use super::cache::Cache;
use super::file::Destination;
use foldhash::HashSet;
use rustix::fs::AtFlags;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime};
use xunwind_engine::description::rotated;
use xunwind_formats::output_file::place::Place;
use xunwind_model::text::printable_path;

/// Of `max_size`, one part in this many is kept free for the file that is being written.
const CURRENT_FILE_PARTS: u64 = 8;
/// The copies of binaries get one part in this many at most.
const COPIES_PARTS: u64 = 4;

pub struct Rotation {
    pub trigger: Trigger,
    /// Setting it finishes the file at once, whatever the trigger.
    pub is_asked_for: Arc<AtomicBool>,
    /// How many of this recording's finished files are kept.
    pub max_files: Option<usize>,
    /// The bytes that all files of this name may take, with those of earlier recordings and with the
    /// copies of binaries.
    pub max_size: Option<u64>,
    pub notices: Sender<Notice>,
}

#[derive(Clone, Copy)]
pub enum Trigger {
    Time(Duration),
    /// In bytes.
    Size(u64),
    /// Only `is_asked_for`.
    Signal,
}

/// What the user should hear of at once, since the recording may go on for days.
pub enum Notice {
    Finished(PathBuf),
    Warning(String),
}

pub struct Rotator {
    rotation: Rotation,
    path: PathBuf,
    /// The folder, and the name of the file that is being written.
    place: Place,
    /// On the records' clock, when the file is to be finished by its age.
    due: u64,
    last_timestamp: u64,
    /// The finished files of this recording that are still there.
    own_files: HashSet<OsString>,
    has_warned_of_full_disk: bool,
}

struct FinishedFile {
    name: OsString,
    size: u64,
    modified: SystemTime,
}

impl Rotator {
    pub fn new(rotation: Rotation, path: &Path, now: u64) -> io::Result<Self> {
        let place = Place::of(path)?;
        if place.is_descriptor
            || place.existing().is_some_and(|found| !found.is_file() && !found.is_symlink())
        {
            return Err(io::Error::other("--switch-output needs the name of a regular file"));
        }
        let mut rotator = Self {
            rotation,
            path: path.into(),
            place,
            due: now,
            last_timestamp: 0,
            own_files: HashSet::default(),
            has_warned_of_full_disk: false,
        };
        rotator.schedule(now);
        Ok(rotator)
    }

    /// The cache beside the files, whose copies are deleted with the last file that needs them.
    pub fn cache(&self) -> Option<Cache> {
        let max_size = self.rotation.max_size.map(|size| size / COPIES_PARTS);
        Some(Cache::of_rotation(rotated::cache_beside(&self.place.path())?, max_size))
    }

    /// `size` is that of the file that is being written.
    pub fn is_due(&mut self, now: u64, size: u64) -> bool {
        let is_triggered = match self.rotation.trigger {
            Trigger::Time(_) => now >= self.due,
            Trigger::Size(limit) => size >= limit,
            Trigger::Signal => false,
        };
        self.schedule(now);
        let is_too_large =
            self.rotation.max_size.is_some_and(|max| size >= max / CURRENT_FILE_PARTS);
        self.rotation.is_asked_for.swap(false, Ordering::Relaxed) || is_triggered || is_too_large
    }

    /// Whole intervals are added, so that the files' starts do not drift.
    fn schedule(&mut self, now: u64) {
        if let Trigger::Time(interval) = self.rotation.trigger
            && now >= self.due
        {
            let interval = u64::try_from(interval.as_nanos()).unwrap_or(u64::MAX).max(1);
            let skipped = (now - self.due) / interval;
            self.due = self.due.saturating_add(interval.saturating_mul(skipped + 1));
        }
    }

    pub fn next_destination(&self) -> io::Result<Destination> {
        Destination::prepare(&self.path)
    }

    /// Gives the file that was being written its timestamp, and deletes what is past the limits.
    pub fn finish_file(&mut self, mut cache: Option<&mut Cache>) -> io::Result<()> {
        let (folder, name) = (&self.place.folder.handle, self.next_name());
        match rustix::fs::renameat(folder, &self.place.name, folder, &name) {
            Ok(()) => self.notify(Notice::Finished(self.path_of(&name))),
            // Someone has deleted or moved it, which must not end the recording.
            Err(rustix::io::Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
        self.last_timestamp = timestamp_in(&name);
        self.own_files.insert(name);
        if let Some(cache) = &mut cache {
            cache.finish_file();
        }
        if self.rotation.max_files.is_some() || self.rotation.max_size.is_some() {
            self.delete_past_limits(cache);
        }
        Ok(())
    }

    /// It is later than the last one even if the clock has been set back, and no file has it.
    fn next_name(&self) -> OsString {
        let now = jiff::Zoned::now();
        let hundredths = now.millisecond() / 10;
        let text = format!("{}{hundredths:02}", now.strftime("%Y%m%d%H%M%S"));
        let mut timestamp = text.parse().unwrap_or(0).max(self.last_timestamp + 1);
        loop {
            let name = Path::new(&self.place.name).with_added_extension(format!("{timestamp:016}"));
            if rustix::fs::statat(&self.place.folder.handle, &name, AtFlags::SYMLINK_NOFOLLOW)
                .is_err()
            {
                return name.into();
            }
            timestamp += 1;
        }
    }

    /// As the user would spell it.
    fn path_of(&self, name: &OsString) -> PathBuf {
        let path = self.place.folder.path.join(name);
        path.strip_prefix(".").map(Path::to_owned).unwrap_or(path)
    }

    fn delete_past_limits(&mut self, mut cache: Option<&mut Cache>) {
        let mut files = self.finished_files();
        let mut surplus =
            self.own_files.len().saturating_sub(self.rotation.max_files.unwrap_or(usize::MAX));
        while surplus > 0
            && let Some(oldest) = files.iter().position(|file| self.own_files.contains(&file.name))
        {
            self.delete(&files.remove(oldest));
            surplus -= 1;
        }
        let room = self.rotation.max_size.map_or(u64::MAX, |max| max - max / CURRENT_FILE_PARTS);
        loop {
            let copies = delete_unneeded_copies(cache.as_deref_mut(), &files);
            // The newest file stays, for the command that is to be run on it.
            if files.len() <= 1 || copies + files.iter().map(|file| file.size).sum::<u64>() <= room
            {
                return;
            }
            self.delete(&files.remove(0));
        }
    }

    /// Makes room on a full disk. False if there is no file left that we may delete.
    pub fn delete_oldest(&mut self, cache: Option<&mut Cache>) -> bool {
        if !std::mem::replace(&mut self.has_warned_of_full_disk, true) {
            let path = printable_path(&self.path);
            self.warn(format!("the disk of {path} is full, so the oldest files are deleted"));
        }
        let mut files = self.finished_files();
        let may_delete = |file: &FinishedFile| {
            self.rotation.max_size.is_some() || self.own_files.contains(&file.name)
        };
        let Some(oldest) = files.iter().position(may_delete) else { return false };
        let is_deleted = self.delete(&files.remove(oldest));
        delete_unneeded_copies(cache, &files);
        is_deleted
    }

    fn delete(&mut self, file: &FinishedFile) -> bool {
        self.own_files.remove(&file.name);
        let deleted = rustix::fs::unlinkat(&self.place.folder.handle, &file.name, AtFlags::empty());
        if let Err(error) = deleted {
            log::debug!("cannot delete {}: {error}", printable_path(&self.path_of(&file.name)));
        }
        deleted.is_ok()
    }

    /// Those of this name from any recording, oldest first. They are listed each time, since the
    /// user's command may have moved or deleted some.
    fn finished_files(&mut self) -> Vec<FinishedFile> {
        let entries = self.place.folder.path.read_dir().into_iter().flatten().flatten();
        let finished = entries.filter_map(|entry| {
            let name = entry.file_name();
            if rotated::stem_of(&name)? != self.place.name {
                return None;
            }
            let status = entry.metadata().ok().filter(|status| status.is_file())?;
            Some(FinishedFile { name, size: status.len(), modified: status.modified().ok()? })
        });
        let mut files: Vec<_> = finished.collect();
        files.sort_by(|a, b| (a.modified, &a.name).cmp(&(b.modified, &b.name)));
        let names = files.iter().map(|file| &file.name);
        self.own_files = names.filter(|name| self.own_files.contains(*name)).cloned().collect();
        files
    }

    pub fn warn(&self, warning: String) {
        self.notify(Notice::Warning(warning));
    }

    fn notify(&self, notice: Notice) {
        // The recording goes on even if nobody listens.
        _ = self.rotation.notices.send(notice);
    }
}

/// Returns the size of the copies that stay. `files` are those that stay, oldest first.
fn delete_unneeded_copies(cache: Option<&mut Cache>, files: &[FinishedFile]) -> u64 {
    let oldest = files.first().map_or_else(SystemTime::now, |file| file.modified);
    cache.map_or(0, |cache| cache.delete_unused_since(oldest))
}

fn timestamp_in(name: &OsString) -> u64 {
    Path::new(name).extension().and_then(|digits| digits.to_str()?.parse().ok()).unwrap_or(0)
}

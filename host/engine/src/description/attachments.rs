//! What comes with a recording and helps to find its binaries and symbols.

use super::Archive;
use super::StoredFiles;
use super::embedded::Embedded;
use super::overview::{FileKey, OnDemand, Overview};
use super::rotated;
use foldhash::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// A file's times may lag by a tick of the kernel's clock.
pub const FILE_TIME_LAG: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
pub struct Attachments {
    /// The folder that the recording lies in.
    pub folder: Option<PathBuf>,
    /// The build-id cache that `record --switch-output` keeps beside its files.
    pub own_cache: Option<PathBuf>,
    /// The list that `perf record --kcore` stored.
    pub kallsyms: Option<PathBuf>,
    /// When its file was made: before it began, unless that is a copy.
    pub created: Option<SystemTime>,
    /// When the recording was last written: not before it ended.
    pub written: Option<SystemTime>,
    /// The recorded kernel's `uname -r`.
    pub kernel_release: Option<String>,
    /// The recorded machine's name.
    pub host: Option<String>,
    /// One moment, on the wall clock and on the recording's. perf notes it when given `-k`.
    pub reference_time: Option<(SystemTime, u64)>,
    pub overview: Option<OnDemand<Overview>>,
    /// The files without a build id whose copies the recorded return addresses show to be other builds.
    pub other_builds: Option<OnDemand<HashSet<FileKey>>>,
    /// The tarball that the recording came out of.
    pub archive: Option<Arc<Archive>>,
    pub embedded: Arc<Embedded>,
    pub stored: Arc<StoredFiles>,
}

impl Attachments {
    /// Notes the times of the recording at `path`, its folder, and the kernel symbols beside it.
    pub fn look_around(&mut self, path: &Path) {
        let is_stdin = path == Path::new("-");
        let file = if is_stdin {
            "/dev/stdin".into()
        } else if path.is_dir() {
            path.join("data")
        } else {
            path.into()
        };
        let status = file.metadata().ok().filter(|status| status.is_file());
        self.created = status.as_ref().and_then(|status| status.created().ok());
        self.written = status.and_then(|status| status.modified().ok());
        self.folder = path.parent().filter(|_| !is_stdin).map(Path::to_owned);
        self.own_cache = rotated::cache_beside(path).filter(|folder| folder.is_dir());
        self.kallsyms =
            Some(file.with_file_name("kcore_dir/kallsyms")).filter(|path| path.is_file());
    }

    /// Whether the recording names the host and the kernel release that we run on.
    pub fn is_from_this_machine(&self) -> bool {
        let ours = rustix::system::uname();
        let is = |recorded: &Option<String>, ours: &std::ffi::CStr| {
            recorded.as_ref().is_some_and(|recorded| recorded.as_bytes() == ours.to_bytes())
        };
        is(&self.host, ours.nodename()) && is(&self.kernel_release, ours.release())
    }

    /// A time before which the recording had not begun, if its file is the original. It is cheap to get.
    pub fn earliest_start(&self) -> Option<SystemTime> {
        let created = || self.created.filter(|_| self.is_from_this_machine());
        self.reference_time.map(|(wall, _)| wall).or_else(created)
    }

    /// The times that a file may bear which was written at this time of the recording's clock.
    pub fn file_times_at(&self, time: u64) -> Option<RangeInclusive<SystemTime>> {
        let start = self.earliest_start()?;
        // The wall time of `time`, if the recording's clock showed `at_start` at `start`.
        let wall_time =
            |at_start| start.checked_add(Duration::from_nanos(time.saturating_sub(at_start)));
        let (earliest, latest) = match self.reference_time {
            // An archive that gives all its files one early time would make them all look old.
            Some(_) if self.written.is_some_and(|written| written + FILE_TIME_LAG < start) => {
                return None;
            }
            Some((_, reference)) => (wall_time(reference)?, wall_time(reference)?),
            None => {
                let (first, last) = self.overview.as_ref()?.times.clone()?.into_inner();
                let remaining = Duration::from_nanos(last.saturating_sub(time));
                (wall_time(first)?, self.written?.checked_sub(remaining)?)
            }
        };
        // The bounds cross if the file is a copy, which took less time to write than the recording lasted.
        let latest = latest.checked_add(FILE_TIME_LAG).filter(|latest| earliest <= *latest)?;
        Some(earliest.checked_sub(FILE_TIME_LAG)?..=latest)
    }
}

//! Finding the perf maps and jitdumps that JIT compilers wrote.

use super::locate::{Locator, lazily, log_passed_over};
use super::module::perf_map_name;
use super::{RunningProcess, START_TIME_SLACK};
use anyhow::{Context, Result};
use bytes::Bytes;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use xunwind_debuginfo::jitdump::JitDump;
use xunwind_debuginfo::mapped::MAX_COPIED_SIZE;
use xunwind_debuginfo::perf_map;
use xunwind_debuginfo::symbol_list::SymbolList;
use xunwind_model::text::printable_path;

/// How many maps under other pids are tried for a process that has none under its own.
const MAX_FOREIGN_MAPS: usize = 64;

/// A perf map under a pid that the recording does not have, as one from a container is.
pub(super) struct ForeignMap {
    path: PathBuf,
    /// The only recorded process that had code at its addresses.
    owner: u32,
}

impl Locator {
    /// A file that a JIT compiler wrote. `start_time` is that of its process on the recording's
    /// clock, or 0.
    pub fn jit_file(&self, pid: u32, start_time: u64, recorded: &Path) -> Option<PathBuf> {
        self.jit_files(pid, start_time, recorded).next()
    }

    /// The copies of such a file that exist, the likeliest first. Later places are looked at only
    /// when the iterator gets there.
    fn jit_files(
        &self,
        pid: u32,
        start_time: u64,
        recorded: &Path,
    ) -> impl Iterator<Item = PathBuf> {
        let name = recorded.file_name();
        let stored = self.attachments.stored.find_log(pid, start_time, recorded);
        let followed = self.attachments.stored.redirection(pid, recorded).map(|place| place.path);
        // A later process's jitdump does no harm, since it has later times.
        let is_trusted =
            move || pid_of_map(recorded).is_none() || self.may_have_written(pid, start_time);
        let search = move || {
            let folder = self.attachments.folder.as_ref();
            let beside_recording = folder.zip(name).map(|(folder, name)| folder.join(name));
            let in_container =
                lazily(move || self.in_container(pid, recorded).filter(|_| is_trusted()));
            let only_one_so_named = lazily(move || match &self.index().named(name)[..] {
                [only] => Some(only.clone()),
                _ => None,
            });
            let paths =
                beside_recording.into_iter().chain(in_container).chain(self.local_paths(recorded));
            paths
                .filter(move |path| !is_at(path, recorded) || is_trusted())
                .chain(only_one_so_named)
        };
        // The recorder knows where a log is that it follows, so no other place counts then.
        let elsewhere = followed.is_none().then(search).into_iter().flatten();
        let on_disk = followed.into_iter().chain(elsewhere).filter(|path| path.exists());
        stored.into_iter().chain(on_disk)
    }

    /// Whether the map that is now at the recorded path may be this process's. If `record` followed
    /// the process, the recording has all that it wrote, and the file may be a later process's.
    fn may_have_written(&self, pid: u32, start_time: u64) -> bool {
        if !self.attachments.stored.has_followed(pid) {
            return true;
        }
        let started = self.running(pid).and_then(|process| process.start_time());
        match (started, self.attachments.file_times_at(start_time)) {
            (Some(started), Some(recorded)) => started <= *recorded.end(),
            _ => false,
        }
    }

    /// By how much the times in a process's jitdump are ahead of the recording's, if that is known.
    pub fn clock_offset(&self, pid: u32, start_time: u64, recorded: &Path) -> Option<i64> {
        let stored = self.attachments.stored.clock_offset(pid, start_time, recorded);
        stored.or_else(|| self.running(pid)?.monotonic_offset())
    }

    /// The recorded process, if it is still running on this machine.
    fn running(&self, pid: u32) -> Option<Box<dyn RunningProcess>> {
        if !self.attachments.is_from_this_machine() {
            return None;
        }
        let process = self.paths.local_system?.process(pid)?;
        let recording_ended = self.attachments.written.unwrap_or_else(SystemTime::now);
        let has_run_then = process.start_time()? - START_TIME_SLACK <= recording_ended;
        has_run_then.then_some(process)
    }

    /// A process in a container writes under its own root, and by the pid that it has there.
    fn in_container(&self, pid: u32, recorded: &Path) -> Option<PathBuf> {
        let process = self.running(pid)?;
        let inner_pid = process.inner_pid().unwrap_or(pid);
        let path: PathBuf =
            pid_of_map(recorded).map_or(recorded.into(), |_| perf_map_name(inner_pid).into());
        match process.own_root() {
            Some(root) => super::sysroot::resolve(&root, &path),
            None => (path != recorded).then_some(path),
        }
    }

    pub(super) fn perf_map(&self, pid: u32, start_time: u64) -> Option<SymbolList> {
        let recorded = PathBuf::from(perf_map_name(pid));
        let is_current = |path: &PathBuf| {
            let is_stale = self.is_older_than_process(path, pid, start_time) == Some(true);
            if is_stale {
                let (name, cause) = (printable_path(path), "an earlier process left it behind");
                self.warnings.add(format!(
                    "no symbols from {name}: it is older than process {pid}; {cause}"
                ));
            }
            !is_stale
        };
        let Some(path) = self.jit_files(pid, start_time, &recorded).find(is_current) else {
            if recorded.exists() && !self.may_have_written(pid, start_time) {
                self.warnings.add(format!(
                    "no symbols from {}: process {pid} has ended, so it may be another's; if it is \
                     not, give its folder to `--binaries`",
                    printable_path(&recorded)
                ));
            }
            return self.perf_map_by_addresses(pid, start_time);
        };
        let followed = self.attachments.stored.redirection(pid, &recorded);
        let stale_size = followed.map_or(0, |place| place.stale_size);
        match self.read_perf_map(&path, stale_size) {
            Ok(list) => Some(list),
            Err(error) => {
                self.warnings.add(format!("no symbols from {}: {error}", printable_path(&path)));
                None
            }
        }
    }

    fn read_perf_map(&self, path: &Path, start: u64) -> Result<SymbolList> {
        let text = self.read(path)?;
        // A runtime may write it anew at any time, which a mapping would not survive.
        let text = Bytes::copy_from_slice(text.get(start as usize..).unwrap_or_default());
        perf_map::parse(&text, path)
    }

    /// `None` if the times cannot tell.
    fn is_older_than_process(&self, path: &Path, pid: u32, start_time: u64) -> Option<bool> {
        let mut written = path.metadata().ok()?.modified().ok()?;
        // Archives and some file systems keep only whole seconds, or pairs of them.
        if written.duration_since(UNIX_EPOCH).ok()?.subsec_nanos() == 0 {
            written = written.checked_add(Duration::from_secs(2))?;
        }
        // This spares a pass over the recording for a map that was written during it.
        let may_be_older =
            || self.attachments.earliest_start().is_some_and(|start| written < start);
        Some(match self.running(pid) {
            Some(process) => written < process.start_time()? - START_TIME_SLACK,
            None if start_time == 0 || !may_be_older() => false,
            None => written < *self.attachments.file_times_at(start_time)?.start(),
        })
    }

    /// Once a container has ended, nothing tells which pid a process had in it. But of the maps that
    /// the user has brought, one may list addresses that only this process had code at.
    fn perf_map_by_addresses(&self, pid: u32, start_time: u64) -> Option<SymbolList> {
        let maps = self.foreign_maps.get_or_init(|| self.foreign_maps());
        let map = the_only(maps.iter().filter(|map| map.owner == pid))?;
        if self.is_older_than_process(&map.path, pid, start_time) == Some(true) {
            log_passed_over(&map.path, format_args!("it is older than process {pid}"));
            return None;
        }
        self.try_perf_map(&map.path)
    }

    fn try_perf_map(&self, path: &Path) -> Option<SymbolList> {
        match self.read_perf_map(path, 0) {
            Ok(list) => Some(list),
            Err(error) => {
                log_passed_over(path, error);
                None
            }
        }
    }

    /// The maps under pids that the recording does not have, each with the one process that it fits.
    fn foreign_maps(&self) -> Vec<ForeignMap> {
        let copies = self.paths.symfs.iter().filter(|root| root.folder.parent().is_some());
        let folders = copies.filter_map(|root| root.path_of(perf_map_name(0).as_ref()));
        let entries = folders.filter_map(|path| path.parent()?.read_dir().ok()).flatten().flatten();
        let paths = entries.map(|entry| entry.path()).chain(self.index().paths().cloned());
        let mut maps: Vec<_> = paths.filter_map(|path| Some((pid_of_map(&path)?, path))).collect();
        let Some(overview) = self.attachments.overview.as_ref().filter(|_| !maps.is_empty()) else {
            return Vec::new();
        };
        maps.retain(|(pid, _)| !overview.anonymous_code.contains_key(pid));
        maps.sort();
        maps.dedup_by_key(|(_, path)| path.canonicalize().ok());
        let with_owner = |(_, path): (u32, PathBuf)| {
            let list = self.try_perf_map(&path)?;
            let processes = overview.anonymous_code.iter();
            let owners =
                processes.filter(|(_, code)| code.iter().any(|range| list.starts_in(range)));
            let (&owner, _) = the_only(owners)?;
            Some(ForeignMap { path, owner })
        };
        maps.into_iter().take(MAX_FOREIGN_MAPS).filter_map(with_owner).collect()
    }

    pub fn jitdump(&self, pid: u32, start_time: u64, recorded: &Path) -> Option<JitDump> {
        match self.read_jitdump(pid, start_time, recorded) {
            Ok(dump) => Some(dump),
            Err(error) => {
                self.warnings
                    .add(format!("no JIT code from {}: {error}", printable_path(recorded)));
                None
            }
        }
    }

    fn read_jitdump(&self, pid: u32, start_time: u64, recorded: &Path) -> Result<JitDump> {
        let path = self.jit_file(pid, start_time, recorded).context("it was not found")?;
        let is_large = path.metadata().is_ok_and(|file| file.len() > MAX_COPIED_SIZE);
        if is_large { JitDump::open(&path) } else { JitDump::parse(&self.read(&path)?, &path) }
    }
}

/// The item, unless there are none or several.
fn the_only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next();
    if items.next().is_some() { None } else { first }
}

/// Whether a path is the recorded one, as it is for a file beside a recording in `/tmp`.
fn is_at(path: &Path, recorded: &Path) -> bool {
    let folder_of = |path: &Path| Path::new(".").join(path).parent()?.canonicalize().ok();
    folder_of(path).is_some_and(|folder| Some(folder) == folder_of(recorded))
}

fn pid_of_map(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix("perf-")?.strip_suffix(".map")?.parse().ok()
}

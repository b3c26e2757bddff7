//! Copying the perf maps and jitdumps of recorded processes into the recording.
//!
//! It also tells the engine which file is whose. When to read one again is up to the engine.
//!
//! A log is named after a pid, so an earlier process may have begun it, and a later one may have
//! written to it by the time that we look. Times are those of the records.

mod leftovers;
mod log_file;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use leftovers::{Contents, Leftovers, Start};
use log_file::LogFile;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use xunwind_capture::process::Process;
use xunwind_engine::description::StoredFiles;
use xunwind_engine::description::attachments::FILE_TIME_LAG;
use xunwind_engine::description::stored;
use xunwind_engine::description::stored::Redirection;
use xunwind_engine::images::START_TIME_SLACK;
use xunwind_engine::processes::perf_map_name;
use xunwind_model::text::printable_path;

pub struct JitLogs {
    /// Tells the engine where the logs are.
    places: Arc<StoredFiles>,
    procfs: PathBuf,
    /// One moment, on the wall clock and on the records'.
    clock: (SystemTime, u64),
    /// When the following began.
    began: SystemTime,
    running: HashMap<u32, Followed>,
    /// The processes that have ended, whose logs are read once more.
    ended: Vec<Followed>,
    leftovers: Leftovers,
}

/// A process, from its fork through all its execs.
struct Followed {
    pid: u32,
    start: Start,
    parent: Option<u32>,
    /// Until its exec, it runs its parent's JIT code.
    has_parents_code: bool,
    /// When another process got its pid.
    replaced: Option<u64>,
    /// By recorded path.
    logs: BTreeMap<PathBuf, LogFile>,
    /// Only a log that this user or root owns is read.
    user: u32,
    /// The nanoseconds by which its monotonic clock is ahead of ours.
    clock_offset: i64,
    /// Whether its logs go into the recording.
    is_wanted: bool,
    is_clock_stored: bool,
}

impl JitLogs {
    /// Call it before the command starts, to learn which perf maps are there already.
    pub fn new(places: Arc<StoredFiles>, procfs: PathBuf, clock: (SystemTime, u64)) -> Self {
        let mut logs = Self {
            places,
            procfs,
            clock,
            began: clock.0,
            running: HashMap::default(),
            ended: Vec::new(),
            leftovers: Leftovers::default(),
        };
        for entry in logs.our_root().join("tmp").read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let name = name.as_encoded_bytes();
            if name.starts_with(b"perf-")
                && name.ends_with(b".map")
                && let Some(contents) = contents_at(&entry.path())
            {
                logs.leftovers.add(contents, clock.1);
            }
        }
        logs
    }

    /// Call it now and then, since the wall clock may be set.
    pub fn set_clock(&mut self, clock: (SystemTime, u64)) {
        self.clock = clock;
    }

    pub fn fork(&mut self, parent: u32, child: u32, time: u64) {
        if let Some(earlier) = self.running.remove(&child) {
            self.end(earlier);
        }
        let mut ended = std::mem::take(&mut self.ended);
        for earlier in ended.iter_mut().filter(|earlier| earlier.pid == child) {
            earlier.replaced.get_or_insert(time);
            self.look_a_last_time(earlier, time);
        }
        self.ended = ended;

        let start = Start { since: time, wall_time: self.wall_time(time) };
        let process = Followed {
            parent: Some(parent),
            has_parents_code: true,
            ..Followed::new(child, start)
        };
        self.running.insert(child, process);
        self.note_leftover(child, start);
        // A child has its parent's JIT code, and may add to it.
        let parents_map = PathBuf::from(perf_map_name(parent));
        if self.running.get(&parent).is_some_and(|parent| parent.logs.contains_key(&parents_map)) {
            self.follow(child, perf_map_name(child).into());
        }
    }

    pub fn exec(&mut self, pid: u32, time: u64) {
        let process = self.process(pid, time);
        process.has_parents_code = false;
        let start = process.start;
        self.note_leftover(pid, start);
    }

    /// The log need not exist yet. Returns whether it is new. It is best read at once then, before
    /// a later process can write to it.
    pub fn follow(&mut self, pid: u32, recorded: PathBuf) -> bool {
        let followed = self.process(pid, 0);
        if followed.logs.contains_key(&recorded) {
            return false;
        }
        let parent = followed.parent;
        let process = Process::open_in(&self.procfs, pid).ok();
        // In a container, a perf map is named after the pid that the process has there.
        let inner_pid = process.as_ref().and_then(Process::inner_pid).unwrap_or(pid);
        let is_perf_map = recorded == Path::new(&perf_map_name(pid));
        let inner = if is_perf_map { perf_map_name(inner_pid).into() } else { recorded.clone() };
        let root = process.as_ref().and_then(Process::own_root).unwrap_or(self.our_root());
        let path = root.join(stored::relative(&inner));
        let log = match LogFile::new(&path) {
            Ok(log) => log,
            Err(error) => {
                log::debug!("cannot follow {}: {error}", printable_path(&path));
                return false;
            }
        };
        let user = process.as_ref().and_then(Process::user);
        // One that has ended had the time namespace that its parent gives to children.
        let offset_of = |pid| Process::open_in(&self.procfs, pid).ok()?.monotonic_offset();
        let clock_offset = offset_of(pid).or_else(|| offset_of(parent?));
        let parents_offset = parent.and_then(|parent| self.running.get(&parent));
        let parents_offset = parents_offset.map_or(0, |parent| parent.clock_offset);

        let Some(mut followed) = self.running.remove(&pid) else { return false };
        followed.user = user.unwrap_or(followed.user);
        followed.clock_offset = clock_offset.unwrap_or(parents_offset);
        followed.logs.insert(recorded, log);
        self.look(&mut followed, 0);
        self.redirect(&followed);
        self.running.insert(pid, followed);
        true
    }

    /// Gives `store` what is new in the logs of one process or of all, as the name of a stored file, an
    /// offset and the bytes from there on. All records up to `now` have been taken; when there will
    /// be no more, it is `u64::MAX`. A process that `is_wanted` has once picked stays picked.
    pub fn read_new(
        &mut self,
        only: Option<u32>,
        now: u64,
        is_wanted: impl Fn(u32) -> bool,
        mut store: impl FnMut(&Path, u64, &[u8]),
    ) {
        let pids = match only {
            Some(pid) => vec![pid],
            None => {
                let with_logs = self.running.values().filter(|process| !process.logs.is_empty());
                with_logs.map(|process| process.pid).collect()
            }
        };
        for pid in pids {
            let Some(mut process) = self.running.remove(&pid) else { continue };
            process.is_wanted |= is_wanted(pid);
            if self.look(&mut process, now) {
                self.redirect(&process);
            }
            process.read_new(&mut store);
            self.running.insert(pid, process);
        }
        if only.is_none() {
            for mut process in std::mem::take(&mut self.ended) {
                process.is_wanted |= is_wanted(process.pid);
                self.look_a_last_time(&mut process, now);
                process.read_new(&mut store);
            }
        }
    }

    /// Has the next reading give all logs from their start.
    pub fn rewind(&mut self) {
        for process in self.running.values_mut().chain(&mut self.ended) {
            process.is_clock_stored = false;
            for log in process.logs.values_mut() {
                log.rewind();
            }
        }
    }

    /// The process that had this pid at `time` has ended. Its logs are closed by the next reading.
    pub fn forget(&mut self, pid: u32, time: u64) {
        if self.running.get(&pid).is_some_and(|process| process.start.since <= time)
            && let Some(process) = self.running.remove(&pid)
        {
            self.end(process);
        }
    }

    fn end(&mut self, mut process: Followed) {
        if process.logs.is_empty() {
            return;
        }
        for recorded in process.logs.keys() {
            self.places.redirect(process.pid, recorded, None);
        }
        // Its children may yet be sampled in its code.
        let is_heir =
            |other: &Followed| other.parent == Some(process.pid) && other.has_parents_code;
        process.is_wanted = process.is_wanted || self.running.values().any(is_heir);
        self.ended.push(process);
    }

    /// The process with this pid. If its fork was not recorded, it is known from `time` on.
    fn process(&mut self, pid: u32, time: u64) -> &mut Followed {
        let seen = self.wall_time(time);
        self.running.entry(pid).or_insert_with(|| {
            let process = Process::open_in(&self.procfs, pid).ok();
            let started = process.and_then(|process| process.start_time());
            // By now another process may have the pid.
            let started = started.filter(|&started| time == 0 || started < seen);
            Followed::new(pid, Start { since: time, wall_time: started.unwrap_or(seen) })
        })
    }

    /// Takes what a process's logs hold now, if it can only be its own. Returns whether any has changed.
    fn look(&self, process: &mut Followed, now: u64) -> bool {
        let (pid, start, replaced) = (process.pid, process.start, process.replaced);
        let running = || self.still_running(pid, start).filter(|_| replaced.is_none());
        // Anyone may put a file in `/tmp`. A process may have changed its user since we first looked.
        let user = process.user;
        let is_allowed = |owner| {
            [0, user].contains(&owner)
                || running().and_then(|process| process.user()) == Some(owner)
        };
        // No other process has had the pid up to this time.
        let settled = replaced.unwrap_or(now);
        let is_settled = |contents: &Contents| {
            settled == u64::MAX || contents.modified < self.wall_time(settled) - FILE_TIME_LAG
        };
        let mut has_changed = false;
        for log in process.logs.values_mut() {
            let Ok((file, contents)) = log.current(is_allowed) else { continue };
            if log.own == Some(contents) || !(is_settled(&contents) || running().is_some()) {
                continue;
            }
            if log.own.is_none() {
                log.stale = self.leftovers.before(start, &contents);
            }
            log.accept(file, contents);
            has_changed = true;
        }
        has_changed
    }

    /// Also notes what the process has written as left over for the next one with its pid.
    fn look_a_last_time(&mut self, process: &mut Followed, now: u64) {
        self.look(process, now);
        for own in process.logs.values().filter_map(|log| log.own) {
            self.leftovers.add(own, process.start.since);
        }
    }

    fn still_running(&self, pid: u32, start: Start) -> Option<Process> {
        let process = Process::open_in(&self.procfs, pid).ok()?;
        let latest_start = start.wall_time.max(self.began) + START_TIME_SLACK;
        process.start_time().is_none_or(|started| started <= latest_start).then_some(process)
    }

    /// Looks for an older map before the process has had much time to append to it.
    fn note_leftover(&mut self, pid: u32, start: Start) {
        let path = self.our_root().join(stored::relative(perf_map_name(pid).as_ref()));
        if let Some(contents) = contents_at(&path).filter(|contents| start.is_after(contents)) {
            self.leftovers.add(contents, start.since.saturating_sub(1));
        }
    }

    fn redirect(&self, process: &Followed) {
        for (recorded, log) in &process.logs {
            let (path, stale_size) = (log.path(), log.stale_size());
            let place = Redirection { path, stale_size, clock_offset: process.clock_offset };
            self.places.redirect(process.pid, recorded, Some(place));
        }
    }

    fn our_root(&self) -> PathBuf {
        self.procfs.join("self/root")
    }

    fn wall_time(&self, time: u64) -> SystemTime {
        let (wall_time, reference) = self.clock;
        let distance = Duration::from_nanos(time.abs_diff(reference));
        if time < reference { wall_time - distance } else { wall_time + distance }
    }
}

impl Followed {
    fn new(pid: u32, start: Start) -> Self {
        Self {
            pid,
            start,
            parent: None,
            has_parents_code: false,
            replaced: None,
            logs: BTreeMap::new(),
            user: rustix::process::geteuid().as_raw(),
            clock_offset: 0,
            is_wanted: false,
            is_clock_stored: false,
        }
    }

    fn read_new(&mut self, store: &mut impl FnMut(&Path, u64, &[u8])) {
        if !self.is_wanted || self.logs.is_empty() {
            return;
        }
        let folder = stored::process_folder(self.pid, self.start.since);
        // This also tells a reader that the logs of the pid's earlier processes are not this one's.
        if !self.is_clock_stored {
            store(&folder.join(stored::CLOCK), 0, format!("{}\n", self.clock_offset).as_bytes());
            self.is_clock_stored = true;
        }
        for (recorded, log) in &mut self.logs {
            let name = folder.join(stored::relative(recorded));
            // A log that was cut meanwhile is read again the next time.
            if let Err(error) = log.read_new(|offset, bytes| store(&name, offset, bytes)) {
                log::debug!("cannot read {} yet: {error}", printable_path(recorded));
            }
        }
    }
}

fn contents_at(path: &Path) -> Option<Contents> {
    let file = log_file::open_in(rustix::fs::CWD, path).ok()?;
    Contents::of(&file, &file.metadata().ok()?).ok()
}

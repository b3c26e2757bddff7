//! Following the perf maps and jitdumps of running processes.
//!
//! This alone decides when a log is read again. Each new version of a log becomes a new module, so
//! nothing that was worked out from the old version has to be taken back.

use super::file_state::FileState;
use crate::images::Locator;
use crate::processes::{Processes, perf_map_name};
use foldhash::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::{Change, Mmap};

/// A log that keeps growing is read no more often than this.
const USUAL_INTERVAL: Duration = Duration::from_secs(1);
/// A small perf map is read this often while stacks end in code that it does not list.
const SHORT_INTERVAL: Duration = Duration::from_millis(20);
const SMALL_MAP_SIZE: u64 = 256 << 10;

#[derive(Default)]
pub struct JitLogs {
    by_pid: HashMap<u32, ProcessLogs>,
    /// The size of the old versions of logs, which the engine holds until its next reset.
    outdated_bytes: u64,
}

/// A process's logs, as they were when they were last looked at.
#[derive(Default)]
struct ProcessLogs {
    checked: Option<Instant>,
    perf_map: FileState,
    jitdump: Option<JitDumpFile>,
}

struct JitDumpFile {
    recorded_path: PathBuf,
    state: FileState,
}

impl JitLogs {
    #[inline]
    pub fn is_following(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&pid)
    }

    #[inline]
    pub fn outdated_bytes(&self) -> u64 {
        self.outdated_bytes
    }

    /// Returns the version of the map that was last read.
    pub fn follow_perf_map(&mut self, pid: u32) -> u64 {
        self.by_pid.entry(pid).or_default().perf_map.version
    }

    /// The dump is read when a sample needs it, by which time it has some code.
    pub fn follow_jitdump(&mut self, pid: u32, recorded_path: PathBuf) {
        let logs = self.by_pid.entry(pid).or_default();
        logs.checked = None;
        logs.jitdump = Some(JitDumpFile { recorded_path, state: FileState::default() });
    }

    pub fn note_change(&mut self, change: &Change<'_>) {
        match *change {
            Change::Fork { pid, parent_pid, .. } if pid != parent_pid => {
                self.forget(pid);
                // A child has its parent's JIT code, and may add to it.
                if self.is_following(parent_pid) {
                    self.by_pid.insert(pid, ProcessLogs::default());
                }
            }
            Change::Comm { pid, is_exec: true, .. } => self.forget(pid),
            _ => {}
        }
    }

    pub fn forget(&mut self, pid: u32) {
        if let Some(logs) = self.by_pid.remove(&pid) {
            let jitdump_size = logs.jitdump.map_or(0, |dump| dump.state.size);
            self.outdated_bytes += logs.perf_map.size + jitdump_size;
        }
    }

    /// Whether it is time for [`Self::reread`].
    pub fn is_due(&self, pid: u32, ends_in_unlisted_code: impl FnOnce() -> bool) -> bool {
        let Some(logs) = self.by_pid.get(&pid) else { return false };
        let Some(checked) = logs.checked else { return true };
        let elapsed = checked.elapsed();
        if elapsed >= USUAL_INTERVAL {
            return true;
        }
        let is_small = logs.jitdump.is_none() && logs.perf_map.size <= SMALL_MAP_SIZE;
        elapsed >= SHORT_INTERVAL && is_small && ends_in_unlisted_code()
    }

    /// Gives the process the latest versions of its logs. Returns whether any of them is new.
    pub fn reread(&mut self, pid: u32, locator: &Locator, processes: &mut Processes) -> bool {
        let state_of = |pid, recorded: &Path| FileState::of(locator.jit_file(pid, 0, recorded));
        let logs = self.by_pid.entry(pid).or_default();
        logs.checked = Some(Instant::now());

        let state = state_of(pid, perf_map_name(pid).as_ref());
        if state != logs.perf_map {
            self.outdated_bytes += logs.perf_map.size;
            logs.perf_map = state;
        }
        let has_new_map = processes.update_perf_maps(pid, |owner| {
            let state = state_of(owner, perf_map_name(owner).as_ref());
            (state.size > 0).then_some(state.version)
        });

        let Some(dump) = &mut logs.jitdump else { return has_new_map };
        let state = state_of(pid, &dump.recorded_path);
        if state == dump.state {
            return has_new_map;
        }
        self.outdated_bytes += dump.state.size;
        dump.state = state;
        // A process announces a jitdump by mapping it, so the new version is announced in that way.
        let name = dump.recorded_path.as_os_str().as_encoded_bytes();
        let mmap = Mmap::code(pid, ProcessAddress(0).span(0), name);
        processes.jit.cancel(pid);
        processes.apply(Change::Mmap(Mmap { version: state.version, ..mmap }), 0);
        true
    }

    /// A reset drops the functions of jitdumps. They come back with the next sample that needs them.
    pub fn note_reset(&mut self, processes: &Processes) {
        self.by_pid.retain(|&pid, _| processes.space(pid).is_some());
        for logs in self.by_pid.values_mut() {
            logs.checked = None;
            if let Some(dump) = &mut logs.jitdump {
                dump.state = FileState::default();
            }
        }
        self.outdated_bytes = 0;
    }
}

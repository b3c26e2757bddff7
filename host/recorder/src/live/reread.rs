//! Reading from `/proc` what the records do not tell: processes that have entered the target, and the
//! mappings and exits whose records were lost.
//!
//! `/proc` shows the present, and the records that we are at are older. After a loss, code that has
//! stayed as we knew it keeps its names. Any other has none until the time of the reading.

use crate::session;
use crate::session::{Captured, SampleKind, Stamp, synthesize};
use foldhash::HashSet;
use std::collections::VecDeque;
use std::sync::Arc;
use xunwind_capture::process::Process;
use xunwind_capture::system::System;
use xunwind_engine::engine::Live;
use xunwind_engine::processes::{LOST_NAME, Mapping, ModuleKind, Processes};
use xunwind_formats::perf::sample::NO_TASK;
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::Change;
use xunwind_model::region::Region;
use xunwind_model::sample::Mode;

/// In nanoseconds, how often we look for processes that have ended without a record.
const SEARCH_INTERVAL: u64 = 10_000_000_000;

pub struct Rereader {
    system: Arc<dyn System>,
    /// Whether the records may leave out a process's start or its end.
    has_gaps: bool,
    /// The processes whose mappings may have been lost, and which have not been read since.
    doubted: HashSet<u32>,
    /// A process that is forked before this time may lack mappings too.
    doubt_end: u64,
    /// The unknown processes that we have looked for.
    looked_for: HashSet<u32>,
    /// The readings that hold only from a later time on, in that order.
    later: VecDeque<Captured>,
    next_search: u64,
}

impl Rereader {
    pub fn new(system: Arc<dyn System>, is_system_wide: bool) -> Self {
        Self {
            next_search: system.now() + SEARCH_INTERVAL,
            system,
            has_gaps: is_system_wide,
            doubted: HashSet::default(),
            doubt_end: 0,
            looked_for: HashSet::default(),
            later: VecDeque::new(),
        }
    }

    /// Records are missing from now until `end`.
    pub fn note_loss(&mut self, processes: &Processes, end: u64) {
        self.has_gaps = true;
        self.doubted = processes.pids().collect();
        self.doubt_end = self.doubt_end.max(end);
        self.looked_for.clear();
        self.later.clear();
    }

    /// The records that have to come before this one.
    #[inline]
    pub fn before(&mut self, captured: &Captured, live: &Live) -> Vec<Captured> {
        if self.has_gaps { self.before_slowly(captured, live) } else { Vec::new() }
    }

    fn before_slowly(&mut self, captured: &Captured, live: &Live) -> Vec<Captured> {
        let Stamp { pid, time, .. } = captured.stamp;
        let needs_mappings = match captured.change() {
            Some(Change::Fork { pid: child, parent_pid, .. }) => {
                if child != parent_pid {
                    self.forget(child);
                    self.doubted.extend((time < self.doubt_end).then_some(child));
                }
                true
            }
            Some(Change::Mmap(mmap)) => mmap.mode == Mode::User,
            Some(Change::Comm { is_exec, .. }) => !is_exec,
            _ => {
                captured.is_sample()
                    && !matches!(captured.kind, SampleKind::Unsampled(_) | SampleKind::KernelOnly)
            }
        };
        if !needs_mappings || time == 0 || pid == NO_TASK {
            return Vec::new();
        }
        let is_new = live.processes().space(pid).is_none() && self.looked_for.insert(pid);
        if self.doubted.remove(&pid) || is_new && time < self.doubt_end {
            return self.reread(Stamp::new(pid, pid, time - 1), live);
        }
        let Some(process) = is_new.then(|| self.system.process(pid).ok()).flatten() else {
            return Vec::new();
        };
        let mut records = synthesize::process(&process, time - 1, false);
        // It has had these since before we knew of it.
        for captured in &mut records {
            captured.stamp.time = 0;
        }
        records
    }

    /// Returns records that take the names from the code that may have been replaced.
    fn reread(&mut self, stamp: Stamp, live: &Live) -> Vec<Captured> {
        let now = self.system.now();
        let process = self.system.process(stamp.pid).ok();
        let regions = process.as_ref().and_then(|process| process.regions().ok());
        let space = live.processes().space(stamp.pid);
        let is_unchanged = |mapping: &Mapping| {
            let (process, regions) = process.as_ref().zip(regions.as_deref())?;
            let below = regions.partition_point(|region| region.range.end <= mapping.range.start.0);
            Some(shows_same(process, regions.get(below)?, mapping))
        };
        let mappings = space.into_iter().flat_map(|space| space.mappings());
        let replaceable = mappings.filter(|mapping| {
            matches!(mapping.module.kind, ModuleKind::File | ModuleKind::Anonymous { .. })
        });
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            replaceable.partition(|mapping| is_unchanged(mapping) == Some(true));

        if let Some(process) = &process {
            let is_program =
                |mapping: &&Mapping| space.is_some_and(|space| space.is_program(&mapping.module));
            let has_executed = changed.iter().any(is_program) && process.program_path().is_some();
            let mut records = synthesize::process(process, now, has_executed);
            // A reader takes a library that is mapped again after a loss for one that was replaced.
            let known: HashSet<_> = unchanged.iter().map(|mapping| mapping.range.clone()).collect();
            records.retain(|captured| match captured.change() {
                Some(Change::Mmap(mmap)) if !has_executed => {
                    !known.contains(&ProcessAddress(mmap.start).span(mmap.size))
                }
                _ => true,
            });
            self.later.extend(records);
            self.doubt_end = self.doubt_end.max(now);
        }
        let without_names = |mapping: &&Mapping| {
            let range = mapping.range.start.0..mapping.range.end.0;
            stamp.user_mapping(&Region { range, name: LOST_NAME.into(), ..Region::default() })
        };
        changed.iter().map(without_names).collect()
    }

    /// The next reading that holds by this time.
    #[inline]
    pub fn next_due(&mut self, time: u64) -> Option<Captured> {
        self.later.pop_front_if(|captured| captured.stamp.time <= time)
    }

    /// Now and then, makes up the `EXIT` records of processes that are gone.
    pub fn find_ended(&mut self, processes: &Processes) {
        let now = self.system.now();
        if !self.has_gaps || now < self.next_search {
            return;
        }
        self.next_search = now + SEARCH_INTERVAL;
        self.looked_for.clear();
        for pid in processes.pids().filter(|&pid| session::has_ended(&*self.system, pid)) {
            let others = processes.living_threads(pid).filter(|&tid| tid != pid);
            self.later.extend(others.chain([pid]).map(|tid| Stamp::new(pid, tid, now).exit()));
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.doubted.remove(&pid);
        self.looked_for.remove(&pid);
    }
}

/// Whether a region of the process as it is now has the code of a mapping that we know.
fn shows_same(process: &Process, region: &Region, mapping: &Mapping) -> bool {
    let module = &mapping.module;
    let Some(distance) = mapping.range.start.0.checked_sub(region.range.start) else {
        return false;
    };
    if module.kind != ModuleKind::File {
        return region.name.is_empty() || xunwind_engine::processes::is_anonymous(&region.name);
    }
    let has_build = |id| process.binary(region).is_none_or(|file| file.is_build(id));
    let inode = module.first_mapping.inode.number;
    region.name.starts_with(module.path.as_os_str().as_encoded_bytes())
        && (region.name.len() == module.path.as_os_str().len() || region.is_deleted())
        && region.offset.wrapping_add(distance) == mapping.offset.0
        && (inode == 0 || inode == region.inode)
        && module.build_id().is_none_or(has_build)
}

//! The perf maps that earlier processes have left behind. A process that gets the same pid may
//! append to one, as CPython does, and nothing in the file then shows where its own lines begin.

use foldhash::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;
use xunwind_debuginfo::mapped::identity;
use xunwind_engine::images::START_TIME_SLACK;

/// This much of a log's end is compared, to tell one that has grown from one that was written anew.
const COMPARED_SIZE: u64 = 256;
/// They take about 1 MiB. Past this many, the older half is forgotten.
const MAX_LEFTOVERS: usize = 8 << 10;

/// What a log held at one time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Contents {
    /// The device and the inode.
    pub file: (u64, u64),
    pub size: u64,
    pub modified: SystemTime,
    end_checksum: u32,
}

impl Contents {
    pub fn of(file: &File, status: &Metadata) -> io::Result<Self> {
        Ok(Self {
            file: identity(status),
            size: status.len(),
            modified: status.modified()?,
            end_checksum: end_checksum(file, status.len())?,
        })
    }

    /// Whether the file still starts with them.
    pub fn are_start_of(&self, file: &File) -> bool {
        end_checksum(file, self.size).is_ok_and(|checksum| checksum == self.end_checksum)
    }
}

fn end_checksum(file: &File, size: u64) -> io::Result<u32> {
    let mut end = vec![0; size.min(COMPARED_SIZE) as usize];
    file.read_exact_at(&mut end, size.saturating_sub(COMPARED_SIZE))?;
    Ok(crc32fast::hash(&end))
}

/// When a process began.
#[derive(Clone, Copy)]
pub struct Start {
    /// The time of its first record, or 0 if it was found running.
    pub since: u64,
    pub wall_time: SystemTime,
}

impl Start {
    pub fn is_after(&self, contents: &Contents) -> bool {
        let latest = contents.modified.checked_add(START_TIME_SLACK);
        latest.is_some_and(|latest| latest < self.wall_time)
    }
}

/// By device and inode.
#[derive(Default)]
pub struct Leftovers(HashMap<(u64, u64), Leftover>);

struct Leftover {
    contents: Contents,
    /// No process that began after this time has written the contents.
    time: u64,
}

impl Leftovers {
    pub fn add(&mut self, contents: Contents, time: u64) {
        if self.0.len() >= MAX_LEFTOVERS {
            let mut times: Vec<_> = self.0.values().map(|old| old.contents.modified).collect();
            let (_, &mut median, _) = times.select_nth_unstable(MAX_LEFTOVERS / 2);
            self.0.retain(|_, old| old.contents.modified > median);
        }
        self.0.insert(contents.file, Leftover { contents, time });
    }

    /// What a file held before a process began, as far as that is known.
    pub fn before(&self, start: Start, current: &Contents) -> Option<Contents> {
        if start.is_after(current) {
            return Some(*current);
        }
        let Leftover { contents, time } = self.0.get(&current.file)?;
        (*time < start.since || start.is_after(contents)).then_some(*contents)
    }
}

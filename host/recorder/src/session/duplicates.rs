//! Threads that have each event twice.
//!
//! One that starts while we attach may inherit its creator's events, and also gets its own, since
//! nothing tells us which it is. Only the records of its own count, and so for its heirs.

use super::counters::CPU_WIDE;
use super::round::Captured;
use foldhash::{HashMap, HashSet};
use xunwind_model::change::Change;

/// A thread's last records come within this many nanoseconds of its `EXIT`.
const EXIT_DELAY: u64 = 500_000_000;

#[derive(Default)]
pub struct Duplicates {
    threads: HashMap<u32, Thread>,
    /// The threads that have turned out to have both.
    pub doubled: HashSet<u32>,
}

#[derive(Clone, Copy)]
struct Thread {
    /// Of the events that count.
    attached_tid: u32,
    exit_time: Option<u64>,
}

impl Duplicates {
    /// These threads have events of their own, and may have inherited others.
    pub fn expect(&mut self, tids: impl IntoIterator<Item = u32>) {
        let thread = |tid| (tid, Thread { attached_tid: tid, exit_time: None });
        self.threads.extend(tids.into_iter().map(thread));
    }

    /// `records` are in time order, up to `until`.
    pub fn remove_from(&mut self, records: &mut Vec<Captured>, until: u64) {
        if !self.threads.is_empty() {
            records.retain(|captured| self.admits(captured));
            self.threads
                .retain(|_, thread| thread.exit_time.is_none_or(|time| until < time + EXIT_DELAY));
        }
    }

    fn admits(&mut self, captured: &Captured) -> bool {
        if captured.attached_tid == CPU_WIDE {
            return true;
        }
        let own = self.threads.get(&captured.stamp.tid).copied();
        if let Some(own) = own.filter(|own| own.attached_tid != captured.attached_tid) {
            self.doubled.insert(own.attached_tid);
            return false;
        }
        match (captured.change(), own) {
            // After an exec, a thread has the id of its process.
            (
                Some(Change::Fork { tid, .. } | Change::Comm { tid, is_exec: true, .. }),
                Some(own),
            ) => {
                self.threads.insert(tid, Thread { exit_time: None, ..own });
            }
            // Its id may be that of an earlier thread.
            (Some(Change::Fork { tid, .. }), None) => _ = self.threads.remove(&tid),
            (Some(Change::Exit { tid }), Some(own)) => {
                self.threads.insert(tid, Thread { exit_time: Some(captured.stamp.time), ..own });
            }
            _ => {}
        }
        true
    }
}

//! The records that one pass over the rings brings, copied out and in time order.

use super::deep::Pages;
use crate::sources::perf::record::Record;
use bytes::Bytes;

/// A record. In the fields that name an event, it has that event's id in our file.
pub struct Captured {
    /// In nanoseconds; 0 for what was there before we started.
    pub time: u64,
    /// A sample's stack dump has been taken out of it.
    pub record: Record,
    pub stack: Bytes,
    pub pages: Pages,
    /// For a sample that we made up, the values of the stack pointer and the program counter.
    pub sp_and_pc: Option<[u64; 2]>,
}

impl Captured {
    pub fn new(time: u64, record: Record) -> Self {
        Self { time, record, stack: Bytes::new(), pages: Pages::default(), sp_and_pc: None }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.record.bytes.len() + self.stack.len() + self.pages.own_size
    }
}

#[derive(Default)]
pub struct Round {
    pub records: Vec<Captured>,
    /// Every record up to this time has now been given.
    pub until: u64,
    pub lost_samples: u64,
    /// Records of mappings, forks and exits.
    pub lost_changes: u64,
}

//! What one pass over the rings brings: records, copied out and in time order, and readings.

use super::pages::Pages;
use bytes::Bytes;
use xunwind_capture::system::attr::NATIVE;
use xunwind_engine::processes::Lost;
use xunwind_formats::perf::record::{Record, kind};
use xunwind_formats::perf::sample::NO_TASK;
use xunwind_model::change::Change;
use xunwind_model::sample::DwarfRegisters;
use xunwind_model::stop::Unsampled;

/// Which thread ran where and when a record was written, and which of our events it belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub pid: u32,
    pub tid: u32,
    /// In nanoseconds; 0 for what was there before we started.
    pub time: u64,
    pub cpu: u32,
    pub event: u16,
}

impl Stamp {
    pub fn new(pid: u32, tid: u32, time: u64) -> Self {
        Self { pid, tid, time, cpu: 0, event: 0 }
    }

    pub fn of_no_task(time: u64) -> Self {
        Self::new(NO_TASK, NO_TASK, time)
    }

    pub fn at(self, time: u64) -> Self {
        Self { time, ..self }
    }
}

/// A record. In the fields that name an event, it has that event's id in our file.
pub struct Captured {
    pub stamp: Stamp,
    /// A sample's stack dump has been taken out of it.
    pub record: Record,
    /// The thread on which its event was opened, and from which others may have inherited that.
    pub attached_tid: u32,
    /// The rest is for samples only.
    pub period: u64,
    pub kind: SampleKind,
    pub stack: Bytes,
    pub pages: Pages,
    /// Those of a thread that was stopped for its sample.
    pub registers: Option<Box<DwarfRegisters>>,
}

/// Where a sample comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleKind {
    /// From the kernel, with its registers in the record.
    Taken,
    /// From the kernel, but the thread that was running is not recorded, so its state is not used.
    KernelOnly,
    /// From `/proc`, which shows just these two registers of a blocked thread.
    Blocked { sp: u64, pc: u64 },
    /// From a thread that we have stopped at this program counter.
    Stopped { pc: u64 },
    /// It stands for weight that has no stack.
    Unsampled(Unsampled),
}

impl Captured {
    pub fn new(stamp: Stamp, record: Record) -> Self {
        Self {
            stamp,
            record,
            attached_tid: NO_TASK,
            period: 0,
            kind: SampleKind::Taken,
            stack: Bytes::new(),
            pages: Pages::default(),
            registers: None,
        }
    }

    pub fn is_sample(&self) -> bool {
        self.record.kind == kind::SAMPLE
    }

    #[inline]
    pub fn change(&self) -> Option<Change<'_>> {
        if self.is_sample() { None } else { self.record.change(NATIVE.big_endian) }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.record.bytes.len() + self.stack.len() + self.pages.own_size
    }
}

#[derive(Default)]
pub struct Round {
    /// A `LOST` record stands where records of mappings, threads and switches began to be lost.
    pub records: Vec<Captured>,
    /// Every record up to this time has now been given.
    pub until: u64,
    /// After a `LOST` record, the time from which all records are there again.
    pub loss_end: u64,
    /// By event, what it has counted since the start. It was read just before the rings.
    pub counts: Option<Vec<Count>>,
    /// The processes that were running when we opened events on them, which was by `until`.
    pub attached: Vec<u32>,
    /// CPU time that no event has counted, in nanoseconds.
    pub uncounted: Vec<(Stamp, u64)>,
    /// The same for time off the CPU. Each wait ends at its stamp.
    pub uncounted_waits: Vec<(Stamp, u64)>,
    /// What has been lost since the last round that told of any.
    pub lost: Lost,
    /// Whether the recording ends at `until`.
    pub is_last: bool,
}

/// What an event has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub value: u64,
    /// For how many nanoseconds it was on a CPU.
    pub time_running: u64,
    /// How many of its records were lost.
    pub lost: u64,
}

impl Count {
    /// From the words that our `read_format` gives. Before Linux 6.0 they lack the last.
    pub fn from_words(words: impl IntoIterator<Item = u64>) -> Self {
        let mut words = words.into_iter();
        let mut next = || words.next().unwrap_or(0);
        Self { value: next(), time_running: next(), lost: next() }
    }
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.time_running += other.time_running;
        self.lost += other.lost;
    }
}

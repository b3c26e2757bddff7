//! Sample records, read in place.

use super::event::{Event, branch, field};
use super::record::{HEADER_SIZE, Record, mode_of};
use std::ops::Range;
use xunwind_model::sample::{Mode, SlotRegisters};
use xunwind_model::wire::{Cursor, Words};

/// The pid and tid of a sample that names no task, and the pid of the kernel's mappings.
pub const NO_TASK: u32 = u32::MAX;

/// Call-chain entries that are not addresses.
pub mod marker {
    pub const FIRST: u64 = -4095i64 as u64;
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    pub const USER_DEFERRED: u64 = -640i64 as u64;
}

pub struct Sample<'a> {
    pub mode: Mode,
    pub misc: u16,
    pub ip: Option<u64>,
    pub pid: u32,
    pub tid: u32,
    /// In nanoseconds.
    pub time: Option<u64>,
    pub data_address: Option<u64>,
    pub cpu: Option<u32>,
    pub period: u64,
    /// The running totals of the event's group.
    counters: Cursor<'a>,
    pub chain: Words<'a>,
    pub raw: &'a [u8],
    /// Three words for each branch: from, to, flags.
    pub branches: Words<'a>,
    pub registers: Option<SlotRegisters<'a>>,
    /// The valid part of the stack dump.
    pub stack: &'a [u8],
    /// The cost that the hardware measured, such as a load's latency.
    pub weight: Option<u64>,
    /// Where in the record the call chain stands, or would.
    pub chain_span: Range<usize>,
    /// Where in the record the user registers and the stack dump stand, or would.
    pub user_state_span: Range<usize>,
}

impl<'a> Sample<'a> {
    /// `None` if the record is shorter than its event says.
    pub fn parse(record: &'a Record, event: &Event, big_endian: bool) -> Option<Self> {
        Self::parse_bytes(&record.bytes, record.misc, event, big_endian)
    }

    /// The same for a record that still lies in the kernel's ring.
    pub fn parse_bytes(
        bytes: &'a [u8],
        misc: u16,
        event: &Event,
        big_endian: bool,
    ) -> Option<Self> {
        let body = &mut Cursor::new(bytes, big_endian).at(HEADER_SIZE);
        // It gives `None` if the record ends early, and `Some(None)` if the event lacks the field.
        let word = |body: &mut Cursor<'a>, field| {
            if event.has(field) { body.u64().map(Some) } else { Some(None) }
        };
        let position = |body: &Cursor<'a>| (bytes.len() - body.rest.len()).max(HEADER_SIZE);

        word(body, field::IDENTIFIER)?;
        let ip = word(body, field::IP)?;
        let (pid, tid) =
            if event.has(field::TID) { (body.u32()?, body.u32()?) } else { (NO_TASK, NO_TASK) };
        let time = word(body, field::TIME)?;
        let data_address = word(body, field::ADDR)?;
        word(body, field::ID)?;
        word(body, field::STREAM_ID)?;
        let cpu = body.at(0).u32().filter(|_| event.has(field::CPU));
        word(body, field::CPU)?;
        let period = word(body, field::PERIOD)?.unwrap_or_else(|| event.default_period());
        let counters = *body;
        if event.has(field::READ) {
            *body = read_counters(*body, ReadFormat::of(event), |_, _| ())?;
        }

        let chain_start = position(body);
        let chain_length = word(body, field::CALLCHAIN)?.unwrap_or(0);
        let chain = body.words(chain_length)?;
        let chain_span = chain_start..position(body);
        let raw_size = if event.has(field::RAW) { body.u32()? } else { 0 };
        let raw = body.bytes(raw_size.into())?;
        let branches = match word(body, field::BRANCH_STACK)? {
            Some(count) => read_branches(body, count, event)?,
            None => Words::default(),
        };

        let user_state_start = position(body);
        let registers = match word(body, field::REGS_USER)? {
            None | Some(0) => None,
            Some(abi) => Some(read_registers(body, abi, event.register_mask)?),
        };
        let mut stack = body.bytes(0)?;
        if let Some(size @ 1..) = word(body, field::STACK_USER)? {
            stack = body.bytes(size)?;
            stack = &stack[..body.u64()?.min(size) as usize];
        }
        let user_state_span = user_state_start..position(body);
        // The struct's first and main part is its low half in either byte order.
        let weight_mask = if event.has(field::WEIGHT) { u64::MAX } else { u32::MAX.into() };
        let weight = word(body, field::WEIGHT | field::WEIGHT_STRUCT).flatten();

        let sample = Self {
            mode: mode_of(misc),
            misc,
            ip,
            pid,
            tid,
            time,
            data_address,
            cpu,
            period,
            counters,
            chain,
            raw,
            branches,
            registers,
            stack,
            weight: weight.map(|weight| weight & weight_mask),
            chain_span,
            user_state_span,
        };
        if event.is_off_cpu && !raw.is_empty() {
            return sample.into_off_cpu(Cursor::new(raw, big_endian));
        }
        Some(sample)
    }

    /// The outer fields of an off-CPU sample describe the task that wrote it, not the one that slept.
    #[cold]
    fn into_off_cpu(mut self, mut raw: Cursor<'a>) -> Option<Self> {
        (self.pid, self.tid, self.period) = (raw.u32()?, raw.u32()?, raw.u64()?);
        let length = raw.u64()?;
        self.chain = raw.words(length)?;
        self.ip = self.chain.iter().find(|&entry| entry < marker::FIRST);
        (self.mode, self.registers, self.stack) = (Mode::User, None, &[]);
        Some(self)
    }

    /// Calls `each` with the id and the running total of every counter that has an id.
    pub fn for_each_counter(&self, event: &Event, each: impl FnMut(u64, u64)) {
        if event.has(field::READ) {
            read_counters(self.counters, ReadFormat::of(event), each);
        }
    }

    /// The cookie of the user chain that a later record will bring.
    pub fn deferred_cookie(&self) -> Option<u64> {
        let marker_index = self.chain.len().checked_sub(2)?;
        let is_deferred = self.chain.get(marker_index)? == marker::USER_DEFERRED;
        self.chain.get(marker_index + 1).filter(|_| is_deferred)
    }
}

/// Which words a sample's counters have, by the bits of its event's `read_format`.
#[derive(Clone, Copy)]
pub struct ReadFormat {
    /// How many of the times enabled and running there are.
    pub time_count: u8,
    pub has_id: bool,
    pub is_group: bool,
    pub has_lost: bool,
}

impl ReadFormat {
    pub fn of(event: &Event) -> Self {
        let has = |bit: u32| event.read_format >> bit & 1 != 0;
        Self {
            time_count: u8::from(has(0)) + u8::from(has(1)),
            has_id: has(2),
            is_group: has(3),
            has_lost: has(4),
        }
    }
}

/// Calls `each` with the id and the total of each counter. Returns what follows the counters.
fn read_counters(
    mut body: Cursor<'_>,
    format: ReadFormat,
    mut each: impl FnMut(u64, u64),
) -> Option<Cursor<'_>> {
    // A group starts with its count of members, and a single counter with its total.
    let first = body.u64()?;
    body.words(format.time_count.into())?;
    let count = if format.is_group { first } else { 1 };
    for _ in 0..count {
        let total = if format.is_group { body.u64()? } else { first };
        if format.has_id {
            each(body.u64()?, total);
        }
        body.words(format.has_lost.into())?;
    }
    Some(body)
}

fn read_branches<'a>(body: &mut Cursor<'a>, count: u64, event: &Event) -> Option<Words<'a>> {
    body.words(u64::from(event.branch_type & branch::HW_INDEX != 0))?;
    let branches = body.words(count.checked_mul(3)?)?;
    body.words(count * u64::from(event.has_branch_counters))?;
    Some(branches)
}

fn read_registers<'a>(body: &mut Cursor<'a>, abi: u64, mask: u64) -> Option<SlotRegisters<'a>> {
    const ABI_64: u64 = 2;
    const ABI_SIMD: u64 = 4;
    let values = body.words(mask.count_ones().into())?;
    if abi & ABI_SIMD != 0 {
        let vectors = body.u64()?.checked_mul(body.u64()?)?;
        let predicates = body.u64()?.checked_mul(body.u64()?)?;
        body.words(vectors.checked_add(predicates)?)?;
    }
    Some(SlotRegisters { is_64: abi & ABI_64 != 0, mask, values })
}

//! The Go runtime's list of goroutines, and what it records of each.
//!
//! Go programs are often stripped, so the runtime's variables are found by their contents.

use crate::inspect::memory::Memory;
use std::ops::Range;
use xunwind_debuginfo::dwarf::object::ProcessMemory;
use xunwind_engine::images::Binary;
use xunwind_engine::runtimes::goroutines::field;
use xunwind_model::text::printable;
use xunwind_model::wire::Cursor;

/// A longer list is taken for damage.
const MAX_GOROUTINES: u64 = 4 << 20;
/// How much of a section is searched, and how much of that is read at a time.
const MAX_SECTION_SIZE: u64 = 16 << 20;
const BLOCK_SIZE: usize = 32 << 10;
/// The place of `g.atomicstatus` in words: 19 in Go 1.23 and 1.24, and 18 before and since.
const STATUS_PLACES: [u64; 2] = [19, 18];
/// A goroutine starts at most this many bytes below the top of its stack.
const MAX_FIRST_FRAME_SIZE: u64 = 128;
/// From `atomicstatus` to `goid`, in bytes.
const ID_OFFSET: u64 = 8;
/// The collector sets this bit of a status while it scans the stack.
const SCAN_BIT: u64 = 0x1000;
/// The second of `waitReasonStrings`. The first is empty.
const FIRST_WAIT_REASON: &[u8] = b"GC assist marking";

pub struct Runtime<'a> {
    memory: Memory<'a>,
    /// `allgs`: the address of its array, and its length.
    list: (u64, u64),
    /// The offset of `atomicstatus` in a `g`.
    status_offset: u64,
    /// The address of `waitReasonStrings`.
    wait_reasons: Option<u64>,
}

/// A goroutine that has not ended.
pub struct Goroutine {
    pub id: u64,
    /// As Go's own traceback calls it.
    pub state: String,
    pub stack: Range<u64>,
    /// `None` while a thread runs it, since what it last saved is then stale.
    pub saved: Option<SavedRegisters>,
}

#[derive(Clone, Copy)]
pub struct SavedRegisters {
    pub pc: u64,
    pub sp: u64,
    pub link: Option<u64>,
}

impl<'a> Runtime<'a> {
    /// `bias` is what is added to the addresses that `binary` states.
    pub fn find(memory: Memory<'a>, binary: &Binary, bias: u64) -> Option<Self> {
        let variables_in = |name: &str| {
            let section = binary.file.sections.iter().find(|section| section.name == name);
            let place = section.map(|it| (it.address.wrapping_add(bias), it.size));
            place.into_iter().flat_map(|(start, size)| word_triples(memory, start, size))
        };
        let as_list = |(_, [array, length, capacity]): (u64, [u64; 3])| {
            let is_slice = (1..=capacity).contains(&length) && capacity <= 2 * MAX_GOROUTINES;
            memory.word(is_slice.then_some(array)?, 0).filter(|&g| is_g(&memory, g))?;
            memory.word(array, length as i64 - 1).filter(|&g| is_g(&memory, g))?;
            Some((array, length))
        };
        // Another variable points to the same array, and may be followed by any numbers.
        let lists = variables_in(".bss").filter_map(as_list);
        let list @ (array, length) = lists.max_by_key(|(_, length)| *length)?;
        let mut all = (0..length as i64).filter_map(|index| memory.word(array, index));
        let status_offset = all.find_map(|g| status_offset(&memory, g))?;
        let wait_reasons = variables_in(".data").find_map(|(address, [before, text, size])| {
            let is_first = before == 0
                && size == FIRST_WAIT_REASON.len() as u64
                && memory.text(text, size)? == FIRST_WAIT_REASON;
            is_first.then(|| address.wrapping_sub(memory.word_size()))
        });
        Some(Self { memory, list, status_offset, wait_reasons })
    }

    pub fn goroutines(&self) -> impl Iterator<Item = Goroutine> {
        let (array, length) = self.list;
        let all = (0..length as i64).filter_map(move |index| self.memory.word(array, index));
        all.filter_map(|g| self.goroutine(g))
    }

    fn goroutine(&self, g: u64) -> Option<Goroutine> {
        let (memory, status) = (&self.memory, g.wrapping_add(self.status_offset));
        let read = |place: u64| memory.word(g, place as i64);
        if !is_g(memory, g) {
            return None;
        }
        let (state, is_parked) = match memory.integer(status, 4)? & !SCAN_BIT {
            1 => ("runnable".into(), true),
            2 => ("running".into(), false),
            3 => ("syscall".into(), false),
            4 => (self.wait_reason(status).unwrap_or_else(|| "waiting".into()), true),
            8 => ("copystack".into(), false),
            9 => ("preempted".into(), true),
            10 => ("leaked".into(), true),
            // It has not started, or has ended.
            _ => return None,
        };
        let stack = read(field::STACK_LOW)?..read(field::STACK_HIGH)?;
        let saved = SavedRegisters {
            pc: read(field::SCHED_PC)?,
            sp: read(field::SCHED_SP)?,
            link: field::SCHED_LR.into_iter().filter_map(read).find(|&link| link != 0),
        };
        let is_current = is_parked && read(field::M)? == 0 && stack.contains(&saved.sp);
        let id = memory.integer(status.wrapping_add(ID_OFFSET), 8)?;
        Some(Goroutine { id, state, stack, saved: is_current.then_some(saved) })
    }

    /// The reason follows `goid`, `schedlink` and `waitsince`, of which only `schedlink` is a word.
    fn wait_reason(&self, status: u64) -> Option<String> {
        let memory = &self.memory;
        let place = status.wrapping_add(ID_OFFSET + 8 + memory.word_size() + 8);
        let (reasons, index) = (self.wait_reasons?, 2 * memory.integer(place, 1)? as i64);
        let text = memory.text(memory.word(reasons, index)?, memory.word(reasons, index + 1)?)?;
        Some(printable(&text).into())
    }
}

/// The offset of `atomicstatus`, as a `g` that has a stack shows it. Two words before it is
/// `stktopsp`, the goroutine's first stack pointer.
fn status_offset(memory: &Memory<'_>, g: u64) -> Option<u64> {
    let top = memory.word(g, field::STACK_HIGH as i64)?;
    let follows_first_sp = |&place: &u64| {
        let first_sp = memory.word(g, place as i64 - 2);
        first_sp.is_some_and(|sp| (1..=MAX_FIRST_FRAME_SIZE).contains(&top.wrapping_sub(sp)))
    };
    STATUS_PLACES.into_iter().find(follows_first_sp).map(|place| place * memory.word_size())
}

/// A `g` has its own address among its saved registers.
fn is_g(memory: &Memory<'_>, address: u64) -> bool {
    address != 0 && memory.word(address, field::SCHED_G as i64) == Some(address)
}

/// Each three words in a row that are at hand, with the address of the first.
fn word_triples(
    memory: Memory<'_>,
    start: u64,
    size: u64,
) -> impl Iterator<Item = (u64, [u64; 3])> {
    let word = memory.word_size() as usize;
    (0..size.min(MAX_SECTION_SIZE)).step_by(BLOCK_SIZE).flat_map(move |offset| {
        let block = start.wrapping_add(offset);
        let bytes = memory.read(block, (BLOCK_SIZE + 2 * word).min((size - offset) as usize));
        let mut cursor = Cursor::new(&bytes, memory.snapshot.big_endian);
        let words = Vec::from_iter(std::iter::from_fn(|| cursor.uint(word as u8)));
        let at = move |index: usize| block.wrapping_add((index * word) as u64);
        (2..words.len())
            .map(move |last| (at(last - 2), [words[last - 2], words[last - 1], words[last]]))
    })
}

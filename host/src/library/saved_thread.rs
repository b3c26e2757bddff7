//! The copy of a thread that a signal handler makes.
//!
//! It starts with little-endian words of 64 bits: a magic number, the fields of [`Header`], the
//! number of other registers, and the DWARF number and the value of each.
//! The stack dump follows.

use anyhow::anyhow;
use std::fmt;
use xunwind_engine::api::{Error, ErrorKind, Registers, ThreadState};
use xunwind_model::wire::Cursor;

const MAGIC: u64 = u64::from_le_bytes(*b"XUNWCTX1");
/// The words that come before the list of registers.
const FIXED_WORDS: usize = 7;
const WORD_SIZE: usize = size_of::<u64>();

pub(super) struct Header {
    pub pid: u32,
    /// The stack pointer, without any bias.
    pub stack_top: u64,
    pub dump_address: u64,
    pub dump_size: u64,
    pub pc: u64,
}

impl Header {
    /// `out` has the [`header_size`]. This runs in a signal handler.
    pub fn write(&self, registers: impl ExactSizeIterator<Item = (u16, u64)>, out: &mut [u8]) {
        let fixed: [u64; FIXED_WORDS] = [
            MAGIC,
            self.pid.into(),
            self.stack_top,
            self.dump_address,
            self.dump_size,
            self.pc,
            registers.len() as u64,
        ];
        let words =
            fixed.into_iter().chain(registers.flat_map(|(number, value)| [number.into(), value]));
        for (place, word) in out.as_chunks_mut().0.iter_mut().zip(words) {
            *place = word.to_le_bytes();
        }
    }
}

pub(super) fn header_size(register_count: usize) -> usize {
    (FIXED_WORDS + 2 * register_count) * WORD_SIZE
}

type ReadDump<'a> = Box<dyn Fn(u64, &mut [u8]) -> bool + Send + Sync + 'a>;

/// A thread's registers and stack, as [`ContextReader::copy`](super::ContextReader::copy) has saved them.
pub struct SavedThread<'a> {
    pid: u32,
    registers: Registers,
    /// The dump from the stack pointer up. It is empty after an overflow.
    stack: &'a [u8],
    read: ReadDump<'a>,
}

impl<'a> SavedThread<'a> {
    /// Reads a copy. Any bytes after its end are ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::read(Cursor::new(bytes, false)).ok_or_else(|| {
            ErrorKind::InvalidData.of(anyhow!("the bytes are no whole copy of a signal's context"))
        })
    }

    fn read(mut cursor: Cursor<'a>) -> Option<Self> {
        if cursor.u64()? != MAGIC {
            return None;
        }
        let header = Header {
            pid: cursor.u64()?.try_into().ok()?,
            stack_top: cursor.u64()?,
            dump_address: cursor.u64()?,
            dump_size: cursor.u64()?,
            pc: cursor.u64()?,
        };
        let mut registers = Registers::new(header.pc);
        for _ in 0..cursor.u64()? {
            registers.set(cursor.u64()?.try_into().ok()?, cursor.u64()?);
        }
        let dump = cursor.bytes(header.dump_size)?;
        let dump_from = move |address: u64| {
            dump.get(usize::try_from(address.checked_sub(header.dump_address)?).ok()?..)
        };
        let read = move |address, buffer: &mut [u8]| {
            let bytes = dump_from(address).and_then(|bytes| bytes.get(..buffer.len()));
            bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
        };
        let stack = dump_from(header.stack_top).unwrap_or_default();
        Some(Self { pid: header.pid, registers, stack, read: Box::new(read) })
    }

    /// What an [`Unwinder`](super::Unwinder) takes. It has the pid of the process that made the copy.
    pub fn state(&self) -> ThreadState<'_> {
        ThreadState::new(self.pid, &self.registers).stack(self.stack).dump(&self.read)
    }
}

impl fmt::Debug for SavedThread<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SavedThread").field("pid", &self.pid).finish_non_exhaustive()
    }
}

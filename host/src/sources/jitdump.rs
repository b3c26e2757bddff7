//! `jit-PID.dump`: the log in which a JIT compiler keeps its code, with unwind and line tables.
//!
//! The same address holds different code at different times. So each function is given a place of
//! its own in one made-up address space, and the dump then serves as a binary does.

use crate::wire::Cursor;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use foldhash::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

const RECORD_HEADER_SIZE: u64 = 16;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;
const UNWIND: u32 = 4;

/// Code keeps its alignment up to this.
const ALIGNMENT: u64 = 64;
/// V8 pads its header with this, and shifts its line tables past an ELF header that perf would add.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_SHIFT: u64 = 0x40;

#[derive(Debug)]
pub struct JitDump {
    pub path: PathBuf,
    pub big_endian: bool,
    pub machine: u16,
    /// Whether its times are `CLOCK_MONOTONIC`, rather than a processor's counter.
    pub is_monotonic: bool,
    /// By `start`.
    pub functions: Vec<JitFunction>,
    /// In the dump's order.
    pub placements: Vec<Placement>,
    line_shift: u64,
}

#[derive(Debug)]
pub struct JitFunction {
    /// In the made-up address space.
    pub start: u64,
    pub name: Bytes,
    pub code: Bytes,
    pub eh_frame: Bytes,
    /// Where it was loaded, which its line table goes by.
    first_address: u64,
    lines: Bytes,
}

/// A function was loaded or moved.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub time: u64,
    pub address: u64,
    pub function: usize,
}

impl JitFunction {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.code.len() as u64
    }

    /// The table's relative pointers assume that it follows the code.
    pub fn eh_frame_address(&self) -> u64 {
        self.start + (self.code.len() as u64).next_multiple_of(8)
    }
}

impl JitDump {
    /// Unnamed functions that lie in a file, each at its offset there.
    pub fn of_ranges(path: &Path, bytes: &Bytes, ranges: Vec<Range<u64>>) -> Self {
        let function = |Range { start, end }| {
            let (code, (name, eh_frame, lines)) =
                (bytes.slice(start as usize..end as usize), Default::default());
            JitFunction { start, name, code, eh_frame, first_address: start, lines }
        };
        let (functions, placements) = (ranges.into_iter().map(function).collect(), Vec::new());
        Self {
            path: path.into(),
            big_endian: false,
            machine: 0,
            is_monotonic: true,
            functions,
            placements,
            line_shift: 0,
        }
    }

    /// The records up to the first that is not whole are used: the writer may still be running.
    pub fn parse(bytes: &Bytes, path: &Path) -> Result<Self> {
        let big_endian = match bytes.get(..4) {
            Some(b"JiTD") => true,
            Some(b"DTiJ") => false,
            None => bail!("it is empty"),
            _ => bail!("it is not a jitdump"),
        };
        let file = Cursor::new(bytes, big_endian);
        let header = || {
            let size = file.at(8).u32().filter(|&size| size >= 40)?;
            Some((size, file.at(12).u32()?, file.at(16).u32()?, file.at(32).u64()?))
        };
        let (header_size, machine, padding, flags) = header().context("its header is damaged")?;
        let mut dump = Self {
            path: path.into(),
            big_endian,
            machine: machine as u16,
            is_monotonic: flags & 1 == 0,
            functions: Vec::new(),
            placements: Vec::new(),
            line_shift: if padding == V8_PADDING { V8_LINE_SHIFT } else { 0 },
        };
        let (mut rest, mut pending) = (file.at(header_size as usize), Pending::default());
        while let Some((kind, time, body)) = next_record(&mut rest) {
            dump.take(kind, time, body, bytes, &mut pending);
        }
        Ok(dump)
    }

    fn take<'a>(
        &mut self,
        kind: u32,
        time: u64,
        mut body: Cursor<'a>,
        file: &Bytes,
        pending: &mut Pending<'a>,
    ) -> Option<()> {
        match kind {
            LOAD => {
                let eh_frame = file.slice_ref(std::mem::take(&mut pending.eh_frame));
                let [_thread, _vma, address, size, index] = words(&mut body)?;
                let lines = file.slice_ref(pending.lines.remove(&address).unwrap_or_default());
                let name = file.slice_ref(body.c_string());
                let code = file.slice_ref(body.bytes(size)?);
                let end = self.functions.last().map_or(0, |last| last.range().end);
                let start = end.next_multiple_of(ALIGNMENT) + ALIGNMENT + address % ALIGNMENT;
                let function = self.functions.len();
                let first_address = address;
                self.functions.push(JitFunction {
                    start,
                    name,
                    code,
                    eh_frame,
                    first_address,
                    lines,
                });
                self.placements.push(Placement { time, address, function });
                pending.by_index.insert(index, function);
            }
            MOVE => {
                let [_thread, _vma, _old, address, _size, index] = words(&mut body)?;
                let function = *pending.by_index.get(&index)?;
                self.placements.push(Placement { time, address, function });
            }
            LINES => _ = pending.lines.insert(body.u64()?, body.rest),
            UNWIND => {
                let [size, header_size, _mapped_size] = words(&mut body)?;
                pending.eh_frame = body.bytes(size.checked_sub(header_size)?)?;
            }
            _ => {}
        }
        Some(())
    }

    /// Without a common clock, only code that had its addresses to itself is known, from the start.
    pub fn undisputed_placements(&self) -> Vec<Placement> {
        let function = |placement: &Placement| &self.functions[placement.function];
        let end =
            |placed: &Placement| placed.address.saturating_add(function(placed).code.len() as u64);
        let mut all = self.placements.clone();
        all.sort_by_key(|placement| placement.address);
        all.dedup_by(|a, b| {
            let (one, other) = (function(a), function(b));
            a.address == b.address && one.name == other.name && one.code == other.code
        });
        let mut covered_to = 0;
        let alone = all.iter().enumerate().filter(|(index, placement)| {
            let is_clear_below = covered_to <= placement.address;
            covered_to = covered_to.max(end(placement));
            is_clear_below && all.get(index + 1).is_none_or(|next| end(placement) <= next.address)
        });
        alone.map(|(_, placement)| Placement { time: 0, ..*placement }).collect()
    }

    /// The index of the last function that starts at or before `address`.
    pub fn index_before(&self, address: u64) -> Option<usize> {
        self.functions.partition_point(|function| function.start <= address).checked_sub(1)
    }

    pub fn function_at(&self, address: u64) -> Option<&JitFunction> {
        Some(&self.functions[self.index_before(address)?])
            .filter(|function| function.range().contains(&address))
    }

    /// The source file and line.
    pub fn line_at(&self, address: u64) -> Option<(&[u8], u32)> {
        let function = self.function_at(address)?;
        let first = function.first_address.wrapping_add(self.line_shift);
        let mut table = Cursor::new(&function.lines, self.big_endian);
        let (mut file, mut best) = (&b""[..], None);
        for _ in 0..table.u64()? {
            let (offset, line, _column) =
                (table.u64()?.wrapping_sub(first), table.u32()?, table.u32()?);
            file = Some(table.c_string()).filter(|name| *name != b"\xff").unwrap_or(file);
            // Some versions of V8 write file names from freed memory, which derails the table.
            if offset > function.code.len() as u64 {
                return None;
            }
            if offset <= address - function.start && best.is_none_or(|(best, _)| best <= offset) {
                best = Some((offset, (file, line)));
            }
        }
        Some(best?.1)
    }
}

/// What earlier records say about later ones.
#[derive(Default)]
struct Pending<'a> {
    eh_frame: &'a [u8],
    /// By the code's address.
    lines: HashMap<u64, &'a [u8]>,
    by_index: HashMap<u64, usize>,
}

fn next_record<'a>(rest: &mut Cursor<'a>) -> Option<(u32, u64, Cursor<'a>)> {
    let (kind, size, time) = (rest.u32()?, rest.u32()?, rest.u64()?);
    let body = rest.bytes(u64::from(size).checked_sub(RECORD_HEADER_SIZE)?)?;
    Some((kind, time, Cursor::new(body, rest.big_endian)))
}

fn words<const N: usize>(body: &mut Cursor<'_>) -> Option<[u64; N]> {
    let words = body.words(N as u64)?;
    Some(std::array::from_fn(|index| words.get(index).unwrap_or(0)))
}

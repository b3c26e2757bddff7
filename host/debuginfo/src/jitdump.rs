//! `jit-PID.dump`: the log in which a JIT compiler keeps its code, with unwind and line tables.
//!
//! The same address holds different code at different times. So each function is given a place of
//! its own in one made-up address space, and the dump then serves as a binary does.

use crate::mapped::Window;
use crate::search_index::SearchIndex;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use foldhash::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use xunwind_model::text::printable_path;
use xunwind_model::wire::Cursor;

const RECORD_HEADER_SIZE: u64 = 16;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;
const UNWIND: u32 = 4;
/// In a line table, this name stands for that of the row before.
const SAME_FILE: &[u8] = b"\xff";

/// After this many functions have been read or put in place, the pages of the file are given back.
pub const RELEASE_INTERVAL: usize = 16 << 10;

/// Few functions take less room than this in a dump.
const SMALL_LOAD_SIZE: usize = 192;
const MAX_RESERVED: usize = 512 << 10;

/// Code keeps its alignment up to this.
const ALIGNMENT: u64 = 64;
/// V8 pads its header with this, and shifts its line tables past an ELF header that perf would add.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_SHIFT: u64 = 0x40;

#[derive(Default)]
pub struct JitDump {
    pub path: PathBuf,
    pub big_endian: bool,
    pub machine: u16,
    /// Whether its times are `CLOCK_MONOTONIC`, rather than a processor's counter.
    pub is_monotonic: bool,
    /// In the dump's order.
    pub placements: Vec<Placement>,
    bytes: Bytes,
    /// The mapping that holds those bytes, if one does.
    window: Option<Window>,
    /// A copy, since all are read at the end, which would bring every page of the file back.
    names: Vec<u8>,
    /// Each function's start in the made-up address space. They have a list of their own, so that a
    /// search reads little.
    starts: Vec<u64>,
    index: SearchIndex,
    entries: Vec<FunctionParts>,
    line_shift: u64,
}

/// Where a function's parts are in the file. A long run has millions of functions.
#[derive(Default)]
struct FunctionParts {
    /// Where it was loaded, which its line table goes by.
    first_address: u64,
    /// Among the names.
    name: Span,
    code: Span,
    eh_frame: Span,
    lines: Span,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(4))]
struct Span {
    start: usize,
    size: u32,
}

impl Span {
    fn of(part: &[u8], file: &[u8]) -> Self {
        let start = part.first().and_then(|first| file.element_offset(first)).unwrap_or(0);
        Self { start, size: part.len() as u32 }
    }

    fn range(self) -> Range<usize> {
        self.start..self.start + self.size as usize
    }
}

#[derive(Clone, Copy)]
pub struct JitFunction<'a> {
    /// In the made-up address space.
    pub start: u64,
    pub name: &'a [u8],
    pub code: &'a [u8],
    pub eh_frame: &'a [u8],
}

/// A function was loaded or moved.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub time: u64,
    pub address: u64,
    pub function: usize,
}

impl std::fmt::Debug for JitDump {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(out)
    }
}

impl JitFunction<'_> {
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
        let entry = |&Range { start, end }: &Range<u64>| {
            let code = Span::of(&bytes[start as usize..end as usize], bytes);
            FunctionParts { first_address: start, code, ..FunctionParts::default() }
        };
        Self {
            path: path.into(),
            is_monotonic: true,
            bytes: bytes.clone(),
            index: SearchIndex::new(&ranges, |range| range.start),
            starts: ranges.iter().map(|range| range.start).collect(),
            entries: ranges.iter().map(entry).collect(),
            ..Self::default()
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let window = Window::of_file(path)?;
        Self::read(&window.bytes(), path, Some(window))
    }

    pub fn parse(bytes: &Bytes, path: &Path) -> Result<Self> {
        Self::read(bytes, path, None)
    }

    /// The records up to the first that is not whole are used: the writer may still be running.
    fn read(bytes: &Bytes, path: &Path, window: Option<Window>) -> Result<Self> {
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
            bytes: bytes.clone(),
            window,
            line_shift: if padding == V8_PADDING { V8_LINE_SHIFT } else { 0 },
            ..Self::default()
        };
        let (mut rest, mut pending) = (file.at(header_size as usize), Pending::default());
        // Reserved memory costs nothing until it is written, while a list that grows leaves its old
        // copies behind.
        let most = (bytes.len() / SMALL_LOAD_SIZE).min(MAX_RESERVED);
        dump.starts.reserve(most);
        dump.entries.reserve(most);
        dump.placements.reserve(most);
        let mut damaged = 0;
        while let Some(record) = next_record(&mut rest) {
            if dump.take(record, bytes, &mut pending).is_err() {
                damaged += 1;
            }
        }
        if damaged > 0 {
            log::debug!("passed over {damaged} damaged records of {}", printable_path(path));
        }
        dump.index = SearchIndex::new(&dump.starts, |&start| start);
        dump.release_pages();
        Ok(dump)
    }

    /// A dump can have gigabytes, of which little is read twice. Call it now and then.
    pub fn release_pages(&self) {
        if let Some(window) = &self.window {
            window.release_pages();
        }
    }

    fn take<'a>(
        &mut self,
        mut record: Record<'a>,
        file: &Bytes,
        pending: &mut Pending<'a>,
    ) -> Result<(), Damaged> {
        let body = &mut record.body;
        match record.kind {
            LOAD => self.take_load(record, file, pending)?,
            MOVE => {
                let [_thread, _vma, _old, address, _size, index] = words(body)?;
                let function = pending.function_with(index).ok_or(Damaged)?;
                if function >= self.entries.len() {
                    return Err(Damaged);
                }
                self.placements.push(Placement { time: record.time, address, function });
            }
            LINES => {
                let [address] = words(body)?;
                pending.lines.insert(address, body.rest);
            }
            UNWIND => {
                let [size, header_size, _mapped_size] = words(body)?;
                let table_size = size.checked_sub(header_size).ok_or(Damaged)?;
                pending.eh_frame = body.bytes(table_size).ok_or(Damaged)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn take_load(
        &mut self,
        record: Record<'_>,
        file: &Bytes,
        pending: &mut Pending<'_>,
    ) -> Result<(), Damaged> {
        let Record { time, mut body, .. } = record;
        let eh_frame = Span::of(std::mem::take(&mut pending.eh_frame), file);
        let [_thread, _vma, address, size, index] = words(&mut body)?;
        let lines = Span::of(pending.lines.remove(&address).unwrap_or_default(), file);
        let text = body.c_string();
        let code = Span::of(body.bytes(size).ok_or(Damaged)?, file);
        let name = Span { start: self.names.len(), size: text.len() as u32 };
        self.names.extend(text);
        let function = self.entries.len();
        let end = function.checked_sub(1).map_or(0, |last| self.function(last).range().end);
        self.starts.push(end.next_multiple_of(ALIGNMENT) + ALIGNMENT + address % ALIGNMENT);
        self.entries.push(FunctionParts { first_address: address, name, code, eh_frame, lines });
        self.placements.push(Placement { time, address, function });
        // Most runtimes count their functions, and then no table is needed.
        let first_index = *pending.first_index.get_or_insert(index);
        if index != first_index.wrapping_add(function as u64) {
            pending.by_index.insert(index, function);
        }
        if function % RELEASE_INTERVAL == RELEASE_INTERVAL - 1 {
            self.release_pages();
        }
        Ok(())
    }

    /// The placements, on a clock that is `offset` nanoseconds behind the writer's.
    pub fn take_placements(&mut self, offset: i64) -> Vec<Placement> {
        let mut placements = std::mem::take(&mut self.placements);
        for placement in &mut placements {
            placement.time = placement.time.saturating_sub_signed(offset);
        }
        placements
    }

    /// For a dump whose clock is not the recording's: the functions that never shared an address with
    /// another, as if they had been loaded at time 0.
    pub fn undisputed_placements(&self) -> Vec<Placement> {
        let function = |placement: &Placement| self.function(placement.function);
        let end =
            |placed: &Placement| placed.address.saturating_add(function(placed).code.len() as u64);
        let mut all = self.placements.clone();
        all.sort_by_key(|placement| placement.address);
        all.dedup_by(|a, b| {
            let (one, other) = (function(a), function(b));
            a.address == b.address && one.name == other.name && one.code == other.code
        });
        let mut covered_to = 0;
        let mut undisputed = Vec::new();
        for (index, placement) in all.iter().enumerate() {
            let is_clear_below = covered_to <= placement.address;
            let is_clear_above =
                all.get(index + 1).is_none_or(|next| end(placement) <= next.address);
            if is_clear_below && is_clear_above {
                undisputed.push(Placement { time: 0, ..*placement });
            }
            covered_to = covered_to.max(end(placement));
        }
        undisputed
    }

    /// Functions are numbered in the order of their starts.
    #[inline]
    pub fn function(&self, index: usize) -> JitFunction<'_> {
        let FunctionParts { name, code, eh_frame, .. } = self.entries[index];
        let [code, eh_frame] = [code, eh_frame].map(|span| &self.bytes[span.range()]);
        JitFunction { start: self.starts[index], name: &self.names[name.range()], code, eh_frame }
    }

    pub fn functions(&self) -> impl Iterator<Item = JitFunction<'_>> {
        (0..self.entries.len()).map(|index| self.function(index))
    }

    /// A part of a function, in a form that keeps the dump alive.
    pub fn shared(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }

    /// The index of the last function that starts at or before `address`.
    pub fn index_before(&self, address: u64) -> Option<usize> {
        self.index.up_to(&self.starts, address, |&start| start).len().checked_sub(1)
    }

    pub fn function_at(&self, address: u64) -> Option<JitFunction<'_>> {
        let function = self.function(self.index_before(address)?);
        function.range().contains(&address).then_some(function)
    }

    /// The source file and line.
    pub fn line_at(&self, address: u64) -> Option<(&[u8], u32)> {
        let function = self.function_at(address)?;
        let entry = &self.entries[self.index_before(address)?];
        let first = entry.first_address.wrapping_add(self.line_shift);
        let mut table = Cursor::new(&self.bytes[entry.lines.range()], self.big_endian);
        let (mut file, mut best) = (&b""[..], None);
        for _ in 0..table.u64()? {
            let (offset, line, _column) =
                (table.u64()?.wrapping_sub(first), table.u32()?, table.u32()?);
            let name = table.c_string();
            if name != SAME_FILE {
                file = name;
            }
            // Some versions of V8 write file names from freed memory, which derails the table.
            if offset > function.code.len() as u64 {
                return None;
            }
            if offset <= address - function.start && best.is_none_or(|(best, _)| best <= offset) {
                best = Some((offset, (file, line)));
            }
        }
        best.map(|(_, source)| source)
    }
}

/// What earlier records say about later ones.
#[derive(Default)]
struct Pending<'a> {
    eh_frame: &'a [u8],
    /// By the code's address.
    lines: HashMap<u64, &'a [u8]>,
    /// The functions whose index is not their number plus `first_index`.
    by_index: HashMap<u64, usize>,
    first_index: Option<u64>,
}

impl Pending<'_> {
    /// The number of the function that the runtime knows by `index`.
    fn function_with(&self, index: u64) -> Option<usize> {
        match self.by_index.get(&index) {
            Some(&function) => Some(function),
            None => index.wrapping_sub(self.first_index?).try_into().ok(),
        }
    }
}

struct Record<'a> {
    kind: u32,
    time: u64,
    body: Cursor<'a>,
}

/// A record is too short for its fields, or names a function that was never loaded.
struct Damaged;

fn next_record<'a>(rest: &mut Cursor<'a>) -> Option<Record<'a>> {
    let (kind, size, time) = (rest.u32()?, rest.u32()?, rest.u64()?);
    let body = rest.bytes(u64::from(size).checked_sub(RECORD_HEADER_SIZE)?)?;
    Some(Record { kind, time, body: Cursor::new(body, rest.big_endian) })
}

fn words<const N: usize>(body: &mut Cursor<'_>) -> Result<[u64; N], Damaged> {
    let words = body.words(N as u64).ok_or(Damaged)?;
    Ok(std::array::from_fn(|index| words.get(index).unwrap_or(0)))
}

//! What Android's simpleperf adds to the format: its events' names, and the symbols that it embeds.

use super::metadata::{Metadata, feature};
use super::protobuf::{self, Value};
use super::record::{HEADER_SIZE, Record};
use super::source::Source;
use super::stream::Stream;
use bytes::{Buf, Bytes};
use foldhash::HashMap;
use std::collections::VecDeque;
use xunwind_engine::description::embedded::{Embedded, EmbeddedFile, EmbeddedSymbol, file_kind};
use xunwind_model::text::printable;
use xunwind_model::wire::Cursor;

const FEATURE_FILE: u64 = 128;
const FEATURE_META_INFO: u64 = 129;
const FEATURE_FILE2: u64 = 132;
const FEATURE_INITIAL_MAPS: u64 = 134;

const RECORD_KERNEL_SYMBOLS: u32 = 32769;
const RECORD_FILE: u32 = 32770;
const RECORD_SYMBOL: u32 = 32771;
const RECORD_SPLIT: u32 = 32772;
const RECORD_SPLIT_END: u32 = 32773;
const RECORD_EVENT_IDS: u32 = 32774;
const RECORD_TRACING_DATA: u32 = 32777;

/// Only a kernel's symbol list comes near this.
const MAX_JOINED_SIZE: usize = 256 << 20;
const MAX_INITIAL_MAPS: usize = 4 << 20;

pub fn is_writer_of(metadata: &Metadata) -> bool {
    let names_it = |line: Cursor<'_>| {
        let program = line.at(8).c_string();
        memchr::memmem::find(program, b"simpleperf").is_some()
    };
    metadata.features.range(FEATURE_FILE..).next().is_some()
        || metadata.feature(feature::CMDLINE).is_some_and(names_it)
}

/// Completes `metadata`. Its records may come after the samples that need them, so this takes a
/// pass of its own over `data`.
pub fn read(metadata: &mut Metadata, mut data: Stream) -> Embedded {
    name_events(metadata);
    let mut scan = Scan { metadata, kallsyms: None, files: HashMap::default(), joined: Vec::new() };
    while let Some(record) = data.next() {
        scan.take(&record);
    }
    let Scan { kallsyms, files, .. } = scan;
    let mut embedded = Embedded { kallsyms, ..Embedded::default() };
    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_unstable_by_key(|(id, _)| *id);
    for (_, file) in files {
        embedded.add(file);
    }
    for entry in entries(metadata, FEATURE_FILE) {
        if let Some(file) = file_v1(&entry, metadata.big_endian) {
            embedded.add(file);
        }
    }
    for entry in entries(metadata, FEATURE_FILE2) {
        if let Some(file) = file_v2(&entry) {
            embedded.add(file);
        }
    }
    embedded
}

/// The mappings and threads that existed at the start, where they are kept apart from the data.
pub fn initial_records(metadata: &Metadata) -> VecDeque<Record> {
    let bytes = metadata.features.get(&FEATURE_INITIAL_MAPS).cloned().unwrap_or_default();
    let mut stream = Stream::new(Source::piped(Box::new(bytes.reader())), metadata.big_endian);
    std::iter::from_fn(|| stream.next()).take(MAX_INITIAL_MAPS).collect()
}

/// The meta information lists `NAME,TYPE,CONFIG`, one event a line.
fn name_events(metadata: &mut Metadata) {
    let Some(info) = metadata.features.get(&FEATURE_META_INFO) else { return };
    let mut strings = info.split(|&byte| byte == 0);
    let mut pairs = std::iter::from_fn(|| strings.next().zip(strings.next()));
    let Some((_, list)) = pairs.find(|(key, _)| *key == b"event_type_info") else { return };
    let names: HashMap<(u32, u64), _> = (list.split(|&byte| byte == b'\n'))
        .filter_map(|line| {
            let mut parts = str::from_utf8(line).ok()?.rsplitn(3, ',');
            let (config, pmu) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(((pmu, config), printable(parts.next()?.as_bytes())))
        })
        .collect();
    for event in &mut metadata.events {
        if let Some(name) = names.get(&(event.pmu, event.config)) {
            event.name = name.to_string();
        }
    }
}

/// A feature's entries, each of which follows its size.
fn entries(metadata: &Metadata, number: u64) -> impl Iterator<Item = Bytes> {
    let mut rest = metadata.feature(number);
    std::iter::from_fn(move || {
        let size = rest.as_mut()?.u32()?;
        Some(metadata.features[&number].slice_ref(rest.as_mut()?.bytes(size.into())?))
    })
}

fn file_v1(entry: &Bytes, big_endian: bool) -> Option<EmbeddedFile> {
    let mut body = Cursor::new(entry, big_endian);
    let (path, kind, code_address) = (entry.slice_ref(body.c_string()), body.u32()?, body.u64()?);
    let symbols = (0..body.u32()?).map(|_| {
        let (address, size) = (body.u64()?, body.u32()?.into());
        Some(EmbeddedSymbol { address, size, name: entry.slice_ref(body.c_string()) })
    });
    let symbols = symbols.collect::<Option<_>>()?;
    let code_offset = body.u64().filter(|_| kind != file_kind::DEX);
    Some(EmbeddedFile { path, kind, code_address, symbols, code_offset })
}

/// Reads simpleperf's `FileFeature` message.
fn file_v2(entry: &Bytes) -> Option<EmbeddedFile> {
    let mut file = EmbeddedFile::default();
    for field in protobuf::fields(entry) {
        match field? {
            (1, Value::Bytes(path)) => file.path = entry.slice_ref(path),
            (2, Value::Varint(kind)) => file.kind = kind as u32,
            (3, Value::Varint(address)) => file.code_address = address,
            (4, Value::Bytes(symbol)) => file.symbols.push(symbol_v2(&entry.slice_ref(symbol))?),
            // The details of an ELF file or of a kernel module, which start with the offset.
            (6 | 7, Value::Bytes(details)) => {
                let offset = protobuf::fields(details).find_map(|field| match field? {
                    (1, Value::Varint(offset)) => Some(offset),
                    _ => None,
                });
                file.code_offset = Some(offset.unwrap_or(0));
            }
            _ => {}
        }
    }
    Some(file)
}

fn symbol_v2(message: &Bytes) -> Option<EmbeddedSymbol> {
    let mut symbol = EmbeddedSymbol::default();
    for field in protobuf::fields(message) {
        match field? {
            (1, Value::Varint(address)) => symbol.address = address,
            (2, Value::Varint(size)) => symbol.size = size,
            (3, Value::Bytes(name)) => symbol.name = message.slice_ref(name),
            _ => {}
        }
    }
    Some(symbol)
}

/// What the pass over simpleperf's own records has found so far.
struct Scan<'a> {
    metadata: &'a mut Metadata,
    kallsyms: Option<Bytes>,
    /// By the id that symbol records refer to.
    files: HashMap<u64, EmbeddedFile>,
    /// The pieces so far of a record too large for perf to skip.
    joined: Vec<u8>,
}

impl Scan<'_> {
    /// A record that is too short is passed over.
    fn take(&mut self, record: &Record) {
        let big_endian = self.metadata.big_endian;
        let body = record.body(big_endian);
        match record.kind {
            RECORD_SPLIT if self.joined.len() < MAX_JOINED_SIZE => self.joined.extend(body.rest),
            RECORD_SPLIT_END => {
                let bytes = Bytes::from(std::mem::take(&mut self.joined));
                if bytes.len() >= HEADER_SIZE
                    && let Some(kind) = Cursor::new(&bytes, big_endian).u32()
                {
                    self.take(&Record { bytes, kind, ..record.clone() });
                }
            }
            RECORD_KERNEL_SYMBOLS => self.kallsyms = sized_bytes(body),
            RECORD_TRACING_DATA => {
                if let Some(data) = sized_bytes(body) {
                    self.metadata.add_feature(feature::TRACING_DATA, data);
                }
            }
            RECORD_FILE => {
                if let Some((id, file)) = file_record(body) {
                    self.files.insert(id, file);
                }
            }
            RECORD_SYMBOL => {
                if let Some((file_id, symbol)) = symbol_record(body)
                    && let Some(file) = self.files.get_mut(&file_id)
                {
                    file.symbols.push(symbol);
                }
            }
            RECORD_EVENT_IDS => self.add_event_ids(body),
            _ => {}
        }
    }

    /// The body has a count, then pairs of an event's index and an id.
    fn add_event_ids(&mut self, mut body: Cursor<'_>) {
        let count = body.u64().unwrap_or(0);
        for _ in 0..count {
            let (Some(index), Some(id)) = (body.u64(), body.u64()) else { return };
            let Ok(index) = usize::try_from(index) else { return };
            let Some(event) = self.metadata.events.get_mut(index) else { return };
            event.ids.push(id);
        }
    }
}

fn sized_bytes(mut body: Cursor<'_>) -> Option<Bytes> {
    let size = body.u32()?;
    Some(Bytes::copy_from_slice(body.bytes(size.into())?))
}

/// A file, after the id by which symbol records refer to it.
fn file_record(mut body: Cursor<'_>) -> Option<(u64, EmbeddedFile)> {
    let (kind, id, code_address) = (body.u64()? as u32, body.u64()?, body.u64()?);
    let path = Bytes::copy_from_slice(body.c_string());
    Some((id, EmbeddedFile { path, kind, code_address, ..EmbeddedFile::default() }))
}

/// A symbol, after the id of its file.
fn symbol_record(mut body: Cursor<'_>) -> Option<(u64, EmbeddedSymbol)> {
    let (address, size, file_id) = (body.u64()?, body.u64()?, body.u64()?);
    let name = Bytes::copy_from_slice(body.c_string());
    Some((file_id, EmbeddedSymbol { address, size, name }))
}

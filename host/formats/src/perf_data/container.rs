//! What surrounds the records: the events and the features, as a file or as a pipe has them.

use crate::perf::encode::ByteOrder;
use crate::perf::event::{Event, FIRST_ATTR_SIZE, field, flag};
use crate::perf::extension::Extension;
use crate::perf::header::FILE_HEADER_SIZE;
use crate::perf::metadata::{Metadata, UPDATE_NAME, feature};
use crate::perf::record::{HEADER_SIZE, kind};
use std::collections::BTreeMap;
use xunwind_model::warnings::Warnings;
use xunwind_model::wire::Cursor;

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const FEATURE_BITS: u64 = 256;

/// These describe how the input was stored: the offsets of hardware traces, a folder, compression.
const STORAGE_FEATURES: [u64; 3] = [18, 24, 27];

pub struct Container {
    order: ByteOrder,
    /// Each event, after its new attr. All attrs have one size.
    events: Vec<(Vec<u8>, Event)>,
    features: BTreeMap<u64, Vec<u8>>,
}

impl Container {
    /// Describes the recording of `metadata` once its stack dumps have become call chains.
    pub fn new(metadata: &Metadata, extension: Extension) -> Self {
        let order = ByteOrder { big_endian: metadata.big_endian };
        let attr_size = metadata.events.iter().map(|event| event.attr.len()).max().unwrap_or(0);
        let events = metadata.events.iter().map(|event| {
            let mut attr = event.attr.to_vec();
            attr.resize(attr_size, 0);
            attr[4..8].copy_from_slice(&order.u32(attr_size as u32));
            rewrite_attr(&mut attr, order, extension);
            (attr, event.clone())
        });
        let features = (metadata.features.range(..FEATURE_BITS))
            .filter(|(number, _)| !STORAGE_FEATURES.contains(number));
        let mut features: BTreeMap<_, _> =
            features.map(|(number, payload)| (*number, payload.to_vec())).collect();
        if let Some(payload) = features.get_mut(&feature::EVENT_DESC) {
            rewrite_described_attrs(payload, order, extension);
        }
        Self { order, events: events.collect(), features }
    }

    pub fn add_feature(&mut self, number: u64, payload: Vec<u8>) {
        self.features.insert(number, payload);
    }

    /// All that comes before the records.
    pub fn file_start(&self, data_size: u64) -> Vec<u8> {
        let (mut ids, mut attrs) = (Vec::new(), Vec::new());
        for (attr, Event { ids: own_ids, .. }) in &self.events {
            attrs.extend(attr);
            attrs.extend(
                self.order.words([FILE_HEADER_SIZE + ids.len() as u64, 8 * own_ids.len() as u64]),
            );
            ids.extend(self.order.words(own_ids.iter().copied()));
        }
        let (attrs_start, attrs_size) = (FILE_HEADER_SIZE + ids.len() as u64, attrs.len() as u64);
        let (entry_size, data_start) =
            (attrs_size / self.events.len() as u64, attrs_start + attrs_size);
        let mut bitmap = [0; FEATURE_BITS as usize / 64];
        for &number in self.features.keys() {
            bitmap[number as usize / 64] |= 1 << (number % 64);
        }
        let header = [
            MAGIC,
            FILE_HEADER_SIZE,
            entry_size,
            attrs_start,
            attrs_size,
            data_start,
            data_size,
            0,
            0,
        ];
        [self.order.words(header), self.order.words(bitmap), ids, attrs].concat()
    }

    /// All that comes after the records, which end at `data_end`.
    pub fn file_end(&self, data_end: u64) -> Vec<u8> {
        let (mut bytes, mut offset) = (Vec::new(), data_end + 16 * self.features.len() as u64);
        for payload in self.features.values() {
            bytes.extend(self.order.words([offset, payload.len() as u64]));
            offset += payload.len() as u64;
        }
        bytes.extend(self.features.values().flatten());
        bytes
    }

    pub fn pipe_start(&self, warnings: &Warnings) -> Vec<u8> {
        let mut bytes = self.order.words([MAGIC, 16]);
        let mut add = |record: Option<Vec<u8>>| match record {
            Some(record) => bytes.extend(record),
            None => warnings.add("a part of the header is too large for a pipe; -o FILE keeps it"),
        };
        for (attr, Event { ids, .. }) in &self.events {
            add(self.order.record(
                kind::HEADER_ATTR,
                0,
                &[attr, &self.order.words(ids.iter().copied())],
            ));
        }
        for (&number, payload) in &self.features {
            match number {
                feature::TRACING_DATA => add(self.tracing_record(payload)),
                feature::BUILD_ID => {
                    for record in self.build_id_records(payload) {
                        add(Some(record));
                    }
                }
                _ => add(self.order.record(
                    kind::HEADER_FEATURE,
                    0,
                    &[&self.order.words([number]), payload],
                )),
            }
        }
        for (_, Event { name, ids, .. }) in &self.events {
            let Some(&id) = ids.first() else { continue };
            add(self.order.record(
                kind::EVENT_UPDATE,
                0,
                &[&self.order.words([UPDATE_NAME, id]), name.as_bytes(), &[0]],
            ));
        }
        bytes
    }

    /// Its payload follows it, and does not count in its size.
    fn tracing_record(&self, payload: &[u8]) -> Option<Vec<u8>> {
        let size = payload.len().next_multiple_of(8);
        let mut bytes =
            self.order.record(kind::TRACING_DATA, 0, &[&self.order.u32(size.try_into().ok()?)])?;
        let end = bytes.len() + size;
        bytes.extend(payload);
        bytes.resize(end, 0);
        Some(bytes)
    }

    /// Each entry of the feature is laid out as a record already, and lacks only the type.
    fn build_id_records(&self, payload: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let mut rest = Cursor::new(payload, self.order.big_endian);
        std::iter::from_fn(move || {
            let (_kind, misc, size) = (rest.u32()?, rest.u16()?, rest.u16()?);
            let body = rest.bytes(size.checked_sub(HEADER_SIZE as u16)?.into())?;
            self.order.record(kind::BUILD_ID, misc, &[body])
        })
    }
}

/// The size of the dumps stays, as the sign that an unwinder made the chains.
fn rewrite_attr(attr: &mut [u8], order: ByteOrder, extension: Extension) {
    const SAMPLE_TYPE: usize = 24;
    const FLAGS: usize = 40;
    const USER_REGISTERS: usize = 80;
    let event = Event::parse(attr.to_vec().into(), Vec::new(), order.big_endian);
    if !event.has(field::STACK_USER) {
        return;
    }
    let mut change = |offset: usize, cleared: u64, set: u64| {
        if let Some(word) = Cursor::new(attr, order.big_endian).at(offset).u64() {
            attr[offset..][..8].copy_from_slice(&order.u64(word & !cleared | set));
        }
    };
    change(FLAGS, order.flags(1 << flag::EXCLUDE_CALLCHAIN_USER), 0);
    change(SAMPLE_TYPE, field::REGS_USER | field::STACK_USER, field::CALLCHAIN);
    change(USER_REGISTERS, u64::MAX, extension.mark());
}

/// The feature that names the events repeats their attrs. It is rewritten as far as it is whole.
fn rewrite_described_attrs(payload: &mut [u8], order: ByteOrder, extension: Extension) {
    let mut header = Cursor::new(payload, order.big_endian);
    let (Some(count), Some(attr_size)) = (header.u32(), header.u32()) else { return };
    if (attr_size as usize) < FIRST_ATTR_SIZE {
        return;
    }
    let mut rest = &mut payload[8..];
    for _ in 0..count {
        let Some((attr, after)) = rest.split_at_mut_checked(attr_size as usize) else { return };
        rewrite_attr(attr, order, extension);
        // The count of ids and the size of the name follow, then the name and the ids.
        let mut sizes = Cursor::new(after, order.big_endian);
        let (Some(id_count), Some(name_size)) = (sizes.u32(), sizes.u32()) else { return };
        let skipped = 8 + u64::from(name_size) + 8 * u64::from(id_count);
        if skipped > after.len() as u64 {
            return;
        }
        rest = &mut after[skipped as usize..];
    }
}

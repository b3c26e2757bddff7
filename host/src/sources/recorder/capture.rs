//! Copying a record out of its ring. Of a sample's 64 KiB, only the valid part of the dump is taken.

use super::attr::NATIVE;
use super::counters::Writer;
use super::deep::{BoundsMap, PageCollector, Pages};
use super::round::Captured;
use crate::sources::perf::event::Event;
use crate::sources::perf::record::{HEADER_SIZE, Record, kind};
use crate::sources::perf::sample::Sample;
use crate::wire::Cursor;
use bytes::BytesMut;
use foldhash::HashMap;
use std::sync::Arc;

/// Records are cut from blocks of this size.
const BLOCK_SIZE: usize = 256 << 10;
/// Any record but a sample ends with its pid and tid, time, CPU and id.
pub const TRAILER_SIZE: usize = 32;

/// Reads the rings' records, one after another.
pub struct Capturer {
    pub events: Vec<Event>,
    pub writers: HashMap<u64, Writer>,
    /// If events may overlap: by thread, CPU and event, the id of the one whose records count.
    pub chosen_ids: Option<HashMap<(u32, u32, u16), u64>>,
    /// Those of the BPF program, if there is one.
    pub bounds: Option<Arc<BoundsMap>>,
    pub block: BytesMut,
}

/// What is carried from one record of a ring to the next.
#[derive(Default)]
pub struct RingState {
    /// As the kernel has counted them.
    pub lost_records: u64,
    /// The pages for the next sample.
    pages: PageCollector,
}

impl Capturer {
    /// `None` if the record yields nothing by itself.
    pub fn capture(&mut self, bytes: &[u8], cpu: u32, ring: &mut RingState) -> Option<Captured> {
        let mut body = Cursor::new(bytes, NATIVE.big_endian);
        let (kind, misc, _size) = (body.u32()?, body.u16()?, body.u16()?);
        if kind == kind::SAMPLE && self.writers.get(&body.at(0).u64()?) == Some(&Writer::Pages) {
            return ring.pages.add(body.at(8)).and(None);
        }
        // Pages belong to the very next record or to none, since their sample may have been lost.
        let pages = ring.pages.take();
        if kind == kind::LOST {
            ring.lost_records += body.at(8).u64()?;
            return None;
        }
        if self.block.capacity() < bytes.len() {
            self.block.reserve(BLOCK_SIZE);
        }
        match kind {
            kind::SAMPLE => self.sample(bytes, misc, cpu, pages),
            kind::THROTTLE | kind::UNTHROTTLE => {
                // These name their event in their body too.
                let captured = self.other(bytes, kind, misc, cpu)?;
                let mut bytes = BytesMut::from(captured.record.bytes.clone());
                bytes[HEADER_SIZE + 8..][..16]
                    .copy_from_slice(&NATIVE.words([u64::from(captured.record.event) + 1; 2]));
                Some(Captured::new(
                    captured.time,
                    Record { bytes: bytes.freeze(), ..captured.record },
                ))
            }
            _ => self.other(bytes, kind, misc, cpu),
        }
    }

    fn sample(&mut self, bytes: &[u8], misc: u16, cpu: u32, pages: Pages) -> Option<Captured> {
        let id = Cursor::new(bytes, NATIVE.big_endian).at(HEADER_SIZE).u64()?;
        let &Writer::Event(event) = self.writers.get(&id)? else { return None };
        let fields =
            Sample::parse_bytes(bytes, misc, &self.events[usize::from(event)], NATIVE.big_endian)?;
        self.is_chosen(id, (fields.tid, cpu, event)).then_some(())?;
        self.bounds.iter().for_each(|bounds| bounds.limit_first_copies(fields.tid, &pages));
        // The dump is the last field. What stays says that it is empty.
        let register_count = fields.registers.map_or(0, |registers| registers.values.len());
        let dump_start = fields.user_state_span.start + 8 + 8 * register_count;
        self.block.extend_from_slice(bytes.get(..dump_start)?);
        self.block.extend_from_slice(&[0; 8]);
        self.block[HEADER_SIZE..][..8].copy_from_slice(&NATIVE.u64(u64::from(event) + 1));
        let record = Record { bytes: self.block.split().freeze(), kind: kind::SAMPLE, misc, event };
        self.block.extend_from_slice(fields.stack);
        Some(Captured {
            stack: self.block.split().freeze(),
            pages,
            ..Captured::new(fields.time?, record)
        })
    }

    fn other(&mut self, bytes: &[u8], kind: u32, misc: u16, cpu: u32) -> Option<Captured> {
        let trailer =
            Cursor::new(bytes, NATIVE.big_endian).at(bytes.len().checked_sub(TRAILER_SIZE)?);
        let (tid, time, id) = (trailer.at(4).u32()?, trailer.at(8).u64()?, trailer.at(24).u64()?);
        let event = match *self.writers.get(&id)? {
            Writer::Event(event) => self.is_chosen(id, (tid, cpu, event)).then_some(event)?,
            _ => 0,
        };
        self.block.extend_from_slice(&bytes[..bytes.len() - 8]);
        self.block.extend_from_slice(&NATIVE.u64(u64::from(event) + 1));
        Some(Captured::new(time, Record { bytes: self.block.split().freeze(), kind, misc, event }))
    }

    fn is_chosen(&mut self, id: u64, key: (u32, u32, u16)) -> bool {
        self.chosen_ids.as_mut().is_none_or(|chosen| *chosen.entry(key).or_insert(id) == id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::ProcessAddress;
    use crate::sources::perf::event::field;
    use crate::sources::recorder::attr::{Attr, SAMPLE_ID};

    const PAGES: u64 = 70;
    const SAMPLES: u64 = 71;

    /// A sample's first page is the one at 0x2000.
    fn page(address: u64) -> Vec<u8> {
        let parts: [&[u8]; 5] = [
            &NATIVE.u64(PAGES),
            &NATIVE.u32(16 + 4096 + 4),
            &NATIVE.words([u64::from(address == 0x2000), address]),
            &[(address >> 12) as u8; 4096],
            &[0; 4],
        ];
        NATIVE.record(kind::SAMPLE, 0, &parts).unwrap()
    }

    fn sample(id: u64) -> Vec<u8> {
        // After the CPU: the ABI, one register, a dump of two words, and its valid size.
        NATIVE
            .record(kind::SAMPLE, 0, &[&NATIVE.words([id, 0, 5, 0, 2, 0x1000, 16, 1, 2, 8])])
            .unwrap()
    }

    fn captured(records: &[Vec<u8>]) -> Vec<Captured> {
        let sample_type = SAMPLE_ID | field::REGS_USER | field::STACK_USER;
        let attr = Attr { sample_type, register_mask: 1, ..Attr::dummy() }.to_bytes();
        let writers = [(PAGES, Writer::Pages), (SAMPLES, Writer::Event(0)), (72, Writer::Event(0))];
        let mut capturer = Capturer {
            events: vec![Event::parse(attr.to_vec().into(), Vec::new(), NATIVE.big_endian)],
            writers: writers.into_iter().collect(),
            chosen_ids: Some(HashMap::default()),
            bounds: None,
            block: BytesMut::new(),
        };
        let mut ring = RingState::default();
        records.iter().filter_map(|record| capturer.capture(record, 0, &mut ring)).collect()
    }

    #[test]
    fn a_sample_has_the_pages_before_it_with_their_holes() {
        let all =
            captured(&[page(0x2000), page(0x3000), page(0x6000), sample(SAMPLES), sample(SAMPLES)]);
        let at = |address| all[0].pages.bytes_at(ProcessAddress(address));
        assert_eq!(
            [0x1fff, 0x2ffc, 0x4000, 0x6001].map(|address| at(address).len()),
            [0, 4, 0, 4095]
        );
        assert_eq!([0x2fff, 0x3000, 0x6000].map(|address| at(address)[0]), [2, 3, 6]);
        assert_eq!(all[0].stack, NATIVE.u64(1)[..]);
        assert_eq!(all[1].pages.size(), 0);
    }

    #[test]
    fn a_page_that_has_not_changed_is_stored_once() {
        let (first, second) = ([page(0x2000), page(0x3000)], [page(0x2000), page(0x4000)]);
        let all = captured(&[&first[..], &[sample(SAMPLES)], &second, &[sample(SAMPLES)]].concat());
        assert_eq!([all[0].pages.own_size, all[1].pages.own_size], [8192, 4096]);
        let at = |address| all[1].pages.bytes_at(ProcessAddress(address));
        assert_eq!([0x2fff, 0x3fff, 0x4fff].map(at), [&[2][..], &[], &[4]]);
    }

    #[test]
    fn the_pages_of_a_lost_sample_go_to_no_other() {
        let lost = NATIVE.record(kind::LOST, 0, &[&NATIVE.words([SAMPLES, 1])]).unwrap();
        assert_eq!(captured(&[page(0x2000), lost, sample(SAMPLES)])[0].pages.size(), 0);
        let after_no_sample =
            captured(&[page(0x2000), page(0x3000), page(0x2000), sample(SAMPLES)]);
        assert_eq!(after_no_sample[0].pages.size(), 4096);
    }

    #[test]
    fn a_thread_with_two_events_is_counted_once() {
        assert_eq!(captured(&[sample(SAMPLES), sample(72), sample(SAMPLES)]).len(), 2);
    }
}

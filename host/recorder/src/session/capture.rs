//! Copying a record out of its ring. Of a sample's 64 KiB, only the valid part of the dump is taken.

use super::counters::{Role, Writer};
use super::pages::{PageCollector, Pages};
use super::roots::Roots;
use super::round::{Captured, Stamp};
use bytes::BytesMut;
use foldhash::HashMap;
use std::sync::Arc;
use xunwind_capture::system::attr::NATIVE;
use xunwind_formats::perf::event::Event;
use xunwind_formats::perf::record::{HEADER_SIZE, Record, kind};
use xunwind_formats::perf::sample::Sample;
use xunwind_model::wire::Cursor;

/// Records are cut from blocks of this size.
const BLOCK_SIZE: usize = 256 << 10;
/// Any record but a sample ends with its pid and tid, time, CPU and id.
const TRAILER_SIZE: usize = 32;

/// What a record of a ring yields.
pub enum Yield {
    Record(Captured),
    /// This many records before it were lost.
    Lost(u64),
}

/// Reads the rings' records, one after another.
#[derive(Clone)]
pub struct Capturer {
    events: Vec<Event>,
    /// The event that the recording has the switch records under.
    switches: u16,
    roots: Arc<Roots>,
    block: BytesMut,
}

impl Capturer {
    pub fn new(events: Vec<Event>, switches: Option<u16>, roots: Arc<Roots>) -> Self {
        Self { events, switches: switches.unwrap_or(0), roots, block: BytesMut::new() }
    }

    /// `None` if the record yields nothing by itself. `pages` belong to its ring.
    pub fn capture(
        &mut self,
        bytes: &[u8],
        writers: &HashMap<u64, Writer>,
        pages: &mut PageCollector,
    ) -> Option<Yield> {
        let mut body = Cursor::new(bytes, NATIVE.big_endian);
        let (kind, misc, _size) = (body.u32()?, body.u16()?, body.u16()?);
        let id_offset = if kind == kind::SAMPLE { 0 } else { body.rest.len().checked_sub(8)? };
        let writer = writers.get(&body.at(id_offset).u64()?).copied();
        if kind == kind::SAMPLE && writer.is_some_and(|writer| writer.role == Role::Pages) {
            pages.add(body.at(8));
            return None;
        }
        // Pages belong to the very next sample or to none, since their sample may have been lost.
        // The record of a throttling may stand between them.
        let pages = if kind == kind::THROTTLE { Pages::default() } else { pages.take() };
        if kind == kind::LOST {
            return body.at(8).u64().map(Yield::Lost);
        }
        if self.block.capacity() < bytes.len() {
            self.block.reserve(BLOCK_SIZE);
        }
        let Writer { role, attached_tid } = writer?;
        let event = match (role, kind) {
            (Role::Sampling(event), _) => event,
            (_, kind::SWITCH | kind::SWITCH_CPU_WIDE) => self.switches,
            _ => 0,
        };
        let captured = match kind {
            kind::SAMPLE => self.sample(bytes, misc, event, pages)?,
            _ => self.other(bytes, (kind, misc), event)?,
        };
        Some(Yield::Record(Captured { attached_tid, ..captured }))
    }

    fn sample(&mut self, bytes: &[u8], misc: u16, event: u16, pages: Pages) -> Option<Captured> {
        let fields =
            Sample::parse_bytes(bytes, misc, &self.events[usize::from(event)], NATIVE.big_endian)?;
        let Sample { pid, tid, period, .. } = fields;
        let stamp = Stamp { pid, tid, time: fields.time?, cpu: fields.cpu?, event };
        // The dump is the last field. What stays says that it is empty.
        let register_count = fields.registers.map_or(0, |registers| registers.values.len());
        let dump_start = fields.user_state_span.start + 8 + 8 * register_count;
        self.block.extend_from_slice(bytes.get(..dump_start)?);
        self.block.extend_from_slice(&[0; 8]);
        self.block[HEADER_SIZE..][..8].copy_from_slice(&id_in_file(event));
        let record = Record { bytes: self.block.split().freeze(), kind: kind::SAMPLE, misc, event };
        self.block.extend_from_slice(self.roots.stack_of(&fields));
        let stack = self.block.split().freeze();
        Some(Captured { period, stack, pages, ..Captured::new(stamp, record) })
    }

    fn other(&mut self, bytes: &[u8], (kind, misc): (u32, u16), event: u16) -> Option<Captured> {
        let trailer_start = bytes.len().checked_sub(TRAILER_SIZE)?;
        let mut trailer = Cursor::new(bytes, NATIVE.big_endian).at(trailer_start);
        let (pid, tid) = (trailer.u32()?, trailer.u32()?);
        let stamp = Stamp { pid, tid, time: trailer.u64()?, cpu: trailer.u32()?, event };
        self.block.extend_from_slice(&bytes[..bytes.len() - 8]);
        self.block.extend_from_slice(&id_in_file(event));
        // After their time, these name their event twice more.
        if let kind::THROTTLE | kind::UNTHROTTLE = kind {
            let ids = [id_in_file(event); 2];
            self.block[HEADER_SIZE + 8..][..16].copy_from_slice(ids.as_flattened());
        }
        Some(Captured::new(stamp, Record { bytes: self.block.split().freeze(), kind, misc, event }))
    }
}

fn id_in_file(event: u16) -> [u8; 8] {
    NATIVE.u64(u64::from(event) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use xunwind_capture::system::attr::{Attr, SAMPLE_ID};
    use xunwind_formats::perf::event::field;
    use xunwind_model::address::ProcessAddress;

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
        captured_with(records, Arc::new(Roots::new(0)))
    }

    fn captured_with(records: &[Vec<u8>], roots: Arc<Roots>) -> Vec<Captured> {
        let sample_type = SAMPLE_ID | field::REGS_USER | field::STACK_USER;
        let attr = Attr { sample_type, register_mask: 1, ..Attr::dummy() }.to_bytes();
        let writers = [(PAGES, Role::Pages), (SAMPLES, Role::Sampling(0))];
        let writers =
            HashMap::from_iter(writers.map(|(id, role)| (id, Writer { role, attached_tid: 1 })));
        let event = Event::parse(attr.to_vec().into(), Vec::new(), NATIVE.big_endian);
        let (mut capturer, mut pages) =
            (Capturer::new(vec![event], None, roots), PageCollector::default());
        let sample = |record: &Vec<u8>| match capturer.capture(record, &writers, &mut pages)? {
            Yield::Record(captured) => Some(captured).filter(Captured::is_sample),
            Yield::Lost(_) => None,
        };
        records.iter().filter_map(sample).collect()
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
    fn a_dump_ends_at_a_known_root_only_if_that_is_near_and_unchanged() {
        const ROOT: u64 = 0x10_0000;
        let roots = Arc::new(Roots::new(0));
        roots.add(0, &[7; 4096], (ROOT - 1000, ROOT));
        let size = |sp, byte| {
            let start = NATIVE.words([SAMPLES, 0, 5, 0, 2, sp, 16384]);
            let parts: [&[u8]; 3] = [&start, &[byte; 16384], &NATIVE.u64(16384)];
            let record = NATIVE.record(kind::SAMPLE, 0, &parts).unwrap();
            captured_with(&[record], roots.clone())[0].stack.len()
        };
        assert_eq!(size(ROOT - 2000, 7), 2512);
        assert_eq!([size(ROOT - 2000, 8), size(ROOT - 9000, 7), size(ROOT + 8, 7)], [16384; 3]);
        roots.forget(0);
        assert_eq!(size(ROOT - 2000, 7), 16384);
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
    fn a_throttled_sample_keeps_its_pages() {
        let body = NATIVE.words([5, SAMPLES, SAMPLES, 0, 5, 0, SAMPLES]);
        let throttle = NATIVE.record(kind::THROTTLE, 0, &[&body]).unwrap();
        assert_eq!(captured(&[page(0x2000), throttle, sample(SAMPLES)])[0].pages.size(), 4096);
    }
}

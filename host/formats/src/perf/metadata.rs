//! What a recording says about itself: its events, its machine and its binaries' build ids.

use super::event::{Event, FIRST_ATTR_SIZE, MAX_EVENTS};
use super::record::{Record, kind};
use super::tracing_data::Formats;
use super::wakeups::WakeupFields;
use bytes::Bytes;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use xunwind_engine::description::{Attachments, Description};
use xunwind_model::change::DeclaredBuildId;
use xunwind_model::text::printable;
use xunwind_model::wire::{Cursor, until_nul};

/// Feature numbers.
pub mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OSRELEASE: u64 = 4;
    pub const VERSION: u64 = 5;
    pub const ARCH: u64 = 6;
    pub const NRCPUS: u64 = 7;
    pub const CMDLINE: u64 = 11;
    pub const EVENT_DESC: u64 = 12;
    pub const GROUP_DESC: u64 = 17;
    pub const SAMPLE_TIME: u64 = 21;
    pub const COMPRESSED: u64 = 27;
    pub const CLOCK_DATA: u64 = 29;
    pub const E_MACHINE: u64 = 33;
}

/// The type of an `EVENT_UPDATE` record that names its event.
pub const UPDATE_NAME: u64 = 2;

#[derive(Debug, Default)]
pub struct Metadata {
    pub big_endian: bool,
    pub events: Vec<Event>,
    /// Every feature's payload, known or not.
    pub features: BTreeMap<u64, Bytes>,
}

impl Metadata {
    pub fn new(big_endian: bool) -> Self {
        Self { big_endian, ..Self::default() }
    }

    pub fn add_feature(&mut self, number: u64, payload: Bytes) {
        self.features.insert(number, payload);
    }

    pub fn feature(&self, number: u64) -> Option<Cursor<'_>> {
        Some(Cursor::new(self.features.get(&number)?, self.big_endian))
    }

    /// A feature that is one string.
    pub fn text_feature(&self, number: u64) -> Option<String> {
        Some(printable(sized_string(&mut self.feature(number)?)?).into_owned())
    }

    pub fn description(&self, attachments: Attachments) -> Description {
        Description {
            uname: self.arch_name(),
            elf_machine: self.machine(),
            big_endian: self.big_endian,
            has_monotonic_times: self.events.first().is_some_and(Event::has_monotonic_times),
            attachments,
        }
    }

    /// The `uname -m` of the machine that recorded.
    pub fn arch_name(&self) -> Option<String> {
        self.text_feature(feature::ARCH).filter(|name| !name.is_empty())
    }

    /// The `e_machine` and `e_flags` of the perf that recorded.
    pub fn machine(&self) -> Option<(u16, u32)> {
        let mut payload = self.feature(feature::E_MACHINE)?;
        let machine = u16::try_from(payload.u32()?).ok().filter(|&machine| machine != 0)?;
        Some((machine, payload.u32()?))
    }

    /// One moment, on the wall clock and on the recording's.
    pub fn reference_time(&self) -> Option<(SystemTime, u64)> {
        let mut times = self.feature(feature::CLOCK_DATA)?.at(8);
        Some((UNIX_EPOCH.checked_add(Duration::from_nanos(times.u64()?))?, times.u64()?))
    }

    pub fn build_ids(&self) -> impl Iterator<Item = DeclaredBuildId<'_>> {
        let mut rest = self.feature(feature::BUILD_ID);
        let entries = std::iter::from_fn(move || {
            let rest = rest.as_mut()?;
            let size = rest.at(6).u16().filter(|&size| size >= 8)?;
            Some(Cursor::new(rest.bytes(size.into())?, rest.big_endian))
        });
        entries.filter_map(super::record::declared_build_id)
    }

    /// Takes in one of the records with which a pipe describes itself.
    pub fn read_pipe_record(&mut self, record: &Record) {
        let mut body = record.body(self.big_endian);
        match record.kind {
            kind::HEADER_ATTR if self.events.len() < MAX_EVENTS => {
                if let Some(event) = event_in(record, self.big_endian) {
                    self.events.push(event);
                }
            }
            kind::HEADER_FEATURE => {
                // An empty feature marks the end of the features.
                if let Some(number) = body.u64()
                    && !body.rest.is_empty()
                {
                    self.add_feature(number, Bytes::copy_from_slice(body.rest));
                }
            }
            kind::TRACING_DATA => {
                if let Some(size) = body.at(0).u32()
                    && let Some(start) = body.rest.len().checked_sub(size as usize)
                {
                    let payload = Bytes::copy_from_slice(&body.rest[start..]);
                    self.add_feature(feature::TRACING_DATA, payload);
                }
            }
            kind::EVENT_UPDATE => {
                if body.u64() == Some(UPDATE_NAME)
                    && let Some(id) = body.u64()
                    && let Some(event) =
                        self.events.iter_mut().find(|event| event.ids.contains(&id))
                {
                    event.name = printable(body.c_string()).into_owned();
                }
            }
            _ => {}
        }
    }

    /// Names the events and applies their groups, once everything is read.
    pub fn finish(&mut self) {
        let described = self.described_names().unwrap_or_default();
        let mut names = described.into_iter();
        for event in &mut self.events {
            let described = names.next().filter(|name| !name.is_empty());
            if event.name.is_empty() {
                event.name = described.unwrap_or_else(|| event.generic_name());
            }
            event.is_off_cpu = event.name == "offcpu-time";
        }
        let formats = Formats::of(self);
        let wakeup = |event: &Event| {
            let format = if event.is_tracepoint() { formats.get(event.config) } else { None };
            WakeupFields::of(&format?)
        };
        let wakeups: Vec<_> = self.events.iter().map(wakeup).collect();
        for (event, wakeup) in self.events.iter_mut().zip(wakeups) {
            event.wakeup = wakeup;
        }
        for members in self.groups() {
            let members = self.events.get_mut(members).unwrap_or_default();
            let has_counters = members.iter().any(|event| event.has_branch_counters);
            for event in members {
                event.has_branch_counters = has_counters;
            }
        }
    }

    /// The indices of each group's events. A file that lost its features counts as one group, since
    /// that is how branch counters are asked for.
    fn groups(&self) -> Vec<Range<usize>> {
        let Some(mut payload) = self.feature(feature::GROUP_DESC) else {
            let all_events = 0..self.events.len();
            return if self.features.is_empty() { vec![all_events] } else { Vec::new() };
        };
        let count = payload.u32().unwrap_or(0);
        let mut next_group = || {
            sized_string(&mut payload)?;
            let (leader, size) = (payload.u32()? as usize, payload.u32()? as usize);
            Some(leader..leader.checked_add(size)?)
        };
        (0..count).take(self.events.len()).map_while(|_| next_group()).collect()
    }

    fn described_names(&self) -> Option<Vec<String>> {
        let mut payload = self.feature(feature::EVENT_DESC)?;
        let (count, attr_size) = (payload.u32()?, payload.u32()?);
        let mut next_name = || {
            payload.bytes(attr_size.into())?;
            let id_count = payload.u32()?;
            let name = printable(sized_string(&mut payload)?).into_owned();
            payload.words(id_count.into())?;
            Some(name)
        };
        Some((0..count).take(self.events.len()).map_while(|_| next_name()).collect())
    }
}

/// The event that a `HEADER_ATTR` record describes: an attr, then its ids.
fn event_in(record: &Record, big_endian: bool) -> Option<Event> {
    let mut body = record.body(big_endian);
    let size = u64::from(body.at(4).u32()?).max(FIRST_ATTR_SIZE as u64);
    let attr = record.bytes.slice_ref(body.bytes(size)?);
    let ids = body.words(body.rest.len() as u64 / 8)?.iter().collect();
    Some(Event::parse(attr, ids, big_endian))
}

pub(super) fn sized_string<'a>(payload: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let size = payload.u32()?;
    payload.bytes(size.into()).map(until_nul)
}

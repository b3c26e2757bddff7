//! Reading a recording a second time, for what must be known before its samples are named.

use super::metadata::Metadata;
use super::order::{Records, TimeOrder};
use super::record::{Record, kind};
use super::stream::{Stream, StreamStart};
use super::{Recording, Sequencer, simpleperf, switches};
use crate::filter::Filter;
use foldhash::{HashMap, HashSet};
use std::sync::Arc;
use xunwind_engine::description::overview::Overview;
use xunwind_engine::images::Locator;
use xunwind_engine::processes::Processes;
use xunwind_engine::processes::{is_anonymous, is_file};
use xunwind_model::change::{Change, Mmap};
use xunwind_model::sample::{FIRST_FAKE_TIME, Mode};
use xunwind_model::switches::Switches;
use xunwind_model::text::path_from;

/// A pipe's first mappings may follow its first samples, in another processor's buffer.
const PIPE_GLANCE_SIZE: usize = 512 << 10;
const PIPE_REPLAY_SIZE: usize = 64 << 20;

/// A recording from its start. Of a pipe, it has only what was read ahead.
#[derive(Clone)]
pub struct Replay {
    metadata: Arc<Metadata>,
    starts: Vec<StreamStart>,
}

impl Replay {
    /// No record must have been taken from `recording` yet.
    pub fn of(recording: &mut Recording) -> Self {
        let starts = recording.records.streams_mut().iter().map(Stream::start).collect();
        Self { starts, metadata: recording.metadata.clone() }
    }

    /// Reads far ahead in a pipe whose first files have no build ids. That delays its output.
    pub fn prepare_pipe(recording: &mut Recording) {
        let Recording { records, metadata, .. } = recording;
        let lacks_id = |record: &Record| match record.change(metadata.big_endian) {
            Some(Change::Mmap(mmap)) => is_user_file(&mmap) && mmap.build_id.is_none(),
            _ => false,
        };
        for stream in records.streams_mut().iter_mut().filter(|stream| stream.is_live()) {
            if stream.read_ahead(PIPE_GLANCE_SIZE).iter().any(lacks_id) {
                stream.read_ahead(PIPE_REPLAY_SIZE);
            }
        }
    }

    /// Whether its chains have return addresses as they were. simpleperf moves them back by amounts
    /// of its own.
    pub fn has_exact_return_addresses(&self) -> bool {
        !simpleperf::is_writer_of(&self.metadata)
    }

    /// A sequencer of all the samples.
    pub fn sequencer(&self, processes: Processes, locator: Arc<Locator>) -> Sequencer {
        Sequencer::new(self.records(), processes, self.metadata.clone(), locator, Filter::default())
    }

    /// `None` if the recording has no samples of context switches.
    pub fn switches(&self) -> Option<Switches> {
        let mut list = switches::expected_in(&self.metadata)?;
        for (record, stamp) in self.records() {
            switches::add(&mut list, &record, stamp.time, &self.metadata);
        }
        Some(list)
    }

    fn records(&self) -> Records {
        let streams = self.starts.iter().map(|start| start.stream(self.metadata.big_endian));
        Records::new(TimeOrder::new(streams.collect()), &self.metadata)
    }

    pub fn overview(&self) -> Overview {
        let (mut overview, big_endian) = (Overview::default(), self.metadata.big_endian);
        // The inodes that were mapped, by their path and device.
        let mut files = HashMap::<_, HashSet<_>>::default();
        for (record, stamp) in self.records() {
            let time = stamp.time;
            if (1..FIRST_FAKE_TIME).contains(&time) {
                let times = overview.times.get_or_insert(time..=time);
                *times = time.min(*times.start())..=time.max(*times.end());
            }
            let Some(Change::Mmap(mmap)) = record.change(big_endian) else { continue };
            if mmap.is_code && is_anonymous(mmap.name) {
                let range = mmap.start..mmap.start.saturating_add(mmap.size);
                overview.anonymous_code.entry(mmap.pid).or_default().push(range);
            } else if is_user_file(&mmap) && record.kind == kind::MMAP2 && mmap.inode.number != 0 {
                let device = record.body(big_endian).at(32).u64();
                files.entry((path_from(mmap.name), device)).or_default().insert(mmap.inode);
            }
        }
        for ((path, _), inodes) in files.into_iter().filter(|(_, inodes)| inodes.len() > 1) {
            overview.sharing_a_path.extend(inodes.into_iter().map(|inode| (path.clone(), inode)));
        }
        overview
    }
}

fn is_user_file(mmap: &Mmap<'_>) -> bool {
    mmap.is_code && mmap.mode == Mode::User && is_file(mmap.name)
}

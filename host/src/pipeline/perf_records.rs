//! A recording's own records, for the outputs that write perf's formats: `script` and `inject`.
//! All other readers see only neutral samples and changes.

use super::pass::BatchVisitor;
use super::{Analysis, Source, Summary, Unwound};
use anyhow::{Result, bail};
use std::io::{self, Write};
use std::sync::Arc;
use xunwind_engine::stacks::waits::Waits;
use xunwind_formats::perf::metadata::Metadata;
use xunwind_formats::perf::record::Record;
use xunwind_formats::perf::{BatchSample, OtherRecord, SampleRecord};

/// Like a [`Visitor`](super::Visitor), but it gets each sample with the record that it came from.
pub trait RecordVisitor {
    const NEEDS_STACKS: bool = true;
    const NEEDS_SYMBOLS: bool = false;
    /// Whether [`Self::other_record`] is called.
    const NEEDS_OTHER_RECORDS: bool = false;

    /// What is appended to `out` is written in the order of the records.
    fn sample(&mut self, unwound: &Unwound<'_>, record: SampleRecord<'_>, out: &mut Vec<u8>);

    fn other_record(&mut self, _record: &Record, _out: &mut Vec<u8>) {}
}

/// An analysis whose input is a perf.data.
pub struct PerfRecords<'a> {
    pub analysis: &'a Analysis,
    pub metadata: Arc<Metadata>,
}

impl<'a> PerfRecords<'a> {
    pub fn of(analysis: &'a Analysis) -> Result<Self> {
        let Source::Recording(recording) = &analysis.source else {
            bail!(
                "{} is a core file and not a recording: `xunwind stack` prints its threads",
                analysis.name
            );
        };
        let metadata = recording.sequencer.lock().metadata().clone();
        Ok(Self { analysis, metadata })
    }

    /// Reads the recording once more for the ends of its waits. `None` if it has none, or is a pipe.
    pub fn waits(&self) -> Option<Waits> {
        let Source::Recording(recording) = &self.analysis.source else { return None };
        Waits::new(recording.replay.as_ref()?.switches()?)
    }

    /// See [`Analysis::run`].
    pub fn run<V: RecordVisitor + Send>(
        &self,
        out: &mut (dyn Write + Send),
        new_visitor: impl Fn() -> V + Sync,
    ) -> io::Result<Summary> {
        let (_, summary) = self.analysis.run(out, || WithRecords(new_visitor()))?;
        Ok(summary)
    }
}

struct WithRecords<V>(V);

impl<V: RecordVisitor> BatchVisitor for WithRecords<V> {
    const NEEDS_STACKS: bool = V::NEEDS_STACKS;
    const NEEDS_OTHER_RECORDS: bool = V::NEEDS_OTHER_RECORDS;
    const NEEDS_SWITCHES: bool = false;
    const NEEDS_SYMBOLS: bool = V::NEEDS_SYMBOLS;

    #[inline]
    fn visit_sample(
        &mut self,
        unwound: &Unwound<'_>,
        origin: Option<&BatchSample<'_>>,
        out: &mut Vec<u8>,
    ) {
        let origin = origin.expect("the source is a recording");
        self.0.sample(unwound, origin.record(), out);
    }

    fn visit_other(&mut self, other: &OtherRecord<'_>, out: &mut Vec<u8>) {
        self.0.other_record(other.record(), out);
    }

    fn finish_batch(&mut self) {}
}

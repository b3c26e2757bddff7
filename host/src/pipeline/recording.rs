//! A perf.data as the pipeline's source.
//!
//! Threads take turns at the sequencer, and each unwinds the batch that it took. So no thread only
//! reads, and a batch is unwound on the core that has just touched it.

use super::summary::Summary;
use super::worker::{Tally, Unwound, Visitor, Worker};
use crate::engine::Engine;
use crate::sources::RecordedChain;
use crate::sources::perf::metadata::Metadata;
use crate::sources::perf::{Batch, Entry, Sequencer};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct RecordingSource {
    pub metadata: Arc<Metadata>,
    pub sequencer: Mutex<Sequencer>,
}

impl RecordingSource {
    /// Unwinds a batch's samples, and shows them to `visitor`.
    #[inline]
    pub fn visit<V: Visitor>(
        &self,
        engine: &Engine,
        batch: &Batch,
        worker: &mut Worker,
        visitor: &mut V,
        out: &mut Vec<u8>,
    ) {
        let mut chain = RecordedChain::default();
        batch.for_each(&self.metadata, |entry| match entry {
            Entry::Sample(parsed) => {
                if let Some((registers, stack)) = parsed.next.filter(|_| V::NEEDS_STACKS) {
                    worker.walker.prefetch(registers, stack);
                }
                let sample = match V::NEEDS_STACKS {
                    true => &parsed.with_callers(&mut chain),
                    false => &parsed.without_callers(&mut chain),
                };
                let (task, perf) = (parsed.task, Some(parsed.record()));
                let stack = worker.unwind(engine, task, sample);
                visitor.sample(&Unwound { sample, task, stack, perf }, out);
            }
            Entry::Malformed => worker.tally.malformed_samples += 1,
            Entry::Other(record) => {
                record.change(self.metadata.big_endian).inspect(|change| visitor.change(change));
                visitor.perf_record(record, out);
            }
        });
    }

    pub fn summary(&self, mut tally: Tally) -> Summary {
        let sequencer = &mut *self.sequencer.lock();
        tally.malformed_samples +=
            sequencer.malformed_samples + sequencer.records.unclaimed_samples();
        let (census, lost) = (std::mem::take(&mut sequencer.census), sequencer.processes.lost);
        Summary { tally, lost, census, damage: sequencer.records.damage() }
    }
}

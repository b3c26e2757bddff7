//! A recording's samples, one at a time.

use super::stack::Locations;
use super::{Error, Options, Stack};
use crate::pipeline::{Analysis, Batch, Item, Unwound, Worker};
use std::path::Path;
use std::sync::Arc;

/// A perf recording. It iterates over its samples in time order, on the calling thread.
///
/// Damage does not make it fail: it yields every whole sample, and [`Recording::finish`] says the rest.
pub struct Recording {
    analysis: Analysis,
    event_names: Vec<Arc<str>>,
    worker: Worker,
    locations: Locations,
    batch: Batch,
    next_item: usize,
}

/// One sample.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// The event's name. The periods of different events must not be summed.
    pub event: Arc<str>,
    /// The thread's name.
    pub comm: Arc<str>,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// The processor, if it was recorded.
    pub cpu: Option<u32>,
    /// In nanoseconds on the recording's clock, if it was recorded.
    pub time: Option<u64>,
    /// How much of the event the sample stands for.
    pub period: u64,
    /// The kernel's frames, then the process's.
    pub stack: Stack,
}

impl Recording {
    /// Opens a perf.data file or directory, or standard input for `-`.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let open = || {
            let warning = options.settings.paths.check()?;
            let recording = crate::sources::perf::Recording::open(path.as_ref())?;
            let analysis = Analysis::new(recording, options.plugins()?, &options.settings)?;
            warning.inspect(|it| analysis.warnings.add(it));
            Ok(analysis)
        };
        let analysis = open().map_err(Error)?;
        let event_names =
            analysis.metadata.events.iter().map(|it| it.name.as_str().into()).collect();
        let (worker, locations, batch) = Default::default();
        Ok(Self { analysis, event_names, worker, locations, batch, next_item: 0 })
    }

    /// The warnings that the command line would print for the samples that were read.
    pub fn finish(self) -> Vec<String> {
        self.analysis.warnings(&self.analysis.summary(self.worker.tally))
    }
}

impl Iterator for Recording {
    type Item = Sample;

    fn next(&mut self) -> Option<Sample> {
        let Self { analysis, batch, worker, next_item, .. } = self;
        loop {
            let Some(item) = batch.items.get(*next_item) else {
                *next_item = 0;
                analysis.sequencer.get_mut().next_batch(batch).then_some(())?;
                continue;
            };

            let next = batch.queued(*next_item + 1).and_then(|it| it.parse(&analysis.metadata));
            worker.look_ahead(batch, *next_item, next.as_ref());
            *next_item += 1;
            let Item::Sample(queued) = item else { continue };
            let sample = queued.parse(&analysis.metadata);
            let Some(unwound) = worker.unwind(analysis, batch, queued, sample.as_ref(), true)
            else {
                continue;
            };
            let Unwound { sample, event_index, task, stack, .. } = unwound;
            return Some(Sample {
                event: self.event_names[usize::from(event_index)].clone(),
                comm: task.comm.clone(),
                pid: task.pid,
                tid: task.tid,
                cpu: sample.cpu,
                time: sample.time,
                period: sample.period,
                stack: self.locations.stack(stack, &analysis.unwinder, &analysis.symbolizer),
            });
        }
    }
}

//! A recording's samples, one at a time.

use super::options::Options;
use xunwind_engine::api::{Error, ErrorKind, Locations, Stack, invalid_data};
use xunwind_engine::engine::Engine;
use xunwind_formats::core_file::is_core;

use crate::pipeline::{Analysis, Pass, Unwound, Visitor, Worker};
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

/// A perf recording. It iterates over its samples in time order, on the calling thread.
///
/// Damage does not make it fail: it yields every whole sample, and [`Recording::finish`] says the rest.
pub struct Recording {
    analysis: Analysis,
    event_names: Vec<Arc<str>>,
    pass: Pass,
    worker: Worker,
    locations: Locations,

    /// The batch's samples that have not been given out.
    ready: VecDeque<Sample>,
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
    /// Opens a perf.data file or directory, standard input for `-`, or a core file. In a core, each
    /// thread is a sample, and the one that took the signal comes first.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let (path, warning) = (path.as_ref(), options.check_paths()?);
        let analysis = if is_core(path) {
            Analysis::of_core(path, options.plugins()?, &options.settings())
                .map_err(invalid_data)?
        } else {
            let recording = xunwind_formats::perf::Recording::open(path).map_err(invalid_data)?;
            let analysis = Analysis::new(recording, options.plugins()?, &options.settings());
            analysis.map_err(|cause| ErrorKind::InvalidInput.of(cause))?
        };
        Ok(Self::of(analysis, warning))
    }

    pub(super) fn of(analysis: Analysis, warning: Option<String>) -> Self {
        if let Some(warning) = warning {
            analysis.engine.warnings().add(warning);
        }
        let event_names = analysis.events.iter().map(|event| event.name.as_str().into()).collect();
        Self {
            pass: Pass::start::<Collector<'_>>(&analysis),
            analysis,
            event_names,
            worker: Worker::default(),
            locations: Locations::default(),
            ready: VecDeque::new(),
        }
    }

    /// The warnings that the command line would print for the samples that were read.
    pub fn finish(self) -> Vec<String> {
        let summary = self.analysis.summary(self.worker.into_tally());
        self.analysis.warnings(&summary)
    }
}

impl Iterator for Recording {
    type Item = Sample;

    fn next(&mut self) -> Option<Sample> {
        let Self { analysis, event_names, pass, worker, locations, ready } = self;
        let engine = &analysis.engine;
        let mut collector = Collector { engine, event_names, locations, ready };
        while collector.ready.is_empty() {
            pass.visit_next_batch(analysis, worker, &mut collector, &mut Vec::new())?;
        }
        ready.pop_front()
    }
}

struct Collector<'a> {
    engine: &'a Engine,
    event_names: &'a [Arc<str>],
    locations: &'a mut Locations,
    ready: &'a mut VecDeque<Sample>,
}

impl Visitor for Collector<'_> {
    fn sample(&mut self, unwound: &Unwound<'_>, _: &mut Vec<u8>) {
        let Unwound { sample, task, stack } = unwound;
        self.ready.push_back(Sample {
            event: self.event_names[usize::from(sample.event)].clone(),
            comm: task.comm.clone(),
            pid: task.pid,
            tid: task.tid,
            cpu: sample.cpu,
            time: sample.time,
            period: sample.period,
            stack: self.locations.stack(stack, self.engine),
        });
    }
}

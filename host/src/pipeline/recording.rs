//! A perf.data as the pipeline's source.
//!
//! Threads take turns at the sequencer, and each unwinds the batch that it took. So no thread only
//! reads, and a batch is unwound on the core that has just touched it.

use super::Settings;
use super::other_builds;
use super::summary::Summary;
use super::worker::{Tally, Unwound, Visitor, Worker};
use crate::description::Description;
use crate::description::overview::on_demand;
use crate::engine::Engine;
use crate::perf::metadata::Metadata;
use crate::perf::{Batch, Entry, Records, Replay, Sequencer, simpleperf};
use crate::plugins::Plugins;
use crate::processes::Processes;
use anyhow::Result;
use parking_lot::Mutex;
use std::sync::Arc;
use xunwind_model::sample::{Mode, RecordedChain};

pub struct RecordingSource {
    pub metadata: Arc<Metadata>,
    pub sequencer: Mutex<Sequencer>,
}

/// An engine, and the sequencer whose samples it can unwind.
pub fn start(
    description: Description,
    records: Records,
    metadata: &Arc<Metadata>,
    plugins: Arc<Plugins>,
    settings: &Settings,
) -> Result<(Engine, Sequencer)> {
    let mut processes = Processes::default();
    let engine = Engine::new(description, &mut processes, plugins, &settings.engine)?;
    metadata.build_ids().for_each(|declared| processes.modules.declare(declared));
    let (locator, filter) = (engine.images().locator.clone(), settings.filter.clone());
    Ok((engine, Sequencer::new(records, processes, metadata.clone(), locator, filter)))
}

/// Lets the search for files ask what only the whole recording can tell.
pub fn offer_second_reading(
    description: &mut Description,
    replay: Replay,
    plugins: &Arc<Plugins>,
    settings: &Settings,
) {
    let for_overview = replay.clone();
    description.attachments.overview = Some(on_demand(move || for_overview.overview()));
    // simpleperf moves the addresses of its chains back by amounts of its own.
    if !settings.engine.paths.has_copies() || simpleperf::is_writer_of(&replay.metadata) {
        return;
    }
    let (trusting, plugins) = (description.clone(), plugins.clone());
    let settings = Settings { filter: Default::default(), ..settings.clone() };
    description.attachments.other_builds = Some(on_demand(move || {
        let started = start(trusting, replay.records(), &replay.metadata, plugins, &settings);
        let find = |(engine, sequencer)| other_builds::find(&engine, sequencer, &replay.metadata);
        started.map(find).unwrap_or_default()
    }));
}

impl RecordingSource {
    /// Tells the engine whether the kernel has frames in a batch. That opens no binary.
    pub fn find_kernel(&self, engine: &Engine, batch: &Batch, worker: &mut Worker) {
        let mut chain = RecordedChain::default();
        batch.for_each(&self.metadata, |entry| match entry {
            Entry::Sample(parsed) if parsed.record().fields.mode == Mode::Kernel => {
                engine.unwind(&mut worker.walker, parsed.task, &parsed.without_callers(&mut chain));
            }
            _ => {}
        });
    }

    /// Unwinds a batch only so that the engine knows which modules have frames.
    pub fn find_modules(&self, engine: &Engine, batch: &Batch, worker: &mut Worker) {
        let mut chain = RecordedChain::default();
        batch.for_each(&self.metadata, |entry| {
            if let Entry::Sample(parsed) = entry {
                engine.unwind(&mut worker.walker, parsed.task, &parsed.with_callers(&mut chain));
            }
        });
    }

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
        let switches = sequencer.take_switches();
        Summary { tally, lost, census, switches, damage: sequencer.records.damage() }
    }
}
